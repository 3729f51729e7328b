"""Makes a job fit by moving the fewest and smallest pods, each to a place that is free now."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from heapq import heappop, heappush
from itertools import chain, combinations, islice

import numpy as np

from berth.model.pods import Pod
from berth.model.quantities import MAX_QUANTITY, PODS
from berth.placement.columns import Mask
from berth.placement.fit import Fitter
from berth.placement.hosts import Host, Occupant
from berth.planner.assigning import assign, scopes
from berth.planner.counting import least_needs
from berth.planner.draft import Draft, slots_of
from berth.planner.eligibility import Eligibility
from berth.planner.jobs import Held, Move, Placed, Plan, PodSet
from berth.planner.movable import Movable, MoveCost, Mover, cost_of
from berth.planner.quota import add_to
from berth.planner.steps import SEARCH_STEPS, OutOfSteps, Steps
from berth.planner.topology.domains import Space
from berth.planner.topology.placing import place
from berth.planner.topology.scopes import domain_scopes
from berth.planner.vacating import Vacating
from berth.state.world import World

# Nodes are searched until this many more than are needed can be cleared.
_ENOUGH_NODES = 100
# In a cluster with so few pods that may move, every set of them is tried.
_FEW_MOVERS = 9
_SCOPES_COMPARED = 8
# Pods that are leaving are counted on, on so many more nodes than the job has pods.
_AWAITED_NODES = 10


class Defragmentation:
    """One search for one job. The room that the job holds must be vacant."""

    def __init__(self, rules: Eligibility, fitter: Fitter, world: World, now_ms: int, steps: Steps) -> None:
        self._job = rules.job
        self._fitter = fitter
        # Spread, the moved pods would break up the room that is still whole.
        self._packer = world.packer
        self._cluster = world.cluster
        self._steps = steps
        self._effort = Draft(world.packer, ()).effort
        self.movable = Movable(rules, world, now_ms, self._steps)
        self._leaving = self._worth_awaiting(rules, world)
        self._homes: dict[str, bool] = {}
        self._best: tuple[list[Mover], Plan] | None = None

    def plan(self) -> Plan | None:
        """None also if the job will fit once the pods that are leaving have gone."""
        with self._cluster.overlay(), suppress(OutOfSteps):
            for occupant in self._leaving:
                self._cluster.remove(occupant.pod.uid)
            if not self._room_exists() or (self._leaving and self._place_job(self._job.held) is not None):
                return None
            for sets in islice(self._scopes(), _SCOPES_COMPARED):
                # Giving every earlier mover a place again at each step is dear, and seldom needed.
                if not self._node_by_node(sets, wary=False) and self._job.size > 1:
                    self._node_by_node(sets, wary=True)
            if self._best is None or self._job.size > 1 or len(self._best[0]) > 1:
                self._every_set()
        return self._best and self._best[1]

    def _worth_awaiting(self, rules: Eligibility, world: World) -> list[Occupant]:
        """The pods that are leaving, on those nodes that will then lack least."""
        nodes, occupants = self._cluster.nodes, self._cluster.occupants
        leaving = [occupants[uid] for uid in sorted(world.pods.leaving) if uid in occupants]
        rows = np.array([nodes.hosts[each.node].row for each in leaving], np.intp)
        fits = [self._fitter(pod_set.pods[0]) for pod_set in self._job.pod_sets]
        lack = np.where(np.logical_or.reduce([fit.suited for fit in fits]), 0.0, np.inf)
        for resource, amount in least_needs(fits):
            freed = np.array([each.requests.get(resource, resource == PODS) for each in leaving], np.float64)
            room = nodes.free(resource) + np.bincount(rows, freed, nodes.capacity)
            lack += (1 - room / min(amount, MAX_QUANTITY)).clip(0)
        among = np.unique(rows)
        hosts = map(nodes.at, among[np.lexsort((nodes.ranks()[among], lack[among]))].tolist())
        # A node whose leavers are all stuck, or not Berth's to wait for, takes no place among the best.
        uids = (
            [uid for uid in h.occupants if uid in world.pods.leaving and rules.resident(uid)] for h in hosts
        )
        best = islice(filter(None, uids), _AWAITED_NODES + self._job.size)
        return [occupants[uid] for uid in sorted(chain.from_iterable(best))]

    def _room_exists(self) -> bool:
        """Moves free nothing in all."""
        nodes, needs = self._cluster.nodes, dict[str, int]()
        for pod_set in self._job.pod_sets:
            add_to(needs, dict(self._fitter(pod_set.pods[0]).needs), len(pod_set.pods))
        return all(
            sum(nodes.free(resource)[nodes.present].clip(0).tolist()) >= amount
            for resource, amount in needs.items()
        )

    def _scopes(self) -> Iterator[Sequence[PodSet]]:
        sets = self._job.pod_sets
        if self._job.has_cohorts:
            return domain_scopes(Space(self._fitter, self._cluster.nodes.allocatable), sets, self._steps)
        return iter([sets]) if self._job.size == 1 else scopes(Draft(self._fitter, sets))

    def _node_by_node(self, sets: Sequence[PodSet], wary: bool) -> bool:
        """Gives each pod the node that is cheapest to clear. False if the plan then did not hold."""
        moving: list[Mover] = []
        self._steps.spend(self._job.size * self._effort // 4)
        with self._cluster.overlay():
            draft = Draft(self._fitter, sets, slots_of(self._job.held, self._cluster.nodes, _roles(sets)))
            order = draft.hardest_first()
            draft.fill(order)
            draft.slots = None
            while not draft.fill(order):
                before = len(draft.placed)
                for index in order:
                    self._clear_nodes(draft, index, moving, wary)
                if len(draft.placed) == before:
                    return True
        role_of = {pod.uid: pod_set.role for pod_set in sets for pod in pod_set.pods}
        seats = [Held(pod.uid, role_of[pod.uid], assignment.node) for pod, assignment in draft.placed]
        # A plan that has been found is worth its check, whatever finding it took.
        self._steps.left = max(self._steps.left, self._effort * 4 * (self._job.size + len(moving) + 10))
        if not self._attempt(moving, seats):
            return False
        for mover in sorted(moving, key=lambda mover: -mover.size) if self._job.size > 1 else ():
            if self._attempt(rest := [other for other in moving if other is not mover], seats):
                moving = rest
        return True

    def _clear_nodes(self, draft: Draft, index: int, moving: list[Mover], wary: bool) -> None:
        """Places what it can of one set. An offer is looked at again if pods were moved since it was made."""
        fit, within = draft.fits[index], draft.sets[index].within
        hosts = self._nearest(draft, index, fit.curable() if within is None else fit.curable() & within)
        offers: list[tuple[MoveCost, int, str, list[Mover]]] = []

        def offer(host: Host, bound: MoveCost | None = None) -> bool:
            movers = self._vacate(draft, index, host, moving, wary, bound)
            if movers:
                heappush(offers, (cost_of(movers), -len(moving), host.name, movers))
            return bool(movers)

        lone = self._job.size == 1
        while draft.left[index]:
            wanted = 0 if offers else _ENOUGH_NODES + draft.left[index]
            while wanted and not (
                len(offers) >= draft.left[index] and self._steps.left < SEARCH_STEPS * 2 // 3
            ):
                if (host := next(hosts, None)) is None:
                    break
                bound = offers[0][0] if offers and lone else None
                if bound is None or self.movable.could_beat(host, fit.needs, bound):
                    wanted -= offer(host, bound)
                else:
                    wanted -= 1
            if not offers:
                return
            _, earlier, node, movers = heappop(offers)
            host = self._cluster.nodes.hosts[node]
            if -earlier == len(moving):
                self._remove(movers)
                moving += movers
                draft.put(index, node)
                draft.fill([index])
            if draft.left[index]:
                offer(host)

    def _nearest(self, draft: Draft, index: int, among: Mask) -> Iterator[Host]:
        """Those that lack least come first."""
        nodes, rows = self._cluster.nodes, np.flatnonzero(among)
        lack = np.zeros(len(rows))
        for resource, amount in draft.fits[index].needs:
            lack += (1 - nodes.free(resource)[rows] / min(amount, MAX_QUANTITY)).clip(0)
        return map(nodes.at, rows[np.lexsort((nodes.ranks()[rows], lack))].tolist())

    def _vacate(
        self,
        draft: Draft,
        index: int,
        host: Host,
        moving: list[Mover],
        wary: bool,
        bound: MoveCost | None,
    ) -> list[Mover]:
        """If it is `wary`, the pods that are `moving` already must keep a place too."""

        def rehoused(movers: list[Mover]) -> bool:
            draft.put(index, host.name)
            try:
                return self._rehouse([*moving, *movers] if wary else movers) is not None
            finally:
                draft.take_back()

        def allowed(movers: list[Mover]) -> bool:
            return self.movable.within_budgets(chain(moving, movers))

        self._steps.spend(1)
        here = [
            m for m in self.movable.on(host) if m.resident.pod.uid in host.occupants and self._has_home(m)
        ]
        return Vacating(
            self._cluster,
            host,
            draft.fits[index],
            allowed,
            rehoused,
            self._steps,
        ).cheapest(here, bound)

    def _has_home(self, mover: Mover) -> bool:
        """False only if no node has room for it. With devices, its own node may do."""
        uid = mover.successor.uid
        if uid not in self._homes:
            self._steps.spend(self._effort // 4)
            fit = self._packer(mover.successor)
            self._homes[uid] = fit.uses_devices or bool(fit.roomy().any())
        return self._homes[uid]

    def _every_set(self) -> None:
        """Finds what going node by node misses, such as a pod that moves to make room for a moved one."""
        nodes = self._cluster.nodes
        hosts = (nodes.hosts[name] for name in nodes.names(nodes.present))
        movers = list(islice((mover for host in hosts for mover in self.movable.on(host)), _FEW_MOVERS + 1))
        if not 0 < len(movers) <= _FEW_MOVERS:
            return
        self._steps.left = min(self._steps.left, SEARCH_STEPS // 4)
        with self._cluster.overlay():
            self._remove(movers)
            if self._place_job(self._job.held) is None:
                return
        for count in range(1, len(movers) + 1):
            for chosen in sorted(combinations(movers, count), key=cost_of):
                if self._best is not None and cost_of(chosen) >= cost_of(self._best[0]):
                    return
                if self.movable.within_budgets(chosen):
                    self._attempt(list(chosen), self._job.held)

    def _attempt(self, movers: list[Mover], seats: Sequence[Held]) -> bool:
        """Checks the plan whole, and keeps it if it is the cheapest yet."""
        if not movers:
            return False
        with self._cluster.overlay():
            self._remove(movers)
            placed = self._place_job(seats)
            if placed is None:
                return False
            with self._assuming(placed):
                homes = self._rehouse(movers)
            if homes is None and not self._job.has_cohorts:
                placed, homes = self._place_together(movers)
            if homes is None or not self._holds(placed, homes):
                return False
        if self._best is None or cost_of(movers) < cost_of(self._best[0]):
            home_of = {pod.uid: assignment for pod, assignment in homes}
            moves = tuple(Move(m.resident, m.successor, home_of[m.successor.uid]) for m in movers)
            self._best = list(movers), Plan(placed, moves=moves)
        return True

    def _place_job(self, seats: Sequence[Held]) -> list[Placed] | None:
        self._steps.spend(self._job.size * self._effort)
        return place(self._fitter, self._job.pod_sets, seats, self._steps)

    def _rehouse(self, movers: list[Mover]) -> list[Placed] | None:
        """A moved pod must not wait for a stranger that is slow to leave, so those are put back."""
        self._steps.spend((1 + len(movers)) * self._effort)
        with self._cluster.overlay():
            self._put_back_leaving()
            return assign(self._packer, self._sets_of(movers), (), self._steps)

    def _place_together(self, movers: list[Mover]) -> tuple[list[Placed], list[Placed] | None]:
        """The job's own best nodes may be the only ones that the moved pods fit."""
        self._steps.spend((self._job.size + len(movers)) * self._effort)
        with self._cluster.overlay():
            self._put_back_leaving()
            placed = assign(self._packer, [*self._job.pod_sets, *self._sets_of(movers)], (), self._steps)
        successors = {mover.successor.uid for mover in movers}
        own = [each for each in placed or () if each[0].uid not in successors]
        return own, placed and [each for each in placed if each[0].uid in successors]

    def _holds(self, placed: list[Placed], homes: list[Placed]) -> bool:
        """The moved pods are back first, and may tip a spread against the job."""
        if not any(pod_set.pods[0].spec.must_spread for pod_set in self._job.pod_sets):
            return True
        role_of = {pod.uid: pod_set.role for pod_set in self._job.pod_sets for pod in pod_set.pods}
        seats = [Held(pod.uid, role_of[pod.uid], assignment.node) for pod, assignment in placed]
        with self._assuming(homes):
            return place(self._fitter, self._job.pod_sets, seats, self._steps, only_held=True) is not None

    def _sets_of(self, movers: list[Mover]) -> list[PodSet]:
        alike: dict[object, list[Pod]] = {}
        for mover in sorted(movers, key=lambda mover: -mover.size):
            alike.setdefault(self._packer.shape_of(mover.successor), []).append(mover.successor)
        return [PodSet(tuple(pods)) for pods in alike.values()]

    def _remove(self, movers: Iterable[Mover]) -> None:
        for mover in movers:
            self._cluster.remove(mover.resident.pod.uid)

    def _put_back_leaving(self) -> None:
        self._steps.spend(5 * len(self._leaving))
        for occupant in self._leaving:
            self._cluster.set_occupant(occupant.pod.uid, occupant)

    @contextmanager
    def _assuming(self, placed: list[Placed]) -> Iterator[None]:
        with self._cluster.overlay():
            for pod, assignment in placed:
                self._cluster.assume(pod, assignment)
            yield


def _roles(sets: Sequence[PodSet]) -> list[str]:
    return [pod_set.role for pod_set in sets]
