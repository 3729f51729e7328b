"""A decider's recorded rounds, in order, each with its input. Reading them writes nothing."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Self

from berth.bus import snapshots
from berth.bus.inputs import Inputs
from berth.bus.log import GapError, Log
from berth.bus.machine import (
    Adjust,
    Build,
    Checkpoint,
    Machine,
    Setup,
    Step,
    before_first_round,
    make_decider,
)
from berth.bus.records import Snapshot
from berth.bus.rounds import Recorded, RoundCursor
from berth.bus.topics import EVENTS, commands_topic
from berth.model.rounds import DECIDER_NAMES

LATEST = 2**63 - 1
_FOLLOW_WAIT_SECONDS = 5


class History:
    """Iterate it with `async for`. It ends where the topic did when it was opened, unless it follows."""

    def __init__(self, log: Log, name: str, start: Checkpoint | None, end: int, follow: bool = False) -> None:
        self.start = start
        self.end = end
        self._service = name
        self._follow = follow
        last = start.manifest.round if start else before_first_round(self._service)
        self._setup = Setup.logged(start.manifest.configured) if start else None
        self.rounds = RoundCursor(log, name, start.manifest.commands_offset if start else 0, last.number)
        self.inputs = Inputs(log, last)

    def machine(self, adjust: Adjust | None = None, build: Build = make_decider) -> Machine:
        """A machine in the state that comes before the first step."""
        machine = Machine(self._service, build, adjust)
        if self.start is not None:
            machine.restore(self.start)
        return machine

    @property
    def caught_up(self) -> bool:
        """Whether every round that is known to exist has been handed out."""
        cursor = self.rounds.cursor
        known_end = max(self.end, cursor.reader.end)
        return not self.rounds.next_round_is_here() and cursor.reader.position >= known_end

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Step:
        recorded = await self.rounds.next_before(self.end)
        while recorded is None:
            if not self._follow:
                raise StopAsyncIteration
            recorded = await self.rounds.next_arrived(_FOLLOW_WAIT_SECONDS)
        return await self._step(recorded)

    async def arrived(self) -> Step | None:
        """The next round if it is there, even beyond the end."""
        recorded = await self.rounds.next_arrived()
        return None if recorded is None else await self._step(recorded)

    async def _step(self, recorded: Recorded) -> Step:
        if recorded.configured is not None:
            self._setup = Setup.logged(recorded.configured)
        round = recorded.round
        if self._setup is None or self._setup.record.digest != round.config_digest:
            raise GapError(f"the configuration of the {round.service}'s round {round.number} is missing")
        intake = await self.inputs.recorded(round)
        return Step(
            round, intake.records, recorded.decisions, self._setup, recorded.configured, intake.rejected
        )

    async def close(self) -> None:
        await self.rounds.aclose()
        await self.inputs.close()


async def has_beginning(log: Log, name: str, listed: Iterable[Snapshot]) -> bool:
    """Whether the decider's state can be had with no snapshot."""
    trimmed = (await log.bounds(EVENTS)).start or (await log.bounds(commands_topic(name))).start
    return not trimmed and all(manifest.round.number for manifest in listed)


async def find_start(log: Log, name: str, since_ms: int | None) -> Checkpoint | None:
    """The newest sound snapshot up to that time, or else the earliest start. None is the beginning."""
    listed, later = [], []
    async with aclosing(snapshots.newest_first(log, name)) as manifests:
        async for manifest in manifests:
            listed.append(manifest)
            if since_ms is None or manifest.round.now_ms > since_ms:
                later.append(manifest)
            elif await snapshots.continuable(log, name, [manifest]) and (
                checkpoint := await snapshots.load(log, name, manifest)
            ):
                return checkpoint
    if await has_beginning(log, name, listed):
        return None
    for manifest in await snapshots.continuable(log, name, reversed(later)):
        if checkpoint := await snapshots.load(log, name, manifest):
            return checkpoint
    raise GapError(f"the log has a gap: its beginning is gone, and no sound snapshot of the {name} covers it")


@asynccontextmanager
async def open_history(
    log: Log, name: str, since_ms: int | None = None, follow: bool = False
) -> AsyncIterator[History]:
    """With no time given, it goes as far back as the log reaches."""
    start = await find_start(log, name, since_ms)
    history = History(log, name, start, (await log.bounds(commands_topic(name))).end, follow)
    try:
        yield history
    finally:
        await history.close()


async def recorded_deciders(log: Log) -> list[str]:
    return [name for name in DECIDER_NAMES if (await log.bounds(commands_topic(name))).end]
