"""What happened to one pod, as the records that concern it."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.explain.answers import Choice
from berth.explain.devices import devices_text
from berth.explain.wording import amounts_of, joined
from berth.model.commands import (
    DEFRAGMENT,
    Bind,
    DeallocateClaim,
    DeletePlaceholder,
    Evict,
    FailPod,
    Notice,
    Unschedulable,
)
from berth.model.events import CommandDeferred, Outcome
from berth.model.eviction import EvictionAdvice
from berth.model.pods import Pod
from berth.model.records import Record
from berth.model.scaling import ScaleVerdict
from berth.model.shadow import Disagreement

MAX_HAPPENINGS = 200
_OPENING_KEPT = 20


class Sighting(NamedTuple):
    """A change that the cluster showed."""

    type: str
    message: str


CREATED = Sighting("Created", "appeared, without a node")
DELETED = Sighting("Deleted", "was deleted")
TERMINATING = Sighting("Terminating", "is being deleted")
ON_NODE, FOUND, FINISHED = "OnNode", "Found", "Finished"


class Happening(NamedTuple):
    at_ms: int
    what: Sighting | Record


class Story:
    __slots__ = ("choice", "first_ms", "happenings", "left_out", "pod")

    def __init__(self, pod: Pod, first_ms: int) -> None:
        # The pod as last seen.
        self.pod = pod
        self.first_ms = first_ms
        self.happenings: list[Happening] = []
        self.left_out = 0
        # The last Bind that was judged, and the judgement.
        self.choice: tuple[Bind, Choice] | None = None

    def add(self, at_ms: int, what: Sighting | Record) -> None:
        self.happenings.append(Happening(at_ms, what))
        if len(self.happenings) > MAX_HAPPENINGS:
            del self.happenings[_OPENING_KEPT]
            self.left_out += 1

    def extend(self, sequel: "Story", *, with_pod: bool) -> None:
        for happening in sequel.happenings:
            self.add(*happening)
        self.left_out += sequel.left_out
        self.choice = sequel.choice or self.choice
        if with_pod:
            self.pod = sequel.pod

    def until(self, at_ms: int) -> list[Happening]:
        return sorted((item for item in self.happenings if item.at_ms <= at_ms), key=lambda item: item.at_ms)

    def standing(self, at_ms: int) -> Iterator[Sighting | Record]:
        """Latest first, without the commands that failed."""
        happened = [what for _, what in self.until(at_ms)]
        failed = {what.command_id for what in happened if isinstance(what, Outcome)}
        return (what for what in reversed(happened) if getattr(what, "id", None) not in failed)

    def bind(self, at_ms: int) -> Bind | None:
        return next((what for what in self.standing(at_ms) if isinstance(what, Bind)), None)


def moment_of(at_ms: int, last_round_ms: int, round_ms: int) -> int:
    """A producer's own time counts only where it falls between the last round and this one."""
    return max(at_ms, last_round_ms) if 0 < at_ms <= round_ms else round_ms


def changes_between(old: Pod, new: Pod) -> Iterator[Sighting]:
    if new.node and not old.node:
        yield Sighting(ON_NODE, f"is seen on {new.node}")
    if new.spec is not old.spec and new.spec != old.spec:
        if old.spec.gates and not new.spec.gates:
            yield Sighting("Changed", "lost its last scheduling gate")
        elif new.spec.requests != old.spec.requests:
            yield Sighting("Changed", f"now requests {amounts_of(new.spec.requests) or 'nothing'}")
        else:
            fields = [f for f in new.spec.__struct_fields__ if getattr(new.spec, f) != getattr(old.spec, f)]
            yield Sighting("Changed", f"changed its {joined(fields).replace('_', ' ')}")
    if new.disruption and new.disruption != old.disruption:
        yield Sighting("Disrupted", f"is marked for disruption: {new.disruption}")
    if new.terminating and not old.terminating:
        yield TERMINATING


def told(what: Sighting | Record, uid: str) -> Sighting:
    """A record as a line in the history of the pod with this UID."""
    return what if isinstance(what, Sighting) else Sighting(type(what).__name__, _sentence(what, uid))


def _sentence(record: Record, uid: str) -> str:
    match record:
        case Bind():
            devices = f" with {devices_text(record.devices)}" if record.devices else ""
            return f"is assigned to {record.node}{devices}"
        case DeallocateClaim():
            return f"has its claim {record.claim} deallocated, which tied it to nodes where it cannot run"
        case Unschedulable():
            return f"waits: {record.message}"
        case Evict() if record.uid != uid:
            if record.reason == DEFRAGMENT:
                return f"has {record.pod_key} moved off {record.node}"
            return f"preempts {record.pod_key} on {record.node}"
        case Evict():
            return f"is evicted from {record.node}: {record.message or record.reason}"
        case EvictionAdvice():
            return f"would be evicted from {record.node}, but eviction only advises: {record.message}"
        case DeletePlaceholder() if record.uid != uid:
            return f"is given the place of the placeholder {record.name}"
        case DeletePlaceholder():
            return f"is released: {record.reason}"
        case FailPod() | Notice():
            return f"{record.reason}: {record.message}"
        case Outcome():
            detail = f" ({record.message})" if record.message else ""
            return f"the {record.command_type} did not take effect: {record.reason}{detail}"
        case CommandDeferred():
            return f"a command is put aside: {record.message}"
        case ScaleVerdict() | Disagreement():
            return record.message
    return ""
