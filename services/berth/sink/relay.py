"""Joins the executor to the log: commands in, outcomes out, and offsets saved only behind outcomes.

Like the executor, it knows time only from the event loop and `now_ms`, so it runs on a virtual clock too.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec.structs import replace

from berth.bus.batching import Batcher
from berth.bus.cursor import out_of_place
from berth.bus.log import Bounds, Entry, Log
from berth.bus.records import Unreadable
from berth.bus.schemas import schema_index
from berth.bus.topics import EVENTS, SINK, commands_topic
from berth.bus.unanswered import Unanswered, find_unanswered
from berth.config.settings import Config
from berth.hosting.racing import first_of
from berth.kube.calls import Call, Cluster, Reply
from berth.model.commands import Command
from berth.model.events import (
    REFUSED,
    SINK_FORMAT,
    STALE,
    SUPERSEDED,
    CommandDeferred,
    Event,
    Outcome,
    ProducerClaimed,
)
from berth.model.rounds import DECIDERS, Round
from berth.sink.attempt import Result
from berth.sink.clearance import Clearance, basis_at
from berth.sink.dispatcher import Limiter
from berth.sink.executor import SETTLE_SECONDS, WENT_BACK, Executor
from berth.sink.lease import Lease
from berth.sink.open_commands import OpenCommands

MAX_OPEN_PER_TOPIC = 200_000
_SAVE_SECONDS = 1
# Kafka forgets an offset some time after it was last saved: a week by default, a minute at the least.
_SAVE_AGAIN_SECONDS = 30
_READ_SECONDS = 5
_DRAIN_SECONDS = 6
_POLL_SECONDS = 0.05
_ANNOUNCEMENT = "about to be reported as refused: "


class Monitor(Protocol):
    def ready(self) -> None: ...

    def published(self, outcome: Outcome) -> None: ...

    def backlog(self, open_commands: int, deferred: int) -> None: ...

    def call_failed(self, call: Call, reply: Reply) -> None: ...

    def event_dropped(self) -> None: ...


class Relay:
    """One term of the sink. `term` is any positive number that no other sink of this log has had."""

    def __init__(
        self,
        log: Log,
        cluster: Cluster,
        limiter: Limiter,
        config: Config,
        monitor: Monitor,
        now_ms: Callable[[], int],
        term: int,
        settle_seconds: float = SETTLE_SECONDS,
        unvouched: Callable[[], None] = lambda: None,
    ) -> None:
        """`unvouched` is called when the sink goes on without the source's word that there was no restore."""
        self._log = log
        self._monitor = monitor
        self._lease = Lease(log, cluster, term)
        self.clearance = Clearance(log, self._lease, unvouched)
        self._executor = Executor(self._lease, self.clearance, limiter, config, self, now_ms, settle_seconds)
        self._batcher = Batcher(self._publish)
        self._commands = OpenCommands({}, {}, 0)
        # For each topic, the events offset of the round that is being read.
        self._bases: dict[str, int] = {}
        self._saved: dict[str, int] = {}
        self._save_again_at = 0.0
        self._unsaved = asyncio.Event()
        self._has_forerunner = False
        self._inherited = Unanswered()
        self._format = schema_index().format
        self._unreadable: tuple[str, Entry] | None = None
        self._announcing: dict[Event, Callable[[], None]] = {}

    async def run(self, stop: asyncio.Event) -> None:
        """Returns after draining, once `stop` is set. Cancelling it is like a crash, and as harmless."""
        had_term = await self._lease.take()
        self._executor.suspect_from_now()
        saved = await self._log.load_offsets(SINK)
        self._has_forerunner = had_term or bool(saved)
        topics = [commands_topic(decider) for decider in DECIDERS]
        bounds = {topic: await self._log.bounds(topic) for topic in (*topics, EVENTS)}
        await self._log.append(EVENTS, [ProducerClaimed(producer=SINK_FORMAT, epoch=self._format)])
        self._monitor.ready()
        loops = (self._lease.keep(), self._executor.run(), self.clearance.run(), self._batcher.run())
        await first_of(*loops, self._work_until(stop, bounds, saved))
        if self._unreadable is not None:
            topic, (offset, record) = self._unreadable
            raise out_of_place(topic, offset, record, "a record that the sink can read")

    def report(self, event: Outcome | CommandDeferred) -> None:
        # Deciders have assumed success, so only a failure is news, unless they have moved on already.
        urgent = isinstance(event, Outcome) and not event.applied and event.reason != SUPERSEDED
        self._batcher.put(replace(event, epoch=self._format), urgent)

    def announce(self, failure: Outcome, then: Callable[[], None]) -> None:
        self._announcing[announcement := _announcement(failure)] = then
        self._batcher.put(announcement)

    def call_failed(self, call: Call, reply: Reply) -> None:
        self._monitor.call_failed(call, reply)

    def event_dropped(self) -> None:
        self._monitor.event_dropped()

    async def _work_until(
        self, stop: asyncio.Event, bounds: dict[str, Bounds], saved: dict[str, int]
    ) -> None:
        await first_of(stop.wait(), self._take_over(bounds, saved))
        if offsets := self._inherited.offsets:
            starts = {topic: offset for topic, offset in offsets.items() if topic != EVENTS}
            ends = {topic: bounds[topic].end for topic in starts}
            self._commands = OpenCommands(starts, ends, offsets[EVENTS])
            await first_of(self._keep_saving(), self._read_until(stop, starts))

    async def _take_over(self, bounds: dict[str, Bounds], saved: dict[str, int]) -> None:
        self._inherited = await find_unanswered(self._log, bounds, saved)
        self._has_forerunner |= self._inherited.sink_seen

    async def _read_until(self, stop: asyncio.Event, starts: dict[str, int]) -> None:
        await first_of(stop.wait(), *(self._read(topic, start) for topic, start in starts.items()))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while not self._executor.idle:
                    await asyncio.sleep(_POLL_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS / 2):
                await self._batcher.drain(down_to=0)
                await self._save()

    async def _read(self, topic: str, start: int) -> None:
        """Returns at a record that it cannot read, which may be a command, and saves no offset past it."""
        reader = self._log.reader(topic, start)
        try:
            while True:
                while self._commands.count(topic) >= MAX_OPEN_PER_TOPIC:
                    await asyncio.sleep(_POLL_SECONDS)
                entries = await reader.read(_READ_SECONDS)
                for entry in entries:
                    if isinstance(entry.record, Unreadable):
                        self._commands.read_up_to(topic, entry.offset)
                        self._unreadable = topic, entry
                        return
                    if topic not in self._bases and isinstance(entry.record, Command):
                        basis = await basis_at(self._log, topic, entry.offset)
                        self._bases[topic] = self._inherited.offsets[EVENTS] if basis is None else basis
                    self._take(topic, entry)
                self._commands.read_up_to(topic, reader.position)
                self._note_progress()
        finally:
            await reader.close()

    def _take(self, topic: str, entry: Entry) -> None:
        record = entry.record
        if isinstance(record, Round):
            self._commands.round_began(topic, record.events_offset)
            self._bases[topic] = record.events_offset
        elif isinstance(record, Command):
            inherited = self._commands.is_inherited(topic, entry.offset)
            done = inherited and not self._inherited.includes(topic, entry.offset, record.id)
            if done or not self._commands.open(topic, entry.offset, record.id):
                return
            deferrals = self._inherited.deferrals.pop(record.id, ())
            maybe_tried = self._has_forerunner and (inherited or self._lease.overlaps)
            self._executor.submit(record, self._bases[topic], maybe_tried, _announced(deferrals))

    async def _publish(self, events: Sequence[Event]) -> None:
        # A refusal is definite only if no successor tries the command. So it is announced first: a sink
        # that starts after the renewal finds the announcement, and one that started before fails it.
        refusals = [event for event in events if isinstance(event, Outcome) and _is_refusal(event)]
        if refusals:
            await self._lease.held()
            await self._log.append(EVENTS, [_announcement(refusal) for refusal in refusals])
            await self._lease.renew()
        await self._lease.held()
        self._commands.events_reached(await self._log.append(EVENTS, events))
        for event in events:
            if isinstance(event, Outcome):
                self._commands.close(event.command_id)
                self._monitor.published(event)
        if announced := [event for event in events if self._announcing and event in self._announcing]:
            await self._lease.renew()
            for event in announced:
                self._announcing.pop(event)()
        self._note_progress()

    def _note_progress(self) -> None:
        self._monitor.backlog(self._executor.open, self._executor.deferred)
        self._unsaved.set()

    async def _keep_saving(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._save_again_at):
                    await self._unsaved.wait()
            self._unsaved.clear()
            await self._save()
            await asyncio.sleep(_SAVE_SECONDS)

    async def _save(self) -> None:
        offsets, now = self._commands.offsets(), asyncio.get_running_loop().time()
        if offsets != self._saved or now >= self._save_again_at:
            await self._lease.held()
            await self._log.save_offsets(SINK, offsets)
            self._saved, self._save_again_at = offsets, now + _SAVE_AGAIN_SECONDS


def _is_refusal(outcome: Outcome) -> bool:
    """A failure that a successor, trying for itself, might not meet."""
    return outcome.reason == REFUSED or outcome.message == WENT_BACK


def _announcement(refusal: Outcome) -> CommandDeferred:
    return CommandDeferred(
        at_ms=refusal.at_ms,
        producer=refusal.producer,
        command_id=refusal.command_id,
        target=refusal.target,
        message=_ANNOUNCEMENT + refusal.message,
    )


def _announced(deferrals: Sequence[CommandDeferred]) -> Result | None:
    for deferral in deferrals:
        if deferral.message.startswith(_ANNOUNCEMENT):
            message = deferral.message.removeprefix(_ANNOUNCEMENT)
            return Result(STALE if message == WENT_BACK else REFUSED, message)
    return None
