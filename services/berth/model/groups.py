"""The objects through which operators declare gangs, and the levels of the network that gangs ask for."""

from berth.model.base import EMPTY, Frozen, Map

# The phases of a Volcano group.
PENDING, INQUEUE, RUNNING, COMPLETED = "Pending", "Inqueue", "Running", "Completed"


class PodGroup(Frozen, frozen=True):
    """The fields that every dialect's group is read into."""

    name: str
    """metadata.name."""
    namespace: str
    """metadata.namespace."""
    uid: str
    """metadata.uid."""
    version: str = ""
    """The version of its API group that it was read in."""
    created_ms: int = 0
    """Creation time, in milliseconds since 1970."""
    minimum: int = 1
    """How many members must start together. 0 if its pods are no gang."""
    role_minimums: Map[int] = EMPTY
    """How many of those must have each role."""
    min_resources: Map[int] = EMPTY
    """What the whole application needs, including pods that come later."""
    queue: str = ""
    """The queue that it asks for, if any."""
    priority_class: str = ""
    """The class whose priority its members have."""
    priority: int | None = None
    """That priority, where the API server has looked it up."""
    disruption: str = ""
    """gang or pod, if it says whether it is evicted whole."""
    required_level: str = ""
    """A node label of which all its members must share one value."""
    unsupported: tuple[str, ...] = ()
    """Fields that Berth does not honour. Its pods stay pending."""
    phase: str = ""
    """status.phase, of a Volcano group only."""
    scheduler_name: str = ""
    """The scheduler that its annotation berth/scheduler-name gives it to."""


class CoschedulingGroup(PodGroup, frozen=True):
    """A PodGroup of scheduler-plugins, in scheduling.x-k8s.io."""


class VolcanoGroup(PodGroup, frozen=True):
    """A PodGroup of Volcano, in scheduling.volcano.sh."""


class NativeGroup(PodGroup, frozen=True):
    """A PodGroup of Kubernetes 1.36 and later, in scheduling.k8s.io."""


class NativeWorkload(Frozen, frozen=True):
    """A Workload of Kubernetes 1.35, in scheduling.k8s.io."""

    name: str
    """metadata.name."""
    namespace: str
    """metadata.namespace."""
    uid: str
    """metadata.uid."""
    groups: tuple[NativeGroup, ...] = ()
    """spec.podGroups. Each replica key of one is a gang of its own."""


class Job(Frozen, frozen=True):
    """A Job whose pods have berth/gang and no size."""

    name: str
    """metadata.name."""
    namespace: str
    """metadata.namespace."""
    uid: str
    """metadata.uid."""
    gang: str = ""
    """berth/gang, on its pod template."""
    size: int = 1
    """How many pods it runs at once."""


class PriorityClass(Frozen, frozen=True):
    """A PriorityClass that a group names. Pods carry their own priority."""

    name: str
    """metadata.name."""
    uid: str
    """metadata.uid."""
    value: int = 0
    """The priority."""
    may_preempt: bool = True
    """False when preemptionPolicy is Never."""


class Topology(Frozen, frozen=True):
    """A Topology of Kueue."""

    name: str
    """metadata.name."""
    uid: str
    """metadata.uid."""
    levels: tuple[str, ...] = ()
    """Node labels, widest first."""
