"""The order in which a node's pods would be evicted."""

from collections.abc import Iterable

from berth.config.settings import Eviction
from berth.model.commands import RankedPod
from berth.model.pods import CRITICAL_PRIORITY, Pod
from berth.model.quantities import EPHEMERAL_STORAGE, MAX_QUANTITY, MEMORY
from berth.model.usage import PodUsage, Usage

_PROCESSES = "pid.available"


def requested_resource(signal: str) -> str:
    """The resource whose request the signal's usage is compared with. Processes have none."""
    if signal == _PROCESSES:
        return ""
    return MEMORY if signal.lower().endswith("memory.available") else EPHEMERAL_STORAGE


def rank(pods: Iterable[Pod], usage: Usage, signal: str, eviction: Eviction) -> list[RankedPod]:
    """First victim first. A pod that may never be evicted keeps its place, and is marked as spared."""
    resource = requested_resource(signal)
    measured = {stats.uid: stats for stats in usage.pods}
    ranked = [
        RankedPod(
            uid=pod.uid,
            pod=pod.key,
            priority=pod.spec.priority,
            request=pod.spec.requests.get(resource, 0),
            usage=_used(pod, measured[pod.uid], signal, usage.layout) if pod.uid in measured else None,
            spared=_immunity(pod),
        )
        for pod in pods
    ]
    by_requests = resource == MEMORY or (
        resource == EPHEMERAL_STORAGE and eviction.disk_ranking == "requests"
    )
    counts_inodes = signal.endswith(".inodesFree")

    def order(pod: RankedPod) -> tuple[int, int, int, int, str, str]:
        priority = pod.priority if eviction.use_priority else 0
        known, used = pod.usage is not None, pod.usage or 0
        if not by_requests:
            return 0, priority, known, -used, pod.pod, pod.uid
        if not known:
            return 0, priority, 0, 0, pod.pod, pod.uid
        # Inodes cannot be requested, so any use exceeds. The kubelet still subtracts the bytes requested.
        exceeds = used > (0 if counts_inodes else pod.request)
        return 1 if exceeds else 2, priority, 0, pod.request - used, pod.pod, pod.uid

    return sorted(ranked, key=order)


def _immunity(pod: Pod) -> str:
    if pod.static:
        return "it is a static pod"
    return "it is critical" if pod.spec.priority >= CRITICAL_PRIORITY else ""


def _used(pod: Pod, stats: PodUsage, signal: str, layout: str) -> int:
    if signal == _PROCESSES:
        return stats.processes
    if requested_resource(signal) == MEMORY:
        return stats.memory_bytes
    local = [one for one in stats.volumes if one.name in pod.spec.local_volumes + pod.spec.projected_volumes]
    if signal.endswith(".inodesFree"):
        layers, rest = stats.rootfs_inodes, stats.log_inodes + sum(volume.inodes for volume in local)
    else:
        layers, rest = stats.rootfs_bytes, stats.log_bytes + sum(volume.used_bytes for volume in local)
    filesystem = signal.partition(".")[0]
    if layout == "imagefs":
        used = rest if filesystem == "nodefs" else layers
    else:
        used = 0 if (layout, filesystem) == ("split", "imagefs") else layers + rest
    return max(0, min(used, MAX_QUANTITY))
