"""The planner's questions, in order: does the job fit now, or would new nodes, victims or moves help?"""

from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from functools import cache, reduce
from zlib import crc32

import numpy as np
from msgspec.structs import replace

from berth.model.quantities import MAX_QUANTITY, PODS
from berth.placement import changes
from berth.placement.fit import Fit
from berth.placement.hosts import Host
from berth.placement.rules.resources import has_room
from berth.planner import counting
from berth.planner.blocked import (
    AwaitingVictims,
    BadTopology,
    Blocked,
    Filled,
    NeverFits,
    NoNode,
    NoRoom,
    OverQuota,
    QuotaReason,
    Reason,
)
from berth.planner.buying import buy
from berth.planner.ceiling import could_ever_run
from berth.planner.defragmentation import Defragmentation
from berth.planner.eligibility import Eligibility
from berth.planner.guarantees import has_borrower, reclaim_at
from berth.planner.jobs import Job, LaterPreemption, Means, Placed, Plan
from berth.planner.leads import SLACK
from berth.planner.market import Market
from berth.planner.preemption import Preemption
from berth.planner.quota import Amounts, Brim, Ledger, Queue, Relief, add_to, with_pod_slot
from berth.planner.residents import Occupancy, Resident
from berth.planner.stakes import NOBODY
from berth.planner.steps import PLAN_STEPS, SEARCH_STEPS, OutOfSteps, Steps
from berth.planner.survey import Survey
from berth.planner.topology.domains import problem_of
from berth.planner.topology.placing import place
from berth.planner.topology.shortfall import shortfall
from berth.planner.topology.tightening import tighten
from berth.planner.topology.tree import tally
from berth.planner.watching import narrowed
from berth.state.world import World

_RESIDENTS_CHANGE = changes.ROOM_FREED | changes.VICTIMS | changes.BUDGETS


class Planner:
    def __init__(self, world: World, ledger: Ledger, occupancy: Occupancy) -> None:
        # It loses what every search spends, and stops none.
        self.searches = Steps(0)
        self._world = world
        self._cluster = world.cluster
        self._ledger = ledger
        self._occupancy = occupancy
        self._survey = Survey(world.cluster.nodes, occupancy)

    def plan(self, job: Job, means: Means) -> Plan | Blocked:
        """It changes nothing."""
        delay_ends_ms = self._delay_ends_ms(job)
        if delay_ends_ms is None or delay_ends_ms <= means.now_ms:
            return self._plan_afresh(job, means)
        plan = self._plan_afresh(replace(job, may_evict=False), means)
        if isinstance(plan, Plan):
            return plan
        return plan._replace(retry_ms=min(delay_ends_ms, plan.retry_ms or delay_ends_ms))

    def later_preemption(self, job: Job, now_ms: int) -> LaterPreemption | None:
        """For a job that has no plan now. None unless it gets one by its delay or victims' safety ending."""
        delay_ends_ms = self._delay_ends_ms(job) or 0
        times = {ms for ms in (delay_ends_ms, *self._occupancy.safe_until()) if ms > now_ms}
        if times and (reclaim_ms := reclaim_at(job.queue, job.demand(), job.created_ms) or 0) > now_ms:
            times.add(reclaim_ms)

        @cache
        def victims_at(at_ms: int) -> tuple[Resident, ...]:
            # What a planner has learnt of victims holds for one time only.
            plan = Planner(self._world, self._ledger, self._occupancy).plan(
                job, Means(at_ms, self._world.fit)
            )
            return plan.victims if isinstance(plan, Plan) else ()

        ordered = sorted(times)
        first = bisect_left(ordered, True, key=lambda at_ms: bool(victims_at(at_ms)))
        if first == len(ordered):
            return None
        safe = (r.pod for r in victims_at(ordered[first]) if not self._occupancy.resident(r.pod.uid, now_ms))
        return LaterPreemption(ordered[first], delay_ends_ms > now_ms, tuple(safe))

    def lowest_priority(self) -> int:
        """A job that is not above this outranks nobody."""
        return -MAX_QUANTITY if self._ledger.rankings else self._occupancy.lowest_priority()

    def could_preempt(self, job: Job) -> bool:
        """False only if neither it nor any larger job could take a victim, now or later."""
        owed = self._ledger.guarantees and reclaim_at(job.queue, job.demand(), 0) is not None
        return self._may_preempt(job, None, bool(owed), {})

    def could_clear(self, job: Job, fit: Fit, pods: int, now_ms: int) -> bool:
        """False only if no victims would leave room for so many more of these pods of the job."""
        if not self.could_preempt(job):
            return False
        if fit.uses_devices or not self._takes_by_rank(job):
            return True
        resources, nodes = [resource for resource, _ in fit.needs], self._cluster.nodes
        freed = self._occupancy.stakes.of(fit.suited, resources, job.priority, now_ms).amounts.total
        places = (
            (nodes.free(resource)[fit.suited] + more) * (1 + SLACK) // amount
            for (resource, amount), more in zip(fit.needs, freed, strict=True)
        )
        return bool(reduce(np.minimum, places).clip(0).sum() >= pods)

    def _delay_ends_ms(self, job: Job) -> int | None:
        delay = self._world.config.preemption.delay_seconds
        return job.created_ms + int(1000 * delay) if delay and job.may_evict else None

    def _plan_afresh(self, job: Job, means: Means) -> Plan | Blocked:
        """Sets aside the room that the job holds, and that which it outranks."""
        cluster = self._cluster
        # As in kube-scheduler, a nomination holds only against lower and equal priorities.
        nominees = self._occupancy.foreign_nominees()
        outranked = [o.pod.uid for o in nominees if o.pod.spec.priority < job.priority] if nominees else ()
        if not job.held and not outranked:
            return self._plan(job, means, {})
        own_use = self._use_of(job) if job.queue else {}
        with cluster.overlay():
            for uid in (*outranked, *(room.uid for room in job.held)):
                cluster.remove(uid)
            return self._plan(job, means, own_use)

    def why_no_room(self, job: Job) -> Reason:
        """For a job that is blocked for want of nodes, as they are now."""
        with self._cluster.overlay():
            for room in job.held:
                self._cluster.remove(room.uid)
            fits = [self._world.fit(pod_set.pods[0]) for pod_set in job.pod_sets]
            return self._reason(job, fits, NoRoom(job.size))

    def _plan(self, job: Job, means: Means, own_use: Relief) -> Plan | Blocked:
        if job.has_cohorts and (problem := problem_of(job.pod_sets)):
            return Blocked(BadTopology(problem), changes.ANY)
        budget = means.steps or Steps(PLAN_STEPS, self.searches)
        steps = budget.part(SEARCH_STEPS if means.search else 0)
        over = job.queue.obstacle(job.demand(), job.starts, own_use) if job.queue else None
        proven = True
        try:
            if not over and (placed := place(means.fitter, job.pod_sets, job.held, steps)) is not None:
                settled = not job.has_cohorts or not means.search or _all_held(job, placed)
                return Plan(placed if settled else tighten(means.fitter, job.pod_sets, placed))
        except OutOfSteps:
            proven = False
        if means.market and not over:
            if bought := self._buy(job, means, means.market, own_use):
                return bought
            job = job.rebounded(means.fitter)
        fits = [means.fitter(pod_set.pods[0]) for pod_set in job.pod_sets]
        if len(job.held) >= job.size and self._will_fit(job, means, own_use, fits):
            return self._awaiting(job, fits, own_use, means.now_ms)
        if job.size > 1 and not could_ever_run(job, self._world):
            # Partners outside the job could still let it spread over more domains.
            hopeful = any(fit.pod.spec.affinity for fit in fits)
            if not hopeful:
                return Blocked(self._reason(job, fits, NeverFits(job.size)), changes.NODES)
        if not over and self._fits_once_released(job, means, fits):
            return Blocked(self._reason(job, fits, NoRoom(job.size)), changes.ANY)
        more = _beyond(job, own_use)
        reclaim_ms = reclaim_at(job.queue, more, job.created_ms) if self._ledger.guarantees else None
        entitled = reclaim_ms is not None and reclaim_ms <= means.now_ms
        reclaiming = entitled and job.queue is not None and has_borrower(job.queue, more, self._ledger)
        wake_on = changes.ANY if reclaiming else 0
        if means.preempt and self._may_preempt(job, over, reclaiming, own_use):
            rules = Eligibility(
                job, fits, self._world, self._ledger, self._occupancy, own_use, reclaiming, means.now_ms
            )
            steps = budget.part(SEARCH_STEPS if means.search else 0)
            preemption = Preemption(rules, means.fitter, self._world, self._occupancy, self._survey, steps)
            try:
                if (plan := preemption.plan()) is not None:
                    return plan
            except OutOfSteps:
                proven = False
            # Who may be taken depends on what other queues use, and on others' victims.
            settled = (preemption.conclusive and not rules.guaranteed) or preemption.hopeless
            wake_on = _RESIDENTS_CHANGE if settled else changes.ANY
        retry_ms, move_ms = None if entitled else reclaim_ms, None if over else means.move_ms
        if move_ms is not None and move_ms <= means.now_ms:
            rules = Eligibility(
                job, fits, self._world, self._ledger, self._occupancy, own_use, False, means.now_ms
            )
            moving = Defragmentation(rules, means.fitter, self._world, means.now_ms, budget.part())
            if (plan := moving.plan()) is not None:
                return plan
            wake_on, move_ms = changes.ANY, moving.movable.rested_ms
        reason = over or self._reason(job, fits, NoRoom(job.size, proven))
        blocked = self._blocked(job, fits, reason, asked := wake_on if proven else changes.ANY)
        if not over and _is_lone(job):
            blocked = narrowed(blocked, job, fits[0], self._cluster, asked, self._takes_by_rank(job))
        return blocked._replace(
            queues=(*blocked.queues, self._ledger.any_borrower) if entitled else blocked.queues,
            retry_ms=min((ms for ms in (retry_ms, move_ms) if ms is not None), default=None),
        )

    def _takes_by_rank(self, job: Job) -> bool:
        """Whether a pod of its own priority or above will always be safe from it."""
        owed = any(queue.spec.guaranteed for queue in job.queue.lineage) if job.queue else False
        return not (owed or self._ledger.rankings) and self._world.config.defragment is None

    def _buy(self, job: Job, means: Means, market: Market, own_use: Relief) -> Plan | None:
        def with_victims(stocked: Job) -> Plan | None:
            plan = self._plan(stocked, replace(means, market=None, move_ms=None), own_use)
            return plan if isinstance(plan, Plan) else None

        return buy(job, means, market, with_victims if means.preempt and job.may_evict else None)

    def _use_of(self, job: Job) -> dict[Queue, Amounts]:
        """What the job's queues are charged for the room that it holds."""
        use: Amounts = {}
        for room in job.held:
            add_to(use, with_pod_slot(self._cluster.occupants[room.uid].requests))
        return dict.fromkeys(job.queue.lineage if job.queue else (), use)

    def _will_fit(self, job: Job, means: Means, own_use: Relief, fits: list[Fit]) -> bool:
        """Whether the room that it holds will do, once the pods that are leaving have gone."""
        cluster, leaving = self._cluster, self._world.pods.leaving
        over = job.queue is not None and job.queue.over_max(job.demand(), own_use)
        hosts = filter(None, map(cluster.nodes.hosts.get, {room.node for room in job.held}))
        near = [uid for host in hosts for uid in host.occupants if uid in leaving]
        if over and not self._quota_is_coming(job, own_use, means.now_ms):
            return False
        if _only_lacks_room(job, fits):
            host = cluster.nodes.hosts.get(job.held[0].node)
            if host is None or not fits[0].suited[host.row]:
                return False
            going = filter(None, (self._occupancy.resident(uid, means.now_ms) for uid in near))
            free = dict(host.free)
            for resident in going:
                add_to(free, with_pod_slot(resident.occupant.requests))
            return has_room(fits[0].needs, free)
        if self._fits_without(near, job, means, fits):
            return True
        local = len(near) == len(leaving) or all(fit.is_local for fit in fits)
        return not local and self._fits_without(list(leaving), job, means, fits)

    def _quota_is_coming(self, job: Job, own_use: Relief, now_ms: int) -> bool:
        if job.queue is None:
            return True
        demand, relief = job.demand(), {queue: dict(amounts) for queue, amounts in own_use.items()}
        for queue in dict.fromkeys(queue for queue, _ in job.queue.passed_limits(demand, own_use)):
            for leavers in self._occupancy.holders(queue, now_ms).leavers.values():
                add_to(relief.setdefault(queue, {}), leavers.amounts)
        return not job.queue.over_max(demand, relief)

    def _fits_without(self, uids: list[str], job: Job, means: Means, fits: list[Fit]) -> bool:
        cluster = self._cluster
        going = [r for uid in uids if (r := self._occupancy.resident(uid, means.now_ms))]
        # Affinity can rest on a pod that is leaving, so those go only if they must.
        drawn = [fit.pod for fit in fits if fit.pod.spec.affinity]
        strangers = [r for r in going if not any(counting.attracts(cluster, r.pod, pod) for pod in drawn)]
        attempts = [[r.pod.uid for r in gone] for gone in (strangers, going)][len(strangers) == len(going) :]
        # A later nominee can skew a spread. Taking its room now would only have it nominated again.
        if going and any(fit.pod.spec.must_spread for fit in fits):
            attempts += [[*gone, *self._occupancy.nominees()] for gone in attempts]
        for gone in attempts:
            with self._world.once_released(), cluster.overlay():
                for uid in gone:
                    cluster.remove(uid)
                try:
                    if place(means.fitter, job.pod_sets, job.held, Steps(), only_held=True) is not None:
                        return True
                except OutOfSteps:
                    return False
        return False

    def _fits_once_released(self, job: Job, means: Means, fits: list[Fit]) -> bool:
        """Then nobody need be evicted or moved for it."""
        if not any(fit.uses_devices for fit in fits) or not self._world.departed():
            return False
        with self._world.once_released(), suppress(OutOfSteps):
            return place(means.fitter, job.pod_sets, job.held, Steps(0)) is not None
        return False

    def _awaiting(self, job: Job, fits: list[Fit], own_use: Relief, now_ms: int) -> Blocked:
        capped = job.queue.capped() if job.queue else []
        local = all(fit.is_local for fit in fits) or _only_lacks_room(job, fits)
        if (job.has_cohorts and job.size == 1) or not local:
            return Blocked(AwaitingVictims(), changes.ANY)
        full = {queue for queue, _ in job.queue.passed_limits(job.demand(), own_use)} if job.queue else set()
        # A queue's brim says nothing to a job that is charged for less than it needs, or beside stuck pods.
        if (capped and any(_beyond(job, own_use).values())) or any(self._has_stuck(q, now_ms) for q in full):
            return Blocked(AwaitingVictims(), changes.ANY)
        wake_on = changes.NODES | changes.NAMESPACES | changes.LINGERING | changes.INTRUDER
        needs, held = (
            () if full else counting.least_needs(fits),
            dict.fromkeys(room.node for room in job.held),
        )
        nodes = (*(self._last_to_clear(job, fits[0]) or held), *map(Filled, held))
        return Blocked(AwaitingVictims(), wake_on, needs, queues=tuple(map(Brim, capped)), nodes=nodes)

    def _last_to_clear(self, job: Job, fit: Fit) -> list[str]:
        """Some of a gang's nodes, without one of which it cannot start. Empty if counting names none."""
        nodes, leaving = self._cluster.nodes, self._world.pods.leaving
        if len(job.pod_sets) > 1 or len(job.held) != job.size or job.size == 1:
            return []
        more = counting.places(fit, fit.suited, nodes.free, job.size) - tally(
            nodes, (r.node for r in job.held)
        )

        def patience(host: Host) -> tuple[int, int]:
            # Victims that are alike go in order of name, and that order would wake it for each.
            graces = (each.pod.spec.grace_seconds for uid, each in host.occupants.items() if uid in leaving)
            return max(graces, default=0), crc32(host.name.encode())

        spare, chosen = int(more.clip(0).sum()), []
        for host in sorted(map(nodes.at, (more < 0).nonzero()[0].tolist()), key=patience, reverse=True):
            chosen.append(host.name)
            if (spare := spare + more.item(host.row)) < 0:
                return chosen
        return []

    def _has_stuck(self, queue: Queue, now_ms: int) -> bool:
        leavers = self._occupancy.holders(queue, now_ms).leavers.values()
        return sum(each.amounts[PODS] for each in leavers) != queue.leaving.get(PODS, 0)

    def _may_preempt(self, job: Job, over: QuotaReason | None, reclaiming: bool, own_use: Relief) -> bool:
        """False if a look at the priorities alone shows that there is nobody to take."""
        tree = self._ledger.tree
        if not self._world.config.preemption.enabled or (tree is not None and not tree.preemption_enabled):
            return False
        if over is not None and not isinstance(over, OverQuota):
            return False
        if reclaiming or self._ledger.rankings:
            return True
        full = (queue for queue, _ in job.queue.passed_limits(job.demand(), own_use)) if job.queue else ()
        lowest = [
            self._occupancy.lowest_priority(),
            *(queue.priorities.lowest(NOBODY) for queue in full),
        ]
        return max(lowest) < job.priority + job.daemon

    def _reason(self, job: Job, fits: list[Fit], otherwise: Reason) -> Reason:
        unproven = isinstance(otherwise, NoRoom) and not otherwise.proven
        if job.has_cohorts and not unproven and (reason := shortfall(self._world.fit, job.pod_sets)):
            return reason
        if job.size == 1 and job.pod_sets[0].within is None:
            return NoNode(job.pod_sets[0].pods[0])
        homeless = (fit for fit in fits if not fit.others_can_help and not fit.feasible().any())
        return otherwise if unproven else next((NoNode(fit.pod) for fit in homeless), otherwise)

    def _blocked(self, job: Job, fits: list[Fit], reason: Reason, wake_on: int) -> Blocked:
        """`wake_on` is what a search for victims has asked for, if there was one."""
        lineage = job.queue.lineage if job.queue else ()
        rules = changes.NODES
        for fit in fits:
            rules |= fit.wake_on
        # A fall in a guaranteed queue's use can entitle the job to reclaim.
        queues = [queue for queue in lineage if queue.spec.guaranteed]
        if job.queue is not None and (job.size > 1 or isinstance(reason, QuotaReason)):
            queues += job.queue.capped()
        if job.has_cohorts:
            # Its fellows' coming and going moves the domain that it must join. A gang's own pods wake it.
            others = changes.ANY if job.size == 1 else changes.ANY & ~changes.POD_PLACED
            return Blocked(reason, wake_on | rules | others, queues=tuple(queues))
        if job.size == 1 and rules == changes.NODES:
            return Blocked(reason, rules)
        if wake_on or job.held or (job.size > 1 and isinstance(reason, QuotaReason)):
            return Blocked(reason, wake_on | rules | changes.VICTIMS, queues=tuple(queues))
        if isinstance(reason, QuotaReason):
            return Blocked(reason, 0, queues=tuple(queues))
        if any(fit.roomy().any() for fit in fits):
            return Blocked(reason, rules | changes.VICTIMS, queues=tuple(queues))
        return Blocked(
            reason, changes.NODES, counting.least_needs(fits), job.priority + job.daemon, tuple(queues)
        )


def _is_lone(job: Job) -> bool:
    confined = job.has_cohorts or job.pod_sets[0].within is not None
    return job.size == 1 and not (job.gang or job.held or job.daemon or confined)


def _only_lacks_room(job: Job, fits: list[Fit]) -> bool:
    """Whether it is a nominee that spreads, for which no node has room.

    As in kube-scheduler, its skew is judged again only once there is room: each of its fellows changes it.
    """
    if job.size > 1 or job.has_cohorts or not (fit := fits[0]).only_needs_room_and_spread:
        return False
    return not fit.roomy().any()


def _beyond(job: Job, own_use: Relief) -> Amounts:
    """What the job asks for beyond the room that it is charged for already."""
    more = job.demand()
    add_to(more, own_use.get(job.queue, {}) if job.queue else {}, -1)
    return more


def _all_held(job: Job, placed: list[Placed]) -> bool:
    """Such a plan stands, lest a gang that has its room be moved about."""
    return not Counter(assignment.node for _, assignment in placed) - Counter(room.node for room in job.held)
