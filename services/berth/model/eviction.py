"""What the evictor remembers of node pressure, and the advice that it logs."""

from berth.model.base import EMPTY, Frozen, Map, NamesPod
from berth.model.commands import RankedPod
from berth.model.usage import Usage


class EvictionAdvice(Frozen, NamesPod, frozen=True, kw_only=True):
    """The pod that would have been evicted, had eviction.mode not been advise."""

    at_ms: int
    """The time of its round, in milliseconds since 1970."""
    node: str
    """The node under pressure."""
    uid: str
    """The pod's UID."""
    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    signal: str
    """The signal that crossed its threshold."""
    message: str = ""
    """The explanation for people."""
    ranking: tuple[RankedPod, ...] = ()
    """The node's pods, first victim first."""


class PressureHistory(Frozen, frozen=True, kw_only=True):
    """What a node's earlier samples and victims mean for its next sample."""

    node: str
    """The node's name."""
    node_uid: str
    """Its UID. A node that returns under another starts afresh."""
    taken_ms: int = 0
    """When its latest sample was taken."""
    hard: tuple[str, ...] = ()
    """The signals whose hard threshold has fired."""
    soft: tuple[str, ...] = ()
    """The signals whose soft threshold has fired."""
    soft_since_ms: Map[int] = EMPTY
    """For each signal under its soft threshold, since when it has been so."""
    settled_ms: int | None = None
    """Only a sample taken after this time shows the effect of the last eviction, ours or the kubelet's."""
    refused: tuple[str, ...] = ()
    """UIDs of pods whose last eviction was refused."""


class Alarm(Frozen, frozen=True, kw_only=True):
    """A node's latest sample, when it calls for an eviction."""

    usage: Usage
    """The sample."""
    signal: str
    """The most urgent of the signals that have fired."""
    hard: bool
    """Whether its hard threshold has fired, and not only its soft one."""
    needed: int
    """The amount that the signal must regain."""
    unmeasured: tuple[str, ...] = ()
    """UIDs of pods that were on the node by then, and that the sample leaves out."""


class RecentEviction(Frozen, frozen=True):
    """An eviction that counts against the rate limit."""

    command_id: str
    """The Evict."""
    at_ms: int
    """When it was issued."""


EvictorRecord = PressureHistory | Alarm | RecentEviction
