"""The round loop of one decider on a log. The caller brings the time, so no clock is read here.

After any failure the state in memory may be ahead of the log: drop the leader and recover a new one.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth import __version__
from berth.bus import snapshots
from berth.bus.chunks import Span
from berth.bus.codec import format_of
from berth.bus.cursor import Cursor
from berth.bus.history import LATEST, History, find_start
from berth.bus.inputs import Inputs
from berth.bus.joining import begin_from_scheduler, has_no_past
from berth.bus.log import Committer, Log, missing
from berth.bus.machine import Build, Checkpoint, Machine, Setup, Step, make_decider
from berth.bus.notes import notes_span, part_notes, write_notes
from berth.bus.records import Barrier, Logged
from berth.bus.topics import DEAD_LETTERS, EVENTS, commands_topic, snapshots_topic
from berth.config.settings import Config
from berth.explain.indexer import Indexer
from berth.model.commands import Command
from berth.model.records import StateRecord
from berth.model.rounds import SCHEDULER, SHADOW, Round
from berth.model.state import Tombstone
from berth.state.decider import WorldDecider
from berth.state.protocol import Decider

ROUND_LIMIT = 2000
MAX_INPUTS = 5000
# A question to the log reads from one snapshot to the next, so a small state is kept often.
SNAPSHOT_EVERY = 2_500
_LARGE_SNAPSHOT_EVERY = 20_000
# A quiet cluster needs snapshots too, or nothing could ever be trimmed.
SNAPSHOT_AGE_MS = 3_600_000
# A large restore takes seconds, and must be seen to advance meanwhile.
_RESTORE_SLICE = 5000


class _Tenure(NamedTuple):
    committer: Committer
    inputs: Inputs
    leading: Cursor


class Leader:
    def __init__(
        self,
        log: Log,
        service: str,
        config: Config,
        *,
        build: Build = make_decider,
        limit: int = ROUND_LIMIT,
        max_inputs: int = MAX_INPUTS,
        snapshot_every: int = SNAPSHOT_EVERY,
        indexes: bool = True,
    ) -> None:
        """`indexes` is for a leader that takes snapshots: between them it gathers which pods came up."""
        self.name = service
        self.machine = Machine(service, self._build_watched)
        self._build = build
        self._indexer = Indexer() if indexes else None
        self._log = log
        self._setup = Setup.of(service, config)
        self._limit = limit
        self._max_inputs = max_inputs
        self._snapshot_every = snapshot_every
        self._committer: Committer | None = None
        self._history: History | None = None
        self._tenure: _Tenure | None = None
        self._after = 0
        self._has_led = False
        # Input before this offset is read before anything more is decided.
        self._backlog_end = 0
        self._had_caught_up = False
        self._since_snapshot = self._snapshot_size = self._heeded_at = 0
        self._snapshot_ms: int | None = None
        self._notes_after_snapshot: Span | None = None

    def _build_watched(self, service: str, config: Config) -> Decider:
        decider = self._build(service, config)
        if self._indexer and service in (SCHEDULER, SHADOW) and isinstance(decider, WorldDecider):
            self._indexer.watch(decider.world)
        return decider

    @property
    def decider(self) -> Decider:
        return self.machine.decider

    @property
    def _held(self) -> _Tenure:
        if self._tenure is None:
            raise RuntimeError("the leader has not recovered")
        return self._tenure

    def reconfigure(self, config: Config) -> None:
        """The next round logs it and follows it, and is due at once."""
        self._setup = Setup.of(self.name, config)

    async def follow(self) -> bool:
        """As a standby, folds the next round if there is one. It writes nothing."""
        if self._history is None:
            end = (await self._log.bounds(commands_topic(self.name))).end
            if await has_no_past(self._log, self.name, end):
                return False
            self._history = await self._open(await find_start(self._log, self.name, LATEST))
        step = await self._history.arrived()
        if step is not None:
            self._fold(step)
            if self._since_snapshot >= self._heeded_at + self._snapshot_every:
                await self._heed_newest_snapshot()
        return step is not None

    async def _heed_newest_snapshot(self) -> None:
        """The next index begins where another leader's last one ended, so a standby's stays small."""
        self._heeded_at = self._since_snapshot
        if self._indexer and (manifest := await snapshots.newest(self._log, self.name)):
            self._indexer.begin_after(manifest.round)

    async def wait_for_rounds(self, seconds: float) -> None:
        if self._history is not None:
            await self._history.rounds.cursor.fetch(seconds)
            return
        topic = commands_topic(self.name)
        async with aclosing(Cursor(self._log, topic, (await self._log.bounds(topic)).end)) as cursor:
            await cursor.fetch(seconds)

    async def recover(self) -> None:
        """Fences earlier leaders, commits a barrier, and folds all that came before it."""
        committer = self._committer = await self._log.fence(self.name)
        topic = commands_topic(self.name)
        end = (await committer.commit({topic: [Barrier(service=self.name, version=__version__)]}))[topic]
        stood_by = self._history is not None
        history = self._history = self._history or await self._open(
            await self._starting_point(committer, end)
        )
        history.end = end
        async for step in history:
            self._fold(step)
            await asyncio.sleep(0)
        await history.rounds.aclose()
        if stood_by:
            await self._heed_newest_snapshot()
        self._after = history.rounds.after
        self.machine.configure(self._setup)
        leading = history.inputs.leading(self.decider.follows_scheduler)
        events = await self._log.bounds(EVENTS)
        if self.machine.round.events_offset > events.end:
            raise missing(EVENTS, self.machine.round.events_offset - 1, events)
        self._backlog_end = (await self._log.bounds(leading.topic)).end
        self._tenure = _Tenure(committer, history.inputs, leading)

    async def _open(self, start: Checkpoint | None) -> History:
        history = History(self._log, self.name, start, 0)
        if start is not None:
            for first in range(0, len(start.records) or 1, _RESTORE_SLICE):
                self.machine.restore(start._replace(records=start.records[first : first + _RESTORE_SLICE]))
                await asyncio.sleep(0)
            self._begin_stretch(start.manifest.round, start.records)
            # The decider has what it needs of them.
            start.records.clear()
        return history

    def _fold(self, step: Step) -> None:
        self.machine.fold(step)
        self._count(step)

    async def _starting_point(self, committer: Committer, end: int) -> Checkpoint | None:
        if self.name != SCHEDULER and await has_no_past(self._log, self.name, end):
            self.machine.configure(self._setup)
            follows = self.decider.follows_scheduler
            if start := await begin_from_scheduler(self._log, committer, self.name, self._setup, follows):
                return start
        return await find_start(self._log, self.name, LATEST)

    def next_deadline(self) -> int | None:
        """When a round is due even without input."""
        last = self.machine.round
        # A decider finds its timers by deciding, so one that has only folded rounds knows of none.
        if not (self._has_led and last.limit) or last.config_digest != self._setup.record.digest:
            return last.now_ms
        return self.decider.next_deadline()

    async def wait_for_input(self, seconds: float) -> None:
        leading = self._held.leading
        if not leading.pending:
            await leading.fetch(seconds)

    @property
    def lag(self) -> int:
        """How many offsets of its input it has yet to take."""
        leading = self._held.leading
        return max(0, leading.reader.end - leading.reader.position) + len(leading.pending)

    async def step(self, now_ms: int, *, force: bool = False) -> Step | None:
        """Commits one round, unless there is no input and no deadline is due."""
        committer, inputs, leading = self._held
        intake = await inputs.arrived(self.decider.follows_scheduler, self._max_inputs)
        behind = self._behind(leading)
        if behind and not intake:
            return None
        if not (intake or force):
            deadline = self.next_deadline()
            if deadline is None or deadline > max(now_ms, self.machine.round.now_ms):
                return None
        step = self.machine.decide(self._setup, intake, now_ms, 0 if behind else self._limit)
        self._check_applicable(step)
        records: dict[str, Sequence[Logged]] = {}
        if step.rejected and self.name == SCHEDULER:
            records[DEAD_LETTERS] = step.rejected
        topic = commands_topic(self.name)
        public, notes = part_notes(step.decisions)
        if notes:
            step = step._replace(round=await write_notes(self._log, step.round, notes))
            self._notes_after_snapshot = self._notes_after_snapshot or notes_span(step.round)
        records[topic] = step._replace(decisions=public).records()
        self._after = (await committer.commit(records))[topic]
        self._has_led, self._had_caught_up = True, not behind
        self._count(step)
        return step

    def _check_applicable(self, step: Step) -> None:
        """The first release's sink passes over a command that it cannot read, so none may reach it."""
        announced = getattr(self.decider, "sink_format", 1)
        for decision in step.decisions:
            if format_of(decision) > announced and isinstance(decision, Command):
                raise RuntimeError(f"the sink has not announced that it can apply {decision!r}")

    def _behind(self, leading: Cursor) -> bool:
        """Whether to go on reading. The goal stays put meanwhile, so steady input cannot starve deciding."""
        # A round that runs out of steps before its first decision has no limit either.
        if self.machine.round.limit or self._had_caught_up:
            self._backlog_end = max(self._backlog_end, leading.reader.end)
        return (leading.pending[0].offset if leading.pending else leading.reader.position) < self._backlog_end

    def _count(self, step: Step) -> None:
        if self._indexer:
            self._indexer.end_round(step.round, step.decisions)
        self._since_snapshot += len(step.inputs) + len(step.rejected) + len(step.decisions) + 1
        if self._snapshot_ms is None:
            self._snapshot_ms = step.round.now_ms

    def _begin_stretch(self, round: Round, records: list[StateRecord]) -> None:
        self._since_snapshot, self._snapshot_ms = 0, round.now_ms
        # Tombstones are cheap, and their number has a limit.
        self._snapshot_size = sum(type(record) is not Tombstone for record in records)
        if self._indexer:
            self._indexer.begin_after(round)

    @property
    def snapshot_earned(self) -> bool:
        """Snapshots cost a share of the work that has a bound for any size of cluster."""
        size = self._snapshot_size
        return self._since_snapshot >= max(
            self._snapshot_every, min(2 * size, _LARGE_SNAPSHOT_EVERY), size // 2
        )

    @property
    def snapshot_due(self) -> bool:
        if self._snapshot_ms is None or not self._since_snapshot:
            return False
        return self.snapshot_earned or self.machine.round.now_ms - self._snapshot_ms >= SNAPSHOT_AGE_MS

    def snapshot(self) -> Coroutine[Any, Any, None]:
        """Takes the state now. Rounds may go on while the coroutine writes it."""
        round = self.machine.round
        if round.config_digest != self._setup.record.digest:
            return _nothing()
        records = list(self.decider.snapshot())
        index = self._indexer.index().to_bytes() if self._indexer else b""
        self._begin_stretch(round, records)
        self._notes_after_snapshot = None
        return self._write(records, index, round, self._after)

    async def _write(self, records: list[StateRecord], index: bytes, round: Round, after: int) -> None:
        manifest = await snapshots.write_snapshot(self._log, records, round, self._setup.record, after)
        # A trim keeps the chunks from this offset on, and a later round's notes may have overtaken them.
        if (notes := self._notes_after_snapshot) and notes.first < manifest.first_chunk_offset:
            manifest = replace(manifest, first_chunk_offset=notes.first)
        await self._held.committer.commit({snapshots_topic(self.name): snapshots.with_index(manifest, index)})

    async def close(self) -> None:
        if self._committer is not None:
            await self._committer.close()
        if self._history is not None:
            await self._history.close()


async def _nothing() -> None:
    """The state already follows a configuration that no round has logged, so it cannot be kept yet."""
