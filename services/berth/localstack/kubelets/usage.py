"""A node's /stats/summary, made from its capacity and from annotations."""

from berth.kube.calls import Json, dig
from berth.localstack import annotations
from berth.localstack.kubelets.manifests import annotated, timestamp
from berth.model.quantities import EPHEMERAL_STORAGE, MEMORY, parse_quantity

_DEFAULT_CAPACITY = {MEMORY: "16Gi", EPHEMERAL_STORAGE: "100Gi"}
_INODES = 10_000_000
_MAX_PID = 32768


def summary(node: Json, pods: list[Json]) -> Json:
    def used(key: str) -> int:
        return sum(annotated(user, key) for user in (node, *pods))

    now = timestamp()
    memory, disk = _capacity(node, MEMORY), _capacity(node, EPHEMERAL_STORAGE)
    working_set, on_disk = min(memory, used(annotations.MEMORY)), min(disk, used(annotations.DISK))
    inodes = min(_INODES, used(annotations.INODES))
    return {
        "node": {
            "nodeName": node["metadata"]["name"],
            "memory": {"time": now, "availableBytes": memory - working_set, "workingSetBytes": working_set},
            "fs": {
                "time": now,
                "capacityBytes": disk,
                "availableBytes": disk - on_disk,
                "usedBytes": on_disk,
                "inodes": _INODES,
                "inodesFree": _INODES - inodes,
                "inodesUsed": inodes,
            },
            "rlimit": {
                "time": now,
                "maxpid": _MAX_PID,
                "curproc": min(_MAX_PID, used(annotations.PROCESSES)),
            },
        },
        "pods": [_pod_summary(pod, now) for pod in pods],
    }


def _capacity(node: Json, resource: str) -> int:
    stated = dig(node, "status", "capacity", resource) or dig(node, "status", "allocatable", resource)
    return parse_quantity(stated or _DEFAULT_CAPACITY[resource])


def _pod_summary(pod: Json, now: str) -> Json:
    memory = {"time": now, "workingSetBytes": annotated(pod, annotations.MEMORY)}
    disk = {"usedBytes": annotated(pod, annotations.DISK), "inodesUsed": annotated(pod, annotations.INODES)}
    return {
        "podRef": {key: pod["metadata"][key] for key in ("name", "namespace", "uid")},
        "containers": [{"name": pod["spec"]["containers"][0]["name"], "memory": memory, "rootfs": disk}],
        "memory": memory,
        "ephemeral-storage": disk,
        "process_stats": {"process_count": annotated(pod, annotations.PROCESSES)},
    }
