"""Reads a decider's topic round by round, each with its decisions and its notes."""

from typing import NamedTuple, cast, get_args

from berth.bus.chunks import ChunkReader
from berth.bus.cursor import Cursor, out_of_place
from berth.bus.log import Entry, GapError, Log
from berth.bus.notes import read_notes
from berth.bus.records import Barrier
from berth.bus.topics import commands_topic
from berth.model.records import Decision
from berth.model.rounds import Configured, Round

_DECISION_TYPES = frozenset(get_args(Decision))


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
        self._chunks = ChunkReader(log, name)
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
        decisions += await read_notes(self._chunks, record)
        self._number, self.after = record.number, offset + 1
        return Recorded(configured, record, cast(list[Decision], decisions), self.after)

    async def _pop(self) -> Entry:
        # A round is committed whole, so the rest of it is there to be fetched.
        while not self.cursor.pending:
            await self.cursor.fetch_expected(self.cursor.reader.position + 1)
        return self.cursor.pending.popleft()

    async def aclose(self) -> None:
        await self.cursor.aclose()
        await self._chunks.aclose()
