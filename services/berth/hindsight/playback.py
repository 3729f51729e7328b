"""Folds the scheduler's recorded rounds into a witness, up to any time, and on again from there."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import cast

from msgspec.structs import replace

from berth.bus.history import LATEST, History, open_history
from berth.bus.log import Log, OnProgress
from berth.bus.machine import Step
from berth.bus.rounds import Recorded, RoundCursor
from berth.bus.span import edge_round
from berth.bus.topics import EVENTS, commands_topic
from berth.config.settings import Config
from berth.explain.witness import Witness
from berth.model.errors import InputError
from berth.model.rounds import DECIDERS, SCHEDULER, SHADOW

Build = Callable[[Config], Witness]


async def scheduler_name(log: Log) -> str | None:
    """The shadow scheduler speaks only for a log in which the real one has never run."""
    for name in (SCHEDULER, SHADOW):
        if await edge_round(log, name, last=False) is not None:
            return name
    return None


class Follower:
    """The rounds of the autoscaler or the evictor. Their decisions are heard, and need no folding."""

    def __init__(self, log: Log, name: str, start: int) -> None:
        self.rounds = RoundCursor(log, name, start, None)
        self.end = start
        self._next: Recorded | None = None

    async def tell(self, witness: Witness, scheduler_offset: int, until_ms: int) -> None:
        while recorded := self._next or await self.rounds.next_before(self.end):
            if recorded.round.scheduler_offset > scheduler_offset or recorded.round.now_ms > until_ms:
                self._next = recorded
                return
            self._next = None
            witness.clock_ms = max(witness.clock_ms, recorded.round.now_ms)
            for decision in recorded.decisions:
                witness.hear(decision)


class Playback:
    def __init__(self, log: Log, history: History, followers: list[Follower], build: Build) -> None:
        self.machine = history.machine(build=lambda _, config: build(config))
        self.from_snapshot = history.start is not None
        self._log = log
        self._history = history
        self._followers = followers
        self._folded_to = history.rounds.after
        self._next: Step | None = None

    @property
    def witness(self) -> Witness:
        return cast(Witness, self.machine.decider)

    @property
    def now_ms(self) -> int:
        return max(self.machine.round.now_ms, self.witness.clock_ms)

    async def look_for_more(self) -> None:
        """The scheduler's end is read first, so no outcome is seen without its command."""
        self._history.end = (await self._log.bounds(self._history.rounds.cursor.topic)).end
        for follower in self._followers:
            follower.end = (await self._log.bounds(follower.rounds.cursor.topic)).end

    async def play(self, until_ms: int = LATEST, progress: OnProgress | None = None) -> None:
        """Whenever it awaits, the state is that between two rounds."""
        while step := self._next or await anext(self._history, None):
            if step.round.now_ms > until_ms:
                self._next = step
                break
            self._next = None
            self.machine.configure(step.setup)
            self.witness.clock_ms = step.round.now_ms
            self.machine.fold(step)
            self._folded_to = self._history.rounds.after
            await self._hear_followers(until_ms)
            if progress:
                progress(len(step.inputs) + len(step.decisions))
            await asyncio.sleep(0)
        if self.machine.started:
            await self._hear_followers(until_ms)

    async def read_ahead(self) -> int:
        """Applies the events that no round has read yet, and counts them. Nothing can be played after it."""
        end = (await self._log.bounds(EVENTS)).end
        intake = await self._history.inputs.recorded(replace(self.machine.round, events_offset=end))
        for record in intake.records:
            self.witness.clock_ms = max(self.now_ms, getattr(record, "at_ms", 0))
            self.witness.apply(record)
        return len(intake.records)

    async def _hear_followers(self, until_ms: int) -> None:
        for follower in self._followers:
            await follower.tell(self.witness, self._folded_to, until_ms)


@asynccontextmanager
async def open_playback(
    log: Log, since_ms: int | None, build: Build = Witness, *, followers: bool = False
) -> AsyncIterator[Playback]:
    """It starts from the newest snapshot up to `since_ms`, or with None as early as the log allows."""
    name = await scheduler_name(log)
    if name is None:
        raise InputError("the scheduler has recorded nothing in this log")
    async with AsyncExitStack() as stack:
        history = await stack.enter_async_context(open_history(log, name, since_ms))
        others = []
        for other in DECIDERS[1:] if followers and name == SCHEDULER else ():
            others.append(Follower(log, other, (await log.bounds(commands_topic(other))).start))
            await stack.enter_async_context(aclosing(others[-1].rounds))
        playback = Playback(log, history, others, build)
        await playback.look_for_more()
        yield playback
