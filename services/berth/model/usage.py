"""What a kubelet reports of its node's use."""

from berth.model.base import Frozen


class Reading(Frozen, frozen=True):
    """One eviction signal's value."""

    signal: str
    """The kubelet's name for it, such as memory.available or nodefs.inodesFree."""
    available: int
    """Bytes, inodes or process ids left."""
    capacity: int = 0
    """The total, for thresholds given as percentages."""


class VolumeUsage(Frozen, frozen=True):
    """What one of a pod's volumes holds."""

    name: str
    """The volume's name in the pod."""
    used_bytes: int = 0
    """Bytes."""
    inodes: int = 0
    """Inodes."""


class PodUsage(Frozen, frozen=True):
    """What one pod uses. A figure that the kubelet left out is 0."""

    uid: str
    """The pod's UID."""
    memory_bytes: int = 0
    """Its working set."""
    rootfs_bytes: int = 0
    """Its containers' writable layers."""
    rootfs_inodes: int = 0
    """Inodes of those layers."""
    log_bytes: int = 0
    """Its containers' logs."""
    log_inodes: int = 0
    """Inodes of those logs."""
    volumes: tuple[VolumeUsage, ...] = ()
    """Its volumes, local or not."""
    processes: int = 0
    """Its process count."""


class Usage(Frozen, frozen=True):
    """One sample of a node."""

    node: str
    """The node's name."""
    taken_ms: int
    """When it was measured, in milliseconds since 1970."""
    readings: tuple[Reading, ...] = ()
    """A signal without a reading never counts as pressure."""
    layout: str = "single"
    """single: one filesystem. imagefs: images and writable layers apart. split: only images apart."""
    pods: tuple[PodUsage, ...] = ()
    """May be left out of a healthy sample."""
