"""The kubelet's stats summary."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import msgspec
from msgspec import field

from berth.kube.decode.manifest import Shape, convert
from berth.kube.decode.objects import parse_json
from berth.model.errors import InputError
from berth.model.quantities import MAX_QUANTITY
from berth.model.times import parse_time_ms
from berth.model.usage import PodUsage, Reading, Usage, VolumeUsage

Count = Annotated[int, msgspec.Meta(ge=0)]


class Memory(Shape):
    time: str | None = None
    available_bytes: Count | None = None
    working_set_bytes: Count = 0


class Filesystem(Shape):
    name: str = ""
    time: str | None = None
    available_bytes: Count | None = None
    capacity_bytes: Count = 0
    used_bytes: Count = 0
    inodes_free: Count | None = None
    inodes: Count = 0
    inodes_used: Count = 0

    def is_same_as(self, other: "Filesystem") -> bool:
        """The summary names no device, so figures tell. They are read a moment apart, and may drift."""
        if (self.capacity_bytes, self.inodes) != (other.capacity_bytes, other.inodes):
            return False
        return abs((self.available_bytes or 0) - (other.available_bytes or 0)) <= self.capacity_bytes // 1000


class SystemContainer(Shape):
    name: str = ""
    memory: Memory = field(default_factory=Memory)


class Runtime(Shape):
    image_fs: Filesystem | None = None
    container_fs: Filesystem | None = None


class Rlimit(Shape):
    maxpid: Count | None = None
    curproc: Count | None = None


class NodeStats(Shape):
    node_name: str = ""
    memory: Memory = field(default_factory=Memory)
    system_containers: list[SystemContainer] = []
    fs: Filesystem = field(default_factory=Filesystem)
    runtime: Runtime = field(default_factory=Runtime)
    rlimit: Rlimit = field(default_factory=Rlimit)


class ContainerStats(Shape):
    rootfs: Filesystem = field(default_factory=Filesystem)
    logs: Filesystem = field(default_factory=Filesystem)


class PodReference(Shape):
    uid: str = ""


class Processes(Shape):
    count: Count = field(default=0, name="process_count")


class PodStats(Shape):
    pod_ref: PodReference = field(default_factory=PodReference)
    memory: Memory = field(default_factory=Memory)
    containers: list[ContainerStats] = []
    volume: list[Filesystem] = []
    processes: Processes = field(default_factory=Processes, name="process_stats")


class Summary(Shape):
    node: NodeStats
    pods: list[PodStats] = []


def decode_usage(summary: Mapping[str, object] | bytes, taken_ms: int | None = None, node: str = "") -> Usage:
    """Without `taken_ms` or `node`, the summary's own time and node name count."""
    parsed = convert(parse_json(summary) if isinstance(summary, bytes) else summary, Summary)
    stats = parsed.node
    if not (node or stats.node_name):
        raise InputError("the usage summary has no node.nodeName")
    return Usage(
        node=node or stats.node_name,
        taken_ms=parse_time_ms(stats.memory.time or stats.fs.time) if taken_ms is None else taken_ms,
        readings=tuple(
            Reading(signal, _capped(available), _capped(capacity))
            for signal, available, capacity in _signals(stats)
            if available is not None
        ),
        layout=_layout(stats),
        pods=tuple(_pod_usage(pod) for pod in parsed.pods if pod.pod_ref.uid),
    )


def _signals(stats: NodeStats) -> Iterator[tuple[str, int | None, int]]:
    of_pods = [("allocatableMemory", item.memory) for item in stats.system_containers if item.name == "pods"]
    for name, memory in [("memory", stats.memory), *of_pods]:
        available = memory.available_bytes
        yield f"{name}.available", available, (available or 0) + memory.working_set_bytes
    runtime = stats.runtime
    for name, disk in (
        ("nodefs", stats.fs),
        ("imagefs", runtime.image_fs),
        ("containerfs", runtime.container_fs),
    ):
        if disk is not None:
            yield f"{name}.available", disk.available_bytes, disk.capacity_bytes
            yield f"{name}.inodesFree", disk.inodes_free, disk.inodes
    if stats.rlimit.maxpid is not None and stats.rlimit.curproc is not None:
        yield "pid.available", max(0, stats.rlimit.maxpid - stats.rlimit.curproc), stats.rlimit.maxpid


def _layout(stats: NodeStats) -> str:
    images, containers = stats.runtime.image_fs, stats.runtime.container_fs
    if images is None or images.is_same_as(stats.fs):
        return "single"
    return "imagefs" if containers is None or containers.is_same_as(images) else "split"


def _pod_usage(pod: PodStats) -> PodUsage:
    return PodUsage(
        uid=pod.pod_ref.uid,
        memory_bytes=_capped(pod.memory.working_set_bytes),
        rootfs_bytes=_capped(sum(container.rootfs.used_bytes for container in pod.containers)),
        rootfs_inodes=_capped(sum(container.rootfs.inodes_used for container in pod.containers)),
        log_bytes=_capped(sum(container.logs.used_bytes for container in pod.containers)),
        log_inodes=_capped(sum(container.logs.inodes_used for container in pod.containers)),
        volumes=tuple(
            VolumeUsage(volume.name, _capped(volume.used_bytes), _capped(volume.inodes_used))
            for volume in pod.volume
        ),
        processes=_capped(pod.processes.count),
    )


def _capped(count: int) -> int:
    return min(count, MAX_QUANTITY)
