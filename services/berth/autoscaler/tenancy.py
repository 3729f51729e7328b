"""The scheduler's own account of workloads, queues and residents, kept up from its commands."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.notes import Reservation
from berth.model.state import PodState
from berth.placement.hosts import Occupant
from berth.planner.planner import Planner
from berth.planner.quota import Ledger
from berth.policy.queues import queue_tree
from berth.scheduler.occupancy import Residents
from berth.scheduler.workloads import Changes, WorkloadRecord, Workloads
from berth.state.reservations import ended, occupant_of
from berth.state.world import World


class Tenancy:
    def __init__(self, world: World) -> None:
        self._world = world
        self._changes = Changes()
        self._ledger = Ledger(world, queue_tree(world.config))
        self.workloads = Workloads(world, self._ledger, self._changes)
        self._residents = Residents(world, self.workloads)
        for state in world.pods.by_uid.values():
            self.pod_changed(None, state, None, world.cluster.occupants.get(state.pod.uid))
        for reservation in world.reservations:
            self.reservation_changed(None, reservation)

    def planner(self) -> Planner:
        """For one pass."""
        # A namespace's annotations may have changed its queue's limits.
        for leaf in dict.fromkeys(each.queue for each in self.workloads.by_key.values() if each.queue):
            self._ledger.refresh(leaf)
        return Planner(self._world, self._ledger, self._residents)

    def pod_changed(
        self, old: PodState | None, new: PodState | None, before: Occupant | None, after: Occupant | None
    ) -> None:
        if (state := new or old) is None:
            return
        uid, ours = state.pod.uid, self.workloads.of_pod
        if old is not None:
            self._residents.count(before, uid in ours, -1, not old.node)
        self.workloads.pod_changed(old, new, uid, after)
        if new is not None:
            self._residents.count(after, uid in ours, 1, not new.node)

    def reservation_changed(self, old: Reservation | None, new: Reservation | None) -> None:
        self._residents.count(occupant_of(old), True, -1)
        self._residents.count(occupant_of(new), True, 1)
        self.workloads.reservation_changed(old, new)

    def records(self) -> Iterator[WorkloadRecord]:
        return self.workloads.records()

    def forget_gangs(self) -> None:
        for reservation in self._world.reservations:
            self._world.reservations.put(ended(reservation))
        for workload in list(self.workloads.gangs.values()):
            self.workloads.put_record(workload.key, workload.record and replace(workload.record, gang=None))

    def forget_changes(self) -> None:
        """They are noted for the scheduler's queue, which is not here to take them."""
        changed, cluster = self._changes, self._world.cluster
        for pending in (
            changed.pods,
            changed.workloads,
            changed.groups,
            changed.promises,
            self._ledger.relieved,
            self._ledger.stirred,
            self._ledger.charged,
        ):
            pending.clear()
        cluster.freed, cluster.filled = {}, {}
