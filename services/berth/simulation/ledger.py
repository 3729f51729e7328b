"""What happened in a run, kept for the summary and for expectations."""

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

    def note_events(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, PodSeen):
                self.pods[event.pod.uid] = event.pod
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
        for resource, total in store.allocatable.items():
            if total:
                self.peaks[resource] = max(self.peaks.get(resource, 0), store.requested[resource] / total)

    def carried_out(self, kind: type[C]) -> list[C]:
        """The commands of one type that the cluster did not refuse."""
        return [item for item in self.commands if isinstance(item, kind) and item.id not in self.refusals]

    def bound_count(self) -> int:
        return sum(not binds[0].placeholder for binds in self.binds.values())
