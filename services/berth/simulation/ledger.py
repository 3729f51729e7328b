"""What happened in a run, kept for the summary and for expectations."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from berth.model.commands import Bind, Command, Notice, PodOrder, Unschedulable
from berth.model.events import Event, Outcome, PodSeen
from berth.model.eviction import EvictionAdvice
from berth.model.pods import Pod
from berth.simulation.store import Store

C = TypeVar("C", bound=Command)


class Ledger:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.advice: list[EvictionAdvice] = []
        # Every pod that ever appeared, as it was last shown, by UID.
        self.pods: dict[str, Pod] = {}
        self.binds: dict[str, list[Bind]] = {}
        self.waits: dict[str, Unschedulable] = {}
        self.touched: dict[str, str] = {}
        # The outcomes of commands that failed, by command id.
        self.refusals: dict[str, Outcome] = {}
        # The largest share of each resource that was ever requested.
        self.peaks: dict[str, float] = {}
        # When each pod was first seen to have finished.
        self.finished_ms: dict[str, int] = {}
        # Each resource's amount times milliseconds, up to the last instant.
        self.requested_ms: Counter[str] = Counter()
        self.allocatable_ms: Counter[str] = Counter()
        self._last: tuple[int, dict[str, int], dict[str, int]] = (0, {}, {})

    def note_events(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, PodSeen):
                self.pods[event.pod.uid] = event.pod
                if event.pod.finished:
                    self.finished_ms.setdefault(event.pod.uid, event.at_ms)
            elif isinstance(event, Outcome) and not event.applied:
                self.refusals[event.command_id] = event

    def note_command(self, command: Command) -> None:
        if isinstance(command, Notice):
            return
        self.commands.append(command)
        if isinstance(command, PodOrder):
            self.touched.setdefault(command.uid, type(command).__name__)
        if isinstance(command, Bind):
            self.binds.setdefault(command.uid, []).append(command)
        elif isinstance(command, Unschedulable):
            self.waits[command.uid] = command

    def note_fullness(self, store: Store) -> None:
        then_ms, requested, allocatable = self._last
        for resource, total in allocatable.items():
            self.requested_ms[resource] += requested.get(resource, 0) * (store.now_ms - then_ms)
            self.allocatable_ms[resource] += total * (store.now_ms - then_ms)
        self._last = (store.now_ms, dict(store.requested), dict(store.allocatable))
        for resource, total in store.allocatable.items():
            if total:
                self.peaks[resource] = max(self.peaks.get(resource, 0), store.requested[resource] / total)

    def carried_out(self, kind: type[C]) -> list[C]:
        """The commands of one type that the cluster did not refuse."""
        return [item for item in self.commands if isinstance(item, kind) and item.id not in self.refusals]

    def bound_count(self) -> int:
        return sum(not binds[0].placeholder for binds in self.binds.values())
