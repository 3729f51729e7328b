"""The scheduling queue: every pod that is ready to be tried, filed under its entry."""

from collections.abc import Hashable

from berth.model.state import PodState, ticket_of
from berth.planner.blocked import Blocked, Reserved
from berth.planner.jobs import Job
from berth.planner.quota import default_limit_ms
from berth.policy.run_times import stay_ms
from berth.scheduler.allowances import Allowances
from berth.scheduler.budget import take
from berth.scheduler.claims import ready_ms
from berth.scheduler.entries import Entry, EntryKind, Rank, Report, Ticket
from berth.scheduler.gangs.progress import plans_members, waits_for_gang
from berth.scheduler.order import Order
from berth.scheduler.pools import Kind
from berth.scheduler.roster import Roster
from berth.scheduler.timers import Timers
from berth.scheduler.topology import is_constrained, likeness
from berth.scheduler.wakeups import Wakeups
from berth.scheduler.workloads import Changes, Workload, Workloads
from berth.state.world import World

Filing = tuple[Hashable, EntryKind, Rank]


class SchedulingQueue:
    def __init__(self, world: World, workloads: Workloads, changes: Changes, order: Order) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.allowances = Allowances(world, order.ledger)
        self.order = order
        self.wakeups = Wakeups(order, world.cluster.watch_afresh())
        self.roster = Roster(world, order)
        # By UID: when a pod's back-off ends, and when the entry that it heads is worth another try.
        self.backoffs = Timers()
        self.retries = Timers()
        # By UID: when the entry that a pod heads will have waited long enough for a booking.
        self.ripening = Timers()
        # Entries that may have pods whose report is missing or wrong.
        self.unreported: dict[Entry, None] = {}
        self._filed: dict[str, tuple[Entry, Ticket, Report, int | None]] = {}
        self.gangs: dict[Workload, Entry] = {}
        self._opened = 0
        self._world = world
        self._workloads = workloads
        self._changes = changes
        # With queues, a workload must be given one first.
        self._queued = order.ledger.tree is not None

    def expire_timers(self, now_ms: int) -> bool:
        """Returns whether any pod's back-off has ended."""
        self.order.now_ms = now_ms
        self.wakeups.pass_time(now_ms)
        for uid in self.retries.expired(now_ms):
            if uid in self._filed:
                self.wakeups.retry(self._filed[uid][0])
        for _ in self.ripening.expired(now_ms):
            pass
        ended = list(self.backoffs.expired(now_ms))
        for uid in ended:
            self._changes.pods[uid] = None
            if workload := self._workloads.of_pod.get(uid):
                self._changes.workloads[workload.key] = None
        return bool(ended)

    def refile(self, now_ms: int, most: int | None = None) -> int:
        """Returns how many pods it has looked at."""
        changed = take(self._changes.pods, most)
        for uid in changed:
            state, workload = self._world.pods.by_uid.get(uid), self._workloads.of_pod.get(uid)
            has_claims = state is not None and state.pod.spec.resource_claims
            due_ms = 0 if state is None else ready_ms(state) if has_claims else state.retry_ms
            backing_off = due_ms > now_ms
            if due_ms or has_claims or state is None:
                self.backoffs.set(uid, due_ms if backing_off else None)
            filing = (
                None if state is None or workload is None or backing_off else self._filing(state, workload)
            )
            self._move(uid, state, workload, filing)
        while self._changes.started:
            for entry in self.allowances.of_workload.get(self._changes.started.popitem()[0], ()):
                self._touch(entry)
                self.wakeups.activate(entry)
        return len(changed)

    def park(self, entry: Entry, blocked: Blocked, now_ms: int, job: Job | None, kind: Kind | None) -> None:
        self.wakeups.park(entry, blocked, self._world.cluster.version, job, kind)
        self.retries.set(entry.head, blocked.retry_ms)
        entry.reserved = blocked.reason if isinstance(blocked.reason, Reserved) else None
        backfill = self._world.config.backfill
        ripe_ms = entry.seniority()[0] + int(1000 * backfill.after_seconds)
        if backfill.enabled and entry.bookable and ripe_ms > now_ms:
            self.ripening.set(entry.head, ripe_ms)

    def owed(self) -> int:
        """How many tries and reports are due, less one of each for every entry that there has been."""
        return self.wakeups.count_due(self._world.cluster.version) + len(self.unreported) - 2 * self._opened

    def entry_of(self, job_key: str) -> Entry | None:
        """That of a gang or a lone pod, if it waits for room."""
        if (filed := self._filed.get(job_key)) is not None:
            return filed[0] if filed[0].kind is EntryKind.PODS else None
        workload = self._workloads.by_key.get(job_key)
        return self.gangs.get(workload) if workload else None

    def wake_gang(self, workload: Workload) -> None:
        if entry := self.gangs.get(workload):
            self._touch(entry)
            self.wakeups.activate(entry)
            self.unreported[entry] = None

    def doubt_pods_of(self, workload: Workload) -> None:
        """A member that takes a placeholder's place has one filing, from when that has gone."""
        states = self._world.pods.by_uid
        for uid in workload.unplaced:
            if not (partner := states[uid].partner_uid) or not (partner in states or uid in self._filed):
                self._changes.pods[uid] = None

    def wake_all(self) -> None:
        for entry in self.entries.values():
            self.wakeups.activate(entry)
            self.unreported[entry] = None
        self.allowances.doubt_all()

    def _filing(self, state: PodState, workload: Workload) -> Filing | None:
        pod, queue = state.pod, workload.queue
        if state.node or state.leaving or pod.spec.gates or (queue is None and self._queued):
            return None
        if (
            workload.group
            and pod.uid not in workload.planned
            and waits_for_gang(workload, state, self._world)
        ):
            return None
        if pod.uid in workload.placeholders or (workload.spec.roles and plans_members(workload)):
            if not workload.spec.roles:
                return None
            rank = self._world.fit.plugins.rank(workload.spec.roles[0].template)
            return (workload, queue, rank), EntryKind.GANG, rank
        if state.partner_uid in self._world.pods.by_uid:
            return None
        rank = self._world.fit.plugins.rank(pod)
        if state.held_node or state.partner_uid:
            return (pod.uid, workload, queue, rank), EntryKind.NOMINEE, rank
        gang, daemon = workload.gang, pod.daemon
        if (gang or workload.declarers) and waits_for_gang(workload, state, self._world):
            return None
        shape = (
            likeness(self._world, workload, pod)
            if (pod.annotations or gang) and is_constrained(workload, pod)
            else self._world.fit.shape_of(pod)
        )
        key = (
            shape,
            workload if queue or gang else None,
            queue,
            rank,
            daemon,
            state.move_plans,
            state.moved_ms,
        )
        return key, EntryKind.DAEMONS if daemon else EntryKind.PODS, rank

    def _move(
        self, uid: str, state: PodState | None, workload: Workload | None, filing: Filing | None
    ) -> None:
        old = self._filed.pop(uid, None)
        entry = None
        if old is not None:
            old[0].remove(*old[1:])
        if state is not None and workload is not None and filing is not None:
            entry = self.entries.get(filing[0]) or self._open(Entry(*filing[:2], workload, filing[2]))
            ticket, report = ticket_of(state), (state.reported_reason, state.reported_message)
            stay = stay_ms(state.pod, default_limit_ms(entry.queue))
            entry.add(ticket, report, stay)
            self._filed[uid] = (entry, ticket, report, stay)
            self.unreported[entry] = None
            # A newcomer behind the head matters to lone pods only if it is shorter. A report never does.
            leads = entry.first is ticket or (stay is not None and entry.shortest == uid)
            if not entry.lone or old is None or (*old[:2], old[3]) != (entry, ticket, stay):
                self._touch(entry)
                if leads or not entry.lone:
                    self.wakeups.activate(entry)
        if old is not None and old[0] is not entry:
            self._after_departure(old[0], uid)

    def _touch(self, entry: Entry) -> None:
        entry.place = None
        self.order.touch(entry)
        self.roster.changed[entry] = None
        if entry.queue is not None:
            self.allowances.changed[entry] = None

    def _open(self, entry: Entry) -> Entry:
        self.entries[entry.key] = entry
        self._opened += 1
        if entry.kind is EntryKind.GANG:
            self.gangs[entry.workload] = entry
        if entry.queue is not None:
            self.allowances.of_workload.setdefault(entry.workload, {})[entry] = None
        self.wakeups.activate(entry)
        return entry

    def _after_departure(self, entry: Entry, uid: str) -> None:
        if had_timer := uid in self.retries or uid in self.ripening:
            self.retries.set(uid, None)
            self.ripening.set(uid, None)
        self._touch(entry)
        if entry.reports:
            if entry.kind is EntryKind.GANG or had_timer or entry.reserved:
                self.wakeups.activate(entry)
            return
        del self.entries[entry.key]
        if self.gangs.get(entry.workload) is entry:
            del self.gangs[entry.workload]
        if entry.queue is not None:
            self.allowances.remove(entry)
        self.wakeups.forget(entry)
        self.roster.remove(entry)
        self.unreported.pop(entry, None)
