"""Facts about the cluster: the records of the events topic."""

from berth.model.base import Frozen
from berth.model.commands import Command, target_of
from berth.model.nodes import Node
from berth.model.objects import KINDS, Item, Object
from berth.model.pods import Pod
from berth.model.usage import Usage


class Fact(Frozen, frozen=True, kw_only=True):
    """The fields that every event has."""

    at_ms: int = 0
    """When the producer saw it, in milliseconds since 1970, or 0 if unknown."""
    producer: str = ""
    """Who saw it. A list drops only its own producer's objects."""
    epoch: int = 0
    """The epoch of the producer's claim, or 0 from a producer that makes none."""


class ProducerClaimed(Fact, frozen=True, kw_only=True):
    """A process takes over as this producer. Later records with another epoch are ignored."""

    kinds: tuple[str, ...] = ()
    """The kinds that it will list. Deciders wait for those lists."""


class ListStarted(Fact, frozen=True, kw_only=True):
    """Every existing object of a kind follows."""

    kind: str
    """The Kubernetes kind."""


class ListEnded(Fact, frozen=True, kw_only=True):
    """The list is complete: this producer's objects of the kind that it left out are gone."""

    kind: str
    """The Kubernetes kind."""


class PodSeen(Fact, frozen=True, kw_only=True):
    """A pod exists, new or changed."""

    pod: Pod
    """The whole pod."""


class NodeSeen(Fact, frozen=True, kw_only=True):
    """A node exists, new or changed."""

    node: Node
    """The whole node."""


class ObjectSeen(Fact, frozen=True, kw_only=True):
    """An object of another kind exists, new or changed."""

    object: Object
    """The whole object."""


class ObjectGone(Fact, frozen=True, kw_only=True):
    """A pod, node or other object was deleted. Deleting a node deletes no pod."""

    kind: str
    """The Kubernetes kind, such as Pod or Node."""
    uid: str
    """Must not be empty. An object of the same name with another UID is left alone."""
    name: str
    """metadata.name."""
    namespace: str = ""
    """Empty for kinds without namespaces."""


class UsageSampled(Fact, frozen=True, kw_only=True):
    """A node's use was measured."""

    usage: Usage
    """The sample."""


class Outcome(Fact, frozen=True, kw_only=True):
    """The final result of a command. A failure is definite: no attempt can still land."""

    command_id: str
    """The command's id."""
    command_type: str
    """The command's record name, such as Bind."""
    applied: bool
    """Whether the cluster now is as the command asked."""
    target: str = ""
    """The pod's UID; for CreatePlaceholder namespace/name; for others the group's or node's name."""
    reason: str = ""
    """For a failure: Gone, BoundElsewhere, BudgetRefused, Superseded, Stale, OutOfScope or Refused."""
    message: str = ""
    """Detail for people."""
    node: str = ""
    """For BoundElsewhere, the node that the pod is on."""


class CommandDeferred(Fact, frozen=True, kw_only=True):
    """A command waits aside, so it no longer counts as queued. Its outcome is still to come."""

    command_id: str
    """The command's id."""
    target: str = ""
    """As in Outcome."""
    message: str = ""
    """What it waits for."""


Event = (
    ProducerClaimed
    | ListStarted
    | ListEnded
    | PodSeen
    | NodeSeen
    | ObjectSeen
    | ObjectGone
    | UsageSampled
    | Outcome
    | CommandDeferred
)

SOURCE_PRODUCER = "source"
SINK_PRODUCER = "sink"
# A sink announces the newest format that it can apply as the epoch of a claim under this name, and repeats
# it as the epoch of its own records. Both are fields that every release can read, and that the first ignores.
SINK_FORMAT = "sink-format"

GONE = "Gone"
BOUND_ELSEWHERE = "BoundElsewhere"
BUDGET_REFUSED = "BudgetRefused"
SUPERSEDED = "Superseded"
STALE = "Stale"
OUT_OF_SCOPE = "OutOfScope"
REFUSED = "Refused"


def seen_event(
    item: Item, at_ms: int = 0, producer: str = "", epoch: int = 0
) -> PodSeen | NodeSeen | ObjectSeen:
    if isinstance(item, Pod):
        return PodSeen(at_ms=at_ms, producer=producer, epoch=epoch, pod=item)
    if isinstance(item, Node):
        return NodeSeen(at_ms=at_ms, producer=producer, epoch=epoch, node=item)
    return ObjectSeen(at_ms=at_ms, producer=producer, epoch=epoch, object=item)


def gone_event(item: Item, at_ms: int = 0, producer: str = "", epoch: int = 0) -> ObjectGone:
    return ObjectGone(
        at_ms=at_ms,
        producer=producer,
        epoch=epoch,
        kind=KINDS[type(item)],
        uid=item.uid,
        name=item.name,
        namespace=getattr(item, "namespace", ""),
    )


def outcome_of(command: Command, at_ms: int, reason: str = "", message: str = "", node: str = "") -> Outcome:
    """A reason makes it a failure."""
    return Outcome(
        at_ms=at_ms,
        producer=SINK_PRODUCER,
        command_id=command.id,
        command_type=type(command).__name__,
        applied=not reason,
        target=target_of(command),
        reason=reason,
        message=message,
        node=node,
    )
