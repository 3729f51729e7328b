"""A gang's turn: all its placeholders if they fit, and part of them only if no rival is ahead."""

from berth.model import applications
from berth.model.commands import GANG_PLAN, Bind, DeletePlaceholder
from berth.model.state import PodState
from berth.placement import changes
from berth.policy.applications import task_group_name
from berth.scheduler.backlog import Backlog
from berth.scheduler.gangs.members import forming_until, placeholders_wanted
from berth.scheduler.gangs.planning import hardest_first, plan_preemption, plan_whole
from berth.scheduler.gangs.upkeep import start_timer
from berth.scheduler.holds import hold, holds_are_sound, quota_obstacle, release_hold
from berth.scheduler.ledger import Queue, demand_of
from berth.scheduler.lines import Line, gang_line_key
from berth.scheduler.preemption import Preemptor
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox


class Reservations:
    def __init__(self, roster: Roster, backlog: Backlog, preemptor: Preemptor) -> None:
        self._roster = roster
        self._world = roster.world
        self._backlog = backlog
        self._preemptor = preemptor
        # Waiting gangs that share a node or a capped queue with one that is ahead of them.
        self._outranked: set[str] = set()

    def rank_rivals(self, outbox: Outbox) -> None:
        """Works out who may hold part of a reservation, and makes any other holder let go."""
        claimed_nodes = self._world.cluster.nodes.nowhere()
        claimed_queues: set[Queue] = set()
        outranked = set()
        for app in sorted(self._roster.reserving.values(), key=_seniority):
            placeholders = self._roster.live(app.placeholders)
            nodes = self._world.cluster.nodes.nowhere()
            for state in {task_group_name(state.pod): state for state in placeholders}.values():
                nodes |= self._world.fit(state.pod).big_enough()
            queues = set(app.queue.capped() if app.queue else ())
            if (nodes & claimed_nodes).any() or queues & claimed_queues:
                outranked.add(app.key)
            if self._is_waiting(app, placeholders):
                if app.key in outranked:
                    self._let_go(outbox, app, placeholders)
                claimed_nodes |= nodes
                claimed_queues |= queues
        for key in outranked ^ self._outranked:
            app_now = self._roster.apps.get(key)
            if app_now and (line := self._backlog.lines.get(gang_line_key(app_now))):
                self._backlog.parking.activate(line)
        self._outranked = outranked

    def first_forming(self, now_ms: int) -> tuple[int, int, int] | None:
        """The place in the order of the first gang whose placeholders are on their way."""
        forming = (app for app in self._roster.reserving.values() if forming_until(app) > now_ms)
        return min(map(_seniority, forming), default=None)

    def why_not_held(self, app: App) -> str:
        if app.key in self._outranked:
            return (
                f"gang {app.key} does not fit as a whole, and a gang ahead of it has first claim on the room."
            )
        return f"gang {app.key} is waiting for its other placeholders."

    def take_turn(self, outbox: Outbox, line: Line) -> None:
        app, world, decided = line.app, self._world, len(outbox.decisions)
        placeholders = self._roster.live(app.placeholders)
        waiting = [state for state in placeholders if not state.node]
        complete = len(placeholders) >= placeholders_wanted(app.gang)
        if waiting and complete and len(waiting) == len(line.tickets):
            self._reserve(outbox, line, waiting)
        elif self._is_running(app):
            self._bind_what_fits(outbox, app, [world.pods.by_uid[uid] for _, _, uid in line.tickets])
        if len(outbox.decisions) == decided:
            self._backlog.parking.park(line, changes.ANY, world.cluster.version)

    def is_forming(self, app: App) -> bool:
        """Whether placeholders are still to come, so that it is too early to say that it does not fit."""
        return len(self._roster.live(app.placeholders)) < placeholders_wanted(app.gang)

    def _reserve(self, outbox: Outbox, line: Line, waiting: list[PodState]) -> None:
        app, world = line.app, self._world
        groups = hardest_first(world, waiting)
        waiting = [state for group in groups for state in group]
        if not quota_obstacle(app, waiting) and (seats := plan_whole(world, groups)):
            for state, node in seats:
                self._bind(outbox, app, state, node)
        elif nominees := [state for state in waiting if state.held_node]:
            if len(nominees) == len(waiting) and holds_are_sound(self._roster, app, nominees, line.priority):
                self._bind_what_fits(outbox, app, nominees)
            else:
                for state in nominees:
                    release_hold(outbox, state, f"the room held for gang {app.key} no longer suits it")
        elif plans := plan_preemption(world, self._preemptor, app, waiting, outbox.now_ms):
            for state, plan in plans:
                self._preemptor.clear_way(outbox, plan, state)
                hold(outbox, state, plan.node, f"gang {app.key} does not fit as a whole.")
        else:
            if app.key not in self._outranked:
                self._bind_what_fits(outbox, app, waiting)
            self._await_reclaim(outbox, line, waiting)

    def _await_reclaim(self, outbox: Outbox, line: Line, waiting: list[PodState]) -> None:
        demand = demand_of(waiting)
        reclaim_at = self._preemptor.reclaim_at(line.app, demand, line.seniority()[0])
        if reclaim_at is not None and reclaim_at > outbox.now_ms:
            self._backlog.reclaims.set(line.head, reclaim_at)

    def _bind_what_fits(self, outbox: Outbox, app: App, waiting: list[PodState]) -> None:
        stuck = set()
        for state in waiting:
            if (kind := (task_group_name(state.pod), state.held_node)) in stuck:
                continue
            with self._world.judging(state.pod) as fit:
                held = state.held_node if fit.admits(state.held_node) else None
                node = held if state.held_node else fit.best()
            if node is None or quota_obstacle(app, [state]):
                stuck.add(kind)
            else:
                self._bind(outbox, app, state, node)

    def _bind(self, outbox: Outbox, app: App, state: PodState, node: str) -> None:
        start_timer(outbox, app)
        outbox.about(state.pod, Bind, node=node, placeholder=True, reason=GANG_PLAN)

    def _let_go(self, outbox: Outbox, app: App, placeholders: list[PodState]) -> None:
        bound = [state for state in placeholders if state.node and state.retry_ms <= outbox.now_ms]
        for state in bound:
            outbox.about(state.pod, DeletePlaceholder, reason="Displaced")
        for state in placeholders:
            if state.held_node:
                release_hold(outbox, state, f"a gang ahead of {app.key} has first claim on the room")
        if bound:
            outbox.add(app.with_gang(deadline_ms=None))

    def _is_waiting(self, app: App, placeholders: list[PodState]) -> bool:
        """A gang that may not even start blocks nobody, nor does one that has room held for the whole."""
        if app.start_obstacle():
            return False
        return sum(bool(state.node or state.held_node) for state in placeholders) < placeholders_wanted(
            app.gang
        )

    @staticmethod
    def _is_running(app: App) -> bool:
        return app.gang is not None and app.gang.phase == applications.RUNNING


def _seniority(app: App) -> tuple[int, int, int]:
    record, gang = app.record, app.gang
    return (-gang.priority, record.created_ms, record.arrival) if record and gang else (0, 0, 0)
