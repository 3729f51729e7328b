"""A set of victims as it grows: what it may still include, and what it costs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from berth.model.objects import key_of
from berth.planner.eligibility import Eligibility
from berth.planner.quota import Amounts, Limit, Queue, add_to, with_pod_slot
from berth.planner.residents import Kind, Resident, RunningGang
from berth.policy.applications import allows_preemption
from berth.state.world import World

K = TypeVar("K")
_NOBODY = -(2**65)


class Cost(NamedTuple):
    """Lower is better, field by field. Priorities are relative to the job's."""

    broken_budgets: int = 0
    asked_to_be_spared: int = 0
    # Of the victims that are not idle or surplus.
    top_priority: int = _NOBODY
    broken_gangs: int = 0
    daemons: int = 0
    # All the members of the broken gangs, since those that stay cannot work.
    stopped_members: int = 0
    lone_pods: int = 0
    priority_sum: int = 0
    members: int = 0
    placeholders: int = 0
    other_priority_sum: int = 0
    holds: int = 0
    waits: int = 0
    # The longest that a victim of the top priority has run.
    longest_run: int = 0

    @property
    def harmless(self) -> bool:
        return not (self.broken_budgets or self.broken_gangs or self.asked_to_be_spared or self.daemons)


class Victims:
    def __init__(self, eligibility: Eligibility, world: World) -> None:
        self.chosen: dict[str, Resident] = {}
        # What they free in each queue, with the job's own held room and all that is leaving.
        self.relief: dict[Queue, Amounts] = {queue: dict(own) for queue, own in eligibility.own_use.items()}
        for queue, amounts in eligibility.awaited.items():
            add_to(self.relief.setdefault(queue, {}), amounts)
        self.rules = eligibility
        self._budgets = world.budgets
        self._strict = world.config.preemption.never_break_budgets
        self._spent: Counter[str] = Counter()
        self._overdrawn = 0
        self._taken: dict[Queue, Amounts] = {}
        self._judged: Counter[Limit] = Counter()
        self._members: Counter[tuple[RunningGang, str]] = Counter()
        # For each gang, how many members it has lost beyond its surplus.
        self._below: Counter[RunningGang] = Counter()
        # The highest priority that has been paid.
        self.top = _NOBODY
        self._wholes: dict[RunningGang, tuple[list[Resident], int] | None] = {}

    @property
    def within_budgets(self) -> bool:
        return not self._overdrawn

    @property
    def permitted(self) -> bool:
        """Whether every guarantee holds, and every budget that must."""
        return not (self._strict and self._overdrawn) and all(
            queue.staying(resource) - self._taken[queue][resource] >= queue.spec.guaranteed[resource]
            for (queue, resource), victims in self._judged.items()
            if victims
        )

    def within_quota(self) -> bool:
        queue = self.rules.job.queue
        return not self.rules.passed or queue is None or not queue.over_max(self.rules.demand, self.relief)

    def has_broken(self, gang: RunningGang | None) -> bool:
        return gang is not None and self._below[gang] > 0

    def broken_nodes(self) -> Iterator[str]:
        """Where members of the gangs that it has broken still run."""
        gangs = (gang for gang, below in self._below.items() if below > 0 and not gang.whole)
        left = (self.rules.resident(uid) for gang in gangs for uid in gang.members if uid not in self.chosen)
        return (resident.occupant.node for resident in left if resident)

    def breaks(self, resident: Resident) -> bool:
        """Whether taking it leaves its gang below the minimum."""
        gang, role = resident.gang, resident.role
        return gang is not None and self._members[gang, role] >= gang.surplus[role]

    def unit(self, resident: Resident) -> list[Resident] | None:
        """The resident and those that must go with it, or None if any of them may not."""
        gang = resident.gang
        if gang is None or not gang.whole or not self.breaks(resident):
            return [resident]
        whole = self._whole(gang, resident)
        return None if whole is None else [member for member in whole[0] if member.pod.uid not in self.chosen]

    def may_take(self, resident: Resident) -> bool:
        gang = resident.gang
        return not (gang and gang.whole and self.breaks(resident)) or self._whole(gang, resident) is not None

    def take(self, residents: Iterable[Resident]) -> list[Resident] | None:
        """Adds them with their units and returns all that it added, or None if that is not permitted."""
        added: list[Resident] = []
        for resident in residents:
            unit = [] if resident.pod.uid in self.chosen else self.unit(resident)
            if unit is None:
                self.drop(added)
                return None
            self.add(unit)
            added += unit
        if not self.permitted:
            self.drop(added)
            return None
        return added

    def add(self, residents: Iterable[Resident]) -> None:
        for resident in residents:
            self.chosen[resident.pod.uid] = resident
            self._count(resident, 1)

    def drop(self, residents: Iterable[Resident]) -> None:
        for resident in residents:
            del self.chosen[resident.pod.uid]
            self._count(resident, -1)

    def settle(self, cost: Cost) -> None:
        """Once a priority has been paid, further victims up to it cost no more on that count."""
        self.top = max(self.top, cost.top_priority)

    def importance(self, resident: Resident) -> tuple[object, ...]:
        """Least first, in step with `Cost`."""
        pod, gang = resident.pod, resident.gang
        working = resident.kind is Kind.WORKING
        needed = working and (gang is None or (self.breaks(resident) and not self.has_broken(gang)))
        size = sum(1000 * pod.spec.requests.get(name, 0) // n for name, n in self.rules.demand.items() if n)
        return (
            working and not allows_preemption(pod),
            resident.kind,
            needed,
            self.rules.relative_priority(resident),
            (len(gang.members), gang.key) if gang and needed else (),
            pod.daemon,
            -resident.started_ms,
            -size,
            -resident.arrival,
            pod.uid,
        )

    def cost_of(self, residents: Sequence[Resident]) -> Cost:
        """What taking these too would add."""
        relative, overdrawn = self.rules.relative_priority, self._overdrawn
        gangs = [
            gang for gang in dict.fromkeys(r.gang for r in residents) if gang and not self.has_broken(gang)
        ]
        self.add(residents)
        broken, overdrawn = [gang for gang in gangs if self.has_broken(gang)], self._overdrawn - overdrawn
        self.drop(residents)
        working = [r for r in residents if r.kind is Kind.WORKING]
        lone = [r for r in working if r.gang is None]
        needed = lone + [r for r in working if r.gang in broken]
        others = [r for r in residents if r.gang or r.kind is Kind.PLACEHOLDER]
        top = max(map(relative, needed), default=_NOBODY)
        return Cost(
            broken_budgets=max(
                [overdrawn, *(whole[1] for gang in broken if (whole := self._wholes.get(gang)))]
            ),
            asked_to_be_spared=sum(not allows_preemption(r.pod) for r in working),
            top_priority=max(top, self.top) if needed else top,
            broken_gangs=len(broken),
            daemons=sum(r.pod.daemon for r in lone),
            stopped_members=sum(len(gang.members) for gang in broken),
            lone_pods=len(lone),
            priority_sum=sum(map(relative, lone)),
            members=len(working) - len(lone),
            placeholders=len(others) - len(working) + len(lone),
            other_priority_sum=sum(map(relative, others)),
            holds=sum(not r.kind.is_bound for r in residents),
            waits=sum(r.kind is Kind.LEAVING for r in residents),
            longest_run=-min(
                (r.started_ms for r in needed or working if not needed or relative(r) == top), default=0
            ),
        )

    def _whole(self, gang: RunningGang, first: Resident) -> tuple[list[Resident], int] | None:
        """Its members and the budgets that they break, or None if it may not go whole."""
        if gang not in self._wholes:
            rules = self.rules
            members = [member for uid in gang.members if (member := rules.resident(uid))]
            reclaimed = not rules.outranks(first)
            allowed = all(rules.within_reach(m) and (reclaimed or rules.outranks(m)) for m in members)
            rest, before = (
                [member for member in members if member.pod.uid not in self.chosen],
                self._overdrawn,
            )
            self.add(rest)
            allowed = allowed and len(members) == len(gang.members) and self.permitted
            self._wholes[gang] = (members, self._overdrawn - before) if allowed else None
            self.drop(rest)
        return self._wholes[gang]

    def _count(self, resident: Resident, sign: int) -> None:
        if resident.queue is not None and resident.kind is not Kind.LEAVING:
            amounts = with_pod_slot(resident.occupant.requests)
            for queue in resident.queue.lineage:
                add_to(self.relief.setdefault(queue, {}), amounts, sign)
                if self.rules.guaranteed:
                    add_to(self._taken.setdefault(queue, {}), amounts, sign)
            for limit in self.rules.judged(resident):
                self._judged[limit] += sign
        if resident.kind >= Kind.PLACEHOLDER:
            for budget in self._budgets.covering(resident.pod):
                if resident.pod.name not in budget.disrupted:
                    self._overdrawn += _beyond(
                        self._spent, key_of(budget), self._budgets.remaining(budget), sign
                    )
        if (gang := resident.gang) is not None:
            self._below[gang] += _beyond(
                self._members, (gang, resident.role), gang.surplus[resident.role], sign
            )


def _beyond(counts: Counter[K], key: K, allowed: int, sign: int) -> int:
    """Counts one more or one less, and returns the change in how far the count is beyond what is allowed."""
    counts[key] += sign
    return sign if counts[key] + (sign < 0) > allowed else 0
