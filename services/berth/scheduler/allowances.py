"""Which waiting pods their queues have room for. Only those are worth buying nodes for."""

from collections.abc import Iterable
from heapq import heapify, heappop, heapreplace
from typing import Any

from berth.model.state import PodState
from berth.scheduler.ledger import Amounts, Queue, add_to, demand_of
from berth.scheduler.lines import GANG, HELD, Allowance, Line
from berth.scheduler.roster import App
from berth.state.world import World


def share_out_quota(world: World, lines: Iterable[Line]) -> dict[Line, Allowance]:
    """Lets waiting pods count against their queues' limits in order, as if nodes would come."""
    heap = [(line_order(line), 0, line) for line in lines if line.kind != HELD]
    heapify(heap)
    allowances: dict[Line, Allowance] = {line: ({}, "") for _, _, line in heap}
    pretence = _Pretence()
    while heap:
        _, index, line = heap[0]
        tickets = line.tickets if line.kind == GANG else [line.tickets[index]]
        states = [world.pods.by_uid[uid] for _, _, uid in tickets]
        obstacle = pretence.admit(line.app, [state for state in states if not state.held_node])
        if obstacle:
            allowances[line] = (allowances[line][0], obstacle)
        else:
            allowances[line][0].update(dict.fromkeys(state.pod.uid for state in states))
        if obstacle or line.kind == GANG or index + 1 == len(line.tickets):
            heappop(heap)
        else:
            heapreplace(heap, ((*line_order(line)[:-1], line.tickets[index + 1]), index + 1, line))
    return allowances


class _Pretence:
    """Use and running applications that queues would have besides their real ones."""

    def __init__(self) -> None:
        self._relief: dict[Queue, Amounts] = {}
        self._started: dict[Queue, set[App]] = {}

    def admit(self, app: App, states: list[PodState]) -> str:
        if app.queue is None:
            return ""
        demand = demand_of(states)
        starting = not app.running and app not in self._started.get(app.queue, ())
        started = {queue: len(self._started.get(queue, ())) for queue in app.queue.lineage}
        obstacle = app.queue.over_max_applications(started) if starting else ""
        if obstacle := obstacle or app.queue.over_max(demand, self._relief):
            return obstacle
        for queue in app.queue.lineage:
            add_to(self._relief.setdefault(queue, {}), demand, -1)
            if starting:
                self._started.setdefault(queue, set()).add(app)
        return ""


def line_order(line: Line) -> tuple[Any, ...]:
    record = line.app.record if line.app.queue else None
    return (-line.priority, (record.created_ms, record.arrival) if record else (), line.seniority())
