"""Chooses the node to preempt on, and carries the choice out."""

from collections.abc import Iterable

import numpy as np

from berth.model.commands import PREEMPTION, Evict
from berth.model.state import PodState
from berth.placement.columns import Mask, Numbers
from berth.placement.fit import Fit
from berth.placement.lru import Lru
from berth.scheduler.guarantees import within_guarantee
from berth.scheduler.holds import release_hold
from berth.scheduler.ledger import Amounts
from berth.scheduler.roster import App, Roster
from berth.scheduler.victims import Asker, Plan, VictimSearch, needs_evicting
from berth.state.decider import Outbox

# Nodes are searched from the lowest priority up, until this many offer a plan that harms no budget or gang.
ENOUGH_PLANS = 100
_NOBODY = 2**62


class Preemptor:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._world = roster.world
        self._lowest: Numbers = np.zeros(0, np.int64)
        self._position = 0
        self._plans: Lru[object, dict[int, tuple[int, Plan | None]]] = Lru(16)

    def reclaim_at(self, app: App, demand: Amounts, created_ms: int) -> int | None:
        """When a demand may start to win back its queue's guarantee, or None if it is not within it."""
        if app.queue is None or not self._roster.ledger.guarantees:
            return None
        lineage = app.queue.lineage
        if not any(within_guarantee(lineage[:depth], demand) for depth in range(1, len(lineage))):
            return None
        return created_ms + app.queue.spec.preemption_delay_ms

    def asker(
        self, fit: Fit, app: App, priority: int, demand: Amounts, created_ms: int, now_ms: int
    ) -> Asker | None:
        """None if there is nobody that it could ask to leave."""
        tree = self._roster.ledger.tree
        enabled = self._world.config.preemption.enabled and (tree is None or tree.preemption_enabled)
        reclaim_at = self.reclaim_at(app, demand, created_ms)
        reclaiming = reclaim_at is not None and reclaim_at <= now_ms
        if not enabled or priority + reclaiming <= min(self._roster.priorities, default=_NOBODY):
            return None
        if app.start_obstacle():
            return None
        if not reclaiming and app.obstacle(demand):
            return None
        return Asker(fit, app, priority, demand, fit.pod.spec.may_preempt, reclaiming, now_ms)

    def within_quota(self, asker: Asker) -> bool:
        return VictimSearch(self._roster, asker).within_quota([])

    def plan(self, asker: Asker) -> Plan | None:
        nodes, search = self._world.cluster.nodes, VictimSearch(self._roster, asker)
        lowest = self._lowest_priorities()
        rows = np.flatnonzero(self._curable(asker.fit) & (lowest < asker.priority + asker.reclaiming))
        known = self._known_plans(asker)
        plans, harmless = [], 0
        for row in rows[np.lexsort((nodes.ranks()[rows], lowest[rows]))].tolist():
            host = nodes.at(row)
            stamp, plan = known.get(row, (-1, None))
            if stamp != host.stamp:
                plan = search.plan(host)
                if search.local:
                    known[row] = (host.stamp, plan)
            if plan is not None:
                plans.append(plan)
                harmless += not (plan.cost[0] or plan.cost[1])
                if harmless == ENOUGH_PLANS:
                    break
        return min(plans, key=lambda plan: (plan.cost, plan.node), default=None)

    def clear_way(self, outbox: Outbox, plan: Plan, preemptor: PodState) -> None:
        pod = preemptor.pod
        for state in plan.gone:
            if needs_evicting(state):
                outbox.about(
                    state.pod,
                    Evict,
                    node=plan.node,
                    reason=PREEMPTION,
                    message=f"Preempted by pod {pod.uid} ({pod.key}) on node {plan.node}",
                    respect_budgets=self._world.config.preemption.never_break_budgets,
                    preemptor_uid=pod.uid,
                    preemptor=pod.key,
                )
            elif not state.node:
                release_hold(outbox, state, f"the room held on {plan.node} went to {pod.key}")

    def _known_plans(self, asker: Asker) -> dict[int, tuple[int, Plan | None]]:
        if not asker.fit.only_needs_room or asker.taken or asker.app.gang or self._roster.ledger.tree:
            return {}
        gangs = self._roster.gangs_version
        key = (asker.fit.needs, asker.priority, asker.may_evict, self._world.budgets.coverage, gangs)
        known = self._plans.get(key)
        if known is None:
            known = {}
            self._plans.put(key, known)
        return known

    def _curable(self, fit: Fit) -> Mask:
        curable = fit.big_enough()
        if not fit.only_needs_room:
            for _, rejection in fit.rejections():
                if not rejection.eviction_helps:
                    curable &= ~rejection.nodes
        return curable

    def _lowest_priorities(self) -> Numbers:
        nodes = self._world.cluster.nodes
        rows: Iterable[int] | None = nodes.touched_since(self._position, nodes.capacity)
        if rows is None or len(self._lowest) != nodes.capacity:
            self._lowest, rows = np.full(nodes.capacity, _NOBODY), range(nodes.capacity)
        self._position = nodes.position
        for row in dict.fromkeys(rows):
            occupants = host.occupants.values() if (host := nodes.rows[row]) else ()
            self._lowest[row] = min((o.pod.spec.priority for o in occupants), default=_NOBODY)
        return self._lowest
