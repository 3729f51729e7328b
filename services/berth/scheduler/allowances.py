"""Which waiting pods their queues have room for. Only those are worth buying nodes for."""

from collections.abc import Iterable
from heapq import heapify, heappop, heapreplace
from typing import Any

from berth.model.state import PodState
from berth.planner.blocked import QuotaReason
from berth.planner.quota import Amounts, Queue, add_to, demand_of
from berth.scheduler.entries import Allowance, Entry, EntryKind
from berth.scheduler.workloads import Workload
from berth.state.world import World


def share_out_quota(world: World, entries: Iterable[Entry]) -> dict[Entry, Allowance]:
    """Lets waiting pods count against their queues' limits in order, as if nodes would come."""
    heap = [(entry_order(entry), 0, entry) for entry in entries if entry.kind is not EntryKind.NOMINEE]
    heapify(heap)
    allowances: dict[Entry, Allowance] = {entry: ({}, None) for _, _, entry in heap}
    pretence = _Pretence()
    while heap:
        _, index, entry = heap[0]
        tickets = entry.tickets if entry.kind is EntryKind.GANG else [entry.tickets[index]]
        states = [world.pods.by_uid[uid] for _, _, uid in tickets]
        obstacle = pretence.admit(entry.workload, [state for state in states if not state.held_node])
        if obstacle:
            allowances[entry] = (allowances[entry][0], obstacle)
        else:
            allowances[entry][0].update(dict.fromkeys(state.pod.uid for state in states))
        if obstacle or entry.kind is EntryKind.GANG or index + 1 == len(entry.tickets):
            heappop(heap)
        else:
            heapreplace(heap, ((*entry_order(entry)[:-1], entry.tickets[index + 1]), index + 1, entry))
    return allowances


class _Pretence:
    """Use and running applications that queues would have besides their real ones."""

    def __init__(self) -> None:
        self._relief: dict[Queue, Amounts] = {}
        self._started: dict[Queue, set[Workload]] = {}

    def admit(self, workload: Workload, states: list[PodState]) -> QuotaReason | None:
        if workload.queue is None:
            return None
        demand = demand_of(states)
        starting = workload.starts and workload not in self._started.get(workload.queue, ())
        started = {queue: len(self._started.get(queue, ())) for queue in workload.queue.lineage}
        obstacle = workload.queue.over_max_applications(started) if starting else None
        if obstacle := obstacle or workload.queue.over_max(demand, self._relief):
            return obstacle
        for queue in workload.queue.lineage:
            add_to(self._relief.setdefault(queue, {}), demand, -1)
            if starting:
                self._started.setdefault(queue, set()).add(workload)
        return None


def entry_order(entry: Entry) -> tuple[Any, ...]:
    record = entry.workload.record if entry.workload.queue else None
    return (entry.rank, (record.created_ms, record.arrival) if record else (), entry.seniority())
