"""Room that is promised to a waiting job. Users know a booking as the job's reservation."""

from berth.model.base import EMPTY, Frozen, Map


class BookedPods(Frozen, frozen=True):
    """Like pods of a job, and the nodes that are meant for them."""

    like: str
    """The UID of one of them."""
    requests: Map[int]
    """What each is charged in its queue."""
    needs: Map[int]
    """What each takes of a node, which for devices may be less."""
    nodes: Map[int]
    """How many of them each node is to take."""


class Kept(Frozen, frozen=True):
    """Room that came free while a job waited, and stands idle for it."""

    place: str
    """A node's name, or a queue's path."""
    amounts: Map[int] = EMPTY
    """How much of each resource."""


class Booking(Frozen, frozen=True):
    """A waiting job's claim on nodes and quota. One that names no pods claims nothing."""

    job: str
    """A lone pod's UID, or a gang's namespace and application key, joined by a slash."""
    pods: tuple[BookedPods, ...] = ()
    """Where its pods are to run, apart from those that have their room already."""
    turn: int = 0
    """Bookings with a lower number come first."""
    since_ms: int = 0
    """When it was granted, in milliseconds since 1970."""
    start_ms: int | None = None
    """When its room will be free at the latest. Null if pods without a time limit are in the way."""
    kept_nodes: tuple[Kept, ...] = ()
    """With no known start, what stands idle for it on its nodes."""
    kept_quota: tuple[Kept, ...] = ()
    """The same in its queues."""
    outlasted_ms: int = 0
    """Pods that were bound by this time have outlasted one booking, and the job waits for them no more."""
    outlasted_in: tuple[str, ...] = ()
    """The nodes and queues where that booking kept room. There no other job waits for those pods either."""
    in_vain: bool = False
    """Whether it is a large job for which the last search found no room to book."""


class MoreKept(Frozen, frozen=True):
    """A change to a large job's booking, which is not written again whole for each pod that ends."""

    job: str
    """That of the booking."""
    kept_nodes: tuple[Kept, ...]
    """What now stands idle on these nodes. The other nodes stay as they are."""
    kept_quota: tuple[Kept, ...]
    """What now stands idle in all its queues."""


class Vacated(Frozen, frozen=True):
    """Room that a pod has left since the scheduler last decided. Only snapshots hold these."""

    node: str
    """The node."""
    queues: tuple[str, ...]
    """The paths of the queues that were charged for it."""
    requests: Map[int]
    """What the pod was charged."""
