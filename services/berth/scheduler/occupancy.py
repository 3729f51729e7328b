"""The scheduler's pods and reservations as the planner's residents."""

from collections.abc import Collection, Iterable, Set
from weakref import WeakKeyDictionary

from berth.model.state import PodState
from berth.placement.hosts import Occupant
from berth.placement.lru import Lru
from berth.planner.holders import Holders
from berth.planner.quota import Priorities, Queue
from berth.planner.residents import Kind, Resident, RunningGang
from berth.planner.stakes import NOBODY, Stakes
from berth.policy.applications import role_of
from berth.policy.gangs import goes_whole
from berth.policy.ownership import is_ignored
from berth.scheduler.timers import Timers
from berth.scheduler.workloads import Keys, Workload, Workloads, include
from berth.state.stuck import is_stuck, stuck_timer
from berth.state.world import World

_INDEXED_QUEUES = 16


class Residents:
    """Implements `Occupancy`."""

    def __init__(self, world: World, workloads: Workloads) -> None:
        self._world = world
        self._workloads = workloads
        self._foreign_pods = world.config.preemption.foreign_pods
        self._min_runtime_ms = int(1000 * world.config.preemption.min_runtime_seconds)
        # When each pod that has just started ceases to be safe from preemption.
        self.safe = Timers()
        self._priorities = Priorities()
        self._nominees: Keys = {}
        self._foreign_nominees: dict[str, Occupant] = {}
        self._expiries = 0
        self._gangs: WeakKeyDictionary[Workload, RunningGang] = WeakKeyDictionary()
        self._regrouped: set[str] = set()
        self._holders: Lru[Queue, Holders] = Lru(_INDEXED_QUEUES)
        # For each of those, the UIDs of the occupants that have changed since it was read.
        self._unread: dict[Queue, set[str]] = {}
        self.stakes = Stakes(world, self)

    def count(self, occupant: Occupant | None, ours: bool, sign: int, nominee: bool = False) -> None:
        if occupant is None:
            return
        if self._unread:
            self._mark((occupant.pod.uid,))
        if ours or self._foreign_pods:
            self._priorities.count(occupant.pod.spec.priority, sign)
        if nominee:
            include(self._nominees, occupant.pod.uid, sign)
        if nominee and not ours and sign > 0:
            self._foreign_nominees[occupant.pod.uid] = occupant
        elif nominee and not ours:
            del self._foreign_nominees[occupant.pod.uid]

    def follow_start(self, uid: str, state: PodState | None) -> None:
        if not self._min_runtime_ms:
            return
        if state is None or not state.node:
            self.safe.set(uid, None)
        elif (due_ms := state.bound_ms + self._min_runtime_ms) > self._world.now_ms or uid in self.safe:
            self.safe.set(uid, due_ms)

    def leaf_of(self, uid: str) -> Queue | None:
        workload = self._workloads.of_pod.get(uid)
        return workload.queue.ancestry[0] if workload and workload.queue else None

    def safe_until(self) -> Iterable[int]:
        return self.safe.times()

    def time_passed(self) -> None:
        """A pod has become stuck, or may now be tried as a victim."""
        self._expiries += 1

    @property
    def epoch(self) -> object:
        return self._expiries, self._world.budgets.coverage, self._workloads.records_version

    def resident(self, uid: str, now_ms: int | None) -> Resident | None:
        occupant = self._world.cluster.occupants.get(uid)
        return None if occupant is None else self._resident(uid, occupant, now_ms)

    def _resident(self, uid: str, occupant: Occupant, now_ms: int | None) -> Resident | None:
        world, workload, state = (
            self._world,
            self._workloads.of_pod.get(uid),
            self._world.pods.by_uid.get(uid),
        )
        if state is None:
            if (reservation := world.reservations.get(uid)) is None:
                return None
            queue = self._workloads.by_key[reservation.workload].queue
            return Resident(occupant.pod, occupant, Kind.RESERVATION, queue, reservation.workload)
        if (kind := self._kind(state, workload, now_ms)) is None:
            return None
        pod, safe_ms = state.pod, state.retry_ms if kind >= Kind.PLACEHOLDER else 0
        if kind is Kind.WORKING and self._min_runtime_ms:
            safe_ms = max(safe_ms, state.bound_ms + self._min_runtime_ms)
        if now_ms is not None and safe_ms and safe_ms > now_ms:
            return None
        # A pod that is only assumed is the youngest of all.
        started_ms = pod.started_ms or (state.bound_ms if pod.node else 2**62)
        if workload is None:
            return Resident(pod, occupant, kind, None, "", None, "", started_ms, state.arrival, safe_ms)
        gang, role = None, role_of(pod) if workload.spec.roles else ""
        if workload.spec.roles and kind is Kind.WORKING and role in (found := self._gang(workload)).surplus:
            gang = found
        return Resident(
            pod, occupant, kind, workload.queue, workload.key, gang, role, started_ms, state.arrival, safe_ms
        )

    def lowest_priority(self) -> int:
        return self._priorities.lowest(NOBODY)

    def regrouped_nodes(self) -> Iterable[str]:
        self._follow_gangs()
        nodes, self._regrouped = self._regrouped, set()
        return nodes

    def holders(self, queue: Queue, now_ms: int) -> Holders:
        self._follow_gangs()
        holders, changed = self._holders.get(queue), self._unread.get(queue)
        if holders is None or changed is None or not holders.since_ms <= now_ms < holders.until_ms:
            holders, changed = Holders(now_ms), queue.occupants
            if (dropped := self._holders.put(queue, holders)) is not None:
                self._unread.pop(dropped, None)
        for uid in changed:
            holders.put(uid, self._holder(uid, holders, now_ms) if uid in queue.occupants else None)
        self._unread[queue] = set()
        return holders

    def _holder(self, uid: str, holders: Holders, now_ms: int) -> Resident | None:
        room = self._world.reservations.get(uid)
        workload = self._workloads.by_key[room.workload] if room else self._workloads.of_pod[uid]
        occupant, state = workload.charges[uid][0], self._world.pods.by_uid.get(uid)
        if state is not None and state.pod.terminating:
            stuck_ms = (self._world.timers.get(uid) or stuck_timer(state.pod, now_ms)).due_ms or 0
            if stuck_ms <= now_ms:
                holders.since_ms = max(holders.since_ms, stuck_ms)
                return None
            holders.until_ms = min(holders.until_ms, stuck_ms)
        return self._resident(uid, occupant, None)

    def _mark(self, uids: Collection[str]) -> None:
        for queue, unread in list(self._unread.items()):
            unread.update(uids)
            # By now it is cheaper to begin again, if it is ever asked for.
            if len(unread) > 2 * len(queue.occupants) + 64:
                del self._unread[queue]

    def charged_to(self, queues: Set[Queue]) -> Iterable[str]:
        return sorted({uid for queue in queues for uid in queue.occupants})

    def nominees(self) -> Iterable[str]:
        return self._nominees

    def foreign_nominees(self) -> Collection[Occupant]:
        return self._foreign_nominees.values()

    def _kind(self, state: PodState, workload: Workload | None, now_ms: int | None) -> Kind | None:
        pod = state.pod
        if workload is None and not (self._foreign_pods and state.node and not is_ignored(pod)):
            return None
        # A member that is taking its placeholder's place keeps it, whatever the priorities.
        if state.partner_uid and not pod.node:
            return None
        if not state.node:
            return Kind.NOMINEE
        if state.leaving:
            stuck = now_ms is not None and is_stuck(self._world.timers, pod, now_ms)
            return None if stuck else Kind.LEAVING
        if pod.static or pod.namespace in self._world.config.sink.protected_namespaces:
            return None
        return Kind.PLACEHOLDER if workload is not None and pod.uid in workload.placeholders else Kind.WORKING

    def _follow_gangs(self) -> None:
        changed, pods = self._workloads.changed_gangs, self._world.pods.by_uid
        while changed:
            workload, _ = changed.popitem()
            old = self._gangs.pop(workload, None)
            new = self._running(workload) if workload.spec.roles else None
            if _outline(old) != _outline(new):
                self._regrouped.update(pods[uid].node for uid in workload.members)
            if self._unread:
                self._mark(workload.charges)
            if new is not None:
                self._gangs[workload] = new

    def _gang(self, workload: Workload) -> RunningGang:
        self._follow_gangs()
        if workload not in self._gangs:
            self._gangs[workload] = self._running(workload)
        return self._gangs[workload]

    def _running(self, workload: Workload) -> RunningGang:
        running = {role: workload.running.get(role.name, {}) for role in workload.spec.roles}
        members = self._workloads.states(uid for uids in running.values() for uid in uids)
        return RunningGang(
            workload.key,
            tuple(state.pod.uid for state in members),
            {role.name: max(0, len(uids) - role.minimum) for role, uids in running.items()},
            goes_whole(workload.spec, (state.pod for state in members)),
        )


def _outline(gang: RunningGang | None) -> object:
    return gang and (len(gang.members), gang.surplus)
