"""Parks blocked entries in pools, and asks of a woken pool whether any of its entries could start."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from berth.placement import changes
from berth.placement.free_volumes import Shelf
from berth.placement.rules.resources import with_room
from berth.planner.blocked import Blocked, OverQuota, QuotaReason, Reserved, TooManyApplications
from berth.planner.jobs import Job, Means
from berth.planner.quota import Queue
from berth.scheduler.backfill.book import Book
from berth.scheduler.backfill.planner import BackfillPlanner
from berth.scheduler.budget import Budget
from berth.scheduler.entries import Entry, EntryKind
from berth.scheduler.pools import Kind, Pool, best_case, job_kind
from berth.scheduler.queue import SchedulingQueue
from berth.scheduler.wakeups import OfKind
from berth.state.world import World


class Probes:
    def __init__(
        self,
        world: World,
        queue: SchedulingQueue,
        book: Book,
        planner: BackfillPlanner,
        budget: Budget,
        job_of: Callable[[Entry, int], Job | None],
    ) -> None:
        self._world = world
        self._queue = queue
        self._book = book
        self._planner = planner
        self._budget = budget
        self._job_of = job_of

    def park(self, entry: Entry, blocked: Blocked, now_ms: int) -> None:
        alone = blocked.wake_on & changes.POD_PLACED or blocked.nodes or entry.kind is EntryKind.NOMINEE
        job = None if alone or (blocked.is_particular and not blocked.needs) else self._job_of(entry, now_ms)
        # Most wait for room and nothing else.
        only_room = blocked.needs and not blocked.queues
        if job is not None and (above := self._full_parent(job, blocked)) is not None:
            job = replace(job, queue=above)
        kind = None if job is None or only_room or blocked.is_particular else self._kind_of(entry, job)
        self._queue.park(entry, blocked, now_ms, job, kind)

    def look(self, pool: Pool, first: Entry, now_ms: int) -> bool:
        """Returns False if the pool has gone back to sleep."""
        version = self._world.cluster.version
        if not pool.doubted or pool.probed_at == version or len(pool.due.entries) < 2:
            return True
        pool.probed_at, pool.doubted = version, False
        self._budget.spend(2 * first.steps, passes_over_nodes=3)
        if isinstance(pool.key, Shelf):
            if not (stocked := self._world.cluster.storage.is_stocked(pool.key)):
                self._queue.wakeups.put_to_sleep(pool)
            return stocked
        if (job := self._job_of(first, now_ms)) is None:
            return True
        if not isinstance(pool.key, OfKind):
            if not (hopeful := self._has_room(pool, job)):
                self._queue.wakeups.put_to_sleep(pool)
            return hopeful
        job = replace(job, queue=pool.key.queue)
        kind = self._kind_of(first, job)
        if kind is None or kind[0] != pool.key.kind:
            return True
        best = best_case(job, pool.best.figures(), self._world)
        plan = self._planner.plan(best, Means(now_ms, self._world.fit, search=best.size == 1))
        if not isinstance(plan, Blocked) or not self._holds_for_all(best, plan, job.queue is first.queue):
            return True
        self._queue.wakeups.put_to_sleep(pool, plan)
        return False

    def _full_parent(self, job: Job, blocked: Blocked) -> Queue | None:
        """The queue above its own whose limit stops it, if a job directly in that one could do all it can."""
        reason, ledger = blocked.reason, self._queue.order.ledger
        if job.queue is None or not isinstance(reason, OverQuota | TooManyApplications) or reason.holder:
            return None
        owed = any(queue.spec.guaranteed for queue in job.queue.ancestry)
        full = ledger.queues[reason.queue]
        return None if owed or ledger.rankings or full is job.queue else full

    def _kind_of(self, entry: Entry, job: Job) -> Kind | None:
        return None if self._book.claim_of(entry.job_key) else job_kind(entry, job, self._world)

    def _has_room(self, pool: Pool, job: Job) -> bool:
        needs, priority = pool.least_room()
        if pool.among and priority <= self._planner.lowest_priority():
            roomy = with_room(self._world.cluster.nodes, needs, self._world.cluster.nodes.present)
            return bool(roomy[np.flatnonzero(np.frombuffer(pool.among, np.bool_))].any())
        nodes, suited = (
            self._world.cluster.nodes,
            (self._world.fit(one.pods[0]).suited for one in job.pod_sets),
        )
        return priority > self._planner.lowest_priority() or any(
            with_room(nodes, needs, among).any() for among in suited
        )

    def _holds_for_all(self, best: Job, blocked: Blocked, in_own_queue: bool) -> bool:
        """A search that is inconclusive, or that turns on guarantees, asks to be told of placements."""
        if blocked.wake_on & changes.POD_PLACED or blocked.is_particular:
            return False
        # Each job has times of its own at which it may move others.
        if self._world.config.defragment is not None and not isinstance(blocked.reason, QuotaReason):
            return False
        if not isinstance(blocked.reason, Reserved):
            return True
        # A larger job might take victims, and so leave the booking more. A booked pod might shun this one.
        states = self._world.pods.by_uid
        booked = (states.get(pods.like) for claim in self._book.claims for pods in claim.booking.pods)
        shuns = any(state is not None and state.pod.spec.anti_affinity for state in booked)
        return in_own_queue and not shuns and not self._planner.could_preempt(best)
