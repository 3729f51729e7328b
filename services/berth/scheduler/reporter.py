"""Tells waiting pods why they wait, and again only when that has changed enough to be worth a write."""

import re
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heapreplace
from typing import Any

from berth.model.commands import SCHEDULING_SKIPPED, UNSCHEDULABLE, Unschedulable
from berth.model.state import PodState
from berth.placement.verdicts import summary
from berth.scheduler.backlog import Backlog
from berth.scheduler.gangs.reservation import Reservations
from berth.scheduler.holds import quota_obstacle
from berth.scheduler.ledger import Amounts, Queue, add_to, demand_of
from berth.scheduler.lines import GANG, HELD, PLAIN, Allowance, Line
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox

# Which standing messages are rewritten: none, those whose causes changed, or all that differ at all.
KEEP, CAUSES, COUNTS = range(3)
_NUMBER = re.compile(r"\d+")


class Reporter:
    def __init__(self, roster: Roster, backlog: Backlog, reservations: Reservations) -> None:
        self._roster = roster
        self._world = roster.world
        self._backlog = backlog
        self._reservations = reservations

    def report(self, outbox: Outbox, rewrite: int, all_tried: bool) -> None:
        backlog = self._backlog
        if rewrite:
            backlog.unreported.update(dict.fromkeys(backlog.lines.values()))
        for queue, lines in backlog.under.items():
            if queue.changed and queue.capped()[-1:] == [queue]:
                queue.changed = False
                for line, allowance in self._share_out_quota(lines).items():
                    if line.allowance != allowance:
                        line.allowance = allowance
                        backlog.unreported[line] = None
        for line in sorted(backlog.unreported, key=_order):
            if not all_tried and (line.kind != PLAIN or self._could_bind(line)):
                continue
            for state, reason, message in list(self._corrections(line, rewrite)):
                if outbox.full:
                    return
                outbox.about(state.pod, Unschedulable, reason=reason, message=message)
            backlog.refile(outbox.now_ms)
            backlog.unreported.pop(line, None)

    def _could_bind(self, line: Line) -> bool:
        state = self._world.pods.by_uid[line.head]
        return not quota_obstacle(line.app, [state]) and bool(self._world.fit(state.pod).feasible().any())

    def _corrections(self, line: Line, rewrite: int) -> Iterator[tuple[PodState, str, str]]:
        if line.kind == HELD or (line.kind == GANG and self._reservations.is_forming(line.app)):
            return
        allowed, obstacle = line.allowance if line.queue and line.queue.capped() else (None, "")
        suspects: dict[str, None] = {}
        for (reason, _), uids in line.reports.items():
            if rewrite or not reason:
                suspects.update(uids)
            elif allowed is None:
                suspects.update(uids if reason != UNSCHEDULABLE else {})
            elif reason == UNSCHEDULABLE:
                suspects.update({uid: None for uid in uids if uid not in allowed})
            else:
                suspects.update({uid: None for uid in allowed if uid in uids})
        messages: dict[object, str] = {}
        for state in self._roster.states(suspects):
            if state.held_node:
                continue
            if allowed is not None and state.pod.uid not in allowed:
                reason, message = SCHEDULING_SKIPPED, obstacle
            else:
                if state.pod.spec not in messages:
                    messages[state.pod.spec] = self._explain(line, state)
                reason, message = UNSCHEDULABLE, messages[state.pod.spec]
            if reason != state.reported_reason or _differs(state.reported_message, message, rewrite):
                yield state, reason, message

    def _explain(self, line: Line, state: PodState) -> str:
        fit = self._world.fit(state.pod)
        if line.kind == GANG and fit.feasible().any():
            return self._reservations.why_not_held(line.app)
        return summary(fit, self._world.cluster.nodes)

    def _share_out_quota(self, lines: Iterable[Line]) -> dict[Line, Allowance]:
        """Lets waiting pods count against their queues' limits in order, as if nodes would come."""
        heap = [(_order(line), 0, line) for line in lines if line.kind != HELD]
        heapify(heap)
        allowances: dict[Line, Allowance] = {line: ({}, "") for _, _, line in heap}
        pretence = _Pretence()
        while heap:
            _, index, line = heap[0]
            tickets = line.tickets if line.kind == GANG else [line.tickets[index]]
            states = [self._world.pods.by_uid[uid] for _, _, uid in tickets]
            obstacle = pretence.admit(line.app, [state for state in states if not state.held_node])
            if obstacle:
                allowances[line] = (allowances[line][0], obstacle)
            else:
                allowances[line][0].update(dict.fromkeys(state.pod.uid for state in states))
            if obstacle or line.kind == GANG or index + 1 == len(line.tickets):
                heappop(heap)
            else:
                heapreplace(heap, ((*_order(line)[:-1], line.tickets[index + 1]), index + 1, line))
        return allowances


class _Pretence:
    """Use and running applications that queues would have besides their real ones."""

    def __init__(self) -> None:
        self._relief: dict[Queue, Amounts] = {}
        self._started: dict[Queue, set[App]] = {}

    def admit(self, app: App, states: list[PodState]) -> str:
        if app.queue is None:
            return ""
        demand = demand_of(state.pod.spec.requests for state in states)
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


def _order(line: Line) -> tuple[Any, ...]:
    record = line.app.record if line.app.queue else None
    return (-line.priority, (record.created_ms, record.arrival) if record else (), line.seniority())


def _differs(old: str, new: str, rewrite: int) -> bool:
    if rewrite == KEEP or old == new:
        return False
    return rewrite == COUNTS or sorted(_NUMBER.sub("", old).split()) != sorted(_NUMBER.sub("", new).split())
