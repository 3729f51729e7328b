"""Kafka forgets saved offsets after a week. The log itself must then say what is left to do."""

import asyncio
import tracemalloc

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.admin import DeleteGroupsRequest

from berth.bus.connect import Location, open_log
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS, SINK, commands_topic
from berth.bus.trimming import plan_trim
from berth.bus.unanswered import find_unanswered
from berth.config.settings import Config
from berth.faults.broker import Broker
from berth.faults.dice import Fault
from berth.faults.run import run_seed
from berth.kube.calls import Reply
from berth.model.commands import Unschedulable
from berth.model.events import CommandDeferred, NodeSeen, Outcome, outcome_of
from berth.model.rounds import Round
from berth.sink.lease import REGISTER
from tests.support.logs import records_of, run_dry
from tests.support.manifests import node, pod
from tests.support.scaling import decoded
from tests.support.scripted import Scripted, bench, bind, on_virtual_time
from tests.support.sinks import Bench
from tests.support.toy_decider import node_seen, pod_seen

TOPIC = commands_topic("scheduler")
HOUR = 3_600_000


class Forgetful(MemoryStore):
    def __init__(self):
        super().__init__()
        self.saved = {}

    def load_offsets(self, service):
        return dict(self.saved.get(service, {}))

    def save_offsets(self, service, offsets):
        self.saved[service] = self.load_offsets(service) | offsets


def failing(*names):
    return Scripted(lambda call: Reply(500) if call.name in names else None)


async def bound_by_next_sink(log):
    cluster = Scripted()
    async with bench(cluster, log=log).running():
        await asyncio.sleep(5)
    return sorted(cluster.to("binding"))


async def until(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.05)


async def delete_groups(kafka, prefix):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    await admin.start()
    try:
        groups = [f"{prefix}.{name}.offsets" for name in (SINK, REGISTER)]
        response = await admin._send_request(DeleteGroupsRequest(groups))
        assert [code for _, code in response.results] == [0, 0]
    finally:
        await admin.close()


@pytest.mark.parametrize("trimmed", ["", EVENTS, TOPIC])
async def test_on_kafka_a_sink_without_offsets_applies_the_open_commands_alone(kafka, topic_prefix, trimmed):
    async with open_log(Location(kafka=kafka.address, prefix=topic_prefix), writes=True) as log:

        async def logged(kind, count):
            return len(await records_of(log, EVENTS, kind)) >= count

        async with Bench(failing("stuck"), log=log).running() as sink:
            await sink.issue(bind("early"))
            await sink.issue(bind("trimmed"))
            await until(lambda: logged(Outcome, 2))
            ends = {topic: (await log.bounds(topic)).end for topic in (EVENTS, TOPIC)}
            await sink.issue(bind("stuck"), bind("late"))
            await until(lambda: logged(Outcome, 3))
            await until(lambda: log.load_offsets(SINK))
        await sink.issue(bind("unread"))
        if trimmed:
            await log.trim(trimmed, ends[trimmed] - (trimmed == TOPIC))
        await delete_groups(kafka, topic_prefix)
        assert await log.load_offsets(SINK) == await log.load_offsets(REGISTER) == {}

        async def caught_up():
            return (await log.load_offsets(SINK)).get(TOPIC) == (await log.bounds(TOPIC)).end

        cluster = Scripted()
        async with Bench(cluster, log=log).running():
            await until(caught_up)
        assert sorted(cluster.to("binding")) == ["stuck", "unread"]


@on_virtual_time
async def test_an_idle_sink_saves_its_offsets_and_its_term_again():
    log = LocalLog(Forgetful())
    async with bench(Scripted(), log=log).running() as sink:
        await sink.apply(bind("a"))
        await asyncio.sleep(60)
        before, log.store.saved = log.store.saved, {}
        await asyncio.sleep(59)
        assert log.store.saved == before and before[SINK][TOPIC] == 2


@on_virtual_time
async def test_a_deferral_shows_a_command_open_among_others_whose_outcomes_are_trimmed():
    log, done, stuck, later = LocalLog(Forgetful()), bind("done"), bind("stuck"), bind("later")
    await bench(None, log=log).issue(done, stuck)
    await bench(None, log=log).issue(later)
    await log.append(
        EVENTS, [outcome_of(done, 0), outcome_of(later, 0), CommandDeferred(command_id=stuck.id)]
    )
    await log.trim(EVENTS, 2)
    async with bench(failing("stuck"), log=log).running():
        await asyncio.sleep(5)
    assert log.store.saved[SINK][TOPIC] == 2
    assert await bound_by_next_sink(log) == ["stuck"]


async def scheduling(log):
    await log.append(EVENTS, [NodeSeen(node=decoded(node("n1", cpu="64")))])
    leader = Leader(log, "scheduler", Config(scheduler_names=("*",)))
    await leader.recover()

    async def hour(number, *names):
        await log.append(EVENTS, [node_seen(f"empty-{number}"), *(seen(name) for name in names)])
        await run_dry(log, leader, number * HOUR)
        await leader.snapshot()

    return hour


def seen(name, **fields):
    return pod_seen(name, spec=decoded(pod(name)).spec, **fields)


@on_virtual_time
async def test_where_outcomes_are_trimmed_the_deciders_snapshot_says_what_is_open():
    log = LocalLog(Forgetful())
    hour = await scheduling(log)
    await hour(1, "done")
    assert await bound_by_next_sink(log) == ["done"]
    await log.append(EVENTS, [seen("done", node="n1")])
    await hour(2, "open")
    await hour(3)
    await log.trim(EVENTS, (await log.bounds(EVENTS)).end)
    log.store.saved.clear()
    assert await bound_by_next_sink(log) == ["open"]


@on_virtual_time
async def test_trims_keep_the_open_commands_of_a_sink_that_is_away_for_weeks():
    log = LocalLog(Forgetful())
    hour = await scheduling(log)

    async def trim():
        for cut in await plan_trim(log, keep_ms=0):
            await log.trim(cut.topic, cut.offset)

    await hour(1, "done")
    assert await bound_by_next_sink(log) == ["done"]
    log.store.saved.clear()
    for number in range(2, 10):
        await hour(number, *["open"] * (number == 6))
        await trim()
    assert await records_of(log, EVENTS, Outcome) == [] and (await log.bounds(TOPIC)).start
    assert await bound_by_next_sink(log) == ["open"]


@on_virtual_time
async def test_a_trim_keeps_the_events_of_a_round_that_lagged_behind_the_sink():
    log = LocalLog(Forgetful())
    hour = await scheduling(log)
    await hour(1, "done")
    await bound_by_next_sink(log)
    await log.append(EVENTS, [pod_seen("huge", spec=decoded(pod("huge", cpu="99")).spec)])
    await hour(2)
    # As if the sink had written more outcomes after that round read its events, and then stopped.
    await log.append(EVENTS, [node_seen("a"), node_seen("b")])
    await log.save_offsets(SINK, {EVENTS: (await log.bounds(EVENTS)).end})
    for number in (3, 4, 5):
        await hour(number)
    for cut in await plan_trim(log, keep_ms=0):
        await log.trim(cut.topic, cut.offset)
    log.store.saved.clear()
    cluster = Scripted()
    async with bench(cluster, log=log).running():
        await asyncio.sleep(5)
    (first, *_) = await records_of(log, TOPIC, Unschedulable)
    assert first.id in [outcome.command_id for outcome in await records_of(log, EVENTS, Outcome)]
    assert (await log.bounds(EVENTS)).start > 0 and cluster.to("binding") == []


@pytest.mark.parametrize("answered", [True, False])
async def test_memory_does_not_grow_with_the_length_of_the_log(answered):
    peaks = []
    for rounds in (300, 1500):
        log, stuck = LocalLog(MemoryStore()), bind("stuck")
        await log.append(TOPIC, [stuck])
        for number in range(rounds):
            orders = [bind(f"p{number}-{index}") for index in range(50)]
            read = (await log.bounds(EVENTS)).end
            await log.append(
                TOPIC, [Round(service="s", number=number, now_ms=0, events_offset=read), *orders]
            )
            await log.append(EVENTS, [outcome_of(order, 0) for order in orders if answered or not number])
        bounds = {topic: await log.bounds(topic) for topic in (EVENTS, TOPIC)}
        tracemalloc.start()
        found = await find_unanswered(log, bounds, {})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found.ids == {stuck.id} and found.offsets == {EVENTS: 0, TOPIC: 0}
        assert found.includes(TOPIC, bounds[TOPIC].end - 1, orders[-1].id) != answered
    assert peaks[1] < 2 * peaks[0]


@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 300), marks=pytest.mark.long)])
def test_the_fault_simulation_keeps_its_promises_when_no_offset_ever_lasts(monkeypatch, seeds):
    load = Broker.load_offsets

    def trim(broker):
        # Until a sink has started, only the window protects its commands, and this keeps none.
        if load(broker, SINK):
            for cut in complete(plan_trim(LocalLog(broker), keep_ms=0)):
                broker.trim(cut.topic, cut.offset)

    monkeypatch.setattr(
        Broker, "load_offsets", lambda broker, name: {} if name == SINK else load(broker, name)
    )
    monkeypatch.setattr(Broker, "trim_all_it_may", trim)
    results = [run_seed(seed, 8) for seed in seeds]
    assert [(result.seed, result.failure) for result in results if result.failure] == []
    assert all(
        any(result.faults[fault.label] for result in results) for fault in (Fault.TRIM, Fault.SINK_CRASH)
    )
