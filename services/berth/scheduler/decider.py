"""The scheduler's round: tend applications, give every line its turns, then say why the rest wait."""

from collections import Counter
from collections.abc import Iterator

from berth.config.settings import Config
from berth.model.applications import Application
from berth.model.commands import Bind
from berth.model.records import Record, StateRecord
from berth.model.rounds import SCHEDULER
from berth.model.state import PlaceholderRequest
from berth.placement import changes
from berth.scheduler import reporter
from berth.scheduler.attendant import Attendant
from berth.scheduler.backlog import Backlog
from berth.scheduler.gangs import records
from berth.scheduler.gangs.reservation import Reservations
from berth.scheduler.lines import GANG
from berth.scheduler.order import Turns
from berth.scheduler.placer import Placer
from berth.scheduler.preemption import Preemptor
from berth.scheduler.roster import Roster
from berth.state.decider import Outbox, WorldDecider

QUEUED_BIND_SECONDS = 2
# While binds are at their cap, the pods that fit nowhere are still reported this often.
REPORT_EVERY_MS = 10_000
# A message whose counts have drifted is rewritten this often, as kube-scheduler would retry the pod.
REWRITE_EVERY_MS = 300_000


class Scheduler(WorldDecider):
    service = SCHEDULER

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._build()

    def _build(self) -> None:
        self.roster = roster = Roster(self.world)
        self._backlog = backlog = Backlog(roster)
        preemptor = Preemptor(roster)
        self._attendant = Attendant(roster)
        self._placer = Placer(roster, backlog, preemptor)
        self._reservations = Reservations(roster, backlog, preemptor)
        self._reporter = reporter.Reporter(roster, backlog, self._reservations)
        self._bind_cap = max(1, int(self.world.config.sink.qps * QUEUED_BIND_SECONDS))
        self._next_round_ms: int | None = None

    def configure(self, config: Config) -> None:
        kept = list(self.roster.records())
        super().configure(config)
        self._build()
        for record in kept:
            self.roster.restore(record)

    def apply(self, record: Record) -> None:
        if type(record) is Bind:
            self.world.pods.ordered(record)
            return
        super().apply(record)
        records.apply(self.roster, record)

    def plan(self, outbox: Outbox) -> None:
        backlog, now_ms = self._backlog, outbox.now_ms
        backlog.expire_timers(now_ms)
        backlog.refresh_limits()
        self._attendant.visit_all(outbox)
        all_tried = False
        if not outbox.full:
            self._reservations.rank_rivals(outbox)
            all_tried = self._take_turns(outbox)
        rewrite = reporter.CAUSES if self.world.nodes_changed else reporter.KEEP
        if now_ms // REWRITE_EVERY_MS != self.decided_ms // REWRITE_EVERY_MS:
            rewrite = reporter.COUNTS
        report_due = now_ms // REPORT_EVERY_MS != self.decided_ms // REPORT_EVERY_MS
        if not outbox.full and (all_tried or report_due):
            self._reporter.report(outbox, rewrite, all_tried)
        self._attendant.warn(outbox)
        unfinished = outbox.full or (bool(outbox.decisions) and bool(self.roster.untended))
        self._next_round_ms = now_ms if unfinished else None

    def _take_turns(self, outbox: Outbox) -> bool:
        """Makes passes until one decides nothing. Returns False if it was cut short."""
        backlog, cluster = self._backlog, self.world.cluster
        # Pods behind a gang would otherwise take its room before its placeholders could ask for it.
        barrier = self._reservations.first_forming(outbox.now_ms)
        while True:
            backlog.refile(outbox.now_ms)
            backlog.take_changes()
            if self._must_stop(outbox):
                return False
            decided = len(outbox.decisions)
            turns = Turns((*backlog.parking.active, *backlog.parking.watchful), self.roster.ledger)
            while (line := turns.next()) is not None:
                moved = False
                if line.tried_at != cluster.version and not (barrier and line.is_behind(barrier)):
                    if line.kind == GANG:
                        self._reservations.take_turn(outbox, line)
                    else:
                        moved = self._placer.take_turn(outbox, line)
                    backlog.refile(outbox.now_ms)
                # Freed room may suit a line that this pass left out or has passed, so it starts over.
                if cluster.changes & changes.ROOM_FREED or self._must_stop(outbox):
                    break
                turns.finish(again=moved and bool(line.reports))
            if len(outbox.decisions) == decided:
                return barrier is None

    def _must_stop(self, outbox: Outbox) -> bool:
        return outbox.full or self.roster.queued_binds >= self._bind_cap

    def cluster_went_back(self) -> None:
        records.forget_gangs(self.roster)

    def forget_caches(self) -> None:
        self._backlog.wake_all()
        self.roster.untended.update(dict.fromkeys(self.roster.apps))

    def next_deadline(self) -> int | None:
        if self.world.producers.awaited:
            return self.world.lists_lapse_ms()
        timers = (self._backlog.retries, self._backlog.reclaims, self._attendant.timers)
        times = (self._next_round_ms, *(timer.earliest() for timer in timers))
        return min((time for time in times if time is not None), default=None)

    def snapshot(self) -> Iterator[StateRecord]:
        yield from super().snapshot()
        yield from self.roster.records()

    def restore(self, record: StateRecord) -> None:
        if isinstance(record, Application | PlaceholderRequest):
            self.roster.restore(record)
        else:
            super().restore(record)

    def gauges(self) -> dict[tuple[str, str], float]:
        pods, roster = self.world.pods.by_uid, self.roster
        pending = Counter(
            "SchedulingGated" if pods[uid].pod.spec.gates else pods[uid].reported_reason or "New"
            for app in roster.apps.values()
            for uid in app.unplaced
            if not pods[uid].leaving
        )
        oldest_ms = min((pods[uid].bound_ms for uid in roster.assumed), default=self.world.now_ms)
        reasons = ("New", "SchedulingGated", "SchedulingSkipped", "Unschedulable")
        return {
            **{("pending_pods", reason): pending[reason] for reason in reasons},
            ("assumed_pods", ""): len(roster.assumed),
            ("oldest_assumption_seconds", ""): max(0, self.world.now_ms - oldest_ms) / 1000,
            ("nodes", ""): self.world.cluster.nodes.count,
            ("pods", ""): len(pods),
        }
