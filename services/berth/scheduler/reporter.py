"""Tells waiting pods why they wait, and again only when that has changed enough to be worth a write."""

from collections.abc import Iterable, Iterator

from berth.model.commands import SCHEDULING_SKIPPED, UNSCHEDULABLE, Unschedulable
from berth.model.state import PodState, ticket_of
from berth.placement.verdicts import causes_in, summary
from berth.planner.wording import describe, describe_quota
from berth.scheduler.budget import Budget
from berth.scheduler.entries import AFTER_ALL, Entry, EntryKind, Ticket
from berth.scheduler.gangs.turn import GangTurns
from berth.scheduler.passes import Passes
from berth.scheduler.pods import quota_obstacle
from berth.scheduler.queue import SchedulingQueue
from berth.scheduler.sharing import place_of
from berth.scheduler.topology import has_topology, why_alone
from berth.state.decider import Outbox
from berth.state.world import World

# Which standing messages are rewritten: none, those whose causes changed, or all that differ at all.
KEEP, CAUSES, COUNTS = range(3)
# A message whose counts have drifted is rewritten this often, as kube-scheduler would retry the pod.
REWRITE_EVERY_MS = 300_000
# A long backlog is gone through so many entries at a time, and so far apart.
_SLICE, _SLICE_EVERY_MS = 100, 10_000
# So many are looked at for a change of nodes that comes in the same second as the last round.
_SLICE_IN_A_RUSH = 10


class Reporter:
    def __init__(
        self, world: World, queue: SchedulingQueue, gangs: GangTurns, passes: Passes, budget: Budget
    ) -> None:
        self._budget = budget
        self._passes = passes
        self._world = world
        self._queue = queue
        self._gangs = gangs

    def report(self, outbox: Outbox, all_tried: bool) -> None:
        waiting = self._queue
        if not self._budget.work_off(outbox, waiting.allowances.catch_up, 100):
            return
        looks_back = self._world.nodes_changed or _slot(outbox.since_ms) != _slot(outbox.now_ms)
        if looks_back and not self._budget.work_off(outbox, waiting.roster.catch_up, 100):
            return
        rewrites = self._rewrites(outbox)
        waiting.unreported.update(dict.fromkeys(waiting.allowances.update()))
        for entry in sorted({**waiting.unreported, **rewrites}, key=place_of):
            if self._budget.ends(outbox):
                return
            self._budget.spend(3 * entry.steps, passes_over_nodes=10)
            if not all_tried and (
                entry.kind in (EntryKind.NOMINEE, EntryKind.GANG) or self._could_bind(entry)
            ):
                continue
            if entry.kind is EntryKind.NOMINEE or (
                entry.kind is EntryKind.GANG and self._gangs.is_forming(entry.workload)
            ):
                waiting.unreported.pop(entry, None)
                continue
            up_to = waiting.allowances.allowed_up_to(entry)
            for state, reason, message in self._corrections(entry, up_to, rewrites.get(entry, KEEP), outbox):
                if outbox.full:
                    return
                outbox.about(state.pod, Unschedulable, reason=reason, message=message)
            waiting.refile(outbox.now_ms)
            waiting.unreported.pop(entry, None)
            entry.allowed_up_to, entry.suspects = up_to, {}

    def _rewrites(self, outbox: Outbox) -> dict[Entry, int]:
        """After a change of nodes the oldest are looked at, and all the others in their turn."""
        roster, first, last = self._queue.roster, _slot(outbox.since_ms), _slot(outbox.now_ms)
        oldest = _SLICE if outbox.since_ms // 1000 != outbox.now_ms // 1000 else _SLICE_IN_A_RUSH
        rewrites = dict.fromkeys(roster.slice(0, oldest), CAUSES) if self._world.nodes_changed else {}
        if first != last:
            slices = -(-roster.count() // _SLICE)
            turn = last % max(slices, REWRITE_EVERY_MS // _SLICE_EVERY_MS)
            # The latest slice whose time has come, if it has come since the last round.
            if slices and turn - (latest := min(turn, slices - 1)) < last - first:
                rewrites |= dict.fromkeys(roster.slice(latest * _SLICE, (latest + 1) * _SLICE), COUNTS)
        return rewrites

    def _could_bind(self, entry: Entry) -> bool:
        state = self._world.pods.by_uid[entry.head]
        return not quota_obstacle(entry.workload, state) and bool(self._world.fit(state.pod).feasible().any())

    def _corrections(
        self, entry: Entry, up_to: Ticket, rewrite: int, outbox: Outbox
    ) -> Iterator[tuple[PodState, str, str]]:
        obstacle = None if up_to is AFTER_ALL else self._queue.allowances.obstacle(entry)
        skipped = describe_quota(obstacle) if obstacle else ""
        messages: dict[object, str] = {}

        def message_for(state: PodState, reason: str) -> str:
            if reason == UNSCHEDULABLE and state.pod.spec not in messages:
                messages[state.pod.spec] = self._explain(entry, state, outbox.now_ms)
            return messages[state.pod.spec] if reason == UNSCHEDULABLE else skipped

        states, suspects = self._world.pods.by_uid, set(self._suspects(entry, up_to))
        for (reason, message), uids in entry.reports.items() if rewrite else ():
            # Lone pods of one entry are alike, so the oldest says whether they need another message.
            if not entry.lone or _differs(message, message_for(states[entry.head], reason), rewrite):
                suspects.update(ticket_of(states[uid]) for uid in uids)
        for ticket in sorted(suspects):
            state = states[ticket[2]]
            reason = SCHEDULING_SKIPPED if skipped and ticket > up_to else UNSCHEDULABLE
            if state.held_node or (reason == state.reported_reason and not rewrite):
                continue
            message = message_for(state, reason)
            if reason != state.reported_reason or _differs(state.reported_message, message, rewrite):
                yield state, reason, message

    def _suspects(self, entry: Entry, up_to: Ticket) -> Iterable[Ticket]:
        if up_to != entry.allowed_up_to:
            low, high = sorted((up_to, entry.allowed_up_to))
            entry.suspects.update(dict.fromkeys(entry.tickets.irange(low, high)))
        return entry.suspects

    def _explain(self, entry: Entry, state: PodState, now_ms: int) -> str:
        fit = self._world.fit(state.pod)
        if (reserved := self._passes.reserved_against(entry, now_ms)) is not None:
            return describe(reserved, self._world.fit)
        if entry.kind is not EntryKind.GANG:
            return why_alone(self._world, entry.workload, state.pod)
        if fit.feasible().any() or has_topology(entry.workload):
            return self._gangs.why_waiting(entry.workload, now_ms)
        return summary(fit, self._world.cluster.nodes)


def _slot(time_ms: int) -> int:
    return time_ms // _SLICE_EVERY_MS


def _differs(old: str, new: str, rewrite: int) -> bool:
    return old != new and (rewrite == COUNTS or causes_in(old) != causes_in(new))
