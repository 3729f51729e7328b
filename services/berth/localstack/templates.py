"""The manifests of the nodes that the local stack adds."""

from collections.abc import Mapping

from berth.kube.calls import Json
from berth.model.nodes import HOSTNAME_LABEL

_STARTER = {
    "metadata": {"labels": {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}},
    "status": {"capacity": {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}},
}
_ZONES = ("zone-a", "zone-b", "zone-c")


def node_from_template(template: Json, name: str, labels: Mapping[str, str]) -> Json:
    metadata, status = template.get("metadata") or {}, template.get("status") or {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {**(metadata.get("labels") or {}), **labels, HOSTNAME_LABEL: name},
            "annotations": metadata.get("annotations"),
        },
        "spec": template.get("spec"),
        "status": {
            "capacity": status.get("capacity") or status.get("allocatable"),
            "allocatable": status.get("allocatable") or status.get("capacity"),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def starter_nodes(count: int) -> list[Json]:
    return [
        node_from_template(
            _STARTER, f"node-{n + 1}", {"topology.kubernetes.io/zone": _ZONES[n % len(_ZONES)]}
        )
        for n in range(count)
    ]
