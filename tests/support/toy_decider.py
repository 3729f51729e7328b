"""A decider small enough that tests of the log can say exactly what it must do."""

import hashlib

import msgspec

from berth.model.commands import Bind
from berth.model.events import NodeSeen, PodSeen
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.rounds import Round
from berth.model.state import Origin, PodState, Progress


class Toy:
    """Binds every pod to a node named after the strategy. As a follower it only watches."""

    def __init__(self, service, config):
        self.service = service
        self.follows_scheduler = service not in ("scheduler", "shadow")
        self.config = config
        self.pods = {}
        self.round = 0
        self.applied = []

    def configure(self, config):
        self.config = config

    def apply(self, record):
        self.applied.append(record)
        if isinstance(record, PodSeen):
            self.pods[record.pod.uid] = PodState(origin=Origin(), arrival=len(self.pods), pod=record.pod)
        elif isinstance(record, Bind):
            self.pods[record.uid] = msgspec.structs.replace(self.pods[record.uid], node=record.node)
        elif isinstance(record, Round) and record.service == self.service:
            self.round = record.number

    def waiting(self):
        return [] if self.follows_scheduler else [state.pod for state in self.pods.values() if not state.node]

    def plan(self, now_ms, limit):
        return [
            Bind(
                id=f"{self.service}-{self.round + 1}-{index}",
                at_ms=now_ms,
                uid=pod.uid,
                namespace=pod.namespace,
                name=pod.name,
                node=self.config.strategy,
            )
            for index, pod in enumerate(self.waiting()[:limit])
        ]

    def decide(self, now_ms, limit):
        return self.redecide(now_ms, limit, self.plan(now_ms, limit))

    def redecide(self, now_ms, limit, recorded):
        decisions = self.plan(now_ms, limit)
        for decision in recorded:
            self.apply(decision)
        return decisions

    def next_deadline(self):
        return 0 if self.waiting() else None

    def snapshot(self):
        yield Progress(round=self.round)
        yield from self.pods.values()

    def restore(self, record):
        if isinstance(record, Progress):
            self.round = record.round
        else:
            self.pods[record.pod.uid] = record

    def gauges(self):
        return {("pending_pods", "Waiting"): len(self.waiting())}


def pod_seen(name, **fields):
    return PodSeen(pod=Pod(**{"uid": name, "name": name, **fields}))


def node_seen(name, **fields):
    return NodeSeen(node=Node(**{"uid": name, "name": name, **fields}))


def pods_seen(count, first=0):
    """Their names do not compress, so that a few thousand of them need several chunks."""
    return [pod_seen(hashlib.sha256(b"%d" % index).hexdigest()) for index in range(first, first + count)]
