"""A decider's state as records. Snapshots hold these, and all else is derived from them."""

from berth.model.base import Frozen
from berth.model.commands import VolumeBinding
from berth.model.devices import AllocatedDevice, ClaimAllocation
from berth.model.nodes import Node
from berth.model.objects import Object
from berth.model.pods import Pod


class Origin(Frozen, frozen=True):
    """Where an object came from."""

    producer: str = ""
    """The producer that last reported it."""
    listing: int = 0
    """How many lists of its kind that producer had started by then."""


class PodState(Frozen, frozen=True, kw_only=True):
    """A live pod and what has been decided about it."""

    origin: Origin
    """Who reported it."""
    arrival: int
    """Its place in the order of appearance."""
    node: str = ""
    """Where it is bound or assumed."""
    bound_ms: int = 0
    """When it was first seen bound, or until then when it was assumed."""
    bind_id: str = ""
    """The Bind that it is assumed under, until it is seen bound."""
    bind_queued: bool = False
    """Whether that Bind still waits its turn in the sink."""
    volumes: tuple[VolumeBinding, ...] = ()
    """Volumes promised to it."""
    held_node: str = ""
    """Where room is held for it, as a preemptor or in a placeholder's place."""
    partner_uid: str = ""
    """For a member, the placeholder that it replaces, and the other way round."""
    ending_id: str = ""
    """The command that ends it, unless that has failed."""
    reported_reason: str = ""
    """The reason of its last Unschedulable."""
    reported_message: str = ""
    """The message of its last Unschedulable."""
    noticed: bool = False
    """Whether a Notice has been issued for it."""
    failures: int = 0
    """How many commands about it have failed."""
    retry_ms: int = 0
    """It is left alone until this time, after a failure."""
    devices: tuple[AllocatedDevice, ...] = ()
    """Devices promised to it, or held with its nomination."""
    claims: tuple[ClaimAllocation, ...] = ()
    """The claims that its Bind allocates, until each is seen allocated."""
    deallocation_id: str = ""
    """Its DeallocateClaim, until that has failed or its effect is seen."""
    move_plans: int = 0
    """How often pods were moved to make room for it. A moved pod's replacement starts at the limit."""
    moved_ms: int = 0
    """When that last happened, or when it replaced a moved pod."""
    pod: Pod
    """The pod as last seen."""

    @property
    def leaving(self) -> bool:
        return self.pod.terminating or bool(self.ending_id)


def ticket_of(state: PodState) -> tuple[int, int, str]:
    """Sorts pods in order of creation, then of appearance."""
    return state.pod.created_ms, state.arrival, state.pod.uid


class PromisedDevices(Frozen, frozen=True, kw_only=True):
    """Devices of a pod that has gone before its claim was seen with them. The claim may yet show them."""

    pod_uid: str
    """The pod's UID."""
    bind_id: str
    """The Bind, until it is known to have been applied."""
    claim: ClaimAllocation
    """The claim."""
    devices: tuple[AllocatedDevice, ...]
    """The devices."""


class ObjectState(Frozen, frozen=True, kw_only=True):
    """A live object other than a pod."""

    origin: Origin
    """Who reported it."""
    object: Node | Object
    """The object as last seen."""


class ProducerState(Frozen, frozen=True, kw_only=True):
    """How far a producer's list of one kind has come."""

    producer: str
    """The producer."""
    kind: str
    """The kind listed, or empty for the record that holds the producer's epoch."""
    epoch: int = 0
    """The epoch of its latest claim."""
    listing: int = 0
    """How many lists it has started."""
    awaited: bool = False
    """Whether a list is announced or under way."""


class Tombstone(Frozen, frozen=True):
    """A pod that recently ended, so that a late record cannot bring it back."""

    uid: str
    """Its UID."""
    created_ms: int
    """Its creation time."""


class BudgetSpent(Frozen, frozen=True):
    """Victims that a budget's status may not count yet."""

    budget: str
    """namespace/name."""
    victims: tuple[str, ...]
    """Their UIDs."""


class NodePressure(Frozen, frozen=True):
    """What a node's latest sample showed."""

    node: str
    """The node's name."""
    taken_ms: int
    """When the sample was taken."""
    signals: tuple[str, ...]
    """The signals below a threshold. Empty once the node has recovered."""


class PlaceholderRequest(Frozen, frozen=True, kw_only=True):
    """A placeholder that was asked for and has not been seen."""

    key: str
    """namespace/name."""
    application: str
    """Its application's key."""
    task_group: str
    """Its group."""
    command_id: str
    """The CreatePlaceholder."""
    asked_ms: int = 0
    """When that was issued."""
    expires_ms: int | None = None
    """When to ask again. Null until the command has an outcome."""
    error: str = ""
    """Why it could not be created."""


class Progress(Frozen, frozen=True, kw_only=True):
    """A decider's counters."""

    round: int = 0
    """The number of its last round."""
    now_ms: int = 0
    """The time of its last round."""
    arrivals: int = 0
    """How many pods have appeared."""
    decided_ms: int = 0
    """The time of its last round that did more than read."""
    nodes_changed: bool = False
    """Whether nodes have changed since that round."""


WorldRecord = (
    PodState
    | PromisedDevices
    | ObjectState
    | ProducerState
    | Tombstone
    | BudgetSpent
    | NodePressure
    | Progress
)
