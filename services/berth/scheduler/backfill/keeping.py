"""Where pods without a time limit are in a job's way, it keeps the room that comes free while it waits."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from msgspec.structs import replace

from berth.model.base import Map
from berth.model.bookings import BookedPods, Booking, Kept, MoreKept
from berth.model.quantities import MAX_QUANTITY, PODS
from berth.placement.fit import Fit
from berth.placement.rules.resources import has_room
from berth.planner.jobs import Job, PodSet
from berth.planner.quota import Amounts, Queue, add_to, with_pod_slot
from berth.planner.residents import Occupancy
from berth.planner.steps import Steps
from berth.policy.run_times import is_service
from berth.scheduler.backfill.claims import Claim, is_large, total
from berth.scheduler.backfill.ends import Ends, started_ms
from berth.scheduler.backfill.outlook import Outlook
from berth.state.world import World


def will_end(world: World, uid: str, outlasted_ms: int) -> bool:
    """Whether it is worth waiting for an occupant whose end is unknown."""
    state = world.pods.by_uid.get(uid)
    if state is None:
        return world.reservations.get(uid) is not None
    outlasted = bool(state.node) and 0 < outlasted_ms >= started_ms(state)
    return not outlasted and (state.leaving or not is_service(state.pod))


class Keeper:
    """Shares out one round's vacated room, to the jobs in the order in which they ask."""

    def __init__(self, world: World, occupancy: Occupancy, ends: Ends) -> None:
        # The jobs that would not fit even once all the pods that are worth waiting for have ended.
        self.in_vain: set[str] = set()
        self._world = world
        self._occupancy = occupancy
        self._ends = ends
        self._on_nodes: dict[str, Amounts] = {}
        self._in_queues: dict[str, Amounts] = {}
        self._lasting: dict[tuple[Queue, int], Amounts] = {}
        # By node or queue, until when the pods there have outlasted any job's booking.
        self._outlasted: dict[str, int] = {}
        for booking in world.bookings:
            for place in booking.outlasted_in:
                self._outlasted[place] = max(booking.outlasted_ms, self._outlasted.get(place, 0))
        for vacated in world.bookings.vacated:
            amounts = with_pod_slot(vacated.requests)
            add_to(self._on_nodes.setdefault(vacated.node, {}), amounts)
            for name in vacated.queues:
                add_to(self._in_queues.setdefault(name, {}), amounts)

    def has_no_quota_for(self, queue: Queue | None, demand: Mapping[str, int]) -> bool:
        """Whether the demand is over a limit under which nothing has been vacated."""
        return queue is not None and any(
            full.name not in self._in_queues for full, _ in queue.passed_limits(demand)
        )

    def keep(self, outlook: Outlook, old: Claim, ahead: Sequence[Claim], steps: Steps) -> Booking | None:
        """The booking with nodes and kept room. None if nothing can be kept, or it would be in vain."""
        job, outlasted_ms = outlook.job, old.booking.outlasted_ms
        capped = job.queue.capped() if job.queue else []
        quotas = _quotas(job, old)
        nodes = self._nearest_first([n for n in old.kept_nodes | self._on_nodes if outlook.suits(n)])
        # Jobs that may pass it can use up what was kept. It then stays, so that no later one may.
        emptied = (
            replace(old.booking, kept_nodes=(), kept_quota=())
            if old.booking.pods and old.booking.start_ms is None
            else None
        )
        if not nodes and not any(queue.name in old.kept_quota | self._in_queues for queue in quotas):
            return emptied
        admitted = all(self._could_admit(queue, job.demand(), outlasted_ms, ahead, steps) for queue in capped)
        if not admitted or (pods := self._choose(outlook, nodes, outlasted_ms, steps)) is None:
            self.in_vain.add(job.key)
            return None
        # What is really free shows only once the pods are back.
        outlook.close()
        new = Claim(replace(old.booking, pods=pods, start_ms=None), old.entry)
        on_nodes = [
            self._on_node(node, old, new.nodes[node], ahead) for node in sorted(new.nodes.keys() & set(nodes))
        ]
        in_queues = [self._in_queue(queue, old, new, ahead) for queue in quotas]
        kept_nodes = tuple(
            k for k in on_nodes if k.amounts.keys() - {PODS} or (k.amounts and not outlook.plain)
        )
        kept_quota = tuple(kept for kept in in_queues if kept.amounts)
        # A large gang that has just taken the room with placeholders leaves the next to its booking.
        if not (kept_nodes or kept_quota or (job.held and is_large(job))):
            return emptied
        return replace(new.booking, kept_nodes=kept_nodes, kept_quota=kept_quota)

    def keep_more(self, job: Job, old: Claim, ahead: Sequence[Claim]) -> MoreKept | None:
        """With no search: it keeps what has been vacated on any node where one of its pods could run."""
        fits, kept = [(self._world.fit(one.pods[0]), one) for one in job.pod_sets], []
        anything = {resource: MAX_QUANTITY for fit, _ in fits for resource, _ in fit.needs}
        for node in sorted(self._on_nodes.keys() & self._world.cluster.nodes.hosts.keys()):
            if node in old.nodes or self._could_take(node, fits, old.booking.outlasted_ms):
                more = self._on_node(node, old, old.nodes.get(node, anything), ahead)
                kept += [more] * (more.amounts != old.kept_nodes.get(node, {}))
        in_queues = (self._in_queue(queue, old, old, ahead) for queue in _quotas(job, old))
        quota = tuple(each for each in in_queues if each.amounts)
        return MoreKept(job.key, tuple(kept), quota) if kept or quota != old.booking.kept_quota else None

    def _could_take(self, node: str, fits: Sequence[tuple[Fit, PodSet]], outlasted_ms: int) -> bool:
        """Once the pods that are worth waiting for have ended."""
        host = self._world.cluster.nodes.hosts[node]
        outlasted_ms = max(outlasted_ms, self._outlasted.get(node, 0))
        ending = (
            with_pod_slot(occupant.requests)
            for uid, occupant in host.occupants.items()
            if uid in self._ends or will_end(self._world, uid, outlasted_ms)
        )
        free = total([host.free, *ending])
        return any(one.among(fit.suited)[host.row] and has_room(fit.needs, free) for fit, one in fits)

    def _nearest_first(self, names: list[str]) -> list[str]:
        hosts = self._world.cluster.nodes.hosts
        return sorted(names, key=lambda name: (len(hosts[name].occupants), name))

    def _choose(
        self, outlook: Outlook, freeing: list[str], outlasted_ms: int, steps: Steps
    ) -> tuple[BookedPods, ...] | None:
        """Empties one node after another until the job fits, first those where room has come free."""
        # A job of one gains nothing from room on any other node, unless it is quota that it lacks.
        lone = outlook.job.size == 1 and outlook.has_quota and not outlook.job.has_cohorts
        nodes = self._world.cluster.nodes
        others = [] if lone else self._other_rows(outlook, freeing, steps)
        emptied, next_try = list[str](), 1
        for count, node in enumerate(chain(freeing, (nodes.at(row).name for row in others)), 1):
            emptied.append(node)
            steps.spend(2 * len(uids := sorted(nodes.hosts[node].occupants)))
            for uid in uids:
                if will_end(self._world, uid, max(outlasted_ms, self._outlasted.get(node, 0))):
                    outlook.leave(uid)
            if outlook.has_room and (count >= next_try or count == len(freeing) + len(others)):
                if (pods := outlook.place([*freeing, *emptied[len(freeing) :]])) is not None:
                    return pods
                next_try = count + 1 + count // 4
        return None

    def _other_rows(self, outlook: Outlook, freeing: list[str], steps: Steps) -> list[int]:
        nodes = self._world.cluster.nodes
        steps.spend(nodes.count)
        rows = np.flatnonzero(
            np.logical_or.reduce([fit.suited for fit in outlook.fits]) & ~nodes.mask(freeing)
        )
        busy = (nodes.allocatable(PODS) - nodes.free(PODS))[rows]
        order: list[int] = rows[np.lexsort((nodes.ranks()[rows], busy))].tolist()
        return order

    def _could_admit(
        self, queue: Queue, demand: Amounts, outlasted_ms: int, ahead: Sequence[Claim], steps: Steps
    ) -> bool:
        booked = total(
            [demand, *(c.demand for c in ahead if c.entry.queue and queue in c.entry.queue.lineage)]
        )
        if not queue.spec.unreadable_limit and _within(queue, queue.used, booked, demand):
            return True
        outlasted_ms = max(outlasted_ms, self._outlasted.get(queue.name, 0))
        if (queue, outlasted_ms) not in self._lasting:
            uids, occupants = list(self._occupancy.charged_to({queue})), self._world.cluster.occupants
            steps.spend(2 * len(uids))
            lasting = (u for u in uids if u not in self._ends and not will_end(self._world, u, outlasted_ms))
            self._lasting[queue, outlasted_ms] = total(
                with_pod_slot(occupants[u].requests) for u in lasting if u in occupants
            )
        return not queue.spec.unreadable_limit and _within(
            queue, self._lasting[queue, outlasted_ms], booked, demand
        )

    def _on_node(self, node: str, old: Claim, wanted: Amounts, ahead: Sequence[Claim]) -> Kept:
        free = dict(self._world.cluster.nodes.hosts[node].free)
        add_to(free, total(claim.kept_nodes.get(node, {}) for claim in ahead), -1)
        return Kept(node, _take(old.kept_nodes.get(node, {}), self._on_nodes.get(node, {}), wanted, free))

    def _in_queue(self, queue: Queue, old: Claim, new: Claim, ahead: Sequence[Claim]) -> Kept:
        name, free = queue.name, dict(queue.spec.max)
        add_to(free, total([queue.used, *(claim.kept_quota.get(name, {}) for claim in ahead)]), -1)
        return Kept(
            name, _take(old.kept_quota.get(name, {}), self._in_queues.get(name, {}), new.demand, free)
        )


def _quotas(job: Job, old: Claim) -> list[Queue]:
    """Those in which it keeps what comes free."""
    if job.queue is None:
        return []
    short = job.queue.over_max(old.demand or job.demand()) is not None
    return [queue for queue in job.queue.capped() if queue.name in old.kept_quota or short]


def _within(queue: Queue, used: Amounts, more: Amounts, demand: Amounts) -> bool:
    limits = (limit for limit in queue.spec.max.items() if demand.get(limit[0]))
    return all(used.get(resource, 0) + more[resource] <= most for resource, most in limits)


def _take(kept: Mapping[str, int], vacated: Amounts, wanted: Amounts, free: Amounts) -> Map[int]:
    """What was kept and what has been vacated, as far as it is wanted and still free."""
    amounts = {}
    for resource, most in wanted.items():
        had, came = kept.get(resource, 0), vacated.get(resource, 0)
        if (amount := min(had + came, most, free.get(resource, 0))) > 0:
            amounts[resource] = amount
            if amount > had:
                vacated[resource] = came - (amount - had)
    return Map(amounts)
