"""What a hard rule is."""

from collections.abc import Hashable, Iterator, Mapping
from typing import ClassVar, NamedTuple

from berth.model.commands import Assignment
from berth.model.devices import DeviceId
from berth.model.pods import Pod
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.free_volumes import Shelf
from berth.placement.hosts import Occupant
from berth.placement.queries import Query

# Shared cards, each with its place in the order in which to try them.
Preferred = Mapping[DeviceId, int]


class Rejection(NamedTuple):
    """Nodes that fail for one reason, worded as kube-scheduler words it."""

    reason: str
    nodes: Mask
    eviction_helps: bool = False
    # The resource that is short, if that is the reason.
    resource: str = ""
    # Whether the fault lies with the pod, so that its reason is given without a count of nodes.
    of_pod: bool = False


class Concerns(NamedTuple):
    """What must change for a rule's rejections of a pod to be lifted."""

    # A pod that matches leaves.
    pods: tuple[Query, ...] = ()
    # As in a `Watch`.
    topics: tuple[Hashable, ...] = ()
    # Kinds of change, for what has no narrower name.
    changes: int = 0
    # Whether it would reject any node at all, so that no change of nodes can help.
    on_any_node: bool = False
    # Free volumes, for which it can wait with others.
    shelf: Shelf | None = None


class Rule:
    """One rule as it applies to one shape of pod. It reads the cluster afresh on each call."""

    name: ClassVar[str]
    # The changes, besides those to nodes, after which a pod that it rejected is worth another try.
    wake_on: ClassVar[int] = 0

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self.cluster = cluster
        self.pod = pod
        # It need not judge other nodes than these.
        self.suited = cluster.nodes.present

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return True

    def rejections(self) -> Iterator[Rejection]:
        raise NotImplementedError

    def brief_rejections(self) -> Iterator[Rejection]:
        """The same nodes, under few enough reasons for one message."""
        return self.rejections()

    def refused(self) -> Iterator[Mask]:
        """The nodes of its rejections, for a caller that needs no reasons."""
        return (rejection.nodes for rejection in self.rejections())

    def look_ahead(self) -> bool:
        """Does a part of any long work that its first answer needs. False if there is none."""
        return False

    def admits(self, row: int) -> bool:
        return not any(rejection.nodes[row] for rejection in self.rejections())

    def concerns(self) -> Concerns | None:
        """Narrower than `wake_on`, for a pod that it has rejected."""
        return None

    def attractions(self) -> tuple[Query, ...]:
        """The pods whose placement could lift a rejection."""
        return ()

    def local_key(self) -> Hashable:
        """If each node alone decides its verdict: equal for pods, and at times, that it cannot tell apart."""
        return None

    def is_local(self) -> bool:
        """Whether each node alone decides its verdict."""
        return self.local_key() is not None

    def most(self) -> Numbers | None:
        """At most how many such pods it would let onto each node, if that were empty."""
        return None

    def assigned(self, assignment: Assignment, row: int, preferred: Preferred) -> Assignment:
        """With the devices that it gives the pod on a node that it admits."""
        return assignment

    def blockers(self, row: int) -> Iterator[Occupant]:
        """Pods on other nodes whose eviction could lift its rejection of this one."""
        return iter(())

    def likeness(self) -> Iterator[Numbers]:
        """Columns in which nodes agree that it cannot tell apart. By default it can tell all apart."""
        yield self.cluster.nodes.ranks()
