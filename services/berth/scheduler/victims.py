"""The fewest pods that must leave one node for another to fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from berth.model.state import PodState
from berth.placement.fit import Fit
from berth.placement.hosts import Host
from berth.placement.rules.resources import has_room
from berth.policy.applications import allows_preemption
from berth.scheduler.guarantees import apart_from, keeps_guarantee, may_reach, within_guarantee
from berth.scheduler.ledger import Amounts, Queue, add_to, demand_of, with_pod_slot
from berth.scheduler.roster import App, Roster


class Asker(NamedTuple):
    """A pod, or a gang as far as it has been planned, that wants room."""

    fit: Fit
    app: App
    priority: int
    demand: Amounts
    may_evict: bool
    # Whether it has waited long enough to win back its queue's guarantee.
    reclaiming: bool
    now_ms: int
    # Pods that earlier parts of the same gang have already made go.
    taken: tuple[PodState, ...] = ()


class Plan(NamedTuple):
    cost: tuple[int, ...]
    node: str
    # Victims, pods that are already leaving, and nominees that lose their hold.
    gone: tuple[PodState, ...]


def needs_evicting(state: PodState) -> bool:
    return bool(state.node) and not state.leaving


class VictimSearch:
    def __init__(self, roster: Roster, asker: Asker) -> None:
        self._roster = roster
        self._world = roster.world
        self._asker = asker
        self._only_room = asker.fit.only_needs_room
        # Whether the last plan depended on nothing but its node's occupants.
        self.local = True

    def plan(self, host: Host) -> Plan | None:
        self.local = self._only_room and self._roster.ledger.tree is None and not self._asker.taken
        states = (self._world.pods.by_uid.get(uid) for uid in host.occupants)
        candidates = sorted((s for s in states if s and self._may_take(s)), key=self._importance)
        if not candidates:
            return None
        if any(self._world.budgets.covering(state.pod) for state in candidates):
            self.local = False
        for pool in self._pools(candidates):
            if (gone := self._fewest(host, pool)) is not None:
                return Plan(self._cost(gone), host.name, tuple(gone))
        return None

    def _may_take(self, state: PodState) -> bool:
        asker, pod = self._asker, state.pod
        app = self._roster.app_of.get(pod.uid)
        if app is None or pod.spec.priority > asker.priority or (state.partner_uid and not state.pod.node):
            return False
        if app is asker.app and app.gang is not None:
            return False
        if needs_evicting(state):
            protected = pod.static or pod.namespace in self._world.config.sink.protected_namespaces
            self.local &= state.retry_ms <= asker.now_ms
            if protected or state.retry_ms > asker.now_ms:
                return False
        if state.node and not asker.may_evict:
            return False
        own, other = asker.app.queue, app.queue
        if own is None or other is None:
            return pod.spec.priority < asker.priority
        if state.node and not may_reach(own, other):
            return False
        if pod.spec.priority < asker.priority:
            return True
        # Two reclaimers would take an equal's hold from each other for ever.
        reclaimable = asker.reclaiming and bool(state.node) and not pod.daemon
        return reclaimable and within_guarantee(apart_from(own, other), asker.demand)

    def _importance(self, state: PodState) -> tuple[int, ...]:
        """Least first. Who is already leaving costs nothing, and a nominee next to nothing."""
        pod = state.pod
        return (
            (not state.leaving) + needs_evicting(state),
            self._in_gang(state),
            not allows_preemption(pod),
            pod.spec.priority,
            -_started_ms(state),
            -self._size(state),
            -state.arrival,
        )

    def _in_gang(self, state: PodState) -> bool:
        gang = self._roster.app_of[state.pod.uid].gang
        return gang is not None and gang.is_live

    def _size(self, state: PodState) -> int:
        requests = state.pod.spec.requests
        return sum(1000 * requests.get(resource, 0) // amount for resource, amount in self._asker.fit.needs)

    def _pools(self, candidates: list[PodState]) -> Iterator[list[PodState]]:
        """Sets of pods that may all go, in the order in which to spare them. Those within budget lead."""
        within = self._affordable(candidates, True)
        yield within[::-1]
        if len(within) == len(candidates):
            return
        largest_first = sorted(candidates, key=lambda state: -self._size(state))
        yield sorted(self._affordable(largest_first, True), key=self._importance, reverse=True)
        if not self._world.config.preemption.never_break_budgets:
            pool = self._affordable(candidates, False)[::-1]
            violators = self._violators(pool)
            yield sorted(pool, key=lambda state: state.pod.uid not in violators)

    def _affordable(self, candidates: list[PodState], within_budgets: bool) -> list[PodState]:
        if self.local:
            return candidates
        chosen: list[PodState] = []
        for state in candidates:
            if needs_evicting(state):
                if within_budgets and state.pod.uid in self._violators([*chosen, state]):
                    continue
                if not self._spares_guarantees(state, chosen):
                    continue
            chosen.append(state)
        return chosen

    def _violators(self, states: list[PodState]) -> set[str]:
        victims = (state.pod for state in (*self._asker.taken, *states) if needs_evicting(state))
        return {pod.uid for pod in self._world.budgets.violators(victims)}

    def _spares_guarantees(self, state: PodState, chosen: list[PodState]) -> bool:
        own, other = self._asker.app.queue, self._roster.app_of[state.pod.uid].queue
        if own is None or other is None or not self._roster.ledger.guarantees:
            return True
        taken = self._use_by_queue([s for s in (*self._asker.taken, *chosen) if not s.leaving])
        request = demand_of([state])
        return all(keeps_guarantee(queue, request, taken.get(queue, {})) for queue in apart_from(other, own))

    def _use_by_queue(self, states: list[PodState]) -> dict[Queue, Amounts]:
        use: dict[Queue, Amounts] = {}
        for state in states:
            leaf = self._roster.app_of[state.pod.uid].queue
            for queue in leaf.lineage if leaf else ():
                add_to(use.setdefault(queue, {}), demand_of([state]))
        return use

    def within_quota(self, gone: list[PodState]) -> bool:
        """A full parent queue can be why a child is short of its guarantee, so victims make quota too."""
        asker = self._asker
        if asker.app.queue is None or not asker.app.queue.over_max(asker.demand):
            return True
        return not asker.app.queue.over_max(asker.demand, self._use_by_queue([*asker.taken, *gone]))

    def _fewest(self, host: Host, pool: list[PodState]) -> list[PodState] | None:
        """Takes the whole pool away, then puts back each pod that the asker can live with."""
        with self._bench(host) as (set_present, fits):
            for state in pool:
                set_present(state, False)
            if not pool or not fits() or not self.within_quota(pool):
                return None
            gone: list[PodState] = []
            for index, state in enumerate(pool):
                set_present(state, True)
                if not fits() or not self.within_quota(gone + pool[index + 1 :]):
                    set_present(state, False)
                    gone.append(state)
            return gone

    @contextmanager
    def _bench(self, host: Host) -> Iterator[tuple[Callable[[PodState, bool], None], Callable[[], bool]]]:
        """A way to take occupants off the node and put them back, and to ask whether the pod then fits."""
        cluster, fit, occupants = self._world.cluster, self._asker.fit, dict(host.occupants)
        if self._only_room:
            free = dict(host.free)

            def recount(state: PodState, present: bool) -> None:
                add_to(free, with_pod_slot(occupants[state.pod.uid].requests), -1 if present else 1)

            yield recount, lambda: has_room(fit.needs, free)
            return

        def move(state: PodState, present: bool) -> None:
            cluster.set_occupant(state.pod.uid, occupants[state.pod.uid] if present else None)

        with cluster.overlay():
            yield move, lambda: fit.admits(host.name)

    def _cost(self, gone: list[PodState]) -> tuple[int, ...]:
        """kube-scheduler's order of preference, with gangs and pods that ask to be spared put last."""
        victims = [state for state in gone if needs_evicting(state)]
        if not victims:
            return (0, 0, 0, -(2**32), len(gone))
        top = max(state.pod.spec.priority for state in victims)
        return (
            0 if self.local else len(self._violators(victims) & {state.pod.uid for state in victims}),
            sum(map(self._in_gang, victims)),
            sum(not allows_preemption(state.pod) for state in victims),
            top,
            sum(state.pod.spec.priority + 2**31 for state in victims),
            len(victims),
            -min(_started_ms(state) for state in victims if state.pod.spec.priority == top),
        )


def _started_ms(state: PodState) -> int:
    """A pod that is only assumed is the youngest of all."""
    return state.pod.started_ms or (state.bound_ms if state.pod.node else 2**62)
