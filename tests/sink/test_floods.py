"""No flood of one kind of command holds back another kind, least of all binds."""

import asyncio
import time
from collections import Counter

import pytest

from berth.config.settings import Config
from berth.kube.calls import JSON_PATCH, NO_REPLY, Reply
from berth.kube.client import connect
from berth.model.commands import Bind, DeletePlaceholder, Evict, FailPod, Notice, TaintNode, VolumeBinding
from berth.model.events import Outcome
from berth.sink.service import throttle
from tests.support import live_manifests, manifests
from tests.support.scripted import Paced, Scripted, bench, bind, now, on_virtual_time, waits
from tests.support.sinks import Bench, command, creation
from tests.support.waiting import eventually

QPS = Config().sink.qps
FLOOD = 2000
KINDS = {
    "drains": lambda pod: command(Evict, pod, node="n1", reason="ScaleDown"),
    "preemptions": lambda pod: command(Evict, pod, node="n1", reason="Preemption", respect_budgets=False),
    "creations": lambda name: creation(manifests.pod("driver"), name=name),
    "deletions": lambda name: command(DeletePlaceholder, name, reason="Timeout"),
    "failures": lambda name: command(FailPod, name, reason="ResourceReservationTimeout"),
    "taints": lambda name: command(TaintNode, node=name, uid=name, tainted=True),
    "conditions": waits,
    "notices": lambda name: command(Notice, name, reason="Odd", message="odd"),
    "volumes": lambda name: command(Bind, name, node="n1", volumes=(VolumeBinding(name, name),)),
}


def flood(kind, count=FLOOD):
    return [KINDS[kind](f"{kind}-{index}") for index in range(count)]


async def slowest_ms(sink, orders):
    issued_ms = sink.now_ms()
    await sink.issue(*orders)
    return max([(await sink.outcome(order)).at_ms for order in orders]) - issued_ms


@pytest.mark.parametrize("kind", KINDS)
@on_virtual_time
async def test_a_flood_delays_neither_binds_nor_a_command_of_any_other_kind(kind):
    async with bench(Scripted(), limiter=Paced(QPS)).running() as sink:
        await sink.issue(*flood(kind))
        await asyncio.sleep(1)
        assert await slowest_ms(sink, [bind(f"b{index}") for index in range(100)]) < 2000
        others = [KINDS[other](other) for other in KINDS if other not in (kind, "volumes")]
        assert await slowest_ms(sink, others) < 2000
        assert len(sink.events(Outcome)) < FLOOD / 2


@pytest.mark.parametrize("seconds", [1.5, 30])
@on_virtual_time
async def test_evictions_that_the_server_is_slow_to_answer_leave_room_for_binds(seconds):
    cluster = Scripted(
        lambda call: asyncio.sleep(seconds, Reply(NO_REPLY)) if "drains" in call.name else None
    )
    async with bench(cluster, limiter=Paced(QPS)).running() as sink:
        await sink.issue(*flood("drains"))
        for turn in range(5):
            await asyncio.sleep(5)
            assert await slowest_ms(sink, [bind(f"b{turn}-{index}") for index in range(100)]) < 2000


@on_virtual_time
async def test_binds_get_most_of_the_rate_when_all_flood_at_once_and_every_kind_gets_some():
    cluster = Scripted()
    async with bench(cluster, limiter=Paced(QPS)).running() as sink:
        floods = [order for kind in KINDS if kind != "volumes" for order in flood(kind, 300)]
        await sink.issue(*floods, *(bind(f"binds-{index}") for index in range(FLOOD)))
        await asyncio.sleep(10)
    named = Counter(call.name.partition("-")[0] or call.resource.plural for call in cluster.calls)
    shares = {kind: count / len(cluster.calls) for kind, count in named.items()}
    assert shares.pop("binds") > 0.6
    assert len(shares) == 8 and min(shares.values()) > 0.03, shares


@on_virtual_time
async def test_a_bind_does_not_wait_in_the_slow_lane_behind_its_pods_half_written_condition():
    cluster = Scripted(lambda call: Reply(422) if call.patch_type == JSON_PATCH else None, seconds=0.2)
    async with bench(cluster).running() as sink:
        await sink.issue(waits("a"))
        await eventually(lambda: cluster.calls)
        await sink.issue(*flood("drains"), *flood("notices"), *flood("deletions"))
        assert await slowest_ms(sink, [bind("a")]) < 1000 and now() < 2


@on_virtual_time
async def test_a_busy_processor_is_not_taken_for_the_rate_limit():
    class Slow:
        async def acquire(self):
            asyncio.get_running_loop().clock.now += 0.002

    cluster = Scripted(seconds=0.5)
    async with bench(cluster, limiter=Slow()).running() as sink:
        orders = [bind(f"b{index}") for index in range(800)]
        await slowest_ms(sink, orders)
        await eventually(lambda: len(cluster.calls) == 1600)
    assert max(at for at, call in enumerate(cluster.calls) if call.subresource == "binding") < 810


@pytest.mark.long
@pytest.mark.parametrize("kind", ["drains", "preemptions"])
async def test_two_thousand_evictions_on_a_real_api_server(api, kind):
    victims = api.create_all(live_manifests.pod(f"victim-{index}", nodeName="n1") for index in range(FLOOD))
    waiting = api.create_all(live_manifests.pod(f"web-{index}") for index in range(100))
    async with connect(str(api.kubeconfig)) as client, Bench(client, limiter=throttle(QPS)).running() as sink:
        started = time.monotonic()
        await sink.issue(*map(KINDS[kind], victims))
        delays = []
        for first in range(0, len(waiting), 10):
            await asyncio.sleep(0.5)
            delays.append(await slowest_ms(sink, [command(Bind, p, node="n1") for p in waiting[first:][:10]]))
            assert first or len(sink.events(Outcome)) < FLOOD / 2
        await eventually(lambda: len(sink.events(Outcome)) == FLOOD + len(waiting), 400)
    print(f"\n{kind}: slowest bind {max(delays)} ms; all evicted in {time.monotonic() - started:.0f} s")
    assert all(outcome.applied for outcome in sink.events(Outcome))
