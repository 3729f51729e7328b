"""Visits the workloads that need something other than a node: a queue, placeholders, a verdict."""

from berth.model.applications import RESERVING, RUNNING, WAITING
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.scheduler.admission import Admission
from berth.scheduler.budget import Budget
from berth.scheduler.gangs.controller import GangController
from berth.scheduler.gangs.progress import phase_of, places_left
from berth.scheduler.gangs.rivals import Rivals
from berth.scheduler.groups.controller import GroupController
from berth.scheduler.queue import SchedulingQueue
from berth.scheduler.timers import Timers
from berth.scheduler.topology import has_topology
from berth.scheduler.workloads import Changes, Keys, Workload, Workloads
from berth.state.decider import Outbox


class Reconciler:
    def __init__(
        self,
        cluster: Cluster,
        workloads: Workloads,
        changed: Changes,
        admission: Admission,
        gangs: GangController,
        groups: GroupController,
        rivals: Rivals,
        queue: SchedulingQueue,
        budget: Budget,
    ) -> None:
        self.timers = Timers()
        self._cluster = cluster
        self._workloads = workloads
        self._changed = changed
        self._admission = admission
        self._gangs = gangs
        self._groups = groups
        self._rivals = rivals
        self._queue = queue
        self._budget = budget
        # Gangs whose members wait for a place that suits, with the cluster's version at the last try.
        self._restless: dict[str, int] = {}
        # The gangs that such a change calls to be visited. It cannot matter to one that only runs.
        self._heeding: dict[int, Keys] = {
            changes.NODES: {},
            changes.ALL_NODES: {},
            changes.NAMESPACES: {},
        }
        # For a gang that could run, the count of altered nodes at which that is in doubt again.
        self._margins = Timers()

    def reconcile(self, outbox: Outbox) -> None:
        due, cluster = self._changed.workloads, self._cluster
        due.update(dict.fromkeys(self.timers.expired(outbox.now_ms)))
        due.update(dict.fromkeys(self._margins.expired(cluster.alterations)))
        for change, keys in self._heeding.items():
            due.update(keys if cluster.changes & change else {})
        for key in sorted(due.keys() | self._restless.keys()):
            if key not in due and self._restless[key] == cluster.version:
                continue
            if self._budget.ends(outbox):
                return
            self._restless.pop(key, None)
            for pending in (due, *self._heeding.values()):
                pending.pop(key, None)
            self._rivals.withdraw(key)
            self.timers.set(key, None)
            self._margins.set(key, None)
            if (workload := self._workloads.by_key.get(key)) is not None:
                self._visit(outbox, workload)
                pods = len(workload.members) + len(workload.placeholders) + len(workload.requests)
                self._budget.spend(500 + 60 * pods if workload.gang else 100)
        if not outbox.full:
            for workload in self._rivals.rank(outbox):
                self._queue.wake_gang(workload)

    def _visit(self, outbox: Outbox, workload: Workload) -> None:
        self._admission.identify(outbox, workload)
        planned = workload.planned
        if workload.group is not None:
            self.timers.set(workload.key, self._groups.visit(outbox, workload, workload.group))
        else:
            self._admission.admit(outbox, workload)
            if workload.gang is None and not workload.placeholders and not workload.reservations:
                return
            self.timers.set(workload.key, self._gangs.visit(outbox, workload))
        # Besides its record, only these can move its pods in the queue, however many wait.
        held_back, workload.holds_back = workload.holds_back, _holds_back(workload)
        if planned != workload.planned or held_back or workload.holds_back:
            self._queue.doubt_pods_of(workload)
        self._queue.wake_gang(workload)
        reserving = phase_of(workload) == RESERVING or workload.placeholders or workload.reservations
        if reserving or workload.unplaced:
            self._heeding[changes.NAMESPACES][workload.key] = None
        if workload.reservations or (workload.group is None and (reserving or workload.unplaced)):
            # One more node cannot make a gang hopeless.
            contender = None if workload.reservations else self._rivals.contenders.get(workload.key)
            self._heeding[changes.ALL_NODES if contender else changes.NODES][workload.key] = None
            if contender:
                self._margins.set(workload.key, self._cluster.alterations + contender.spare_nodes + 1)
        members_wait = workload.placeholders and not workload.members.keys().isdisjoint(workload.unplaced)
        if members_wait and workload.gang is not None and workload.gang.phase == RUNNING:
            self._restless[workload.key] = self._cluster.version


def _holds_back(workload: Workload) -> bool:
    """Whether it has started, and where its members wait still turns on its placeholders or fellows."""
    if phase_of(workload) in (WAITING, RESERVING):
        return False
    return bool(workload.placeholders or any(places_left(workload).values()) or has_topology(workload))
