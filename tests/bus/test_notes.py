"""Notes reach standbys, followers, restarts and imports, and stay out of a released reader's sight."""

import io

import pytest

from berth.bus.archive import export_log, import_log, verify
from berth.bus.codec import format_of
from berth.bus.history import open_history
from berth.bus.leader import Leader
from berth.bus.local import LocalLog
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS, TOPICS, chunks_topic
from berth.bus.trimming import plan_trim
from berth.config.settings import Config
from berth.model.notes import FIRST_RELEASE, Timer
from berth.state.decider import WorldDecider
from tests.support.logs import records_of, run_dry, settled_bounds
from tests.support.toy_decider import pod_seen


class NoteTaker(WorldDecider):
    """As the scheduler it sets a timer for each pod, and otherwise it follows."""

    def __init__(self, service, config):
        super().__init__(config)
        self.service, self.follows_scheduler = service, service != "scheduler"

    def plan(self, outbox):
        for uid in [] if self.follows_scheduler else self.world.pods.by_uid:
            if uid not in self.world.timers:
                outbox.add(Timer(uid, outbox.now_ms))

    def next_deadline(self):
        return None


@pytest.fixture
async def start(log):
    leaders = []

    async def started(service="scheduler", on=log):
        leaders.append(Leader(on, service, Config(), build=NoteTaker))
        await leaders[-1].recover()
        return leaders[-1]

    yield started
    for leader in leaders:
        await leader.close()


async def note(log, leader, name):
    await log.append(EVENTS, [pod_seen(name)])
    await run_dry(log, leader)


def noted(leader):
    return [timer.key for timer in leader.decider.world.timers]


async def test_notes_outlive_restarts_snapshots_trims_and_imports_in_released_schemas(log, start):
    leader = await start()
    await note(log, leader, "a")
    follower = await start("autoscaler")
    await run_dry(log, follower)
    leader = await start()
    assert noted(follower) == noted(leader) == ["a"]
    for name in "bc":
        snapshot = leader.snapshot()
        # This round's notes reach the topic before the snapshot's chunks do.
        await note(log, leader, name)
        await snapshot
    for topic in TOPICS:
        await settled_bounds(log, topic)
    for cut in await plan_trim(log, 0, forget=["autoscaler"]):
        await log.trim(cut.topic, cut.offset)
    assert (await log.bounds(chunks_topic("scheduler"))).start
    assert noted(await start()) == ["a", "b", "c"]
    async with open_history(log, "scheduler") as history:
        assert [timer.key async for step in history for timer in step.decisions] == ["b", "c"]
    assert {format_of(record) for topic in TOPICS for record in await records_of(log, topic)} == {1}
    await export_log(log, file := io.BytesIO(), lambda count: None)
    imported = LocalLog(MemoryStore())
    await import_log(imported, file, "export", verify(file, "export"), lambda count: None)
    assert noted(await start(on=imported)) == ["a", "b", "c"]


async def test_a_trim_keeps_the_notes_that_a_follower_has_yet_to_read(log, start):
    leader, follower = await start(), await start("autoscaler")
    for name in "abcde":
        await note(log, leader, name)
        await leader.snapshot()
        if name in "ab":
            await run_dry(log, follower)
            await follower.snapshot()
    for topic in TOPICS:
        await settled_bounds(log, topic)
    for cut in await plan_trim(log, 0):
        await log.trim(cut.topic, cut.offset)
    assert (await log.bounds(chunks_topic("scheduler"))).start
    await run_dry(log, follower := await start("autoscaler"))
    assert noted(follower) == [*"abcde"]


async def test_a_round_of_the_first_release_ends_every_note(log, start, monkeypatch):
    leader = await start()
    await note(log, leader, "a")
    monkeypatch.setattr("berth.bus.machine.__version__", FIRST_RELEASE)
    await leader.step(0, force=True)
    assert noted(await start()) == []


async def test_a_decider_goes_on_without_notes_that_are_lost(log, start):
    await note(log, await start(), "a")
    await log.trim(chunks_topic("scheduler"), 1)
    assert noted(await start()) == []
