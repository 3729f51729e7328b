"""Files each pod that is ready to be tried into its line."""

from collections.abc import Hashable

from berth.model.state import PodState
from berth.placement import changes
from berth.placement.fit import shape_of
from berth.scheduler.gangs.members import waits_for_gang
from berth.scheduler.ledger import Queue
from berth.scheduler.lines import GANG, HELD, PLAIN, Line, Report, Ticket, gang_line_key, ticket_of
from berth.scheduler.parking import Parking
from berth.scheduler.roster import App, Roster
from berth.scheduler.timers import Timers


class Backlog:
    def __init__(self, roster: Roster) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.under: dict[Queue, dict[Line, None]] = {}
        self.parking = Parking()
        self.retries = Timers()
        # When a line's first pod will have waited long enough to reclaim.
        self.reclaims = Timers()
        # Lines that may have pods whose report is missing or wrong.
        self.unreported: dict[Line, None] = {}
        self._filed: dict[str, tuple[Line, Ticket, Report]] = {}
        self._roster = roster
        self._limits_version = -1

    def expire_timers(self, now_ms: int) -> None:
        roster = self._roster
        for uid in self.retries.expired(now_ms):
            roster.stale[uid] = None
            roster.world.cluster.note(changes.VICTIMS)
            if uid in roster.app_of:
                roster.untended[roster.app_of[uid].key] = None
        for uid in self.reclaims.expired(now_ms):
            if uid in self._filed:
                self.parking.activate(self._filed[uid][0])

    def refile(self, now_ms: int) -> None:
        roster = self._roster
        stale, roster.stale = roster.stale, {}
        for uid in stale:
            state, app = roster.world.pods.by_uid.get(uid), roster.app_of.get(uid)
            backing_off = state is not None and state.retry_ms > now_ms
            if state is None or state.retry_ms:
                self.retries.set(uid, state.retry_ms if state and backing_off else None)
            place = None if state is None or app is None or backing_off else self._place_for(state, app)
            self._move(uid, state, app, place)

    def refresh_limits(self) -> None:
        roster = self._roster
        if roster.ledger.tree is not None and roster.world.cluster.changes & changes.NAMESPACES:
            for leaf in dict.fromkeys(app.queue for app in roster.apps.values() if app.queue):
                roster.ledger.refresh(leaf)

    def take_changes(self) -> None:
        """Wakes the lines that what has happened since the last call could help."""
        cluster, ledger = self._roster.world.cluster, self._roster.ledger
        if self._limits_version != ledger.limits_version:
            self._limits_version = ledger.limits_version
            self.wake_all()
        hosts = (cluster.nodes.hosts.get(name) for name in cluster.freed)
        lowest = min(self._roster.priorities, default=2**62)
        self.parking.wake(cluster.changes, [host.free for host in hosts if host], lowest)
        cluster.changes, cluster.freed = 0, {}

    def wake_all(self) -> None:
        for line in self.lines.values():
            self.parking.activate(line)
            self.unreported[line] = None
        for queue in self.under:
            queue.changed = True

    def _place_for(self, state: PodState, app: App) -> tuple[Hashable, int] | None:
        pod = state.pod
        if state.node or state.leaving or pod.spec.gates:
            return None
        if app.queue is None and self._roster.ledger.tree is not None:
            return None
        if pod.uid in app.placeholders:
            return (gang_line_key(app), GANG) if app.gang else None
        if state.partner_uid in self._roster.world.pods.by_uid:
            return None
        if state.held_node:
            return (pod.uid, app, app.queue), HELD
        if waits_for_gang(self._roster, app, state):
            return None
        return (shape_of(pod), app if app.queue or app.gang else None, app.queue), PLAIN

    def _move(
        self, uid: str, state: PodState | None, app: App | None, place: tuple[Hashable, int] | None
    ) -> None:
        old = self._filed.pop(uid, None)
        line = None
        if old is not None:
            old[0].remove(old[1], old[2])
        if state is not None and app is not None and place is not None:
            line = self.lines.get(place[0]) or self._open(*place, app, state)
            ticket, report = ticket_of(state), (state.reported_reason, state.reported_message)
            line.add(ticket, report)
            self._filed[uid] = (line, ticket, report)
            self.unreported[line] = None
            if line.queue is not None:
                line.queue.touch()
            # A newcomer behind the head changes nothing for a plain line.
            if line.kind != PLAIN or (line.head == uid and (old is None or old[:2] != (line, ticket))):
                self.parking.activate(line)
        if old is not None and old[0] is not line:
            self._after_departure(old[0], uid)

    def _open(self, key: Hashable, kind: int, app: App, state: PodState) -> Line:
        priority = app.gang.priority if kind == GANG and app.gang else state.pod.spec.priority
        line = self.lines[key] = Line(key, kind, app, priority)
        for queue in line.queue.lineage if line.queue else ():
            self.under.setdefault(queue, {})[line] = None
        self.parking.activate(line)
        return line

    def _after_departure(self, line: Line, uid: str) -> None:
        if awaited_reclaim := uid in self.reclaims:
            self.reclaims.set(uid, None)
        if line.queue is not None:
            line.queue.touch()
        if not line.reports:
            del self.lines[line.key]
            for queue in line.queue.lineage if line.queue else ():
                del self.under[queue][line]
                if not self.under[queue]:
                    del self.under[queue]
            self.parking.forget(line)
            self.unreported.pop(line, None)
        elif line.kind == GANG or awaited_reclaim:
            self.parking.activate(line)
