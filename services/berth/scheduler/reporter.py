"""Tells waiting pods why they wait, and again only when that has changed enough to be worth a write."""

from collections.abc import Iterator

from berth.model.commands import SCHEDULING_SKIPPED, UNSCHEDULABLE, Unschedulable
from berth.model.state import PodState
from berth.placement.verdicts import causes_in, summary
from berth.scheduler.allowances import line_order, share_out_quota
from berth.scheduler.backlog import Backlog
from berth.scheduler.gangs.reservation import Reservations
from berth.scheduler.holds import quota_obstacle
from berth.scheduler.lines import GANG, HELD, PLAIN, Line
from berth.scheduler.roster import Roster
from berth.state.decider import Outbox

# Which standing messages are rewritten: none, those whose causes changed, or all that differ at all.
KEEP, CAUSES, COUNTS = range(3)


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
                for line, allowance in share_out_quota(self._world, lines).items():
                    if line.allowance != allowance:
                        line.allowance = allowance
                        backlog.unreported[line] = None
        for line in sorted(backlog.unreported, key=line_order):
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


def _differs(old: str, new: str, rewrite: int) -> bool:
    if rewrite == KEEP or old == new:
        return False
    return rewrite == COUNTS or causes_in(old) != causes_in(new)
