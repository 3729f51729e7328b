"""Events and every decider's records as one sequence, in which each round follows what it had read."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing

from berth.bus.cursor import Cursor
from berth.bus.log import Entry, Log
from berth.bus.topics import EVENTS, commands_topic
from berth.model.rounds import DECIDER_NAMES, Round

_FOLLOW_POLL_SECONDS = 0.1

Page = list[tuple[str, Entry]]


def _unread(cursor: Cursor) -> int:
    return cursor.pending[0].offset if cursor.pending else cursor.reader.position


class Merged:
    def __init__(self, events: Cursor, deciders: list[Cursor]) -> None:
        self._events = events
        self._deciders = deciders
        self._scheduler = deciders[0]

    async def pages(self, ends: dict[str, int]) -> AsyncIterator[Page]:
        """Up to these ends, and a little further where a round needs it."""
        cursors = [self._events, *self._deciders]
        while True:
            for cursor in cursors:
                while not cursor.pending and cursor.reader.position < ends[cursor.topic]:
                    await cursor.fetch_expected(ends[cursor.topic])
            if not any(cursor.pending and _unread(cursor) < ends[cursor.topic] for cursor in cursors):
                return
            page = list(self._take(ends))
            if not page:
                await self._fetch_awaited()
            yield page

    async def arrivals(self) -> AsyncIterator[Page]:
        await self._events.fetch(_FOLLOW_POLL_SECONDS)
        for cursor in self._deciders:
            await cursor.fetch()
        ends = {cursor.topic: cursor.reader.position for cursor in (self._events, *self._deciders)}
        async for page in self.pages(ends):
            yield page

    def _take(self, ends: dict[str, int]) -> Iterator[tuple[str, Entry]]:
        """Stops when a topic's page runs out, since its next record might come before the others'."""
        while True:
            free = (cursor for cursor in self._deciders if cursor.pending and self._may_go(cursor.pending[0]))
            cursor = next(free, self._events)
            if not cursor.pending:
                return
            yield cursor.topic, cursor.pending.popleft()
            if not cursor.pending and cursor.reader.position < ends[cursor.topic]:
                return

    def _may_go(self, entry: Entry) -> bool:
        round = entry.record
        return not isinstance(round, Round) or (
            round.events_offset <= _unread(self._events)
            and round.scheduler_offset <= _unread(self._scheduler)
        )

    async def _fetch_awaited(self) -> None:
        for cursor in self._deciders:
            if cursor.pending and isinstance(round := cursor.pending[0].record, Round):
                for source, offset in (
                    (self._events, round.events_offset),
                    (self._scheduler, round.scheduler_offset),
                ):
                    if source.reader.position < offset:
                        await source.fetch_expected(offset)


async def merged(log: Log, *, follow: bool) -> AsyncGenerator[Page | None, None]:
    """Pages of (topic, entry). None marks the end of what was there at first."""
    async with AsyncExitStack() as stack:
        cursors, ends = [], {}
        for topic in (EVENTS, *map(commands_topic, DECIDER_NAMES)):
            start, ends[topic] = await log.bounds(topic)
            cursors.append(await stack.enter_async_context(aclosing(Cursor(log, topic, start))))
        sequence = Merged(cursors[0], cursors[1:])
        async for page in sequence.pages(ends):
            yield page
        yield None
        while follow:
            async for page in sequence.arrivals():
                yield page
