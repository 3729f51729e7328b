"""The time that a log covers."""

from contextlib import aclosing
from typing import NamedTuple

from berth.bus.cursor import Cursor
from berth.bus.log import Log
from berth.bus.topics import commands_topic
from berth.model.rounds import DECIDER_NAMES, Round

_FIRST_LOOK = 16


class Span(NamedTuple):
    first_ms: int
    last_ms: int


async def span_of(log: Log) -> Span:
    """From any decider's first round that is still there to the last. Without rounds it is (0, 0)."""
    rounds = [await edge_round(log, name, last=last) for name in DECIDER_NAMES for last in (False, True)]
    times = [round.now_ms for round in rounds if round is not None]
    return Span(min(times, default=0), max(times, default=0))


async def edge_round(log: Log, name: str, *, last: bool) -> Round | None:
    """A round's length is unknown, so ever more of that end of the topic is read."""
    topic = commands_topic(name)
    start, end = await log.bounds(topic)
    length = 0
    while length < end - start:
        length = min(end - start, length * _FIRST_LOOK or _FIRST_LOOK)
        begin = end - length if last else start
        async with aclosing(Cursor(log, topic, begin)) as cursor:
            entries = await cursor.take_before(begin + length)
        if rounds := [record for _, record in entries if isinstance(record, Round)]:
            return rounds[-1 if last else 0]
    return None
