"""What takes room on the nodes, as preemption sees it."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

from berth.model.pods import Pod
from berth.placement.hosts import Occupant
from berth.planner.quota import Queue

if TYPE_CHECKING:
    from berth.planner.holders import Holders
    from berth.planner.stakes import Stakes


class Kind(IntEnum):
    """In the order in which they give way."""

    LEAVING = 0
    NOMINEE = 1
    RESERVATION = 2
    PLACEHOLDER = 3
    WORKING = 4

    @property
    def is_bound(self) -> bool:
        return self not in (Kind.NOMINEE, Kind.RESERVATION)


@dataclass(frozen=True, eq=False, slots=True)
class RunningGang:
    key: str
    # The UIDs of its running members.
    members: tuple[str, ...]
    # For each role, how many members it has beyond its minimum.
    surplus: Mapping[str, int]
    # Whether it is evicted whole rather than left below its minimum.
    whole: bool


class Resident(NamedTuple):
    pod: Pod
    occupant: Occupant
    kind: Kind
    queue: Queue | None = None
    # The key of the workload that it belongs to.
    workload: str = ""
    gang: RunningGang | None = None
    role: str = ""
    started_ms: int = 0
    arrival: int = 0
    # Nobody may take it before this time.
    safe_until_ms: int = 0


class Occupancy(Protocol):
    """The planner's view of who is in the cluster."""

    @property
    def epoch(self) -> object:
        """While it stays equal, a node with an equal stamp has equal residents, but for gangs' members."""

    @property
    def stakes(self) -> "Stakes": ...

    def resident(self, uid: str, now_ms: int | None) -> Resident | None:
        """None for an occupant that nobody may remove or wait for: at that time, or else at any."""

    def leaf_of(self, uid: str) -> Queue | None:
        """The leaf that a pod is charged to."""

    def safe_until(self) -> Iterable[int]:
        """The times at which pods will have had their minimum run time."""

    def lowest_priority(self) -> int:
        """No resident has a lower one."""

    def regrouped_nodes(self) -> Iterable[str]:
        """Where residents' gangs have changed since the last call. Only `stakes` may ask."""

    def holders(self, queue: Queue, now_ms: int) -> "Holders":
        """As they really are, whatever an overlay has changed."""

    def charged_to(self, queues: Set[Queue]) -> Iterable[str]:
        """The UIDs of the occupants under any of the queues."""

    def nominees(self) -> Iterable[str]:
        """The UIDs of the pods that have room held for them."""

    def foreign_nominees(self) -> Collection[Occupant]: ...
