"""Passes over the scheduling queue, in which each entry that is worth a try gets its turn."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from berth.model.pods import Pod
from berth.model.state import PodState
from berth.placement import changes
from berth.planner.blocked import Blocked, Filled, Reserved
from berth.planner.jobs import Job, LaterPreemption, Means
from berth.scheduler import pods
from berth.scheduler.backfill.book import Book
from berth.scheduler.backfill.controller import BookingController
from berth.scheduler.backfill.planner import BackfillPlanner
from berth.scheduler.backfill.review import Review
from berth.scheduler.budget import Budget
from berth.scheduler.entries import Entry, EntryKind, Position
from berth.scheduler.gangs.progress import waits_for_gang
from berth.scheduler.gangs.turn import GangTurns
from berth.scheduler.moves import search_interval_ms
from berth.scheduler.occupancy import Residents
from berth.scheduler.order import Line
from berth.scheduler.probes import Probes
from berth.scheduler.queue import SchedulingQueue
from berth.state.decider import Outbox
from berth.state.world import World


class Passes:
    def __init__(
        self,
        world: World,
        residents: Residents,
        queue: SchedulingQueue,
        book: Book,
        planner: BackfillPlanner,
        gangs: GangTurns,
        budget: Budget,
        must_stop: Callable[[Outbox], bool],
    ) -> None:
        self.bookings = BookingController(world, book.workloads, residents, queue, book, self._job_of)
        self._world = world
        self._probes = Probes(world, queue, book, planner, budget, self._job_of)
        self._queue = queue
        self._book = book
        self._planner = planner
        self._gangs = gangs
        self._budget = budget
        self._must_stop = must_stop
        # What every entry was blocked under.
        self._terms = -1, 0, 0

    def make(self, outbox: Outbox, barrier: Position | None) -> bool:
        """Makes passes until one decides nothing. Returns False if it was cut short."""
        while True:
            if self._budget.work_off(outbox, partial(self._queue.refile, outbox.now_ms), 40):
                self.bookings.tidy(outbox)
            outbox.move_every_ms = search_interval_ms(self._world, len(self._queue.entries))
            self._wake(outbox.move_every_ms)
            if self._must_stop(outbox):
                return False
            if self.bookings.is_due(outbox.now_ms):
                if not self._budget.work_off(outbox, self._queue.roster.catch_up, 100):
                    return False
                if (review := self.bookings.review(outbox)) is None:
                    continue
                if self._review(outbox, barrier, review):
                    self.bookings.reviewed(review)
                self._budget.spend(review.spent)
                continue
            decided = len(outbox.decisions)
            if self._pass(outbox, barrier) and len(outbox.decisions) == decided:
                return barrier is None

    def in_turn(self, entries: Iterable[Entry], now_ms: int) -> Iterator[Entry]:
        self._queue.order.now_ms = now_ms
        return Line(self._queue.order, entries).drain()

    def reserved_against(self, entry: Entry, now_ms: int) -> Reserved | None:
        """The booking without which the entry's first job could start now."""
        if not self._book.claims or not entry.bookable:
            return None
        if entry.lone and not self._world.fit(self._world.pods.by_uid[entry.head].pod).roomy().any():
            return None
        job = self._job_of(entry, now_ms)
        plan = job and self._planner.plan(job, Means(now_ms, self._world.fit, preempt=False, search=False))
        return plan.reason if isinstance(plan, Blocked) and isinstance(plan.reason, Reserved) else None

    def later_preemption(self, state: PodState, now_ms: int) -> LaterPreemption | None:
        """For a waiting pod, or the gang that it waits for."""
        workload = self._book.workloads.of_pod.get(state.pod.uid)
        if workload is None or state.held_node or state.pod.spec.gates:
            return None
        job = self._gangs.waiting_job(workload, now_ms)
        if job is None and not waits_for_gang(workload, state, self._world):
            job = pods.lone_job(self._world, workload, state)
        return self._planner.later_preemption(job, now_ms) if job else None

    def _pass(self, outbox: Outbox, barrier: Position | None) -> bool:
        """Returns whether it came to its end."""
        wakeups, shortest_first = self._queue.wakeups, self.bookings.shortest_first
        wakeups.begin_pass()
        if not self._budget.work_off(outbox, partial(wakeups.sort, shortest_first), 40):
            return False
        while (entry := wakeups.next(shortest_first)) is not None:
            pools = () if entry in wakeups.active else wakeups.woken_pools(entry)
            if pools and not any(self._probes.look(pool, entry, outbox.now_ms) for pool in pools):
                if self._must_stop(outbox):
                    return False
                continue
            if not self._is_due(entry, barrier):
                wakeups.pass_over(entry)
            elif not self._is_ready(outbox, entry):
                return False
            elif not self._take_turn(outbox, entry, shortest_first):
                for pool in pools:
                    pool.doubted = True
            elif self._book.claims and self.bookings.tidy(outbox):
                return False
            if self._is_interrupted(outbox):
                return False
        return True

    def _review(self, outbox: Outbox, barrier: Position | None, review: Review) -> bool:
        """The first in the order have their turns in it. Returns whether it came to its end."""
        wakeups, line = self._queue.wakeups, self._queue.roster.line()
        unbookable = [entry for entry in (*wakeups.active, *wakeups.watchful) if not entry.bookable]
        unbookable += wakeups.woken_unbookable()
        passed: list[Entry] = []
        for each in unbookable:
            line.add(each)
        try:
            while not review.is_past_front and (entry := self._queue.roster.line().first()) is not None:
                if review.may_start(entry) and self._is_due(entry, barrier):
                    if not self._is_ready(outbox, entry):
                        return False
                    moved = self._take_turn(outbox, entry, False)
                    wakeups.wake_watchers()
                else:
                    moved = False
                    wakeups.pass_over(entry)
                if moved and self._book.claims:
                    self.bookings.tidy(outbox)
                if self._world.cluster.changes & changes.ROOM_FREED:
                    return False
                if not moved:
                    review.passed(entry)
                    line.discard(entry)
                    passed.append(entry)
                if self._must_stop(outbox):
                    return False
            for each in self.in_turn(review.stragglers(), outbox.now_ms):
                review.consider_straggler(each)
            return True
        finally:
            for each in unbookable:
                line.discard(each)
            for each in passed:
                if each.bookable and each.reports:
                    line.add(each)

    def _is_due(self, entry: Entry, barrier: Position | None) -> bool:
        wakeups = self._queue.wakeups
        if barrier and entry.is_behind(barrier):
            return False
        if entry in wakeups.active or wakeups.woken_pools(entry):
            return True
        return entry in wakeups.watchful and entry.tried_at != self._world.cluster.version

    def _is_interrupted(self, outbox: Outbox) -> bool:
        # Freed room may suit an entry that this pass left out or has passed, so it starts over.
        return bool(self._world.cluster.changes & changes.ROOM_FREED) or self._must_stop(outbox)

    def _is_ready(self, outbox: Outbox, entry: Entry) -> bool:
        """False if the round ends during the search of each node's devices for a new kind of claim."""
        for pod in self._pods_of(entry) if entry.pauses_left and self._world.cluster.devices.in_use else ():
            while self._world.fit(pod).look_ahead():
                if self._budget.pauses(outbox):
                    entry.pauses_left -= 1
                    return False
        entry.pauses_left = 0
        return True

    def _take_turn(self, outbox: Outbox, entry: Entry, shortest_first: bool) -> bool:
        """Returns whether the entry moved."""
        drawn = self._queue.wakeups.drawn_to(entry, self._pods_of(entry), shortest_first)
        if entry.kind is EntryKind.GANG:
            blocked = self._gangs.take_turn(outbox, entry.workload)
        else:
            uid = entry.shortest if shortest_first else entry.head
            blocked = self._try_pod(outbox, uid, uid == entry.head)
            # The oldest may have a booking, or the right to preempt, that the shortest lacks.
            if blocked is not None and uid != entry.head:
                blocked = self._try_pod(outbox, entry.head, True)
        if blocked is not None:
            self._probes.park(entry, blocked, outbox.now_ms)
        else:
            for each in (entry, *drawn):
                self._queue.wakeups.activate(each)
            if entry.queue is not None:
                self._queue.wakeups.shares_changed(entry.queue)
        self._queue.refile(outbox.now_ms)
        self._budget.spend(entry.steps * (1 if blocked is None else 3), passes_over_nodes=3)
        return blocked is None

    def _pods_of(self, entry: Entry) -> Iterator[Pod]:
        """Those that its next turn may place."""
        gang = entry.kind is EntryKind.GANG
        for uid in [ticket[2] for ticket in entry.tickets] if gang else {entry.head, entry.shortest}:
            yield self._world.pods.by_uid[uid].pod

    def _try_pod(self, outbox: Outbox, uid: str, is_head: bool) -> Blocked | None:
        workload, state = self._book.workloads.of_pod[uid], self._world.pods.by_uid[uid]
        return pods.take_turn(outbox, self._world, self._planner, workload, state, may_move=is_head)

    def _job_of(self, entry: Entry, now_ms: int) -> Job | None:
        """None for a gang that is not all there."""
        if entry.kind is EntryKind.GANG:
            return self._gangs.waiting_job(entry.workload, now_ms)
        state = self._world.pods.by_uid[entry.head]
        return pods.lone_job(self._world, self._book.workloads.of_pod[entry.head], state)

    def _wake(self, move_every_ms: int) -> None:
        """Wakes the entries that what has happened since the last call could help."""
        cluster, ledger = self._world.cluster, self._queue.order.ledger
        self._queue.order.catch_up()
        if self._terms != (
            terms := (ledger.limits_version, self._world.producers.sink_format, move_every_ms)
        ):
            self._terms = terms
            self._queue.wake_all()
        freed = [host.free for name in cluster.freed if (host := cluster.nodes.hosts.get(name))]
        others = (*ledger.relieved, *cluster.freed, *map(Filled, cluster.filled))
        self._queue.wakeups.wake(cluster.changes, others, freed, self._planner.lowest_priority())
        cluster.changes, cluster.freed, cluster.filled, ledger.relieved = 0, {}, {}, {}
