"""The marks by which a pod joins a gang, where they are not simply labels or annotations to keep."""

from collections.abc import Iterator

from berth.kube.decode.manifest import Shape
from berth.kube.decode.metadata import Metadata
from berth.model import keys

# Binding these pods one by one would be the deadlock that their gang is there to prevent.
_UNSPOKEN = {
    "pod-group-name": "KAI",
    "kai.scheduler/batch-min-member": "KAI",
    "kai.scheduler/subgroup-name": "KAI",
    "kai.scheduler/topology-required-placement": "KAI",
    "gang.scheduling.koordinator.sh/name": "Koordinator",
    "armadaproject.io/gangId": "Armada",
    "godel.bytedance.com/pod-group-name": "Gödel",
    "pod-group.scheduling.sigs.k8s.io": "an early scheduler-plugins",
    "pod-group.scheduling.sigs.k8s.io/name": "an early scheduler-plugins",
}


class SchedulingGroup(Shape):
    pod_group_name: str = ""


class WorkloadReference(Shape):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


def unspoken_dialects(metadata: Metadata) -> Iterator[str]:
    """As entries of a pod's `unsupported`. Task groups make the gang, whatever else the pod carries."""
    found = (_UNSPOKEN.keys() & metadata.annotations) | (_UNSPOKEN.keys() & metadata.labels)
    if found and metadata.annotations.keys().isdisjoint((keys.TASK_GROUPS, keys.TASK_GROUP_NAME)):
        yield from (f"{key} (a gang of {_UNSPOKEN[key]})" for key in sorted(found))
    if keys.GANG_SIZE in metadata.annotations and not metadata.annotations.get(keys.GANG):
        yield f"{keys.GANG_SIZE} without {keys.GANG}"
    elif keys.GANG in metadata.labels and keys.GANG not in metadata.annotations:
        yield f"{keys.GANG} as a label (it is an annotation)"


def native_marks(group: SchedulingGroup | None, workload: WorkloadReference | None) -> dict[str, str]:
    """The spec's references, as the annotations under which the model keeps them."""
    marks = {}
    if group is not None:
        marks[keys.NATIVE_GROUP] = group.pod_group_name
    if workload is not None:
        parts = (workload.name, workload.pod_group, workload.pod_group_replica_key)
        marks[keys.NATIVE_WORKLOAD] = "/".join(parts).removesuffix("/")
    return marks
