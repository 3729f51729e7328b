"""One turn for the first pod of a line: bind it, preempt for it, or park the line."""

from berth.model.commands import BEST_SCORE, NOMINATED, REPLACES_PLACEHOLDER, Bind
from berth.model.state import PodState
from berth.placement import changes
from berth.placement.fit import Fit
from berth.placement.verdicts import summary
from berth.scheduler.backlog import Backlog
from berth.scheduler.holds import hold, holds_are_sound, quota_obstacle, release_hold
from berth.scheduler.ledger import demand_of
from berth.scheduler.lines import HELD, Line
from berth.scheduler.preemption import Preemptor
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox


class Placer:
    def __init__(self, roster: Roster, backlog: Backlog, preemptor: Preemptor) -> None:
        self._roster = roster
        self._world = roster.world
        self._backlog = backlog
        self._preemptor = preemptor

    def take_turn(self, outbox: Outbox, line: Line) -> bool:
        """Returns whether the line moved."""
        state = self._world.pods.by_uid[line.head]
        if line.kind == HELD:
            return self._claim_held_room(outbox, line, state)
        pod, app = state.pod, self._roster.app_of[state.pod.uid]
        fit = self._world.fit_for(state)
        obstacle = quota_obstacle(app, [state])
        over_quota = bool(obstacle)
        if not over_quota and (node := fit.best()) is not None:
            outbox.about(pod, Bind, node=node, volumes=fit.volumes(node))
            return True
        demand = demand_of([state])
        asker = self._preemptor.asker(fit, app, line.priority, demand, pod.created_ms, outbox.now_ms)
        if asker is not None and (plan := self._preemptor.plan(asker)) is not None:
            message = f"{obstacle}." if over_quota else summary(fit, self._world.cluster.nodes)
            self._preemptor.clear_way(outbox, plan, state)
            hold(outbox, state, plan.node, message)
            return True
        reclaim_at = self._preemptor.reclaim_at(app, demand, pod.created_ms)
        if reclaim_at is not None and reclaim_at > outbox.now_ms:
            self._backlog.reclaims.set(pod.uid, reclaim_at)
        self._park(line, fit, app, over_quota, preempts=asker is not None, reclaims=reclaim_at is not None)
        return False

    def _park(
        self, line: Line, fit: Fit, app: App, over_quota: bool, *, preempts: bool, reclaims: bool
    ) -> None:
        parking, version = self._backlog.parking, self._world.cluster.version
        wake_on = fit.wake_on
        guaranteed = app.queue is not None and any(queue.spec.guaranteed for queue in app.queue.lineage)
        if wake_on == changes.NODES:
            parking.park(line, wake_on, version)
        elif reclaims or (preempts and (app.queue or self._world.config.preemption.never_break_budgets)):
            # Who may be taken depends on what other queues use, and on others' victims.
            parking.park(line, changes.ANY, version)
        elif over_quota and app.queue is not None:
            # A fall in a guaranteed queue's use can entitle it to reclaim.
            watched = [*app.queue.capped(), *(queue for queue in app.queue.lineage if queue.spec.guaranteed)]
            parking.park_for_quota(line, list(dict.fromkeys(watched)))
        elif preempts or guaranteed or fit.roomy().any():
            parking.park(line, wake_on | changes.VICTIMS, version)
        else:
            parking.park_for_room(line, fit.needs)

    def _claim_held_room(self, outbox: Outbox, line: Line, state: PodState) -> bool:
        pod, is_member = state.pod, bool(state.partner_uid)
        cluster, fit = self._world.cluster, self._world.fit_for(state)
        # Where only room matters, an unchanged node gives the same answers, and the rest is one look-up.
        plain = line.queue is None and fit.only_needs_room
        stamp = cluster.nodes.hosts[state.held_node].stamp if plain else -1
        unchanged = plain and line.tried_at >= 0 and line.host_stamp == stamp
        if unchanged and fit.best() is None:
            line.tried_at = cluster.version
            return False
        line.host_stamp = stamp
        # A member's quota was its placeholder's.
        if is_member or not quota_obstacle(line.app, [state]):
            with self._world.judging(pod) as fit:
                node = state.held_node if fit.admits(state.held_node) else fit.best()
                volumes = () if node is None else fit.volumes(node)
            if node is not None:
                reason = REPLACES_PLACEHOLDER if is_member else NOMINATED
                reason = reason if node == state.held_node else BEST_SCORE
                outbox.about(pod, Bind, node=node, reason=reason, volumes=volumes)
                return True
        if not holds_are_sound(self._roster, line.app, [state], line.priority):
            release_hold(outbox, state, f"the room held on {state.held_node} no longer suits the pod")
            return True
        self._backlog.parking.park(line, changes.ANY, self._world.cluster.version)
        return False
