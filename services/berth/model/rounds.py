"""The deciders' names, and the records that frame their commands."""

from berth.model.base import Frozen

SCHEDULER = "scheduler"
AUTOSCALER = "autoscaler"
EVICTOR = "evictor"
DECIDERS = (SCHEDULER, AUTOSCALER, EVICTOR)
# Judges another scheduler. It issues no command, and no sink reads its topic.
SHADOW = "shadow"
DECIDER_NAMES = (*DECIDERS, SHADOW)


class Round(Frozen, frozen=True, kw_only=True):
    """One step of a decider. It is committed in one transaction with its decisions, which follow it."""

    service: str
    """scheduler, autoscaler or evictor."""
    number: int
    """Counts up from 1 without gaps."""
    now_ms: int
    """The decider's time, in milliseconds since 1970. It never goes backwards."""
    events_offset: int
    """It had read every event before this offset, and no other."""
    scheduler_offset: int = 0
    """For a decider that follows the scheduler, the same for the scheduler's topic."""
    decisions: int = 0
    """How many records follow in this round."""
    limit: int = 0
    """It was to stop deciding after about this many. 0 means that it only read."""
    version: str = ""
    """The Berth version."""
    config_digest: str = ""
    """The digest of the configuration in force."""


class Configured(Frozen, frozen=True, kw_only=True):
    """A decider's configuration from the next round on."""

    service: str
    """scheduler, autoscaler or evictor."""
    digest: str
    """SHA-256 of the text, in hex."""
    text: str
    """The whole configuration, as JSON."""
