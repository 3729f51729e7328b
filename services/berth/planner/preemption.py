"""Finds the victims that cost least: node by node, and where that fails among all of them at once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from heapq import heappop, heappush, merge
from itertools import chain, groupby, islice
from math import inf

import numpy as np
from msgspec.structs import replace

from berth.model.quantities import MAX_QUANTITY, PODS
from berth.placement.columns import Mask, Numbers
from berth.placement.fit import Fit, Fitter
from berth.planner import counting
from berth.planner.assigning import scopes
from berth.planner.clearing import Clearing, affordable, clear
from berth.planner.draft import Draft, slots_of
from berth.planner.eligibility import Eligibility
from berth.planner.jobs import Placed, Plan, PodSet
from berth.planner.leads import SLACK, Leads, floor_of_all, leads
from berth.planner.quota import add_to
from berth.planner.residents import Occupancy, Resident, RunningGang
from berth.planner.sparing import Sparing
from berth.planner.stakes import NOBODY, Stake
from berth.planner.steps import SEARCH_STEPS, OutOfSteps, Steps
from berth.planner.survey import Known, Survey
from berth.planner.topology.domains import Space
from berth.planner.topology.placing import place
from berth.planner.topology.scopes import domain_scopes
from berth.planner.victim_sets import VictimSets
from berth.planner.victims import Cost, Victims
from berth.state.world import World

# With an offer in hand, so many more nodes are looked at while one of them could be cheaper.
_MORE_LOOKS = 100
# Fewer for a reclaimer, to which queues matter that no floor knows of, and where rules are in the way.
_FEW_LOOKS = 10
# More while the offer harms a budget, gang or daemon and another might not.
_LOOKS_TO_SPARE = 500
# With up to so many candidates a second way of choosing is compared.
_SOME_CANDIDATES = 64
_HARM = Cost._fields.index("daemons") + 1
_SCOPES_COMPARED = 16

# By resource, what each node has.
Rooms = dict[str, Numbers]


class Preemption:
    """One search for one job. The room that the job holds must be vacant."""

    def __init__(
        self,
        rules: Eligibility,
        fitter: Fitter,
        world: World,
        occupancy: Occupancy,
        survey: Survey,
        steps: Steps,
    ) -> None:
        # Whether a failure is sure to be repeated until room is freed or a resident changes.
        self.conclusive = True
        # Whether it failed for reasons in which queues' use has no say, until another begins to borrow.
        self.hopeless = False
        self._rules = rules
        self._job = job = rules.job
        self._fitter = fitter
        self._world = world
        self._cluster = world.cluster
        self._occupancy = occupancy
        self._survey = survey
        self._steps = steps
        # Of the plans so far.
        self._costs: list[Cost] = []
        self._sparing_steps = Steps(SEARCH_STEPS // 2)
        self._fits = [fitter(pod_set.pods[0]) for pod_set in job.pod_sets]
        self._lone = job.size == 1
        self._constrained = rules.guaranteed or bool(world.budgets)
        self._below = NOBODY if rules.reclaiming or rules.ranked else min(NOBODY, job.priority + job.daemon)

    def plan(self) -> Plan | None:
        """Raises OutOfSteps only if it has found nothing by then."""
        self._cluster.nodes.effort += 500 + 40 * self._cluster.nodes.pass_steps
        for fit in self._fits:
            partnered = not self._lone and counting.attracted_by(self._cluster, fit.pod, self._job.pod_sets)
            if not partnered and not fit.curable().any():
                return None
        if (self._rules.reclaiming or not self._lone) and not self._is_enough(self._room_at_most):
            self.hopeless = True
            return None
        plans: list[Plan] = []
        try:
            for plan in islice(self._node_by_node(plans, exact=False), _SCOPES_COMPARED):
                plans += [plan] if plan else []
        except OutOfSteps:
            if not plans:
                raise
        only_room = all(fit.only_needs_room for fit in self._fits)
        if plans or not (self._lone and only_room and not self._constrained and not self._rules.passed):
            self._think_again(plans)
        plan = plans[0] if len(plans) == 1 else min(plans, key=self._cost, default=None)
        return plan and self._with_awaited(plan)

    def _with_awaited(self, plan: Plan) -> Plan:
        if not self._rules.awaited:
            return plan
        victims = Victims(self._rules, self._world)
        victims.add(plan.victims)
        for queue, amounts in self._rules.awaited.items():
            add_to(victims.relief[queue], amounts, -1)
        return plan if victims.within_quota() else replace(plan, awaited=self._rules.awaited)

    def _think_again(self, plans: list[Plan]) -> None:
        """Adds the plans that choosing node by node can miss."""
        if plans and self._lone and not self._rules.passed:
            return
        self.conclusive = False
        if not plans and not self._is_enough(self._room_at_most):
            self.hopeless = True
            return
        if not plans and not self._lone and not self._is_enough_in_fact():
            return
        candidates = self._candidates(_SOME_CANDIDATES if plans or self._lone else None)
        if not candidates or (self._lone and not plans and not self._is_enough(self._room_with_all_gone)):
            return
        try:
            plans += self._all_at_once(candidates)
            if not plans:
                plans += islice(self._every_set(candidates), 1)
        except OutOfSteps:
            if not plans:
                raise

    def _cost(self, plan: Plan) -> Cost:
        return Victims(self._rules, self._world).cost_of(plan.victims)

    def _candidates(self, most: int | None) -> list[Resident]:
        """All that the job may take, least important first, or none if they are more than `most`."""
        uids = self._uids_on(self._cluster.nodes.present)
        found = list(
            islice(filter(None, map(self._rules.candidate, uids)), None if most is None else most + 1)
        )
        victims = Victims(self._rules, self._world)
        return [] if most is not None and len(found) > most else sorted(found, key=victims.importance)

    def _stake(self, among: Mask, resources: Sequence[str]) -> Stake:
        return self._occupancy.stakes.of(among, resources, self._below, self._rules.now_ms)

    def _uids_on(self, among: Mask) -> Iterator[str]:
        """The occupants of those of the nodes where anybody might be taken."""
        rows = np.flatnonzero(among)[self._stake(among, (PODS,)).amounts.total[0] > 0]
        return (uid for row in rows.tolist() for uid in self._cluster.nodes.at(row).occupants)

    @cached_property
    def _suited(self) -> Mask:
        suited: Mask = np.logical_or.reduce([fit.suited for fit in self._fits])
        return suited

    @cached_property
    def _room_at_most(self) -> Rooms:
        """As if priorities, and which queues borrow, alone said who may be taken. It looks at no pod."""
        rules, nodes, resources = self._rules, self._cluster.nodes, list(self._rules.demand)
        plain = rules.reclaiming and not rules.ranked and not any(fit.uses_devices for fit in self._fits)
        borrowers = rules.few_borrowers() if plain else None
        below = self._below if borrowers is None else min(NOBODY, self._job.priority + self._job.daemon)
        stake = self._occupancy.stakes.of(self._suited, resources, below, rules.now_ms)
        borrowed = [self._survey.kept(leaf, below) for leaf in borrowers or ()]
        room = {resource: nodes.free(resource).astype(np.float64) for resource in resources}
        for (resource, free), outranked in zip(room.items(), stake.amounts.total, strict=True):
            freed = outranked + sum(each[resource][self._suited] for each in borrowed if resource in each)
            free[self._suited] += freed + SLACK * (freed + np.abs(free[self._suited]))
        return {
            name: np.where(free < 2**62, free.clip(0, 2**62).astype(np.int64), MAX_QUANTITY)
            for name, free in room.items()
        }

    @cached_property
    def _room_with_all_gone(self) -> Rooms:
        nodes = self._cluster.nodes
        room = {resource: nodes.free(resource).astype(object) for resource in self._rules.demand}
        residents = filter(None, map(self._rules.resident, self._uids_on(self._suited)))
        gone = [
            resident for resident in residents if resident.gang or self._rules.candidate(resident.pod.uid)
        ]
        if any(fit.uses_devices for fit in self._fits):
            # What a pod frees of a class is not in its requests: classes overlap, and claims are shared.
            with self._cluster.overlay():
                for resident in gone:
                    self._cluster.remove(resident.pod.uid)
                return {resource: nodes.free(resource).copy() for resource in room}
        for resident in gone:
            for resource, amount in (*resident.occupant.requests.items(), ("pods", 1)):
                if resource in room:
                    room[resource][nodes.hosts[resident.occupant.node].row] += amount
        return {name: np.minimum(free, MAX_QUANTITY).astype(np.int64) for name, free in room.items()}

    def _is_enough_in_fact(self) -> bool:
        return self._is_enough(self._room_at_most, shielded=True) and self._is_enough(
            self._room_with_all_gone
        )

    def _is_enough(self, room: Rooms, shielded: bool = False) -> bool:
        return all(
            counting.capacity(
                self._cluster,
                fit.pod,
                counting.places(
                    fit,
                    fit.suited & self._rules.unshielded(fit) if shielded else fit.suited,
                    room.__getitem__,
                    count,
                ),
            )
            >= count
            for fit, count in zip(self._fits, (len(s.pods) for s in self._job.pod_sets), strict=True)
        )

    def _node_by_node(self, found: list[Plan], exact: bool) -> Iterator[Plan | None]:
        """None stands for a scope that cannot better the plans that have been found."""
        blank = Draft(self._fitter, self._job.pod_sets)
        for attempt, sets in enumerate(self._scopes(blank, exact)):
            if found and self._cannot_better(sets, found):
                yield None
                continue
            self._steps.spend(self._job.size * blank.effort if attempt else 0)
            plan = self._greedy(sets, None)
            if plan is None and not attempt and not self._lone and not exact:
                # Fences and guarantees may leave less, and then domains are chosen by what they leave.
                if not self._is_enough_in_fact():
                    return
                if self._job.has_cohorts:
                    yield from self._node_by_node(found, exact=True)
                    return
            if plan is not None:
                yield plan
                # Small gangs are broken first, but one large gang may do in place of several.
                if not self._lone and (cost := self._cost(plan)).broken_gangs > 1:
                    yield from filter(None, [self._greedy(sets, self._largest_gang(cost))])

    def _cannot_better(self, sets: Sequence[PodSet], found: list[Plan]) -> bool:
        masks = [pod_set.within for pod_set in sets if pod_set.within is not None]
        if len(masks) < len(sets) or self._rules.ranked:
            return False
        self._cluster.nodes.effort += 300 + 20 * self._cluster.nodes.pass_steps
        among, needs = self._suited & np.logical_or.reduce(masks), dict[str, int]()
        for fit, pod_set in zip(self._fits, self._job.pod_sets, strict=True):
            add_to(needs, dict(fit.needs), len(pod_set.pods))
        self._costs += map(self._cost, found[len(self._costs) :])
        stake, victims = self._stake(among, list(needs)), Victims(self._rules, self._world)
        return min(self._costs) <= floor_of_all(self._cluster.nodes, stake, among, needs, victims)

    def _scopes(self, blank: Draft, exact: bool) -> Iterator[Sequence[PodSet]]:
        if not self._job.has_cohorts:
            yield from [blank.sets] if self._lone else scopes(blank)
            return
        self.conclusive = False
        room = self._room_with_all_gone if exact else self._room_at_most
        space = Space(self._fitter, lambda name: room.get(name, self._cluster.nodes.free(name)))
        # Half of the steps are kept for the search among all victims at once.
        reserve = self._steps.left // 2
        for attempt, sets in enumerate(domain_scopes(space, blank.sets, self._steps)):
            if attempt and self._steps.left - self._job.size * blank.effort < reserve:
                return
            yield sets

    def _largest_gang(self, cost: Cost) -> RunningGang | None:
        rules = self._rules
        cheap = (r for r in self._candidates(None) if rules.relative_priority(r) <= cost.top_priority)
        sizes: dict[RunningGang, int] = {}
        for resident in cheap:
            if resident.gang is not None:
                share = (resident.occupant.requests.get(name, 0) / n for name, n in rules.demand.items() if n)
                sizes[resident.gang] = sizes.get(resident.gang, 0) + int(10**6 * sum(share))
        return max(sizes, key=lambda gang: (sizes[gang], gang.key), default=None)

    def _greedy(self, sets: Sequence[PodSet], doomed: RunningGang | None) -> Plan | None:
        """Frees quota, then gives each pod the node that is cheapest to clear. `doomed` goes first, whole."""
        cluster, victims, held = self._cluster, Victims(self._rules, self._world), self._job.held
        with cluster.overlay():
            self._evict(victims, filter(None, map(self._rules.candidate, doomed.members if doomed else ())))
            if not self._free_quota(victims):
                return None
            draft = Draft(self._fitter, sets)
            order = draft.hardest_first()
            if held:
                draft.slots = dict(slots_of(held, cluster.nodes, (pod_set.role for pod_set in sets)))
                draft.fill(order)
                draft.slots = None
            while not draft.fill(order):
                before = len(draft.placed)
                for index in order:
                    self._clear_nodes(draft, index, victims)
                if len(draft.placed) == before:
                    return None
            placed, anywhere = list(draft.placed), not self._job.has_cohorts
            simple = self._lone and anywhere and not self._rules.passed
            if simple and not any(r.gang for r in victims.chosen.values()):
                return Plan(placed, tuple(victims.chosen.values()))
            while draft.placed:
                draft.take_back()
            # The draft knew its domain, but nothing of slices or ranks.
            return self._spared(victims, placed) if anywhere else self._plan_with(victims)

    def _spared(self, victims: Victims, placed: list[Placed]) -> Plan | None:
        final = Sparing(self._fitter, victims, placed, self._sparing_steps).run()
        return None if final is None else Plan(final, tuple(victims.chosen.values()))

    def _evict(self, victims: Victims, residents: Iterable[Resident]) -> list[Resident] | None:
        added = victims.take(residents)
        for resident in added or ():
            self._cluster.remove(resident.pod.uid)
        return added

    def _free_quota(self, victims: Victims) -> bool:
        rules, queue = self._rules, self._job.queue
        if not rules.passed or queue is None:
            return True
        # Those that would break a budget come last, unless there are very many.
        over_budget: list[Resident] = []

        def within_budgets() -> Iterator[Resident]:
            for resident in self._quota_holders(victims):
                if len(over_budget) >= _LOOKS_TO_SPARE:
                    yield from over_budget
                    over_budget.clear()
                # It may just have gone with its gang.
                if resident.pod.uid in victims.chosen:
                    continue
                if affordable([resident], victims, True):
                    yield resident
                else:
                    over_budget.append(resident)

        for resident in () if victims.within_quota() else chain(within_budgets(), over_budget):
            limits = queue.passed_limits(rules.demand, victims.relief)
            lineage, requests = resident.queue.lineage if resident.queue else (), resident.occupant.requests
            if any(above in lineage and (name == PODS or requests.get(name)) for above, name in limits):
                self._evict(victims, (resident,))
                if victims.within_quota():
                    break
        return victims.within_quota()

    def _quota_holders(self, victims: Victims) -> Iterator[Resident]:
        """The candidates in its full queues, least important first. Size counts only among neighbours."""
        rules, full = self._rules, dict.fromkeys(queue for queue, _ in self._rules.passed)
        places = merge(*(self._occupancy.holders(queue, rules.now_ms).staying(self._below) for queue in full))
        found = filter(None, (rules.candidate(place[-1]) for (_, place), _ in groupby(places)))
        while some := list(islice(found, None if rules.ranked else _SOME_CANDIDATES)):
            yield from sorted(some, key=victims.importance)

    def _clear_nodes(self, draft: Draft, index: int, victims: Victims) -> None:
        """Places what it can of one set. A choice changes the cost of few nodes, and those are redone."""
        fit, nodes, within = draft.fits[index], self._cluster.nodes, draft.sets[index].within
        if not draft.left[index]:
            return
        curable = fit.curable() if within is None else fit.curable() & within
        if self._rules.reclaiming:
            curable = curable & self._not_kept_from(fit)
        known, sources = self._known(fit, victims), self._leads(fit, curable, victims)
        # Each with the number of victims that there were when it was made.
        offers: list[tuple[Cost, str, int, tuple[Resident, ...]]] = []
        looks, in_vain = [-draft.left[index]] * len(sources), 0

        def offer(row: int) -> None:
            if curable[row] and (clearing := self._clearing(row, fit, victims, known)):
                heappush(offers, (*clearing[:2], len(victims.chosen), clearing.victims))

        while draft.left[index]:
            for at, source in enumerate(sources):
                while (floor := source.peek()) and (
                    not offers or looks[at] < self._patience(offers[0][0], floor, bool(at))
                ):
                    looks[at] += bool(offers)
                    offer(source.take())
                    in_vain += not offers
                    if in_vain == _FEW_LOOKS and not offers:
                        source.keep(self._rules.unshielded(fit))
            if not offers:
                return
            cost, node, taken, gone = heappop(offers)
            if taken != len(victims.chosen):
                offer(nodes.hosts[node].row)
                continue
            intact = {r.gang for r in gone if r.gang and not victims.has_broken(r.gang)}
            if self._evict(victims, gone) is None:
                continue
            victims.settle(cost)
            known = None
            if fit.admits(node):
                draft.put(index, node)
            draft.fill([index])
            members = (uid for gang in intact if victims.has_broken(gang) for uid in gang.members)
            cheaper = {occupant.node for uid in members if (occupant := self._cluster.occupants.get(uid))}
            for name in cheaper | {node} if draft.left[index] else ():
                offer(nodes.hosts[name].row)

    def _leads(self, fit: Fit, among: Mask, victims: Victims) -> tuple[Leads, Leads]:
        nodes = self._cluster.nodes
        refused = None if fit.local_key() else fit.refused()
        stake = self._stake(among, [resource for resource, _ in fit.needs])
        return leads(nodes, stake, among, fit, victims, nodes.nowhere() if refused is None else refused)

    def _patience(self, best: Cost, floor: Cost, doubtful: bool) -> float:
        """After how many looks a node with this floor is no longer worth one."""
        # Queues shift priorities in ways that no floor knows of.
        if best <= floor and not self._rules.ranked:
            return -inf
        if not best.harmless and floor[:_HARM] < best[:_HARM]:
            return _LOOKS_TO_SPARE
        return _FEW_LOOKS if self._rules.reclaiming or (doubtful and floor[:-1] == best[:-1]) else _MORE_LOOKS

    def _not_kept_from(self, fit: Fit) -> Mask:
        """Without the nodes where the job's own leaf has too much that the job does not outrank."""
        job, nodes = self._job, self._cluster.nodes
        open_ = nodes.present.copy()
        kept = self._survey.kept(job.queue.ancestry[0], job.priority + job.daemon) if job.queue else {}
        for resource, amount in fit.needs:
            if resource in kept:
                open_ &= kept[resource] + amount <= nodes.allocatable(resource) * (1 + 1e-9)
        return open_

    def _known(self, fit: Fit, victims: Victims) -> Known | None:
        """What nodes offered to like jobs, where that depends on nothing but their own occupants."""
        job, rules = self._job, self._rules
        if not self._lone or victims.chosen or rules.guaranteed or rules.ranked:
            return None
        if (needs := fit.local_key()) is None:
            return None
        return self._survey.known((needs, job.priority, job.may_evict, job.daemon, job.queue, job.gang))

    def _clearing(self, row: int, fit: Fit, victims: Victims, known: Known | None) -> Clearing | None:
        host = self._cluster.nodes.at(row)
        if known is not None and (found := known.get(row)) and found[0] == host.stamp:
            return found[1]
        clearing = clear(self._cluster, host, fit, victims, self._constrained)
        if known is not None or self._lone:
            residents = filter(None, map(self._rules.resident, host.occupants))
            if any(r.gang or self._world.budgets.covering(r.pod) for r in residents):
                self.conclusive = False
            elif known is not None:
                known[row] = host.stamp, clearing
        return clearing

    def _all_at_once(self, candidates: list[Resident]) -> Iterator[Plan]:
        """Takes away all that may go, but for those that the job must be near, and spares what it can."""
        cluster, fits = self._cluster, [fit for fit in self._fits if fit.pod.spec.affinity]
        strangers = [r for r in candidates if not any(counting.attracts(cluster, r.pod, f.pod) for f in fits)]
        for pool in (candidates, strangers) if len(strangers) < len(candidates) else (candidates,):
            victims = Victims(self._rules, self._world)
            with self._cluster.overlay():
                for resident in (*affordable(pool, victims, True), *pool) if self._constrained else pool:
                    self._evict(victims, (resident,))
                plan = self._plan_with(victims)
            if plan is not None:
                yield plan

    def _every_set(self, candidates: list[Resident]) -> Iterator[Plan]:
        if len(candidates) > _SOME_CANDIDATES:
            return
        for chosen in VictimSets(self._rules, self._fitter, self._world, self._steps).among(candidates):
            victims = Victims(self._rules, self._world)
            with self._cluster.overlay():
                plan = self._plan_with(victims) if self._evict(victims, chosen) else None
            if plan is not None:
                yield plan

    def _plan_with(self, victims: Victims) -> Plan | None:
        if not (victims.chosen or self._rules.awaited) or not victims.within_quota():
            return None
        placed = place(self._fitter, self._job.pod_sets, self._job.held, self._steps)
        return None if placed is None else self._spared(victims, placed)
