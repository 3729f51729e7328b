"""What the autoscaler remembers of groups, drains and waiting pods. It logs each change as a memo."""

from berth.model.base import Frozen
from berth.model.nodes import Node

LOCAL = "local"
"""The provider that the simulated cluster and the local stack stand in for."""

SCALE_UP = "ScaleUp"
PROVISION_TIMEOUT = "ProvisionTimeout"

NEEDED = "Needed"
UNNEEDED = "Unneeded"
DRAINING = "Draining"
REMOVING = "Removing"
UNDONE = "Undone"

BOUGHT = "Bought"
UPCOMING = "Upcoming"
FITS_EXISTING = "FitsExisting"
NO_GROUP = "NoGroup"
GANG_INCOMPLETE = "GangIncomplete"
HELD = "Held"
LEFT_OUT = "LeftOut"


class SizeRequest(Frozen, frozen=True):
    """A ScaleGroup that has no outcome yet."""

    command_id: str
    """The command's id."""
    size: int
    """The size that it asks for."""


class GroupState(Frozen, frozen=True, kw_only=True):
    """What has been asked of a node group, and how that went."""

    name: str
    """The group's name."""
    requests: tuple[SizeRequest, ...] = ()
    """Commands under way, oldest first."""
    granted: int | None = None
    """The last size that was applied, until the cluster shows it."""
    asked_ms: int = 0
    """When a size was last asked for."""
    grown_ms: int | None = None
    """When it was last asked to grow."""
    deadline_ms: int | None = None
    """When the nodes that are coming must be usable. Null while none is awaited."""
    timed_out_ms: int | None = None
    """When it last missed that deadline. Nodes that had not started by then are no longer awaited."""
    failures: int = 0
    """How many times in a row it has backed off."""
    retry_ms: int = 0
    """It is not grown before this time."""
    failure: str = ""
    """Why it last backed off."""
    sample: Node | None = None
    """What its last healthy node looked like, for a provider whose own description is partial."""
    started: tuple[str, ...] = ()
    """UIDs of the members that have been usable, while they are young enough to be taken for starting."""


class Drain(Frozen, frozen=True, kw_only=True):
    """A node on its way out of its group."""

    node: str
    """The node's name."""
    uid: str
    """The node's UID."""
    group: str
    """The group's name."""
    phase: str
    """Unneeded, Draining, Removing or Undone. Needed ends the record."""
    since_ms: int
    """When the phase began."""
    command_id: str = ""
    """The TaintNode or ScaleGroup that began the phase."""
    problem: str = ""
    """Why that command failed, or why the drain was undone."""


class ScaleVerdict(Frozen, frozen=True, kw_only=True):
    """Why waiting pods did or did not get a node bought for them. It stands until another names them."""

    at_ms: int
    """The time of its round, in milliseconds since 1970."""
    uids: tuple[str, ...]
    """The pods' UIDs."""
    reason: str
    """Bought, Upcoming, FitsExisting, NoGroup, GangIncomplete, Held or LeftOut."""
    message: str
    """The explanation for people."""
    group: str = ""
    """For Bought and Upcoming, the group whose new nodes the pods were counted for."""
    application: str = ""
    """For placeholders, the key of their gang's application."""


class ScanState(Frozen, frozen=True, kw_only=True):
    """When the autoscaler looks at the cluster next."""

    changed: bool = True
    """Whether anything has happened since it last looked."""
    scanned_ms: int | None = None
    """When that was."""
    burst_ms: int | None = None
    """When the present run of newly unschedulable pods began."""
    quiet_ms: int = 0
    """When that run counts as over, unless more follow."""
    cut_short: bool = False
    """Whether the scheduler's last round left work undone."""


ScalingMemo = GroupState | Drain | ScaleVerdict
