"""Reading and driving a log from a test, alike on files and on Kafka."""

import asyncio
from contextlib import aclosing

from berth.bus.cursor import Cursor
from berth.bus.topics import EVENTS, commands_topic
from berth.model.rounds import SCHEDULER

PATIENCE_SECONDS = 180


async def settled_bounds(log, topic):
    """Kafka answers a commit a moment before it lets readers see it."""
    broker = getattr(log, "_broker", None)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while broker and await broker.bounds(topic) != await broker.bounds(topic, committed=False):
            await asyncio.sleep(0.01)
    return await log.bounds(topic)


async def records_of(log, topic, kind=object):
    start, end = await settled_bounds(log, topic)
    async with aclosing(Cursor(log, topic, start)) as cursor:
        return [record for _, record in await cursor.take_before(end) if isinstance(record, kind)]


async def run_dry(log, leader, now_ms=1000):
    """Makes rounds until the leader has read all of its input and has nothing left to do."""
    topic = commands_topic(SCHEDULER) if leader.decider.follows_scheduler else EVENTS
    end, steps = (await settled_bounds(log, topic)).end, []
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            if step := await leader.step(now_ms):
                steps.append(step)
            elif leader._held.leading.reader.position >= end:
                await settled_bounds(log, commands_topic(leader.name))
                return steps
            else:
                await leader.wait_for_input(0.02)


def stored_records(log, topic):
    found = []
    while page := log.store.read(topic, len(found)):
        found += [entry.record for entry in page]
    return found
