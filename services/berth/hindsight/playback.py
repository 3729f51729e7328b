"""Folds the scheduler's recorded rounds into a witness, up to any time, and on again from there."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import cast

from msgspec.structs import replace

from berth.bus.history import LATEST, History, find_start
from berth.bus.log import Log, OnProgress
from berth.bus.machine import Checkpoint, Step
from berth.bus.records import DeadLetter, Snapshot
from berth.bus.rounds import Recorded, RoundCursor
from berth.bus.snapshots import list_snapshots
from berth.bus.span import edge_round
from berth.bus.topics import EVENTS, commands_topic
from berth.config.settings import Config
from berth.explain.witness import Witness
from berth.model.errors import InputError
from berth.model.records import Record
from berth.model.rounds import DECIDERS, SCHEDULER, SHADOW, Round

Build = Callable[[Config], Witness]


async def scheduler_name(log: Log) -> str | None:
    """The shadow scheduler speaks only for a log in which the real one has never run."""
    for name in (SCHEDULER, SHADOW):
        if await edge_round(log, name, last=False) is not None:
            return name
    return None


async def recorded_scheduler(log: Log) -> str:
    name = await scheduler_name(log)
    if name is None:
        raise InputError("the scheduler has recorded nothing in this log")
    return name


async def follower_names(log: Log, scheduler: str) -> list[str]:
    """The other deciders that have recorded something."""
    others = DECIDERS[1:] if scheduler == SCHEDULER else ()
    return [name for name in others if (await log.bounds(commands_topic(name))).end]


def _goes_before(coming: Round, folded_to: int, round: Round) -> bool:
    """Whether another decider's round had read no more than the scheduler's coming one will have."""
    earlier = (round.events_offset, round.now_ms) < (coming.events_offset, coming.now_ms)
    return round.scheduler_offset <= folded_to and (earlier or round.scheduler_offset > 0)


def is_heard_by(manifest: Snapshot, round: Round) -> bool:
    """Whether a playback has heard another decider's round when it reaches this snapshot of the scheduler."""
    return _goes_before(manifest.round, manifest.commands_offset - 1, round)


class Follower:
    """The rounds of the autoscaler or the evictor. Their decisions are heard, and need no folding."""

    def __init__(self, log: Log, name: str, start: int, manifests: Sequence[Snapshot]) -> None:
        self.rounds = RoundCursor(log, name, start, None)
        self.end = start
        self._log = log
        self._name = name
        self._manifests = [manifest for manifest in manifests if manifest.commands_offset >= start]
        self._next: Recorded | None = None

    async def pass_over(self, is_past: Callable[[Round], bool]) -> int:
        """Before anything is taken. Returns the time of the last round that it passed."""
        passed: list[Snapshot | Recorded] = []
        if manifest := next((each for each in reversed(self._manifests) if is_past(each.round)), None):
            self.rounds = RoundCursor(self._log, self._name, manifest.commands_offset, None)
            passed.append(manifest)
        passed += await self.take(is_past)
        return passed[-1].round.now_ms if passed else 0

    async def take(self, is_due: Callable[[Round], bool]) -> list[Recorded]:
        """Of rounds that decided nothing, only the last is given, for its time."""
        taken: list[Recorded] = []
        while recorded := self._next or await self.rounds.next_before(self.end):
            if not is_due(recorded.round):
                self._next = recorded
                break
            self._next = None
            if taken and not taken[-1].decisions:
                taken.pop()
            taken.append(recorded)
        return taken

    async def close(self) -> None:
        await self.rounds.aclose()


def _witness_of(build: Build, service: str, config: Config) -> Witness:
    witness = build(config)
    # In a shadow's log, the shadow's rounds are its own, and move its clock.
    witness.service = service
    return witness


class Playback:
    def __init__(self, log: Log, history: History, followers: list[Follower], build: Build) -> None:
        self.machine = history.machine(build=partial(_witness_of, build))
        self.from_snapshot = history.start is not None
        self._log = log
        self._history = history
        self._followers = followers
        self._folded_to = history.rounds.after
        self._heard_ms = 0
        self._next: Step | None = None

    @property
    def witness(self) -> Witness:
        return cast(Witness, self.machine.decider)

    @property
    def now_ms(self) -> int:
        return max(self.machine.round.now_ms, self.witness.clock_ms, self._heard_ms)

    async def look_for_more(self) -> None:
        """The scheduler's end is read first, so no outcome is seen without its command."""
        self._history.end = (await self._log.bounds(self._history.rounds.cursor.topic)).end
        for follower in self._followers:
            follower.end = (await self._log.bounds(follower.rounds.cursor.topic)).end

    async def pass_over_heard(self) -> None:
        """Leaves out what the other deciders did before the snapshot that it starts from."""
        if (start := self._history.start) is not None:
            for follower in self._followers:
                passed_ms = await follower.pass_over(partial(is_heard_by, start.manifest))
                self._heard_ms = max(self._heard_ms, passed_ms)

    async def hear_earlier(self, until_ms: int) -> None:
        """Takes in what the other deciders did before the snapshot that it starts from."""
        if (start := self._history.start) is not None:
            heard = await self._followers_while(partial(is_heard_by, start.manifest), until_ms)
            self._read([], [], heard, self.now_ms)

    async def play(
        self, until_ms: int = LATEST, progress: OnProgress | None = None, *, last_round: int | None = None
    ) -> None:
        """Whenever it awaits, the state is that between two rounds."""
        while self.machine.round.number != last_round:
            if (step := self._next or await anext(self._history, None)) is None:
                break
            self._next = step
            if step.round.now_ms > until_ms:
                break
            heard = await self._followers_before(step.round, until_ms)
            self._next = None
            self.machine.configure(step.setup)
            self._read(step.inputs, step.rejected, heard, step.round.now_ms)
            self.machine.settle(step)
            self._folded_to = self._history.rounds.after
            if progress:
                progress(len(step.inputs) + len(step.decisions))
            await asyncio.sleep(0)
        if self.machine.started and last_round is None:
            heard = await self._followers_before(replace(self.machine.round, now_ms=LATEST), until_ms)
            self._read([], [], heard, self.now_ms)

    async def read_ahead(self) -> int:
        """Applies the events that no round has read yet, and counts them. Nothing can be played after it."""
        ahead = replace(self.machine.round, events_offset=(await self._log.bounds(EVENTS)).end, now_ms=LATEST)
        intake = await self._history.inputs.recorded(ahead)
        latest_ms = max((getattr(record, "at_ms", 0) for record in intake.records), default=0)
        heard = await self._followers_before(ahead, LATEST)
        self._read(intake.records, intake.rejected, heard, max(self.now_ms, latest_ms))
        return len(intake.records)

    async def _followers_before(self, coming: Round, until_ms: int) -> list[Recorded]:
        return await self._followers_while(partial(_goes_before, coming, self._folded_to), until_ms)

    async def _followers_while(self, is_past: Callable[[Round], bool], until_ms: int) -> list[Recorded]:
        def is_due(round: Round) -> bool:
            return round.now_ms <= until_ms and is_past(round)

        taken = [recorded for follower in self._followers for recorded in await follower.take(is_due)]
        return sorted(taken, key=lambda recorded: (recorded.round.events_offset, recorded.round.now_ms))

    def _read(
        self, events: list[Record], rejected: list[DeadLetter], heard: list[Recorded], now_ms: int
    ) -> None:
        """Each decision is heard after the events that led to it, and before those that it caused."""
        witness, first, done = self.witness, self.machine.round.events_offset, 0
        for recorded in heard:
            offset = recorded.round.events_offset
            upto = max(done, offset - first - sum(letter.offset < offset for letter in rejected))
            self._apply(events[done:upto], now_ms)
            done, witness.clock_ms = upto, recorded.round.now_ms
            for decision in recorded.decisions:
                witness.hear(decision)
            self._heard_ms = max(self._heard_ms, recorded.round.now_ms)
        self._apply(events[done:], now_ms)

    def _apply(self, events: list[Record], now_ms: int) -> None:
        witness = self.witness
        witness.clock_ms = now_ms
        for event in events:
            witness.apply(event)


async def play_to(playback: Playback, at_ms: int | None, progress: OnProgress | None = None) -> None:
    await playback.play(LATEST if at_ms is None else at_ms, progress)
    if not playback.machine.started or (at_ms is not None and playback.machine.round.now_ms > at_ms):
        raise InputError("the log does not reach back to that time")


@asynccontextmanager
async def playback_from(
    log: Log, name: str, start: Checkpoint | None, build: Build, others: Mapping[str, Sequence[Snapshot]]
) -> AsyncIterator[Playback]:
    """`others` names the deciders that are to be heard, each with its snapshots."""
    async with AsyncExitStack() as stack:
        history, followers = History(log, name, start, 0), []
        stack.push_async_callback(history.close)
        for other, manifests in others.items():
            followers.append(Follower(log, other, (await log.bounds(commands_topic(other))).start, manifests))
            stack.push_async_callback(followers[-1].close)
        playback = Playback(log, history, followers, build)
        await playback.look_for_more()
        yield playback


@asynccontextmanager
async def open_playback(
    log: Log, since_ms: int | None, build: Build = Witness, *, followers: bool = False
) -> AsyncIterator[Playback]:
    """It starts from the newest snapshot up to `since_ms`, or with None as early as the log allows."""
    name = await recorded_scheduler(log)
    start = await find_start(log, name, since_ms)
    names = DECIDERS[1:] if followers and name == SCHEDULER else ()
    others = {other: [*(await list_snapshots(log, other)).values()] for other in names}
    async with playback_from(log, name, start, build, others) as playback:
        yield playback
