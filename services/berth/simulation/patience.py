"""Tells a decider's timers that lead somewhere from retries that would go on for ever."""

from collections import Counter

from berth.config.settings import Config
from berth.model.applications import Application
from berth.model.commands import (
    Bind,
    Command,
    Evict,
    FailPod,
    ScaleGroup,
    SetGroupStatus,
    Unschedulable,
    target_of,
)
from berth.model.errors import BerthError
from berth.model.events import Outcome
from berth.model.records import Decision
from berth.model.rounds import SCHEDULER
from berth.model.scaling import PROVISION_TIMEOUT

# A command issued this often, with no pod bound or ended meanwhile, is a retry that cannot succeed.
_FUTILE_REPEATS = 3
_LIVELOCK_REPEATS = 1000


class Patience:
    def __init__(self, config: Config) -> None:
        self._scales_down = config.scale_down is not None
        self._repeats: Counter[tuple[type, str, int]] = Counter()
        self._this_instant: Counter[tuple[type, str, int]] = Counter()
        self._instant_ms = -1
        self._given_up: set[str] = set()
        self._gang_deadlines: dict[str, int] = {}
        self._could_advance: set[str] = set()

    def progressed(self) -> None:
        self._repeats.clear()
        self._given_up.clear()

    def note_decision(self, service: str, decision: Decision) -> None:
        if isinstance(decision, Application):
            self._gang_deadlines.pop(decision.workload, None)
            if decision.gang is not None and decision.gang.deadline_ms is not None:
                self._gang_deadlines[decision.workload] = decision.gang.deadline_ms
        elif isinstance(decision, Command):
            self._note_command(service, decision)

    def note_outcome(self, outcome: Outcome) -> None:
        if outcome.command_id in self._could_advance:
            self._could_advance.remove(outcome.command_id)
            if outcome.applied:
                self.progressed()

    def waits_for(self, service: str, now_ms: int) -> bool:
        """Whether the service's next deadline is a reason to go on, when nothing else is."""
        if service not in self._given_up:
            return True
        return service == SCHEDULER and any(due_ms > now_ms for due_ms in self._gang_deadlines.values())

    def _note_command(self, service: str, command: Command) -> None:
        if command.at_ms != self._instant_ms:
            self._instant_ms = command.at_ms
            self._this_instant.clear()
        key = (type(command), target_of(command), command.size if isinstance(command, ScaleGroup) else 0)
        self._this_instant[key] += 1
        if self._this_instant[key] > _LIVELOCK_REPEATS:
            raise BerthError(f"the {service} keeps issuing {key[0].__name__} for {key[1]}, and never settles")
        if isinstance(command, Unschedulable | SetGroupStatus):
            return
        if isinstance(command, Evict | FailPod) or (isinstance(command, Bind) and not command.placeholder):
            self._could_advance.add(command.id)
        self._repeats[key] += 1
        timed_out = isinstance(command, ScaleGroup) and command.reason == PROVISION_TIMEOUT
        if self._repeats[key] >= _FUTILE_REPEATS or (timed_out and not self._scales_down):
            self._given_up.add(service)
