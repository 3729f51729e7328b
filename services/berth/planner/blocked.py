"""Why a job has no plan, and what could change that."""

from typing import TYPE_CHECKING, NamedTuple

from berth.model.base import Frozen
from berth.model.pods import Pod
from berth.placement.free_volumes import Shelf
from berth.placement.rules.resources import Needs
from berth.placement.watches import Watch

if TYPE_CHECKING:
    from berth.planner.quota import Brim, Queue


class NoNode(Frozen, frozen=True):
    """No node takes this pod, even alone."""

    pod: Pod


class NoRoom(Frozen, frozen=True):
    """Each kind of pod has a node, but not all of the job's pods at once."""

    pods: int
    # False if the search ran out of steps, so that an arrangement may yet exist.
    proven: bool = True


class NeverFits(Frozen, frozen=True):
    """The job is too large for its nodes emptied, with every node group at its maximum."""

    pods: int


class NoDomain(Frozen, frozen=True):
    """No domain of a level holds the pods that must share one."""

    level: str
    pods: int
    # The path of labels and values to the domain that comes nearest, and at most how many it takes.
    nearest: tuple[tuple[str, str], ...]
    takes: int
    # How much more of each resource it would need, over all its nodes.
    lacks: Needs
    # Whether their fellows are there, so that no other domain will do.
    anchored: bool
    is_slice: bool


class BadTopology(Frozen, frozen=True):
    """The request is malformed, or names a level that is unknown or that no node has."""

    problem: str


class OverQuota(Frozen, frozen=True):
    queue: str
    resource: str
    limit: int
    # The user or group whose limit it is, unless it is the queue's own.
    holder: str = ""


class TooManyApplications(Frozen, frozen=True):
    queue: str
    limit: int
    holder: str = ""


class UnreadableLimit(Frozen, frozen=True):
    problem: str


class Reserved(Frozen, frozen=True):
    """The job fits only in room or quota that another job's booking counts on before it would end."""

    # That job's key, and its name.
    job: str
    name: str
    # The queue, if it is quota that the booking holds.
    queue: str = ""


class AwaitingVictims(Frozen, frozen=True):
    """The room held for the job will be enough once the pods that are leaving have gone."""


QuotaReason = OverQuota | TooManyApplications | UnreadableLimit
TopologyReason = NoDomain | BadTopology
Reason = NoNode | NoRoom | NeverFits | TopologyReason | QuotaReason | Reserved | AwaitingVictims


class Filled(NamedTuple):
    node: str


class Blocked(NamedTuple):
    """Any one of the conditions merits another try. Without one, a try would end the same way."""

    reason: Reason
    # Kinds of change, from `changes`.
    wake_on: int
    # Room is freed on a node, which then has this much.
    needs: Needs = ()
    # Room is freed anywhere while some pod has a priority below this, and so might be a victim.
    priority: int | None = None
    # The use of one of these queues falls, or reaches its brim.
    queues: tuple["Queue | Brim", ...] = ()
    # A pod leaves one of these nodes, or a pod or claim comes to one that is given as `Filled`.
    nodes: tuple[str | Filled, ...] = ()
    # This time comes.
    retry_ms: int | None = None
    # One of these particular things changes.
    watch: Watch | None = None
    # A volume that would do for its claim becomes free.
    shelf: Shelf | None = None
    # If room helps only on some nodes: a byte for each row, which is set for those.
    among: bytes = b""

    @property
    def is_particular(self) -> bool:
        """Whether it says nothing of like jobs."""
        return bool(self.among or self.shelf or (self.watch and self.watch.arriving))
