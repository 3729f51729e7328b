"""Turns what a workload's pods ask of the topology into the planner's cohorts."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from msgspec.structs import replace

from berth.model.errors import InputError
from berth.model.pods import Pod
from berth.model.state import PodState
from berth.placement.nodes import NodeTable
from berth.placement.verdicts import summary
from berth.planner.jobs import PodSet
from berth.planner.steps import Steps
from berth.planner.topology.cohorts import Cohort, Mode
from berth.planner.topology.placing import place
from berth.planner.topology.shortfall import shortfall
from berth.planner.topology.tree import tree_of
from berth.planner.wording import describe
from berth.policy.applications import role_of
from berth.policy.topology import (
    SLICE_SIZE,
    Request,
    asks_for_topology,
    family_of,
    levels_for,
    rank_of,
    request_of,
    template_name,
    topology_marks,
    without_rank,
)
from berth.scheduler.workloads import Workload
from berth.state.topology import hierarchies, levels_around
from berth.state.world import World

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def is_constrained(workload: Workload, pod: Pod) -> bool:
    """Whether topology has a say in where this pod goes."""
    return asks_for_topology(pod) or (workload.gang is not None and _declares(workload))


def has_topology(workload: Workload) -> bool:
    """Whether it has a say about any pod of this gang."""
    return bool(workload.constrained) or _declares(workload)


def likeness(world: World, workload: Workload, pod: Pod) -> Hashable:
    """Equal for constrained pods that wait for the same thing, so that one try speaks for them all."""
    if workload.gang is not None or SLICE_SIZE in pod.annotations:
        return pod.uid
    shape = world.fit.shape_of(replace(pod, labels=without_rank(pod.labels)))
    return shape, workload.key, family_of(pod), role_of(pod), topology_marks(pod)


def lone_sets(world: World, workload: Workload, state: PodState) -> Sequence[PodSet]:
    pod = state.pod
    if not is_constrained(workload, pod):
        return (PodSet((pod,)),)
    if state.partner_uid and state.held_node:
        # The handover chose this node with the whole gang in view.
        return (PodSet((pod,), within=world.cluster.nodes.mask((state.held_node,))),)
    return with_cohorts(world, workload, [PodSet((pod,))])


def best_node(world: World, workload: Workload, pod: Pod) -> str | None:
    """For one more member."""
    if not is_constrained(workload, pod):
        return world.fit(pod).best()
    placed = place(world.fit, with_cohorts(world, workload, [PodSet((pod,))]), (), Steps())
    return placed[0][1].node if placed else None


def why_alone(world: World, workload: Workload, pod: Pod) -> str:
    """Why a pod that is placed alone has no node."""
    sets = with_cohorts(world, workload, [PodSet((pod,))]) if is_constrained(workload, pod) else []
    reason = shortfall(world.fit, sets)
    return summary(world.fit(pod), world.cluster.nodes) if reason is None else describe(reason, world.fit)


def with_cohorts(
    world: World, workload: Workload, sets: Sequence[PodSet], vacated: Collection[str] = ()
) -> list[PodSet]:
    """Splits the sets where their pods' requests differ. `vacated` are the holders of the job's own room."""
    if not sets or (workload.gang is not None and not has_topology(workload)):
        return list(sets)
    try:
        return _Layout(world, workload, sets, vacated).pod_sets()
    except InputError as error:
        refused = (Cohort(Mode.UNCONSTRAINED, problem=str(error)),)
        return [one._replace(cohorts=refused) for one in sets]


def _declares(workload: Workload) -> bool:
    spec = workload.spec
    return bool(spec.required_level) or any(asks_for_topology(role.template) for role in spec.roles)


@dataclass(slots=True, eq=False)
class _Seat:
    """A pod of the job, or a fellow of theirs."""

    pod: Pod
    request: Request | None
    # Its role, and the pod template that it was made from.
    template: tuple[str, str]
    # The index of its pod set if it is the job's, and otherwise its node, if it has one.
    pod_set: int | None = None
    node: str = ""
    is_member: bool = True
    rank: int = -1
    cohorts: list[Cohort] = field(default_factory=list)


class _Layout:
    def __init__(
        self, world: World, workload: Workload, sets: Sequence[PodSet], vacated: Collection[str]
    ) -> None:
        self._nodes = world.cluster.nodes
        self._hierarchies = hierarchies(world)
        self._workload = workload
        self._sets = sets
        self._order: dict[str, int] = {}
        self._templates = {role.name: role.template for role in workload.spec.roles}
        states = [world.pods.by_uid[uid] for uid in workload.members]
        if workload.gang is None:
            family = family_of(sets[0].pods[0])
            states = [s for s in states if asks_for_topology(s.pod) and family_of(s.pod) == family]
        states = sorted((s for s in states if not s.leaving), key=lambda s: (s.pod.created_ms, s.arrival))
        # A placeholder, or a member that is yet to come, asks what the role's first member asks.
        self._examples = {role_of(s.pod): s.pod for s in reversed(states) if asks_for_topology(s.pod)}
        self._seats = [self._seat(pod, one.role, at) for at, one in enumerate(sets) for pod in one.pods]
        own = {*vacated, *(seat.pod.uid for seat in self._seats)}
        holders = (world.pods.by_uid[uid] for uid in workload.placeholders)
        others = [(s.pod, "", s.node or s.held_node) for s in (*states, *holders) if not s.leaving]
        others += [(room.pod, room.role, room.node) for room in workload.reservations.values()]
        for pod, role, node in others:
            # A fellow whose own request is unreadable waits, and holds up nobody else.
            if pod.uid not in own and (node or pod.uid in workload.members) and _readable(pod):
                self._seats.append(self._seat(pod, role, None, node))

    def pod_sets(self) -> list[PodSet]:
        asking = [(seat, seat.request) for seat in self._seats if seat.request]
        templates = _grouped(((seat.template, request), seat) for seat, request in asking)
        for (_, request), seats in templates.items():
            self._number(seats, request)
        own = [seat for seat in self._seats if seat.pod_set is not None]
        if not asking:
            for seats in _grouped((seat.template, seat) for seat in self._seats).values():
                self._number(seats, Request())
        ranked = sorted(own, key=lambda seat: (seat.template, seat.rank))
        self._order.update((seat.pod.uid, at) for at, seat in enumerate(ranked))
        if level := self._workload.spec.required_level:
            self._join(self._seats, Mode.REQUIRED, levels_around(level, self._hierarchies), level)
        self._join_main_cohorts(asking)
        for (_, request), seats in templates.items():
            self._join_slices(seats, request)
        parts = _grouped(((seat.pod_set or 0, tuple(seat.cohorts)), seat) for seat in ranked)
        return [
            self._sets[at]._replace(pods=tuple(seat.pod for seat in seats), cohorts=cohorts)
            for (at, cohorts), seats in parts.items()
        ]

    def _seat(self, pod: Pod, role: str, pod_set: int | None, node: str = "") -> _Seat:
        is_member, role = pod.uid in self._workload.members, role_of(pod) or role
        speakers = (pod, self._templates.get(role), None if is_member else self._examples.get(role))
        speaker = next((each for each in speakers if each and asks_for_topology(each)), pod)
        name = template_name(pod if is_member else self._examples.get(role, pod))
        return _Seat(pod, request_of(speaker), (role, name), pod_set, node, is_member)

    def _join_main_cohorts(self, asking: list[tuple[_Seat, Request]]) -> None:
        """Each pod template has its own domain, unless they name one group. One for all is tried first."""
        for group, requests in _grouped((request.group, request) for _, request in asking).items():
            if group and len({(request.required, request.preferred) for request in requests}) > 1:
                raise InputError(f"the pods of the group {group[:80]!r} ask for different levels")
        wanted = {request for seat, request in asking if seat.pod_set is not None}
        wanted_levels = {request.levels[:1] for request in wanted}
        levels_of = {
            request: levels_for(request, self._hierarchies)
            for request in dict.fromkeys(request for _, request in asking)
            if request.levels[:1] in wanted_levels
        }
        alike = _grouped(
            ((request.required, request.preferred, levels_of[request]), (seat, request))
            for seat, request in asking
            if request in levels_of
        )
        for (required, preferred, levels), pairs in alike.items():
            seats = [seat for seat, _ in pairs]
            if not required:
                self._join(seats, Mode.PREFERRED if preferred else Mode.UNCONSTRAINED, levels, preferred)
                continue
            groups = _grouped((request.group or seat.template, seat) for seat, request in pairs)
            if len(groups) > 1:
                self._join(seats, Mode.IF_POSSIBLE, levels, required)
            for members in groups.values():
                self._join(members, Mode.REQUIRED, levels, required)

    def _join_slices(self, seats: list[_Seat], request: Request) -> None:
        size = request.slice_size
        if size > 1 and any(seat.pod_set is not None for seat in seats):
            levels = levels_for(request, self._hierarchies)
            for members in _grouped((seat.rank // size, seat) for seat in seats if seat.rank >= 0).values():
                self._join(members, Mode.REQUIRED, levels, request.slice_level, size)

    def _join(
        self, seats: list[_Seat], mode: Mode, levels: tuple[str, ...], level: str, size: int = 0
    ) -> None:
        own = [seat for seat in seats if seat.pod_set is not None]
        placed = [seat for seat in seats if seat.node]
        # Room that is merely held says where the gang is only until a member does.
        anchors = tuple(seat.node for seat in [seat for seat in placed if seat.is_member] or placed)
        waiting = sum(seat.is_member and not seat.node for seat in seats)
        to_come = max(0, (size - len(placed) if size else waiting) - len(own))
        cohort = Cohort(mode, levels, level, anchors, to_come, size, self._order)
        for seat in own:
            seat.cohorts.append(cohort)

    def _number(self, seats: list[_Seat], request: Request) -> None:
        """Gives a rank to the job's pods and to the members that have nodes. Those without take the gaps."""
        own = [seat for seat in seats if seat.pod_set is not None]
        if request.slice_size < 2 and len(own) < 2:
            return
        stated = {seat: pair for seat in seats if seat.is_member and (pair := rank_of(seat.pod))}
        width = 1 + max((index for _, index in stated.values()), default=0)
        placed = [seat for seat in seats if seat.is_member and seat.node]
        taken: set[int] = set()
        for seat in (*placed, *own):
            if seat in stated and (rank := stated[seat][0] * width + stated[seat][1]) not in taken:
                seat.rank = rank
                taken.add(rank)
        if request.slice_size > 1 and own:
            unranked = [seat for seat in placed if seat.rank < 0]
            levels = levels_for(request, self._hierarchies)
            taken |= _read_slices(self._nodes, unranked, levels, request, taken)
        gaps = (rank for rank in count() if rank not in taken)
        for seat in own:
            seat.rank = next(gaps) if seat.rank < 0 else seat.rank


def _read_slices(
    nodes: NodeTable, seats: list[_Seat], levels: tuple[str, ...], request: Request, taken: set[int]
) -> set[int]:
    """Running pods that state no rank form slices with those in their domain. Returns the ranks given."""
    tree, size = tree_of(nodes, levels), request.slice_size
    domains = tree.domains[tree.depth(request.slice_level)]
    begun = {rank // size for rank in taken}
    unused: Iterator[int] = (index for index in count() if index not in begun)
    known = ((int(domains[nodes.hosts[seat.node].row]), seat) for seat in seats if seat.node in nodes.hosts)
    for _, here in sorted(_grouped(known).items(), key=lambda item: item[0]):
        for at, seat in enumerate(here):
            seat.rank = here[at - 1].rank + 1 if at % size else next(unused) * size
    return {seat.rank for seat in seats if seat.rank >= 0}


def _readable(pod: Pod) -> bool:
    try:
        request_of(pod)
    except InputError:
        return False
    return True


def _grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
