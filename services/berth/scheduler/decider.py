"""The scheduler's round: reconcile workloads, give every entry its turns, then say why the rest wait."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.config.settings import Config
from berth.model.applications import RUNNING, Application
from berth.model.base import Map
from berth.model.bookings import Vacated
from berth.model.commands import Bind, CreatePlaceholder, DeletePlaceholder, Notice
from berth.model.events import Outcome, PodSeen
from berth.model.notes import FIRST_RELEASE, PastUse, Reservation, Submitter, Timer
from berth.model.records import Record, StateRecord
from berth.model.rounds import SCHEDULER, Round
from berth.model.state import PodState
from berth.placement import changes
from berth.placement.hosts import Occupant
from berth.planner.blocked import Reserved
from berth.planner.quota import Ledger
from berth.policy.membership import WORKLOAD, GroupRef
from berth.policy.ownership import warnings
from berth.policy.queues import queue_tree
from berth.scheduler import moves, reporter
from berth.scheduler.admission import Admission
from berth.scheduler.backfill.book import Book
from berth.scheduler.backfill.ends import Ends
from berth.scheduler.backfill.planner import BackfillPlanner
from berth.scheduler.budget import Budget
from berth.scheduler.fair_share import UseHistory
from berth.scheduler.gangs.controller import GangController
from berth.scheduler.gangs.handover import Handover
from berth.scheduler.gangs.jobs import GangJobs
from berth.scheduler.gangs.placeholders import Placeholders
from berth.scheduler.gangs.progress import phase_of
from berth.scheduler.gangs.rivals import Rivals
from berth.scheduler.gangs.turn import GangTurns
from berth.scheduler.groups.controller import GroupController
from berth.scheduler.groups.quota import GroupQuotas
from berth.scheduler.groups.status import GroupReporter
from berth.scheduler.lapsed_drains import LapsedDrains
from berth.scheduler.occupancy import Residents
from berth.scheduler.order import Order
from berth.scheduler.passes import Passes
from berth.scheduler.queue import SchedulingQueue
from berth.scheduler.reconciler import Reconciler
from berth.scheduler.timers import Timers
from berth.scheduler.workloads import Changes, Keys, WorkloadRecord, Workloads, include
from berth.state.decider import Outbox, WorldDecider
from berth.state.reservations import ended, occupant_of

QUEUED_BIND_SECONDS = 2
# While binds are at their cap, the pods that fit nowhere are still reported this often.
REPORT_EVERY_MS = 10_000
SWEEP_EVERY_ROUNDS = 1_000


class Scheduler(WorldDecider):
    service = SCHEDULER

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._build()

    def _build(self) -> None:
        world, changed = self.world, Changes()
        self._changes = changed
        self._on_standby = True
        self.ledger = ledger = Ledger(world, queue_tree(world.config))
        self.history = UseHistory(ledger, world.config.fair_share)
        self.workloads = workloads = Workloads(world, ledger, changed)
        self._residents = Residents(world, workloads)
        self._queue = queue = SchedulingQueue(world, workloads, changed, Order(world, ledger, self.history))
        self._ends = Ends(world, workloads, ledger)
        book = Book(world, workloads, queue, self._ends)
        self._planner = BackfillPlanner(world, ledger, self._residents, book)
        self._budget = budget = Budget(world.cluster, self._planner.searches)
        jobs = GangJobs(world, workloads)
        self._placeholders, self._handover = Placeholders(world, workloads), Handover(world, jobs)
        self._rivals = rivals = Rivals(world, workloads, ledger)
        self._gangs = GangTurns(world, workloads, self._planner, jobs, rivals)
        controller = GangController(
            world, workloads, jobs, self._placeholders, self._handover, rivals, self._gangs
        )
        admission = Admission(world, workloads, ledger.tree)
        self._quotas = quotas = GroupQuotas(world, workloads, ledger, changed)
        self._groups = GroupReporter(world, workloads, quotas, changed)
        groups = GroupController(world, workloads, self._handover, quotas)
        self._reconciler = Reconciler(
            world.cluster, workloads, changed, admission, controller, groups, rivals, queue, budget
        )
        self.passes = Passes(
            world, self._residents, queue, book, self._planner, self._gangs, budget, self._must_stop
        )
        self._reporter = reporter.Reporter(world, queue, self._gangs, self.passes, budget)
        self._drains = LapsedDrains(world)
        self._bind_cap = max(1, int(world.config.sink.qps * QUEUED_BIND_SECONDS))
        self._next_round_ms: int | None = None
        # When each terminating pod counts as stuck.
        self._stuck = Timers()
        self.assumed: Keys = {}
        self.queued_binds = 0
        self._unnoticed: Keys = {}
        world.pods.observer, world.pods.on_lost = self._pod_changed, self._pod_lost
        world.reservations.observer, world.groups.observer = self._reservation_changed, self._group_changed
        world.on_namespace = lambda name: changed.namespaces.update({name: None})
        for ref in world.all_groups():
            self._group_changed(ref)
        for state in world.pods.by_uid.values():
            self._pod_changed(None, state, None, world.cluster.occupants.get(state.pod.uid))
        for reservation in world.reservations:
            self._reservation_changed(None, reservation)
        self.timers_started(list(world.timers))

    def configure(self, config: Config) -> None:
        kept = [*self.workloads.records(), *self.history.records()]
        super().configure(config)
        self._build()
        for record in kept:
            self.restore(record)

    # The round.

    def plan(self, outbox: Outbox) -> None:
        now_ms = outbox.now_ms
        self._on_standby = False
        self._budget.begin(outbox)
        self._pass_time(now_ms)
        self.passes.bookings.begin_round(now_ms, self.decided_ms)
        moves.end_lapsed_moves(outbox, self.world)
        self._drains.untaint(outbox)
        self._quotas.review()
        self._reconciler.reconcile(outbox)
        # Pods behind a gang would otherwise take its room before its placeholders could ask for it.
        all_tried = self.passes.make(outbox, self._rivals.first_forming(now_ms))
        report_due = now_ms // REPORT_EVERY_MS != self.decided_ms // REPORT_EVERY_MS
        if not outbox.full and (all_tried or report_due):
            self._reporter.report(outbox, all_tried)
        if not outbox.full:
            self._groups.report(outbox)
        for state in self.workloads.states(self._unnoticed):
            if not outbox.full:
                outbox.about(state.pod, Notice, reason="PodMetadata", message="; ".join(warnings(state.pod)))
        self.passes.bookings.end_round(outbox)
        owed = self._queue.owed() + len(self._changes.workloads) if outbox.stopped_early else None
        self._budget.end(owed, len(outbox.decisions))
        unfinished = outbox.full or (bool(outbox.decisions) and bool(self._changes.workloads))
        self._next_round_ms = now_ms if unfinished else None

    def _pass_time(self, now_ms: int) -> None:
        stuck = [uid for uid in self._stuck.expired(now_ms) if uid in self.world.timers]
        exposed = list(self._residents.safe.expired(now_ms))
        if self._queue.expire_timers(now_ms) or stuck or exposed:
            self._residents.time_passed()
            self.world.cluster.note(changes.VICTIMS | changes.LINGERING * bool(stuck))
        self._follow_namespaces()

    def _follow_namespaces(self) -> None:
        if namespaces := self._changes.namespaces:
            self._changes.namespaces = {}
            self._quotas.namespaces_changed(namespaces)
            for name in namespaces:
                self.ledger.namespace_changed(name)

    def _must_stop(self, outbox: Outbox) -> bool:
        return self._budget.ends(outbox) or self.queued_binds >= self._bind_cap

    def next_deadline(self) -> int | None:
        if self.world.producers.awaited:
            return self.world.lists_lapse_ms()
        queue = self._queue
        timers = [
            queue.backoffs,
            queue.retries,
            queue.wakeups.retries,
            self._reconciler.timers,
            self._groups.retries,
        ]
        times = (
            self._next_round_ms,
            self.passes.bookings.next_deadline(self.world.now_ms),
            moves.next_lapse_ms(self.world),
            self._drains.next_deadline(),
            *(t.earliest() for t in timers + [self._stuck, self._residents.safe] * bool(self._queue.entries)),
        )
        return min((time for time in times if time is not None), default=None)

    def forget_caches(self) -> None:
        self._queue.wake_all()
        self._changes.workloads.update(dict.fromkeys(self.workloads.by_key))
        for ref in self.world.all_groups():
            self._group_changed(ref)

    # The fold.

    def apply(self, record: Record) -> None:
        if type(record) is Bind:
            self.world.pods.ordered(record)
            return
        if type(record) is PodSeen:
            self.world.apply(record)
            return
        assumed = self.world.pods.by_uid.get(record.target) if isinstance(record, Outcome) else None
        super().apply(record)
        if isinstance(record, Outcome):
            self._placeholders.answered(record)
            if assumed is not None and assumed.node and not self.world.pods.by_uid[record.target].node:
                self._pod_lost(assumed)
        elif isinstance(record, Application):
            self._placeholders.drop_lapsed_requests(record)
            self.workloads.restore(record)
        elif isinstance(record, CreatePlaceholder):
            self._placeholders.requested(record)
        elif isinstance(record, DeletePlaceholder) and record.member_uid:
            self._placeholders.handed_over(record)
        elif isinstance(record, Submitter):
            self.workloads.restore(record)
        elif isinstance(record, Round):
            if record.version == FIRST_RELEASE:
                self.workloads.forget_submitters()
            self.history.round_ended(record.now_ms)
            if self._on_standby and not record.number % SWEEP_EVERY_ROUNDS:
                self._forget_the_gone()

    def _forget_the_gone(self) -> None:
        """A standby has nothing to wake or withdraw, and must not remember all that there has been."""
        changed, world, workloads = self._changes, self.world, self.workloads.by_key
        self._follow_namespaces()
        changed.pods = {uid: None for uid in changed.pods if uid in world.pods.by_uid}
        changed.workloads = {key: None for key in changed.workloads if key in workloads}
        for refs in (changed.groups, changed.promises):
            refs -= {ref for ref in refs if ref.workload not in workloads and world.group(ref) is None}
        world.cluster.freed, world.cluster.filled = {}, {}
        self.ledger.relieved, self.ledger.stirred = {}, set()

    def _pod_changed(
        self, old: PodState | None, new: PodState | None, before: Occupant | None, after: Occupant | None
    ) -> None:
        if (state := new or old) is None:
            return
        uid = state.pod.uid
        if old is not None and (before or old.bind_id):
            self._count(old, before, -1)
        if new is None and before is not None and old is not None and old.node:
            self._vacated(before)
        self.workloads.pod_changed(old, new, uid, after)
        self._residents.follow_start(uid, new)
        if before or after:
            self._ends.pod_changed(before, after)
        if new is not None:
            self._count(new, after, 1)
        if old is None or new is None or old.pod is not new.pod or old.noticed != new.noticed:
            suspect = (
                new is not None and not new.noticed and uid in self.workloads.of_pod and warnings(new.pod)
            )
            include(self._unnoticed, uid, 1 if suspect else -1)
        if new is None and uid in self._stuck:
            self._stuck.set(uid, None)

    def _vacated(self, occupant: Occupant) -> None:
        workload = self.workloads.of_pod.get(occupant.pod.uid)
        if workload is not None and workload.spec.roles:
            # Which of its fellows may be taken, and with whom, has changed.
            self.world.cluster.note(changes.VICTIMS)
        queues = workload.queue.capped() if workload and workload.queue else ()
        self.world.bookings.restore(
            Vacated(
                occupant.node,
                tuple(queue.name for queue in queues),
                Map(self.world.cluster.devices.freed_by(occupant)),
            )
        )

    def _count(self, state: PodState, occupant: Occupant | None, sign: int) -> None:
        ours = state.pod.uid in self.workloads.of_pod
        self._residents.count(occupant, ours, sign, not state.node)
        if not ours:
            self._groups.count(state, sign)
        if ours and state.bind_id:
            self.queued_binds += sign * state.bind_queued
            include(self.assumed, state.pod.uid, sign)

    def _pod_lost(self, state: PodState) -> None:
        workload = self.workloads.of_pod.get(state.pod.uid)
        running = workload is not None and phase_of(workload) == RUNNING and state.pod.uid in workload.members
        if workload is not None and running and state.node and not state.ending_id:
            self._handover.keep_room_of(workload, state)

    def _group_changed(self, ref: GroupRef) -> None:
        self._changes.group(ref)
        if ref.dialect is WORKLOAD:
            for each in self.workloads.gangs_of(ref.object_key):
                self._changes.group(each)

    def _reservation_changed(self, old: Reservation | None, new: Reservation | None) -> None:
        self._residents.count(occupant_of(old), True, -1)
        self._residents.count(occupant_of(new), True, 1)
        self.workloads.reservation_changed(old, new)

    def timers_started(self, timers: list[Timer]) -> None:
        for timer in timers:
            if timer.key in self.world.pods.by_uid:
                self._stuck.set(timer.key, timer.due_ms)

    def cluster_went_back(self) -> None:
        """Each gang is then read afresh from its pods and placeholders, as in a new log."""
        for reservation in self.world.reservations:
            self.world.reservations.put(ended(reservation))
        for workload in list(self.workloads.gangs.values()):
            for request in list(workload.requests.values()):
                if request.expires_ms is not None:
                    self.workloads.put_request(request.key, None)
            self.workloads.put_record(workload.key, workload.record and replace(workload.record, gang=None))

    def snapshot(self) -> Iterator[StateRecord]:
        yield from super().snapshot()
        yield from self.workloads.records()
        yield from self.history.records()

    def restore(self, record: StateRecord) -> None:
        if isinstance(record, WorkloadRecord):
            self.workloads.restore(record)
            return
        if isinstance(record, PastUse):
            self.history.restore(record)
            return
        super().restore(record)
        if isinstance(record, Timer):
            self.timers_started([record])

    def steps_worked(self) -> int:
        """Only the difference between two readings means anything."""
        return self._budget.used()

    def reserved_pods(self) -> dict[str, Reserved]:
        """By UID, the pods that at their last try would have started but for another job's booking."""
        held = (entry for entry in self._queue.entries.values() if entry.reserved)
        return {ticket[2]: entry.reserved for entry in held for ticket in entry.tickets if entry.reserved}

    def gauges(self) -> dict[tuple[str, str], float]:
        states = self.world.pods.by_uid
        pending = Counter(
            "SchedulingGated" if states[uid].pod.spec.gates else states[uid].reported_reason or "New"
            for workload in self.workloads.by_key.values()
            for uid in workload.unplaced
            if not states[uid].leaving
        )
        oldest_ms = min((states[uid].bound_ms for uid in self.assumed), default=self.world.now_ms)
        reasons = ("New", "SchedulingGated", "SchedulingSkipped", "Unschedulable")
        return {
            **{("pending_pods", reason): pending[reason] for reason in reasons},
            ("assumed_pods", ""): len(self.assumed),
            ("oldest_assumption_seconds", ""): max(0, self.world.now_ms - oldest_ms) / 1000,
            ("nodes", ""): self.world.cluster.nodes.count,
            ("pods", ""): len(states),
        }
