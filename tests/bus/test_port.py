"""What the log port promises, on files and on Kafka alike."""

import asyncio
from contextlib import aclosing

import pytest

from berth.bus.cursor import Cursor
from berth.bus.log import FencedError, GapError
from berth.bus.records import Barrier
from berth.bus.topics import EVENTS, commands_topic
from berth.model.base import Map
from berth.model.events import ListEnded, ProducerClaimed
from tests.support.logs import records_of
from tests.support.toy_decider import pod_seen, pods_seen

COMMANDS = commands_topic("scheduler")


async def test_appends_keep_their_order_over_many_batches_and_large_records(log):
    large = pod_seen("large", annotations=Map({"a": "x" * 1_500_000}))
    batches = [pods_seen(6000), [large], [pod_seen("last")]]
    assert await asyncio.gather(*(log.append(EVENTS, batch) for batch in batches)) == [0, 6000, 6001]
    assert await records_of(log, EVENTS) == [record for batch in batches for record in batch]


async def test_a_waiting_reader_wakes_for_a_record(log):
    async with aclosing(Cursor(log, EVENTS, 0)) as cursor:
        assert not await cursor.fetch(0.01)
        waiting = asyncio.create_task(cursor.fetch(300))
        await log.append(EVENTS, [pod_seen("a")])
        assert await waiting
        assert [*cursor.pending] == [(0, pod_seen("a"))]


async def test_a_fenced_committer_writes_nothing(log):
    old = await log.fence("scheduler")
    await old.commit({COMMANDS: [Barrier(service="first")]})
    new = await log.fence("scheduler")
    with pytest.raises(FencedError):
        await old.commit({COMMANDS: [Barrier(service="late")]})
    await new.commit({COMMANDS: [Barrier(service="second")]})
    assert [barrier.service for barrier in await records_of(log, COMMANDS)] == ["first", "second"]
    await old.close()
    await new.close()


@pytest.mark.parametrize(("offset", "until"), [(1, 5), (4, 9)], ids=["trimmed", "beyond the end"])
async def test_missing_records_are_a_gap(log, offset, until):
    await log.append(EVENTS, pods_seen(5))
    await log.trim(EVENTS, 2)
    assert await log.bounds(EVENTS) == (2, 5)
    async with aclosing(Cursor(log, EVENTS, offset)) as cursor:
        with pytest.raises(GapError, match="runs from 2 to 5"):
            await cursor.take_before(until)


async def test_offsets_are_kept_by_topic_and_a_reset_forgets_everything(log):
    await log.append(EVENTS, pods_seen(5))
    assert await log.load_offsets("sink") == {}
    await log.save_offsets("sink", {EVENTS: 2, COMMANDS: 0})
    await log.save_offsets("sink", {EVENTS: 3})
    assert await log.load_offsets("sink") == {EVENTS: 3, COMMANDS: 0}
    await log.reset()
    assert await log.bounds(EVENTS) == (0, 0)
    async with asyncio.timeout(60):
        while await log.load_offsets("sink"):
            await asyncio.sleep(0.05)


async def test_the_leader_stays_when_others_join_and_hands_over_when_it_leaves(log):
    async def successor():
        async with log.leadership("sink", standing_by.set):
            return "elected"

    standing_by = asyncio.Event()
    async with log.leadership("sink", standing_by.set) as term:
        assert not standing_by.is_set()
        standby, deposed = asyncio.create_task(successor()), asyncio.create_task(term.ended())
        await standing_by.wait()
        done, _ = await asyncio.wait([standby, deposed], timeout=0.2)
        deposed.cancel()
        assert not done
    assert await standby == "elected"


async def test_a_reader_of_some_types_passes_over_the_rest(log):
    claim, end = ProducerClaimed(producer="a"), ListEnded(producer="a", kind="Pod")
    await log.append(EVENTS, [pod_seen("a"), claim, *pods_seen(3), end, pod_seen("b")])
    reader, found = log.reader(EVENTS, 0, (ProducerClaimed, ListEnded)), []
    while reader.position < 7:
        found += await reader.read(1)
    await reader.close()
    assert found == [(1, claim), (5, end)]
