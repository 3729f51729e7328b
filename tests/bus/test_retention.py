"""Snapshots, trimming, and moving a log."""

import io

import fastavro
import pytest

from berth.bus.archive import export_log, import_log, verify
from berth.bus.codec import MAX_RECORD_BYTES, encode
from berth.bus.history import open_history
from berth.bus.leader import Leader
from berth.bus.local import LocalLog
from berth.bus.log import GapError
from berth.bus.memory import MemoryStore
from berth.bus.replay import Replay, Tally
from berth.bus.snapshots import list_snapshots
from berth.bus.topics import DEAD_LETTERS, EVENTS, chunks_topic, commands_topic, snapshots_topic
from berth.bus.trimming import plan_trim
from berth.config.settings import Config
from berth.model.errors import InputError
from berth.model.rounds import Round
from tests.support.logs import records_of, run_dry, settled_bounds
from tests.support.toy_decider import Toy, pod_seen, pods_seen

HOUR = 3_600_000
on_files = pytest.mark.parametrize("location", ["files"], indirect=True)


async def hours(log, leaders, count, pods=2, first=1):
    """Each hour brings some pods and a bad event, and ends with snapshots."""
    for hour in range(first, first + count):
        await log.append(EVENTS, [*pods_seen(pods, first=hour * pods), pod_seen("")])
        for leader in leaders:
            await run_dry(log, leader, hour * HOUR)
            await leader.snapshot()
            await settled_bounds(log, snapshots_topic(leader.name))


async def trim(log, keep_ms=0, forget=()):
    cuts = await plan_trim(log, keep_ms, forget)
    for cut in cuts:
        await log.trim(cut.topic, cut.offset)
    return {cut.topic: cut for cut in cuts}


async def replayed(log, name="scheduler"):
    tally = Tally()
    assert [each async for each in Replay(build=Toy).differences(log, name, tally)] == []
    return tally


async def test_a_restart_reads_the_snapshot_and_only_the_rounds_after_it(log, lead):
    leader = await lead(limit=5000)
    await hours(log, [leader], 1, pods=3000)
    await log.append(EVENTS, [pod_seen("later")])
    (step,) = await run_dry(log, leader)
    (manifest,) = (await list_snapshots(log, "scheduler")).values()
    assert len(manifest.checksums) > 1

    restarted = await lead()
    assert restarted.decider.pods == leader.decider.pods
    assert restarted.decider.applied == [pod_seen("later"), *step.decisions, step.round]


@on_files
async def test_the_largest_event_fits_in_a_snapshot(log, lead):
    padding = "x" * (MAX_RECORD_BYTES - len(encode(pod_seen("a"))) - 3)
    await log.append(EVENTS, [pod_seen("a", disruption=padding)])
    await hours(log, [await lead()], 1)
    assert (await lead()).decider.pods["a"].pod.disruption == padding


@on_files
async def test_snapshots_fall_due_by_work_done_and_by_age(log, lead):
    leader = await lead(snapshot_every=10)
    await log.append(EVENTS, pods_seen(4))
    await run_dry(log, leader)
    assert not leader.snapshot_due
    await log.append(EVENTS, [pod_seen("a")])
    await run_dry(log, leader)
    assert leader.snapshot_due
    await leader.snapshot()
    assert not leader.snapshot_due
    await leader.step(2 * HOUR, force=True)
    assert leader.snapshot_due


@on_files
@pytest.mark.parametrize("topic", [chunks_topic("scheduler"), snapshots_topic("scheduler")])
async def test_a_damaged_snapshot_falls_back_to_the_one_before(log, lead, location, topic):
    leader = await lead()
    await hours(log, [leader], 2)
    with (location.directory / f"{topic}.log").open("r+b") as file:
        file.seek(-20, io.SEEK_END)
        file.write(b"damage")
    restarted = await lead()
    assert restarted.decider.pods == leader.decider.pods
    assert [record.number for record in restarted.decider.applied if isinstance(record, Round)] == [2]


async def test_a_chunk_that_fails_its_checksum_is_not_used():
    log = LocalLog(MemoryStore())
    leader = Leader(log, "scheduler", Config(), build=Toy)
    await leader.recover()
    await hours(log, [leader], 2)
    chunks = log.store._entries[chunks_topic("scheduler")]
    chunks[1] = chunks[1]._replace(record=chunks[0].record)
    async with open_history(log, "scheduler", since_ms=9 * HOUR) as history:
        assert history.start.manifest.round.number == 1


async def test_a_trimmed_log_restarts_replays_and_moves(log, lead):
    leaders = [await lead(), await lead("autoscaler")]
    await hours(log, leaders, 4)
    cuts = await trim(log)
    assert cuts[EVENTS].offset == 9
    assert [letter.offset for letter in await records_of(log, DEAD_LETTERS)] == [11]

    await log.save_offsets("sink", {EVENTS: 11})
    exported, copy = io.BytesIO(), LocalLog(MemoryStore())
    await export_log(log, exported, lambda count: None)
    await import_log(copy, exported, "file", verify(exported, "file"), lambda count: None)
    assert copy.store.read(EVENTS, (await copy.load_offsets("sink"))[EVENTS]) == [(3, pod_seen(""))]
    for leader in leaders:
        assert (await lead(leader.name)).decider.pods == leader.decider.pods
        assert (await replayed(log, leader.name)).first_round == 4
        assert await replayed(copy, leader.name) == await replayed(log, leader.name)
        moved = Leader(copy, leader.name, Config(), build=Toy)
        await moved.recover()
        assert moved.decider.pods == leader.decider.pods


@on_files
@pytest.mark.parametrize(
    ("keep_ms", "saved", "offset", "held_by"),
    [
        (0, {}, 12, "snapshot at round 4"),
        (2 * HOUR, {}, 9, "snapshot at round 3"),
        (2 * HOUR + 1, {}, 6, "snapshot at round 2"),
        (9 * HOUR, {}, 0, "lacking two snapshots"),
        (0, {EVENTS: 4}, 4, "the sink"),
    ],
)
async def test_trimming_keeps_the_window_two_snapshots_and_what_the_sink_needs(
    log, lead, keep_ms, saved, offset, held_by
):
    await hours(log, [await lead()], 5)
    await log.save_offsets("sink", saved)
    cuts = await trim(log, keep_ms)
    assert (await log.bounds(EVENTS)).start == offset
    assert held_by in cuts[EVENTS].held_by
    assert (cuts[commands_topic("scheduler")].offset == 0) == bool(saved or not offset)
    assert (await replayed(log)).rounds


@on_files
async def test_a_decider_that_has_stopped_holds_the_log_until_forgotten_and_can_return(log, lead):
    scheduler, evictor = await lead(), await lead("evictor")
    await hours(log, [scheduler, evictor], 1)
    await hours(log, [scheduler], 3, first=2)
    assert (await trim(log))[EVENTS].offset == 0
    assert (await trim(log, forget=["evictor"]))[EVENTS].offset == 9

    returned = await lead("evictor")
    (step,) = await run_dry(log, returned)
    assert returned.decider.pods == scheduler.decider.pods
    assert step.round.number > evictor.machine.round.number + 1
    assert (await replayed(log, "evictor")).rounds == 1


async def test_a_decider_switched_on_later_begins_with_the_schedulers_snapshot(log, lead):
    scheduler = await lead()
    await hours(log, [scheduler], 3)
    await trim(log)
    await log.append(EVENTS, [pod_seen("later")])
    await run_dry(log, scheduler)
    late = await lead("autoscaler")
    assert late.decider.round == 0
    await run_dry(log, late)
    assert late.decider.pods == scheduler.decider.pods == (await lead("autoscaler")).decider.pods
    assert (await replayed(log, "autoscaler")).rounds == 1


async def test_a_log_cut_past_every_snapshot_is_refused(log, lead):
    leader = await lead()
    await hours(log, [leader], 1)
    await log.append(EVENTS, pods_seen(3, first=100))
    await run_dry(log, leader)
    await log.trim(EVENTS, 5)
    with pytest.raises(GapError, match=r"the log has a gap.*berth log reset"):
        await lead()


@on_files
async def test_an_export_is_plain_avro_and_no_truncation_passes(log, lead):
    await hours(log, [await lead()], 1, pods=300)
    file = io.BytesIO()
    count = await export_log(log, file, lambda count: None)
    whole = file.getvalue()
    assert len([*fastavro.reader(io.BytesIO(whole))]) == count + 1

    between_blocks = [block.offset for block in fastavro.block_reader(io.BytesIO(whole))]
    assert len(between_blocks) > 2
    for length in [0, 3, 200, *between_blocks, between_blocks[1] + 9, len(whole) - 1]:
        with pytest.raises(InputError, match="truncated"):
            verify(io.BytesIO(whole[:length]), "file")
    with pytest.raises(InputError, match="already holds a log"):
        await import_log(log, file, "file", verify(file, "file"), lambda count: None)
