"""The shell around a service, on a log in memory."""

import asyncio
from functools import partial

import pytest

from berth.bus import progress
from berth.bus.batching import Batcher
from berth.bus.local import LocalLog
from berth.bus.log import LogUnavailableError
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS, commands_topic, snapshots_topic
from berth.config.settings import Config
from berth.hosting import deciding, supervisor
from berth.hosting.context import Context
from berth.hosting.supervisor import supervise
from berth.model.base import Map
from berth.model.commands import Bind
from berth.model.errors import InputError, UnavailableError
from berth.model.events import outcome_of
from berth.model.rounds import Round
from tests.support.logs import records_of, stored_records
from tests.support.toy_decider import Toy, node_seen, pod_seen, pods_seen
from tests.support.waiting import eventually

COMMANDS = commands_topic("scheduler")


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_SECONDS", 0.01)


@pytest.mark.parametrize(("worked", "error"), [(False, UnavailableError), (True, InputError)])
async def test_a_wrong_setting_ends_the_service(worked, error):
    async def serve(context):
        if worked:
            context.ready()
        raise error("wrong")

    with pytest.raises(error):
        await supervise(Context("source", Config()), serve)


@pytest.mark.parametrize(("worked", "error"), [(True, UnavailableError), (False, LogUnavailableError)])
async def test_an_outage_is_waited_out_as_not_ready(worked, error):
    troubles = []

    async def serve(context):
        troubles.append(context.trouble)
        if worked and len(troubles) == 1:
            context.ready()
        if len(troubles) < 3:
            raise error("gone")
        context.stop.set()

    await supervise(Context("source", Config()), serve)
    assert troubles == ["starting", "gone", "gone"]


async def test_a_wait_that_never_ends_is_cancelled_and_long_work_that_advances_is_not():
    troubles = []

    async def long_work():
        for _ in range(150):
            await asyncio.sleep(0.01)
        return "finished"

    async def serve(context):
        troubles.append(context.trouble)
        if len(troubles) == 1:
            troubles.append(await progress.advancing("long work", long_work()))
            await progress.advancing("a deadlock", asyncio.Event().wait())
        context.stop.set()

    context = Context("sink", Config(), progress=progress.Progress(1))
    await supervise(context, serve)
    assert troubles == ["starting", "finished", "stuck for over 1 s in a deadlock, so it starts again"]
    assert context.progress.steps == ()


async def test_a_write_of_events_that_never_ends_is_a_stall():
    async def serve(context):
        if context.trouble == "starting":
            batcher = Batcher(lambda events: asyncio.Event().wait())
            batcher.put(pod_seen("a"))
            await batcher.run()
        context.stop.set()

    context = Context("sink", Config(), progress=progress.Progress(1))
    await asyncio.wait_for(supervise(context, serve), 60)
    assert context.trouble == "stuck for over 1 s in a write of events, so it starts again"


class Unreliable(MemoryStore):
    """Fails the first commit of a bind, before or after writing it."""

    def __init__(self, lands):
        super().__init__()
        self.lands, self.failed = lands, False

    def append(self, topic, records):
        if self.failed or not isinstance(records[-1], Bind):
            return super().append(topic, records)
        self.failed = True
        if self.lands:
            super().append(topic, records)
        raise UnavailableError("no reply")


def scheduler_on(store):
    context = Context("scheduler", Config(), LocalLog(store))
    return context, asyncio.create_task(supervise(context, partial(deciding.serve, build=Toy)))


def lag_is_zero(context):
    return (
        context.metrics.registry.get_sample_value("berth_lag_records", {"service": "scheduler", "reason": ""})
        == 0
    )


@pytest.mark.parametrize("lands", [False, True])
async def test_after_an_unclear_commit_the_log_decides_and_no_pod_is_bound_twice(lands):
    store = Unreliable(lands)
    context, running = scheduler_on(store)
    await context.log.append(EVENTS, [pod_seen("a")])
    await eventually(lambda: store.failed)
    await context.log.append(EVENTS, [pod_seen("b")])
    await eventually(
        lambda: lag_is_zero(context) and getattr(store.read(COMMANDS, 0)[-1].record, "uid", "") == "b"
    )
    context.stop.set()
    await running
    assert [bind.uid for bind in await records_of(context.log, COMMANDS, Bind)] == ["a", "b"]


async def test_snapshots_are_written_unasked_and_bad_events_are_counted():
    store = MemoryStore()
    context, running = scheduler_on(store)
    await context.log.append(EVENTS, [*pods_seen(10_001), pod_seen("")])
    await eventually(lambda: store.bounds(snapshots_topic("scheduler")).end)
    exposition = context.metrics.exposition().decode()
    context.stop.set()
    await running
    assert 'berth_dead_letters_total{service="scheduler"} 1.0' in exposition
    assert 'berth_pending_pods{reason="Waiting",service="scheduler"}' in exposition


@pytest.mark.parametrize("until", ["the binds are answered", "its patience ends"])
async def test_a_snapshot_waits_for_a_backlog_of_binds(monkeypatch, until):
    def logged(kind):
        return [record for record in stored_records(context.log, COMMANDS) if isinstance(record, kind)]

    monkeypatch.setattr(deciding, "Leader", partial(deciding.Leader, snapshot_every=10))
    monkeypatch.setattr(deciding, "_SNAPSHOT_PATIENCE_SECONDS", 600)
    context = Context("scheduler", Config(), LocalLog(store := MemoryStore()))
    await context.log.append(EVENTS, [node_seen("n", allocatable=Map({"pods": 200})), *pods_seen(200)])
    running = asyncio.create_task(supervise(context, deciding.serve))
    await eventually(lambda: len(logged(Bind)) == 200)
    await context.log.append(EVENTS, [node_seen("m")])
    await eventually(lambda: logged(Round)[-1].events_offset == 202)
    assert not store.bounds(snapshots_topic("scheduler")).end
    if until == "its patience ends":
        monkeypatch.setattr(deciding, "_SNAPSHOT_PATIENCE_SECONDS", 0)
    answered = logged(Bind)[: 1 if until == "its patience ends" else 200]
    await context.log.append(EVENTS, [outcome_of(bind, 0) for bind in answered])
    await eventually(lambda: store.bounds(snapshots_topic("scheduler")).end)
    context.stop.set()
    await running


async def test_a_stuck_bind_ages_in_the_metrics_while_no_round_is_made(monkeypatch):
    def age():
        labels = {"service": "scheduler", "reason": ""}
        return context.metrics.registry.get_sample_value("berth_oldest_assumption_seconds", labels)

    monkeypatch.setattr(deciding, "now_ms", lambda: 1000)
    context = Context("scheduler", Config(), LocalLog(MemoryStore()))
    await context.log.append(EVENTS, [node_seen("n", allocatable=Map({"pods": 1})), pod_seen("a")])
    running = asyncio.create_task(supervise(context, deciding.serve))
    await eventually(lambda: any(isinstance(r, Bind) for r in stored_records(context.log, COMMANDS)))
    assert age() == 0
    monkeypatch.setattr(deciding, "now_ms", lambda: 201_000)
    assert age() == 200
    context.stop.set()
    await running
