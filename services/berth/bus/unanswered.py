"""Works out from the log which commands have no outcome. Saved offsets only shorten the search.

Commands and events are read side by side, so memory holds the commands that were open at one time.
"""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.bus import snapshots
from berth.bus.cursor import Cursor
from berth.bus.log import Bounds, Log
from berth.bus.records import Unreadable
from berth.bus.topics import EVENTS, commands_topic
from berth.model.commands import Command
from berth.model.events import CommandDeferred, Outcome
from berth.model.records import StateRecord
from berth.model.rounds import DECIDERS, Round
from berth.model.scaling import GroupState
from berth.model.state import PlaceholderRequest, PodState


@dataclass
class Unanswered:
    offsets: dict[str, int] = field(default_factory=dict)
    """Where a sink must begin, as it would have saved them."""
    ids: set[str] = field(default_factory=set)
    all_from: dict[str, int] = field(default_factory=dict)
    """For each topic, the offset from which no command has an outcome. `ids` are the open ones before it."""
    deferrals: dict[str, list[CommandDeferred]] = field(default_factory=dict)
    sink_seen: bool = False

    def includes(self, topic: str, offset: int, command_id: str) -> bool:
        return offset >= self.all_from[topic] or command_id in self.ids


class _Issued(NamedTuple):
    offset: int
    floor: int
    """The events offset that its outcome cannot precede."""
    id: str = ""


class _Commands:
    """One decider's commands, taken in as the events reach the point where they may have an outcome."""

    def __init__(self, log: Log, name: str, bounds: Mapping[str, Bounds], saved: Mapping[str, int]) -> None:
        self.topic = commands_topic(name)
        self.open: dict[str, _Issued] = {}
        self.first_passed_over: _Issued | None = None
        self.next = _Issued(0, 0)
        self._log = log
        self._name = name
        self._events = bounds[EVENTS]
        self._start = saved.get(self.topic, bounds[self.topic].start)
        self._end = bounds[self.topic].end
        self._floor = saved.get(EVENTS, 0) if self.topic in saved else 0
        self._issued = self._read()

    async def take_until(self, events_offset: int) -> None:
        while self.next.id and self.next.floor <= events_offset:
            self.open[self.next.id] = self.next
            await self.step()

    async def step(self) -> None:
        self.next = await anext(self._issued)

    async def aclose(self) -> None:
        await self._issued.aclose()

    async def _read(self) -> AsyncGenerator[_Issued, None]:
        """The last has no id: it stands for the end, or for a record that may be a newer command."""
        # Only a sink's offset cuts into a round, and that keeps the outcomes of the round's other commands.
        floor, outcomes_kept = self._floor, True
        awaited: set[str] | None = None
        async with aclosing(Cursor(self._log, self.topic, self._start)) as cursor:
            async for page in cursor.pages_before(self._end):
                for offset, record in page:
                    if isinstance(record, Round):
                        floor = max(self._floor, record.events_offset)
                        outcomes_kept = floor >= self._events.start
                    elif isinstance(record, Unreadable):
                        yield _Issued(offset, floor)
                    elif isinstance(record, Command):
                        # Where outcomes may have been trimmed, the decider's snapshot has taken them in.
                        if not outcomes_kept and awaited is None:
                            awaited = set(_awaited(await newest_state(self._log, self._name)))
                        if outcomes_kept or record.id in (awaited or ()):
                            yield _Issued(offset, floor, record.id)
                        elif self.first_passed_over is None:
                            self.first_passed_over = _Issued(offset, floor)
        yield _Issued(max(self._start, self._end), self._events.end)


async def find_unanswered(log: Log, bounds: Mapping[str, Bounds], saved: Mapping[str, int]) -> Unanswered:
    """`bounds` are those of the events, and of the deciders' commands that are to be looked at."""
    found = Unanswered()
    deciders = [_Commands(log, name, bounds, saved) for name in DECIDERS if commands_topic(name) in bounds]
    async with AsyncExitStack() as stack:
        for commands in deciders:
            await (await stack.enter_async_context(aclosing(commands))).step()
        await _match(log, bounds[EVENTS], deciders, found)
    found.ids = {command_id for commands in deciders for command_id in commands.open}
    # A command that was passed over is open after all if a sink has deferred it and not finished it.
    passed_over = any(commands.first_passed_over for commands in deciders)
    deferred = found.deferrals.keys() - found.ids if passed_over else set()
    found.ids |= deferred
    found.offsets[EVENTS] = bounds[EVENTS].end
    for commands in deciders:
        first = min(commands.open.values(), default=commands.next)
        if deferred and commands.first_passed_over:
            first = min(first, commands.first_passed_over)
        found.all_from[commands.topic], found.offsets[commands.topic] = commands.next.offset, first.offset
        found.offsets[EVENTS] = min(found.offsets[EVENTS], first.floor)
    return found


async def _match(log: Log, events: Bounds, deciders: list[_Commands], found: Unanswered) -> None:
    floors = [(commands.first_passed_over or commands.next).floor for commands in deciders]
    start = max(events.start, min([events.end, *floors]))
    for commands in deciders:
        await commands.take_until(events.start - 1)
    async with aclosing(Cursor(log, EVENTS, start)) as cursor:
        async for page in cursor.pages_before(events.end):
            for offset, record in page:
                if isinstance(record, CommandDeferred):
                    found.sink_seen = True
                    found.deferrals.setdefault(record.command_id, []).append(record)
                elif isinstance(record, Outcome):
                    found.sink_seen = True
                    found.deferrals.pop(record.command_id, None)
                    for commands in deciders:
                        await commands.take_until(offset)
                        commands.open.pop(record.command_id, None)


async def newest_state(log: Log, name: str) -> list[StateRecord]:
    for manifest in reversed((await snapshots.list_snapshots(log, name)).values()):
        if checkpoint := await snapshots.load(log, name, manifest):
            return list(checkpoint.records)
    return []


def _awaited(state: list[StateRecord]) -> Iterator[str]:
    """The commands whose effect the decider was still waiting for."""
    for record in state:
        match record:
            case PodState():
                yield record.bind_id
                yield "" if record.pod.terminating else record.ending_id
            case PlaceholderRequest(expires_ms=None):
                yield record.command_id
            case GroupState():
                yield from (request.command_id for request in record.requests)
