"""What Berth's pods used, waited and lost in a period, summed as the log is folded."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from berth.config.settings import Config
from berth.explain.witness import Witness
from berth.model.applications import Application
from berth.model.commands import PREEMPTION, Evict
from berth.model.events import Outcome
from berth.model.notes import Submitter
from berth.model.pods import Pod
from berth.model.quantities import CPU
from berth.model.records import Record, StateRecord
from berth.model.state import PodState
from berth.placement.hosts import drives_accelerators, is_accelerator
from berth.policy.command_rules import BY_PREEMPTION
from berth.policy.ownership import is_placeholder
from berth.policy.users import user_of
from berth.scheduler.workloads import Workload

_HOUR_MS = 3_600_000
# The name of the row that a stint counts in.
GROUPINGS: dict[str, Callable[["_Stint"], str]] = {
    "queue": lambda stint: stint.queue,
    "user": lambda stint: stint.user,
    "namespace": lambda stint: stint.pod.namespace,
}


class UsageRow(msgspec.Struct, rename="camel"):
    name: str
    gpu_hours: float = 0.0
    cpu_hours: float = 0.0
    pods_started: int = 0
    mean_wait_seconds: float = 0.0
    longest_wait_seconds: float = 0.0
    preemptions: int = 0
    pods_waiting: int = 0
    oldest_waiting_seconds: float = 0.0


class UsageReport(msgspec.Struct, rename="camel"):
    by: str
    from_ms: int
    to_ms: int
    rows: list[UsageRow]


class _Stint(NamedTuple):
    """A time in which a pod is on a node, with one size and in one queue."""

    pod: Pod
    queue: str
    user: str
    since_ms: int
    # How many accelerators its claims hold.
    claimed: int


class Accountant(Witness):
    def __init__(self, config: Config, by: str | None, from_ms: int) -> None:
        super().__init__(config)
        self._by = by or ("namespace" if self.ledger.tree is None else "queue")
        self._from_ms = from_ms
        self._rows: dict[str, UsageRow] = {}
        self._stints: dict[str, _Stint] = {}
        # By UID, the command that preempts the pod.
        self._preempted: dict[str, str] = {}

    def report(self, to_ms: int) -> UsageReport:
        """Closes the books."""
        for uid in list(self._stints):
            self._close(uid, to_ms)
        for workload in self.workloads.by_key.values():
            for state in self.workloads.live(workload.unplaced.keys() & workload.members.keys()):
                row = self._row(self._stint(state.pod, workload, to_ms))
                row.pods_waiting += 1
                row.oldest_waiting_seconds = max(
                    row.oldest_waiting_seconds, (to_ms - state.pod.created_ms) / 1000
                )
        return UsageReport(self._by, self._from_ms, to_ms, [self._rows[name] for name in sorted(self._rows)])

    def note_eviction(self, command: Evict) -> None:
        if command.reason == PREEMPTION and command.uid in self._stints:
            self._preempted[command.uid] = command.id

    def apply(self, record: Record) -> None:
        if isinstance(record, Evict):
            self.note_eviction(record)
        refused = record if isinstance(record, Outcome) and not record.applied else None
        if refused is not None and self._preempted.get(refused.target) == refused.command_id:
            del self._preempted[refused.target]
        super().apply(record)
        self._follow_queue(record)

    def restore(self, record: StateRecord) -> None:
        super().restore(record)
        self._follow_queue(record)
        # The command may have been trimmed, but the sink marks a victim that it deletes.
        if isinstance(record, PodState) and record.ending_id and record.pod.disruption == BY_PREEMPTION:
            self._preempted[record.pod.uid] = record.ending_id

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) is None:
            return
        at_ms = self.time_of(self.cause)
        stint, workload = self._close(pod.uid, at_ms), self.workloads.of_pod.get(pod.uid)
        if new is None:
            preempted = self._preempted.pop(pod.uid, None) and not is_placeholder(pod)
            if stint is not None and preempted and at_ms >= self._from_ms:
                self._row(stint).preemptions += 1
        elif new.node and workload is not None:
            stint = self._resumed(stint, new, at_ms) if stint else self._stint(new, workload, at_ms)
            self._stints[pod.uid] = stint
            if old is not None and not old.node and not is_placeholder(new) and at_ms >= self._from_ms:
                self._count_start(self._row(stint), max(0, at_ms - new.created_ms) / 1000)

    def _stint(self, pod: Pod, workload: Workload, since_ms: int) -> _Stint:
        """The user is the one whom limits charge, if any do. Placeholders name none, and are their gang's."""
        first = next(iter(workload.members), pod.uid) if is_placeholder(pod) else pod.uid
        named = user_of(self.world.pods.by_uid[first].pod).name
        user = workload.submitter.user if workload.submitter else named
        return _Stint(
            pod, workload.record.queue if workload.record else "", user, since_ms, self._claimed(pod)
        )

    def _resumed(self, stint: _Stint, pod: Pod, since_ms: int) -> _Stint:
        return stint._replace(pod=pod, since_ms=since_ms, claimed=self._claimed(pod))

    def _claimed(self, pod: Pod) -> int:
        held = self.world.cluster.devices.held_for(pod.uid) if pod.spec.resource_claims else ()
        return len({each.id for each in held if drives_accelerators(each.driver) and not each.admin_access})

    def _follow_queue(self, record: object) -> None:
        workload = (
            self.workloads.by_key.get(record.workload)
            if isinstance(record, Application | Submitter)
            else None
        )
        if workload is None or workload.record is None:
            return
        at_ms = self.time_of(self.cause)
        for uid in (*workload.members, *workload.placeholders):
            # One that is leaving may be of an earlier run, and stays in that run's queue.
            stint = self._stints.get(uid)
            if stint is None or (stint.queue and stint.pod.terminating):
                continue
            moved = self._stint(stint.pod, workload, stint.since_ms)
            if stint.queue not in ("", moved.queue) and self._close(uid, at_ms):
                moved = moved._replace(since_ms=at_ms)
            self._stints[uid] = moved

    def _close(self, uid: str, at_ms: int) -> _Stint | None:
        stint = self._stints.pop(uid, None)
        if stint is not None and (hours := (at_ms - max(stint.since_ms, self._from_ms)) / _HOUR_MS) > 0:
            row, requests = self._row(stint), stint.pod.spec.requests
            row.cpu_hours += hours * requests.get(CPU, 0) / 1000
            requested = sum(amount for name, amount in requests.items() if is_accelerator(name))
            row.gpu_hours += hours * (requested + stint.claimed)
        return stint

    def _row(self, stint: _Stint) -> UsageRow:
        name = GROUPINGS[self._by](stint)
        return self._rows.get(name) or self._rows.setdefault(name, UsageRow(name))

    @staticmethod
    def _count_start(row: UsageRow, wait_seconds: float) -> None:
        row.pods_started += 1
        row.mean_wait_seconds += (wait_seconds - row.mean_wait_seconds) / row.pods_started
        row.longest_wait_seconds = max(row.longest_wait_seconds, wait_seconds)
