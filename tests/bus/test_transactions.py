"""A transaction that is opened ahead of need, on a real broker."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from berth.bus.connect import Location
from berth.bus.kafka import writer
from berth.bus.log import FencedError, LogUnavailableError
from berth.bus.records import Barrier
from berth.bus.topics import DEAD_LETTERS, commands_topic
from tests.support.logs import records_of

pytestmark = pytest.mark.real
COMMANDS = commands_topic("scheduler")


@pytest.fixture
def location(kafka, topic_prefix):
    return Location(kafka=kafka.address, prefix=topic_prefix)


@asynccontextmanager
async def closing(committer):
    try:
        yield committer
    finally:
        await committer.close()


def is_open(committer):
    return bool(committer._producer.client._txn_manager.txn_partitions)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def commit(committer, name, *topics):
    await committer.commit({topic: [Barrier(service=name)] for topic in (COMMANDS, *topics)})


async def busy(log):
    committer = await log.fence("scheduler")
    await commit(committer, "first")
    await commit(committer, "second")
    return committer


async def written(log, topic=COMMANDS):
    return [barrier.service for barrier in await records_of(log, topic)]


@pytest.fixture(autouse=True)
def always_ahead(monkeypatch):
    monkeypatch.setattr(writer, "_AHEAD_SECONDS", 20)


async def test_it_holds_no_reader_back_and_takes_the_next_commit_whole(log):
    async with closing(await busy(log)) as committer:
        await until(lambda: is_open(committer))
        assert await log.bounds(COMMANDS) == await log.broker.bounds(COMMANDS, committed=False)
        await commit(committer, "third", DEAD_LETTERS)
        await until(lambda: is_open(committer))
        assert await written(log) == ["first", "second", "third"]
        assert await written(log, DEAD_LETTERS) == ["third"]


@pytest.mark.parametrize("opened", ["before the fence", "after the fence"])
async def test_it_does_not_get_past_a_fence(log, monkeypatch, opened):
    gate, open_ahead = asyncio.Event(), writer.KafkaCommitter._open_ahead

    async def gated(self, seconds):
        await gate.wait()
        await open_ahead(self, seconds)

    monkeypatch.setattr(writer.KafkaCommitter, "_open_ahead", gated)
    async with closing(await busy(log)) as old:
        if opened == "before the fence":
            gate.set()
            await until(lambda: is_open(old))
        async with closing(await log.fence("scheduler")) as new:
            if opened == "after the fence":
                gate.set()
                await until(old._producer.client._sender.sender_task.done)
            with pytest.raises(FencedError):
                await commit(old, "late")
            await commit(new, "new")
    assert await written(log) == ["first", "second", "new"]


async def test_it_is_ended_when_nothing_comes_and_no_other_follows(log, monkeypatch):
    async with closing(await busy(log)) as committer:
        await until(lambda: is_open(committer))
        await commit(committer, "third")
        # The task that this commit left has yet to read it.
        monkeypatch.setattr(writer, "_AHEAD_SECONDS", 0)
        await committer._opening
        assert not is_open(committer)
        await commit(committer, "fourth")
        assert committer._opening is None
    assert await written(log) == ["first", "second", "third", "fourth"]


async def test_it_is_ended_when_its_committer_closes(log):
    async with closing(await busy(log)) as committer:
        await until(lambda: is_open(committer))
    assert not is_open(committer)
    assert await written(log) == ["first", "second"]


async def test_what_a_failed_commit_had_sent_is_not_committed_with_the_next(log, monkeypatch):
    delivered = writer._delivered

    async def unanswered(sent):
        await delivered(sent)
        raise TimeoutError

    async with closing(await busy(log)) as committer:
        with monkeypatch.context() as patch, pytest.raises(LogUnavailableError):
            patch.setattr(writer, "_delivered", unanswered)
            await commit(committer, "failed")
        # As a round does that has waited behind a snapshot.
        with pytest.raises(LogUnavailableError):
            await commit(committer, "next")
    async with closing(await log.fence("scheduler")):
        assert await written(log) == ["first", "second"]
