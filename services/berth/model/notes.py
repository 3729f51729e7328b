"""A decider's notes to itself that came after the first release, whose readers never see them.

A release that knows no notes may lead at any time, so a decider must be able to go on without them.
"""

from berth.model.base import Frozen

# It logs no notes, and its snapshots hold none.
FIRST_RELEASE = "0.1.0"


class Timer(Frozen, frozen=True):
    """A time that the scheduler has set itself."""

    key: str
    """What it is about: a pod's UID, or an application's key after gang/."""
    due_ms: int | None = None
    """When it is due, in milliseconds since 1970. Null ends it."""


Note = Timer
