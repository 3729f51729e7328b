"""Takes records from a topic one round's worth at a time, whatever pages the log hands out."""

from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple, cast, get_args

from berth.bus.log import DamagedLogError, Entry, GapError, Log, NewerFormatError
from berth.bus.records import Barrier, Logged, Unreadable
from berth.bus.schemas import schema_index
from berth.bus.topics import commands_topic
from berth.model.records import Decision
from berth.model.rounds import Configured, Round

_DECISION_TYPES = frozenset(get_args(Decision))


def refuse_newer(topic: str, offset: int, record: Logged) -> None:
    if isinstance(record, Unreadable) and record.format > schema_index().format:
        raise NewerFormatError(
            f"the record at offset {offset} of {topic} was written by a newer Berth, in format "
            f"{record.format}, and this version reads up to format {schema_index().format}. Upgrade it"
        )


def out_of_place(topic: str, offset: int, record: Logged, expected: str) -> DamagedLogError:
    refuse_newer(topic, offset, record)
    found = record.cause if isinstance(record, Unreadable) else f"it is a {type(record).__name__}"
    return DamagedLogError(f"offset {offset} of {topic} should hold {expected}: {found}")


class Cursor:
    def __init__(self, log: Log, topic: str, offset: int) -> None:
        self.topic = topic
        self.reader = log.reader(topic, offset)
        self.pending: deque[Entry] = deque()

    async def fetch(self, wait_seconds: float = 0) -> bool:
        entries = await self.reader.read(wait_seconds)
        self.pending.extend(entries)
        return bool(entries)

    async def fetch_expected(self, offset: int) -> None:
        """Fetches once on the way to an offset that is known to have been written."""
        self.reader.end = max(self.reader.end, offset)
        await self.fetch()

    async def take_before(self, offset: int) -> list[Entry]:
        while self.reader.position < offset:
            await self.fetch_expected(offset)
        pending, taken = self.pending, []
        while pending and pending[0][0] < offset:
            taken.append(pending.popleft())
        return taken

    async def pages_before(self, offset: int) -> AsyncIterator[list[Entry]]:
        while self.reader.position < offset:
            await self.fetch_expected(offset)
            yield await self.take_before(min(offset, self.reader.position))

    async def aclose(self) -> None:
        await self.reader.close()


class Recorded(NamedTuple):
    """One round as a decider's topic holds it."""

    configured: Configured | None
    round: Round
    decisions: list[Decision]
    after: int
    """The offset after its last record."""


class RoundCursor:
    def __init__(self, log: Log, name: str, offset: int, number: int | None) -> None:
        """`number` is that of the round before the offset, where it is known."""
        self.cursor = Cursor(log, commands_topic(name), offset)
        self.after = offset
        self._number = number

    async def next_before(self, end: int) -> Recorded | None:
        """The next round that begins before `end`, which is known to have been written."""
        while not self.next_round_is_here():
            if self.cursor.reader.position >= end:
                return None
            await self.cursor.fetch_expected(end)
        return await self._take() if self.cursor.pending[0].offset < end else None

    async def next_arrived(self, wait_seconds: float = 0) -> Recorded | None:
        if self.next_round_is_here() or (await self.cursor.fetch(wait_seconds) and self.next_round_is_here()):
            return await self._take()
        return None

    def next_round_is_here(self) -> bool:
        pending = self.cursor.pending
        while pending and isinstance(pending[0].record, Barrier):
            pending.popleft()
        return bool(pending)

    async def _take(self) -> Recorded:
        topic, configured = self.cursor.topic, None
        offset, record = await self._pop()
        if isinstance(record, Configured):
            configured = record
            offset, record = await self._pop()
        if not isinstance(record, Round):
            raise out_of_place(topic, offset, record, "a Round")
        if self._number is not None and record.number != self._number + 1:
            raise GapError(
                f"the log has a gap: in {topic}, round {record.number} at offset {offset} "
                f"follows round {self._number}"
            )
        decisions = []
        pending = self.cursor.pending
        for _ in range(record.decisions):
            offset, decision = pending.popleft() if pending else await self._pop()
            if type(decision) not in _DECISION_TYPES:
                raise out_of_place(
                    self.cursor.topic, offset, decision, f"a decision of round {record.number}"
                )
            decisions.append(decision)
        self._number, self.after = record.number, offset + 1
        return Recorded(configured, record, cast(list[Decision], decisions), self.after)

    async def _pop(self) -> Entry:
        # A round is committed whole, so the rest of it is there to be fetched.
        while not self.cursor.pending:
            await self.cursor.fetch_expected(self.cursor.reader.position + 1)
        return self.cursor.pending.popleft()
