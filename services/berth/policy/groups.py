"""Translates a PodGroup of any dialect, or berth/gang, into a gang."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from berth.model import keys
from berth.model.applications import Gang, Quorum
from berth.model.base import Map
from berth.model.errors import InputError
from berth.model.groups import Job, NativeWorkload, PodGroup
from berth.model.notes import EndedMember
from berth.model.objects import KINDS
from berth.model.pods import Pod, PodSpec
from berth.policy.applications import controller_of
from berth.policy.gangs import GangSpec, Role
from berth.policy.membership import VOLCANO, GroupRef, groups_of, role_in_group

# How long some members may run while the bind of another keeps failing.
START_MS = 60_000


def declared_group(
    ref: GroupRef, found: PodGroup | NativeWorkload | None, pods: Sequence[Pod], jobs: Iterable[Job]
) -> PodGroup:
    """`found` is the object that the pods name. Raises InputError with why they must wait."""
    for pod in pods:
        if len(joined := groups_of(pod)) > 1:
            names = " and ".join(each.application for each in joined)
            raise InputError(f"pod {pod.name} joins {names}, and may join only one")
    if ref.dialect.kind is None:
        return PodGroup(ref.name, ref.namespace, "", minimum=_size(pods, jobs))
    what = f"{KINDS[ref.dialect.kind]} {ref.object_key}"
    if found is None:
        raise InputError(f"{what} does not exist, or the source may not read it")
    if isinstance(found, NativeWorkload):
        name = ref.name.partition("/")[2].partition("/")[0]
        if (found := next((group for group in found.groups if group.name == name), None)) is None:
            raise InputError(f"{what} has no pod group {name!r}")
    if found.unsupported:
        raise InputError(f"{what} has what Berth does not honour: {', '.join(found.unsupported)}")
    return found


def _size(pods: Iterable[Pod], jobs: Iterable[Job]) -> int:
    """Where members disagree, the largest is the one that none of them would object to."""
    stated = {pod.annotations[keys.GANG_SIZE].strip() for pod in pods if keys.GANG_SIZE in pod.annotations}
    sizes = sorted(stated | {str(job.size) for job in jobs})
    if not sizes:
        raise InputError(f"no member has {keys.GANG_SIZE}, or a Job that the source can read")
    for size in sizes:
        if not (size.isascii() and size.isdigit() and len(size) < 10 and int(size)):
            raise InputError(f"{keys.GANG_SIZE} is {size[:40]!r}, not a whole number of 1 or more")
    return max(map(int, sizes))


def quorum_of(ref: GroupRef, group: PodGroup, pods: Sequence[Pod], ended: Iterable[EndedMember]) -> Quorum:
    """Members that have succeeded will not come again, so the rest do not wait for them."""
    # A name can serve one Job after another, whose finished pods may linger. Volcano counts those too.
    controllers = set(filter(None, map(controller_of, pods)))
    done = Counter(
        member.role
        for member in ended
        if member.succeeded and (ref.dialect is VOLCANO or member.controller in controllers)
    )
    roles = Counter(group.role_minimums) - done
    return Quorum(
        minimum=max(1, roles.total(), group.minimum - done.total()),
        role_minimums=Map(roles),
        whole=group.disruption != "pod" and bool(group.minimum),
        required_level=group.required_level,
    )


def core_of(quorum: Quorum, pods: Iterable[Pod]) -> list[Pod]:
    """The first pods that make up the minimum. There are fewer than that if it cannot be met."""
    wanted, core, rest = Counter(quorum.role_minimums), [], []
    free = quorum.minimum - wanted.total()
    for pod in pods:
        if wanted[role := role_in_group(pod)]:
            wanted[role] -= 1
            core.append(pod)
        else:
            rest.append(pod)
    return core + rest[:free]


def core_size(quorum: Quorum, roles: Mapping[str, int]) -> int:
    """The length of `core_of`, for so many pods of each role."""
    named = sum(min(wanted, roles.get(role, 0)) for role, wanted in quorum.role_minimums.items())
    return named + min(quorum.minimum - sum(quorum.role_minimums.values()), sum(roles.values()) - named)


def group_spec(namespace: str, gang: Gang, quorum: Quorum) -> GangSpec:
    """No dialect says what a member is like, so a role's template has the gang's priority and no more."""
    template = Pod("template", "template", namespace, spec=PodSpec(priority=gang.priority))
    roles = tuple(Role(name, places, template) for name, places in quorum.places.items())
    return GangSpec(roles, START_MS, whole=quorum.whole, required_level=quorum.required_level)
