"""A sink on a virtual clock, against a cluster that answers by script."""

import asyncio
import functools
import json
import selectors

from berth.kube.calls import Reply
from berth.model.commands import Bind, Unschedulable
from tests.support.sinks import Bench, command


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return super().select(0)


def on_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        selector = JumpingSelector()
        loop = asyncio.SelectorEventLoop(selector)
        loop.time = lambda: selector.now
        loop.clock = selector
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()


class Scripted:
    """Answers writes by `script(call)`, which may be a coroutine or give None for success."""

    def __init__(self, script=lambda call: None, seconds=0.01):
        self.script = script
        self.seconds = seconds
        self.calls = []
        self.nodes = {}

    async def send(self, call):
        self.calls.append(call)
        await asyncio.sleep(self.seconds)
        if not call.writes:
            metadata = {"uid": call.name, "resourceVersion": "1", "labels": {"placeholder": "true"}}
            spec = {"nodeName": self.nodes.get(call.name), "schedulerName": "berth"}
            return Reply(200, json.dumps({"metadata": metadata, "spec": spec}).encode())
        reply = self.script(call)
        return (await reply if asyncio.iscoroutine(reply) else reply) or Reply(201)

    def to(self, subresource):
        return [call.name for call in self.calls if call.subresource == subresource]


class Paced:
    def __init__(self, qps=100):
        self.qps = qps

    async def acquire(self):
        await asyncio.sleep(1 / self.qps)


def bench(cluster, **options):
    return Bench(cluster, now_ms=lambda: int(now() * 1000), **options)


def bind(name):
    return command(Bind, name, node="n1")


def waits(name):
    return command(Unschedulable, name, reason="Unschedulable", message="no room")
