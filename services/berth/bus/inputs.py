"""What a decider reads, in the one order that live runs, restarts and replays all see."""

from dataclasses import dataclass, field
from typing import cast

import msgspec

from berth.bus.cursor import Cursor, may_be_newer, refuse_newer
from berth.bus.log import Entry, Log, epoch_of
from berth.bus.newer import look_ahead
from berth.bus.records import DeadLetter
from berth.bus.rounds import Recorded, RoundCursor
from berth.bus.topics import EVENTS
from berth.bus.vetting import objection
from berth.model.events import ProducerClaimed
from berth.model.records import Record
from berth.model.rounds import SCHEDULER, Round


@dataclass(slots=True)
class Intake:
    """The input of one round, and how far it reaches."""

    events_offset: int
    scheduler_offset: int
    records: list[Record] = field(default_factory=list)
    rejected: list[DeadLetter] = field(default_factory=list)
    latest_ms: int = 0
    """The time of the last of the scheduler's rounds in it."""

    def __len__(self) -> int:
        return len(self.records) + len(self.rejected)


class Inputs:
    """Events; and for a follower, each of the scheduler's rounds after the events that it read."""

    def __init__(self, log: Log, after: Round) -> None:
        self._log = log
        self._waived_before = 0
        self._events = Cursor(log, EVENTS, after.events_offset)
        self._events_offset = after.events_offset
        self._scheduler = RoundCursor(log, SCHEDULER, after.scheduler_offset, None)

    def leading(self, follows_scheduler: bool) -> Cursor:
        """The topic whose records call for a round."""
        return self._scheduler.cursor if follows_scheduler else self._events

    async def recorded(self, round: Round) -> Intake:
        intake = self._empty()
        while self._scheduler.after < round.scheduler_offset and (
            followed := await self._scheduler.next_before(round.scheduler_offset)
        ):
            await self._follow(intake, followed)
        await self._admit(intake, await self._events.take_before(round.events_offset), round.events_offset)
        return intake

    async def arrived(self, follows_scheduler: bool, most: int) -> Intake:
        """What has arrived, up to about `most` records."""
        intake = self._empty()
        if follows_scheduler:
            while len(intake) < most and (followed := await self._scheduler.next_arrived()):
                await self._follow(intake, followed)
            return intake
        pending = self._events.pending
        while len(pending) < most and await self._events.fetch():
            pass
        entries = [pending.popleft() for _ in range(min(most, len(pending)))]
        if entries:
            await self._admit(intake, entries, entries[-1].offset + 1)
        return intake

    def _empty(self) -> Intake:
        return Intake(self._events_offset, self._scheduler.after)

    async def _follow(self, intake: Intake, followed: Recorded) -> None:
        offset = followed.round.events_offset
        await self._admit(intake, await self._events.take_before(offset), offset)
        intake.records.extend(followed.decisions)
        intake.records.append(followed.round)
        intake.scheduler_offset, intake.latest_ms = followed.after, followed.round.now_ms

    async def _admit(self, intake: Intake, entries: list[Entry], until: int) -> None:
        for offset, record in entries:
            if cause := objection(record):
                if may_be_newer(record) and offset >= self._waived_before:
                    self._waived_before, _ = await look_ahead(self._log, offset)
                    if not self._waived_before:
                        refuse_newer(EVENTS, offset, record)
                intake.rejected.append(DeadLetter(offset=offset, cause=cause))
            elif isinstance(record, ProducerClaimed) and not record.epoch:
                intake.records.append(msgspec.structs.replace(record, epoch=epoch_of(offset)))
            else:
                intake.records.append(cast(Record, record))
        intake.events_offset = self._events_offset = max(until, self._events_offset)

    async def close(self) -> None:
        await self._events.aclose()
        await self._scheduler.aclose()
