"""A decider's notes to itself that came after the first release, whose readers never see them.

A release that knows no notes may lead at any time, so a decider must be able to go on without them.
"""

from berth.model.base import Frozen, Map
from berth.model.bookings import Booking, MoreKept, Vacated
from berth.model.commands import GroupProgress
from berth.model.devices import AllocatedDevice
from berth.model.pods import Pod
from berth.model.state import Origin

# It logs no notes, and its snapshots hold none.
FIRST_RELEASE = "0.1.0"


class Timer(Frozen, frozen=True):
    """A time that the scheduler goes by."""

    key: str
    """A terminating pod's UID, for when it counts as stuck; or a job's key, for when it may search again."""
    due_ms: int | None = None
    """When it is due, in milliseconds since 1970. Null ends it."""


class Reservation(Frozen, frozen=True, kw_only=True):
    """Room on a node that is kept for a gang's member or a moved pod's replacement, with no placeholder."""

    pod: Pod
    """A pod like the member. Its UID is the reservation's own, and the cluster has no such pod."""
    workload: str
    """The gang's namespace and application key, joined by a slash."""
    role: str
    """The member's role, or task group."""
    node: str = ""
    """The node. Empty ends the reservation."""
    until_ms: int = 0
    """When it lapses, in milliseconds since 1970, or 0 until a round has set that."""
    moved_uid: str = ""
    """The pod that was evicted to make room elsewhere. The next pod of its controller takes this place."""
    devices: tuple[AllocatedDevice, ...] = ()
    """The devices that are kept with the room."""


class Submitter(Frozen, frozen=True):
    """Who an application is charged to. It outlasts the pod that named them."""

    workload: str
    """The application's namespace and key, joined by a slash."""
    user: str
    """The user of its first pod."""
    groups: tuple[str, ...]
    """That user's groups."""


class PastUse(Frozen, frozen=True):
    """What a queue, or one user in it, has used. Only snapshots hold it."""

    account: str
    """The queue's path, and for a user a space, the word "user", a space and the name."""
    at_ms: int
    """When its use last changed, in milliseconds since 1970."""
    average: Map[float]
    """Each resource's average use up to then, in which a moment counts half as much after each half-life."""
    held: Map[float]
    """What it has used since."""


class EndedMember(Frozen, frozen=True):
    """A pod of a group that has succeeded or failed, and has not been deleted."""

    uid: str
    """The pod's UID."""
    workload: str
    """Its gang's namespace and application key, joined by a slash."""
    role: str
    """Its role."""
    controller: str
    """The UID of its controller, if it has one."""
    succeeded: bool
    """False if it failed."""
    origin: Origin
    """Who reported it."""


class WrittenStatus(Frozen, frozen=True):
    """The last SetGroupStatus about a group."""

    workload: str
    """Its gang's namespace and application key, joined by a slash."""
    uid: str
    """The group's UID."""
    command_id: str
    """The command's id."""
    status: GroupProgress
    """What it wrote."""
    retry_ms: int = 0
    """If it failed, when to write again."""


class SeenShape(Frozen, frozen=True):
    """A kind of pod that has appeared."""

    pod: Pod
    """Such a pod, with only its requests, its claims and what says which nodes and cards it accepts."""
    count: int
    """How many have appeared. Old ones count for less."""
    weight: int
    """That count as the packing rule last took it."""


class PodMix(Frozen, frozen=True):
    """The kinds of pod that the packing rule leaves room for. Only snapshots hold it."""

    shapes: tuple[SeenShape, ...] = ()
    """The commonest first."""
    until_weighed: int = 0
    """After this many more pods the counts become the weights."""


Note = (
    PodMix
    | Timer
    | Reservation
    | EndedMember
    | WrittenStatus
    | Submitter
    | PastUse
    | Booking
    | MoreKept
    | Vacated
)
