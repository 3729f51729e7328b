"""What shadow mode concludes about another scheduler's work, and what it remembers meanwhile."""

from berth.model.base import Frozen, NamesPod
from berth.model.objects import Item
from berth.model.pods import Pod

RULE_BROKEN = "RuleBroken"
LEFT_PENDING = "LeftPending"


class Disagreement(Frozen, NamesPod, frozen=True, kw_only=True):
    """Berth would not have done as the cluster's scheduler did. It asks nothing of the cluster."""

    at_ms: int
    """The time of its round, in milliseconds since 1970."""
    reason: str
    """RuleBroken or LeftPending."""
    uid: str
    """The pod's UID."""
    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    scheduler: str
    """The pod's schedulerName."""
    node: str
    """For RuleBroken, where the pod was placed. For LeftPending, where Berth would place it."""
    since_ms: int
    """When the pod was seen placed, or when the node was first found to suit it."""
    rules: tuple[str, ...] = ()
    """For RuleBroken, the rules, by the names of kube-scheduler's plugins."""
    message: str = ""
    """The explanation for people."""


class Opening(Frozen, frozen=True, kw_only=True):
    """A node that a pending pod could have, in shadow mode."""

    uid: str
    """The pod's UID."""
    node: str
    """The node. Empty ends the opening."""
    since_ms: int
    """When it began, or else ended."""
    reported: bool = False
    """Whether a Disagreement has been logged for it."""


class SuspectPlacement(Frozen, frozen=True, kw_only=True):
    """A placement that looks wrong, and that events still on their way may yet excuse."""

    pod: Pod
    """The pod as it was first seen placed."""
    seen_ms: int
    """When that was."""
    rules: tuple[str, ...]
    """The rules that have refused its node at every look so far."""


class FormerObject(Frozen, frozen=True, kw_only=True):
    """An object as it was before a recent change, which another scheduler may not have seen yet."""

    changed_ms: int
    """When the change was seen."""
    object: Item
    """The earlier version, or the first one if the change created it."""
    existed: bool = True
    """False if the change created it."""


class ShadowTotals(Frozen, frozen=True, kw_only=True):
    """Shadow mode's counters."""

    judged: int = 0
    """Placements checked."""
    rule_broken: int = 0
    """Placements reported."""
    left_pending: int = 0
    """Pending pods reported."""


ShadowMemo = Disagreement | Opening
ShadowRecord = SuspectPlacement | FormerObject | ShadowTotals
