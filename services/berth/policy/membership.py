"""Which group a pod joins, in any dialect but YuniKorn's. It goes by the pod alone."""

from functools import lru_cache
from typing import NamedTuple

from berth.model import keys
from berth.model.groups import CoschedulingGroup, Job, NativeGroup, NativeWorkload, PodGroup, VolcanoGroup
from berth.model.pods import Pod

# The role of a member that names none.
MEMBER = "member"

GroupKind = type[PodGroup] | type[NativeWorkload]


class Dialect(NamedTuple):
    # It begins the names of the dialect's gangs.
    name: str
    # The object that states the minimum. None if the pods do.
    kind: GroupKind | None


COSCHEDULING = Dialect("podgroup", CoschedulingGroup)
VOLCANO = Dialect("volcano", VolcanoGroup)
NATIVE = Dialect("native", NativeGroup)
WORKLOAD = Dialect("workload", NativeWorkload)
BERTH = Dialect("berth", None)

_BY_ANNOTATION = {
    keys.NATIVE_GROUP: NATIVE,
    keys.NATIVE_WORKLOAD: WORKLOAD,
    keys.VOLCANO_GROUP: VOLCANO,
    keys.VOLCANO_OWN_GROUP: VOLCANO,
    keys.GANG: BERTH,
}
_BY_KIND = {dialect.kind: dialect for dialect in (COSCHEDULING, VOLCANO, NATIVE, WORKLOAD)}
_BY_NAME = {dialect.name: dialect for dialect in (*_BY_KIND.values(), BERTH)}


class GroupRef(NamedTuple):
    dialect: Dialect
    namespace: str
    # For a Workload, its name, then the group's and any replica key, joined by slashes.
    name: str

    @property
    def application(self) -> str:
        return f"{self.dialect.name}/{self.name}"

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.application}"

    @property
    def object_key(self) -> str:
        return f"{self.namespace}/{self.name.partition('/')[0] if self.dialect is WORKLOAD else self.name}"


def groups_of(pod: Pod) -> list[GroupRef]:
    """More than one is a mistake. A member of YuniKorn's task groups joins no other gang."""
    annotations, label = pod.annotations, pod.labels.get(keys.COSCHEDULING_GROUP)
    if not label and _BY_ANNOTATION.keys().isdisjoint(annotations):
        return []
    if annotations.get(keys.TASK_GROUPS) or annotations.get(keys.TASK_GROUP_NAME):
        return []
    return _groups_named(pod.namespace, label, *map(annotations.get, _BY_ANNOTATION))


@lru_cache(maxsize=4096)
def _groups_named(namespace: str, label: str | None, *names: str | None) -> list[GroupRef]:
    named = (*zip(_BY_ANNOTATION.values(), names, strict=True), (COSCHEDULING, label))
    return [GroupRef(dialect, namespace, name) for dialect, name in dict.fromkeys(named) if name]


def group_of(pod: Pod) -> GroupRef | None:
    found = groups_of(pod)
    return found[0] if found else None


def reference_to(group: PodGroup | NativeWorkload | Job) -> GroupRef:
    if isinstance(group, Job):
        return GroupRef(BERTH, group.namespace, group.gang)
    return GroupRef(_BY_KIND[type(group)], group.namespace, group.name)


def sizing_job(pod: Pod) -> str:
    """The namespace/name of the Job that says how large the pod's gang is, if the pod leaves that to one."""
    if keys.GANG not in pod.annotations or keys.GANG_SIZE in pod.annotations:
        return ""
    return f"{pod.namespace}/{pod.owner.name}" if pod.owner and pod.owner.kind == "Job" else ""


def group_named(workload: str) -> GroupRef | None:
    """The reverse of `GroupRef.workload`."""
    namespace, _, application = workload.partition("/")
    dialect, _, name = application.partition("/")
    return GroupRef(_BY_NAME[dialect], namespace, name) if name and dialect in _BY_NAME else None


def role_in_group(pod: Pod) -> str:
    return pod.annotations.get(keys.VOLCANO_ROLE) or pod.labels.get(keys.VOLCANO_ROLE) or MEMBER
