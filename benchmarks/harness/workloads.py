"""The objects of each workload. Both schedulers get exactly the same ones."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from berth.kube.calls import Json, dig

SCHEDULER_NAME = "default-scheduler"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
GANG = "berth/gang"
GPU = "nvidia.com/gpu"
TRACES = Path(__file__).parents[3] / "shared" / "traces"
TRACE_FILES = ("openb_node_list_all_node.csv", "openb_pod_list_default.csv")


@dataclass
class Workload:
    nodes: list[Json]
    pods: list[Json]
    # What exists before those pods: a priority class, devices, running pods, or pods that fit nowhere.
    ahead: list[Json] = field(default_factory=list)
    all_fit: bool = True
    victims: int = 0

    @property
    def stages(self) -> list[list[Json]]:
        return [self.nodes, self.ahead, self.pods]

    @property
    def gangs(self) -> list[list[str]]:
        return [[pod["metadata"]["name"] for pod in members] for members in by_gang(self.pods).values()]

    @property
    def has_templates(self) -> bool:
        return any(item["kind"] == "ResourceClaimTemplate" for item in self.ahead)

    @property
    def backlog(self) -> int:
        return len(self.pods) + sum(
            item["kind"] == "Pod" and "nodeName" not in item["spec"] for item in self.ahead
        )


def by_gang(pods: Iterable[Json]) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for item in pods:
        if name := dig(item, "metadata", "annotations", GANG):
            found.setdefault(name, []).append(item)
    return found


def node(name: str, labels: dict[str, str], cpu: str = "4", memory: str = "32Gi", gpus: int = 0) -> Json:
    room = {"cpu": cpu, "memory": memory, "pods": "110"} | ({GPU: str(gpus)} if gpus else {})
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **labels}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(name: str, cpu: str = "100m", memory: str = "500Mi", gpus: int = 0, **spec: Any) -> Json:
    devices = {GPU: str(gpus)} if gpus else {}
    resources = {"requests": {"cpu": cpu, "memory": memory, **devices}, "limits": devices}
    container = {"name": "main", "image": "registry.k8s.io/pause:3.10", "resources": resources}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": "bench"}},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container], **spec},
    }


def _scaled(count: int, scale: float) -> range:
    return range(max(3, round(count * scale)))


def zoned_nodes(count: int, scale: float = 1) -> list[Json]:
    return [node(f"node-{index:05}", {ZONE: f"zone-{index % 3}"}) for index in _scaled(count, scale)]


def _pods(count: int, scale: float, stem: str = "pod", **fields: Any) -> list[Json]:
    return [pod(f"{stem}-{index:05}", **fields) for index in _scaled(count, scale)]


_EACH_OTHER = {"labelSelector": {"matchLabels": {"app": "bench"}}}


def plain(scale: float) -> Workload:
    return Workload(zoned_nodes(5000, scale), _pods(10_000, scale))


def anti_affinity(scale: float) -> Workload:
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, **_EACH_OTHER}]}
    return Workload(zoned_nodes(5000, scale), _pods(2000, scale, affinity={"podAntiAffinity": terms}))


def spread(scale: float) -> Workload:
    rule = {"topologyKey": ZONE, "maxSkew": 5, "whenUnsatisfiable": "DoNotSchedule", **_EACH_OTHER}
    return Workload(zoned_nodes(5000, scale), _pods(5000, scale, topologySpreadConstraints=[rule]))


def preemption(scale: float) -> Workload:
    nodes = zoned_nodes(1000, scale)
    # There is no kubelet to finish a deletion, and none is needed with a grace period of 0.
    running = [
        pod(f"low-{name}-{slot}", "900m", nodeName=name, terminationGracePeriodSeconds=0)
        for name in (item["metadata"]["name"] for item in nodes)
        for slot in range(4)
    ]
    high = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
    preemptors = _pods(1000, scale, cpu="3", priorityClassName="high")
    return Workload(nodes, preemptors, [high, *running], victims=3 * len(preemptors))


def blocked(scale: float) -> Workload:
    """The large pods come first both by age and by name."""
    return Workload(zoned_nodes(5000, scale), _pods(10_000, scale), _pods(5000, scale, "large", cpu="9"))


def gangs(scale: float) -> Workload:
    """A few more gangs of eight than fit. There is room for half of another, which must stay free."""
    fitting = len(_scaled(625, scale))
    pods = []
    for index in range(fitting + 1 + fitting // 20):
        members = _pods(8, 1, f"gang-{index:04}", cpu="1")
        for member in members:
            member["metadata"]["annotations"] = {GANG: f"gang-{index:04}", "berth/gang-size": "8"}
        pods += members
    return Workload(zoned_nodes(2 * fitting + 1), pods, all_fit=False)


_DRIVER = "gpu.example.com"
_ONE_GPU = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}


def _dra(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _with_devices(scale: float, pods: list[Json], claims: list[Json]) -> Workload:
    nodes = zoned_nodes(500, scale)
    test = f"device.driver == '{_DRIVER}' && device.attributes['{_DRIVER}'].type == 'gpu'"
    ahead = [_dra("DeviceClass", "gpu", {"selectors": [{"cel": {"expression": test}}]})]
    for name in (item["metadata"]["name"] for item in nodes):
        devices = [
            {
                "name": f"gpu-{index}",
                "attributes": {"type": {"string": "gpu"}, "uuid": {"string": f"GPU-{name}-{index}"}},
                "capacity": {"memory": {"value": "80Gi"}},
            }
            for index in range(8)
        ]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": _DRIVER, "nodeName": name, "pool": pool, "devices": devices}
        ahead.append(_dra("ResourceSlice", name, spec))
    return Workload(nodes, pods, ahead + claims)


def claim_templates(scale: float) -> Workload:
    pods = _pods(2000, scale, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    return _with_devices(scale, pods, [_dra("ResourceClaimTemplate", "gpu", {"spec": _ONE_GPU})])


def named_claims(scale: float) -> Workload:
    names = [f"pod-{index:05}" for index in _scaled(2000, scale)]
    pods = [pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": name}]) for name in names]
    return _with_devices(scale, pods, [_dra("ResourceClaim", name, _ONE_GPU) for name in names])


def has_trace() -> bool:
    return all((TRACES / name).exists() for name in TRACE_FILES)


def trace(scale: float) -> Workload:
    def sample(name: str) -> list[dict[str, str]]:
        with (TRACES / name).open(newline="") as file:
            rows = list(csv.DictReader(file))
        picks = _scaled(len(rows), min(1, scale))
        return [rows[index * len(rows) // len(picks)] for index in picks]

    return from_trace_rows(*map(sample, TRACE_FILES))


def from_trace_rows(nodes: Iterable[dict[str, Any]], pods: Iterable[dict[str, Any]]) -> Workload:
    def size(row: dict[str, Any], gpus: str) -> tuple[str, str, int]:
        return f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi", int(row[gpus])

    return Workload(
        [node(row["sn"], {}, *size(row, "gpu")) for row in nodes],
        [pod(row["name"], *size(row, "num_gpu")) for row in pods],
        all_fit=False,
    )


WORKLOADS: dict[str, Callable[[float], Workload]] = {
    "plain": plain,
    "anti-affinity": anti_affinity,
    "spread": spread,
    "trace": trace,
    "preemption": preemption,
    "gangs": gangs,
    "blocked": blocked,
    "claim-templates": claim_templates,
    "named-claims": named_claims,
}
