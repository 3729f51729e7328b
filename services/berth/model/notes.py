"""A decider's notes to itself that came after the first release, whose readers never see them.

A release that knows no notes may lead at any time, so a decider must be able to go on without them.
"""

from berth.model.base import Frozen
from berth.model.pods import Pod

# It logs no notes, and its snapshots hold none.
FIRST_RELEASE = "0.1.0"


class Timer(Frozen, frozen=True):
    """A time that the scheduler goes by."""

    key: str
    """A terminating pod's UID, for when it counts as stuck; or a job's key, for when it may search again."""
    due_ms: int | None = None
    """When it is due, in milliseconds since 1970. Null ends it."""


class Reservation(Frozen, frozen=True, kw_only=True):
    """Room on a node that is kept for a member of a gang, with no placeholder pod."""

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


Note = Timer | Reservation
