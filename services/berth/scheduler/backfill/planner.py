"""The planner as bookings constrain it: a plan stands only if it delays no job that is booked ahead of it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.placement import changes
from berth.placement.columns import Mask
from berth.placement.rules.resources import has_room
from berth.planner.blocked import Blocked, Reserved
from berth.planner.guarantees import reclaim_at
from berth.planner.jobs import Job, Means, Placed, Plan
from berth.planner.planner import Planner
from berth.planner.quota import Amounts, Ledger
from berth.planner.residents import Occupancy
from berth.planner.steps import OutOfSteps, Steps
from berth.policy.run_times import is_service
from berth.scheduler.backfill.book import Book
from berth.scheduler.backfill.claims import Claim, occupy, stay_of
from berth.scheduler.backfill.outlook import Outlook
from berth.scheduler.backfill.starts import earliest_start
from berth.state.world import World

# Plans that amounts allow can still clash over ports or devices. After so many, booked nodes are left out.
_TRIES = 3


class BackfillPlanner(Planner):
    def __init__(self, world: World, ledger: Ledger, occupancy: Occupancy, book: Book) -> None:
        super().__init__(world, ledger, occupancy)
        self._book = book

    def plan(self, job: Job, means: Means) -> Plan | Blocked:
        plan = super().plan(job, means)
        if not self._book.claims or not self._world.bookings or isinstance(plan, Blocked):
            return plan
        plan = self._on_own_nodes(job, means, plan)
        claims = list(self._binding(job, means.now_ms))
        if (reason := self._quota_conflict(job, plan, claims)) is not None:
            return Blocked(reason, changes.ANY if plan.victims or plan.awaited else _LOOSENS)
        if (conflict := self._conflict(job, plan, claims)) is None:
            return plan
        return self._plan_around(job, means, claims, conflict[0].reason(self._world))

    def sure_start_ms(self, job: Job, now_ms: int) -> int | None:
        """When pods' time limits alone will have made room for it, if no other job goes first."""
        if not self._world.config.backfill.enabled:
            return None
        self._book.ends.catch_up(now_ms)
        return self._start_ms(job, now_ms, ()) if self._book.ends or self._world.bookings else None

    def is_next_in_line(self, job: Job, now_ms: int) -> bool:
        """Whether the only pods of unknown end in its way had waited ahead of it, and started lately."""
        settings, states = self._world.config.backfill, self._world.pods.by_uid.values()
        since_ms = max(job.created_ms, now_ms - 1000 * settings.max_idle_seconds)
        ahead = [
            state.pod.uid
            for state in states
            if state.bound_ms > since_ms
            and state.pod.created_ms <= min(job.created_ms, state.bound_ms - 1000 * settings.after_seconds)
            and state.pod.uid in self._cluster.occupants
            and not is_service(state.pod)
        ]
        return settings.enabled and bool(ahead) and self._start_ms(job, now_ms, ahead) is not None

    def _start_ms(self, job: Job, now_ms: int, gone: Sequence[str]) -> int | None:
        world, book = self._world, self._book
        try:
            with world.once_released(), Outlook(job, world, book.workloads, Steps()) as outlook:
                for uid in gone:
                    outlook.leave(uid)
                start = earliest_start(outlook, book.ends, now_ms)
        except OutOfSteps:
            return None
        return None if start is None else start.at_ms

    def unreserved(self, job: Job, placed: list[Placed], now_ms: int) -> list[Placed]:
        """Of some of a job's pods, those that may have their nodes."""
        claims, holds = list(self._binding(job, now_ms)), self._book.holds
        if self._quota_conflict(job, Plan(placed), claims):
            return []
        spoiled = {node for claim in claims for node in holds.spoiled(claim, placed, ())}
        return [each for each in placed if each[1].node not in spoiled]

    def _on_own_nodes(self, job: Job, means: Means, plan: Plan) -> Plan:
        """A booked job goes where it was promised, if the best nodes are those of a job behind it."""
        own = self._book.claim_of(job.key)
        others = [claim for claim in self._book.claims if claim is not own]
        if own is None or plan.victims or plan.waits or not self._conflict(job, plan, others):
            return plan
        nodes = self._cluster.nodes.mask([*own.nodes, *(room.node for room in job.held)])
        confined = _confined(job, [nodes] * len(job.pod_sets))
        there = super().plan(confined, replace(means, preempt=False, move_ms=None))
        return there if isinstance(there, Plan) else plan

    def _binding(self, job: Job, now_ms: int) -> Iterator[Claim]:
        """The claims that the job must not delay, and could."""
        if job.daemon or len(job.held) >= job.size:
            return
        self._book.ends.catch_up(now_ms)
        stay = stay_of(job)
        entitled = self._ledger.guarantees and reclaim_at(job.queue, job.demand(), 0) is not None
        for claim in self._book.claims:
            booking = claim.booking
            if booking.job == job.key:
                return
            if stay is not None and booking.start_ms is not None and now_ms + stay <= booking.start_ms:
                continue
            if entitled and reclaim_at(claim.entry.queue, claim.demand, 0) is None:
                continue
            if not self._book.outranks(job, claim):
                yield claim

    def _quota_conflict(self, job: Job, plan: Plan, claims: Sequence[Claim]) -> Reserved | None:
        for claim in claims if job.queue else ():
            if (queue := self._book.holds.full_queue(claim, job, plan)) is not None:
                return claim.reason(self._world, queue)
        return None

    def _conflict(self, job: Job, plan: Plan, claims: Sequence[Claim]) -> tuple[Claim, list[str]] | None:
        leaving = (*plan.victims, *(move.resident for move in plan.moves))
        gone = {*(resident.pod.uid for resident in leaving), *(room.uid for room in job.held)}
        placed = [*plan.assignments, *((move.successor, move.assignment) for move in plan.moves)]
        for claim in claims:
            if nodes := self._book.holds.spoiled(claim, placed, gone):
                return claim, nodes
        return None

    def _plan_around(
        self, job: Job, means: Means, claims: Sequence[Claim], reason: Reserved
    ) -> Plan | Blocked:
        cluster, nodes = self._cluster, self._cluster.nodes
        fits = [means.fitter(pod_set.pods[0]) for pod_set in job.pod_sets]
        spare = self._spare(job, claims)
        opened = [
            fit.suited & ~nodes.mask(node for node, room in spare.items() if not has_room(fit.needs, room))
            for fit in fits
        ]
        if not all(mask.any() for mask in opened):
            return Blocked(reason, _LOOSENS)
        # Several pods could overfill a node that each of them may use.
        partly = (
            [n for n in spare if any(mask[nodes.hosts[n].row] for mask in opened)] if job.size > 1 else []
        )
        for attempt in range(_TRIES + 1):
            with cluster.overlay():
                for node in partly:
                    free = nodes.hosts[node].free
                    if held := {
                        r: free[r] - left for r, left in spare[node].items() if free.get(r, 0) > max(0, left)
                    }:
                        occupy(cluster, node, held)
                plan = super().plan(_confined(job, opened), means)
            if isinstance(plan, Blocked):
                wake_on = changes.ANY if attempt else _LOOSENS | plan.wake_on
                return Blocked(reason, wake_on, retry_ms=plan.retry_ms)
            if (over := self._quota_conflict(job, plan, claims)) is not None:
                return Blocked(over, changes.ANY)
            if (conflict := self._conflict(job, plan, claims)) is None:
                return plan
            closed = (
                conflict[1] if attempt + 1 < _TRIES else [n for claim in claims for n in claim.held_nodes]
            )
            opened = [mask & ~nodes.mask(closed) for mask in opened]
        return Blocked(reason, changes.ANY)

    def _spare(self, job: Job, claims: Sequence[Claim]) -> dict[str, Amounts]:
        """For each booked node, the least that any of the claims leaves there."""
        spare: dict[str, Amounts] = {}
        own, hosts = {room.uid for room in job.held}, self._cluster.nodes.hosts
        for claim in claims:
            nodes = filter(hosts.__contains__, claim.held_nodes)
            for node, room in self._book.holds.spare(claim, nodes, own):
                if (least := spare.setdefault(node, room)) is not room:
                    spare[node] = {name: min(left, least.get(name, 0)) for name, left in room.items()}
        return spare


# Placing a pod only ever leaves less.
_LOOSENS = changes.ANY & ~changes.POD_PLACED


def _confined(job: Job, masks: Sequence[Mask]) -> Job:
    sets = zip(job.pod_sets, masks, strict=True)
    return replace(job, pod_sets=tuple(s._replace(within=s.among(m)) for s, m in sets))
