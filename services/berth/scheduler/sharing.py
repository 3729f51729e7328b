"""Lets waiting pods count against their queues' limits in order, as if nodes would come."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import count
from typing import Any

from sortedcontainers import SortedDict

from berth.model.pods import Pod, PodSpec
from berth.model.state import PodState
from berth.planner.blocked import QuotaReason
from berth.planner.ceiling import could_ever_run
from berth.planner.jobs import Job, PodSet
from berth.planner.quota import Amounts, Queue, add_to, demand_of
from berth.scheduler.entries import AFTER_ALL, BEFORE_ALL, Entry, EntryKind, Ticket
from berth.scheduler.lowest import Lowest
from berth.scheduler.workloads import Workload
from berth.state.world import World

Place = tuple[Any, ...]


class Group:
    """Entries of one leaf that ask for about the same. Once the least of them is over a limit, all are."""

    def __init__(self, queue: Queue, resources: tuple[str, ...], counted: bool) -> None:
        self.queue = queue
        self.resources = resources
        self.counted = counted
        self.entries: SortedDict[Place, Entry] = SortedDict()
        self.least: Lowest[Entry] = Lowest()


class Sharing:
    """What the entries under one queue's limits may have.

    The entries before the first that is refused anything are *settled*: only their sum is kept.
    """

    def __init__(self, world: World, of_workload: Mapping[Workload, Iterable[Entry]]) -> None:
        self._world = world
        self._of_workload = of_workload
        self._settled: SortedDict[Place, Entry] = SortedDict()
        self._charges: dict[Entry, tuple[Place, Amounts]] = {}
        self._settled_relief: dict[Queue, Amounts] = {}
        # The settled entries that would start an application, and how many applications those are.
        self._starters: dict[Workload, set[Entry]] = {}
        self._settled_starts: Counter[Queue] = Counter()
        # Those applications that may also have an entry which is not settled.
        self._split: dict[Workload, None] = {}
        # For each of the others that has room for any pod, the last such pod.
        self._allowed: dict[Entry, Ticket] = {}
        # The use and the running applications that queues would have besides their real ones.
        self._relief: dict[Queue, Amounts] = {}
        self._started: set[Workload] = set()
        self._starts: Counter[Queue] = Counter()
        self._serials = count()
        self._heap: list[tuple[Place, int, Entry, int, tuple[Group, Iterator[Entry]] | None]] = []
        # The place of the first entry that has been passed over with the rest of its group.
        self._skipped: Place | None = None

    def allowed_up_to(self, entry: Entry) -> Ticket:
        return AFTER_ALL if entry in self._charges else self._allowed.get(entry, BEFORE_ALL)

    def enter(self, entry: Entry, place: Place) -> None:
        if entry.workload in self._starters:
            self._split[entry.workload] = None
        if self._settled and place < self._settled.peekitem()[0]:
            if _is_hopeless(self._world, entry):
                self.unsettle(place)
            else:
                self._settle(entry, place)

    def withdraw(self, entry: Entry) -> None:
        self._allowed.pop(entry, None)
        if (charge := self._charges.pop(entry, None)) is not None:
            del self._settled[charge[0]]
            _charge(self._settled_relief, entry, charge[1], -1)
            self._count_starter(entry, -1)

    def unsettle(self, place: Place = ()) -> None:
        """Those from this place on are shared out afresh."""
        for entry in [self._settled[its] for its in self._settled.irange(place)]:
            self.withdraw(entry)
            self._allowed[entry] = AFTER_ALL

    def share_out(self, groups: Iterable[Group]) -> list[Entry]:
        """Returns the entries whose allowance has changed."""
        while self._settled and self._is_overdrawn():
            self.unsettle(self._settled.peekitem()[0])
        self._unsettle_interleaved()
        old, self._allowed, seen = self._allowed, {}, set[Entry]()
        self._relief = {queue: dict(amounts) for queue, amounts in self._settled_relief.items()}
        self._started, self._starts, self._skipped, settling = set(), +self._settled_starts, None, True
        last = self._settled.peekitem()[0] if self._settled else ()
        self._split = {
            each: None for each in self._split if each in self._starters and self._let_in(each, last)
        }
        for group in groups:
            places = group.entries.irange(last, inclusive=(False, True))
            self._draw(group, map(group.entries.__getitem__, places))
        while self._heap:
            place, _, entry, index, rest = heappop(self._heap)
            if rest is not None:
                self._draw(*rest)
            if index or entry not in seen:
                seen.add(entry)
                self._admit(entry, index, place)
                whole = self._allowed.get(entry) is AFTER_ALL
                settling = settling and whole and (self._skipped is None or place < self._skipped)
                if settling := settling and not _is_hopeless(self._world, entry):
                    self._settle(entry, place)
        changed = [entry for entry, _ in old.items() ^ self._allowed.items()]
        self._allowed = {entry: last for entry, last in self._allowed.items() if entry not in self._charges}
        return changed

    def obstacle(self, entry: Entry) -> QuotaReason | None:
        """What stops the first of its pods that it has no room for."""
        return self._obstacle(entry, next_demand(entry, self._world))

    def _settle(self, entry: Entry, place: Place) -> None:
        demand = _times(next_demand(entry, self._world), len(entry.tickets) if entry.lone else 1)
        self._settled[place], self._charges[entry] = entry, (place, demand)
        _charge(self._settled_relief, entry, demand, 1)
        if entry.is_counted:
            self._count_starter(entry, 1)

    def _unsettle_interleaved(self) -> None:
        """An application's pods count by age, so no settled one may be younger than one that is not."""
        if not self._settled:
            return
        last = self._settled.peekitem()[1]
        long = [each for each in self._of_workload[last.workload] if each.lone and len(each.tickets) > 1]
        alike = [each for each in long if each in self._charges and each.rank == last.rank]
        for entry in sorted(alike, key=lambda each: each.tickets[-1], reverse=True):
            if entry in self._charges and entry.tickets[-1] > self._settled.peekitem()[0][2]:
                self.unsettle(self._charges[entry][0])

    def _count_starter(self, entry: Entry, sign: int) -> None:
        had = bool(starters := self._starters.pop(entry.workload, set()))
        (starters.add if sign > 0 else starters.discard)(entry)
        if starters:
            self._starters[entry.workload], self._split[entry.workload] = starters, None
        for queue in entry.queue.lineage if entry.queue and had != bool(starters) else ():
            if queue.spec.max_applications:
                self._settled_starts[queue] += sign
                if not self._settled_starts[queue]:
                    del self._settled_starts[queue]

    def _is_overdrawn(self) -> bool:
        starts = self._settled_starts.items()
        return any(queue.running + more > queue.spec.max_applications for queue, more in starts) or any(
            queue.spec.unreadable_limit
            or any(
                0 > relief.get(name, 0) < queue.used.get(name, 0) - most
                for name, most in queue.spec.max.items()
            )
            for queue, relief in self._settled_relief.items()
        )

    def _draw(self, group: Group, entries: Iterator[Entry]) -> None:
        if (entry := next(entries, None)) is None:
            return
        least, place = dict(zip(group.resources, group.least.figures(), strict=True)), place_of(entry)
        if (group.counted and self._crowded(group.queue)) or group.queue.over_max(least, self._relief):
            self._skipped = min(place, self._skipped or place)
        else:
            heappush(self._heap, (place, next(self._serials), entry, 0, (group, entries)))

    def _admit(self, entry: Entry, index: int, place: Place) -> None:
        demand, tickets = next_demand(entry, self._world), entry.tickets
        if self._obstacle(entry, demand):
            return
        if not index and _is_hopeless(self._world, entry):
            self._allowed[entry] = AFTER_ALL
            return
        pods, end = 1, len(tickets)
        if entry.kind is not EntryKind.GANG and end > index + 1:
            rival = self._heap[0][0] if self._heap else place[:1]
            ahead = tickets.bisect_left(rival[2]) if rival[:2] == place[:2] else end
            more = range(2, ahead - index + 1)
            pods += bisect_left(more, True, key=lambda n: bool(self._obstacle(entry, _times(demand, n))))
            end = index + pods
        self._allowed[entry] = AFTER_ALL if end == len(tickets) else tickets[end - 1]
        if end < len(tickets):
            heappush(self._heap, ((*place[:2], tickets[end], ""), next(self._serials), entry, end, None))
        _charge(self._relief, entry, demand, pods)
        if self._would_start(entry):
            self._starts.update(entry.queue.lineage if entry.queue else ())
            self._started.add(entry.workload)
            self._let_in(entry.workload, place)

    def _let_in(self, workload: Workload, after: Place) -> bool:
        """Its later entries' groups may end at the limit on applications, which no longer stops them."""
        entries = (each for each in self._of_workload[workload] if each.kind is not EntryKind.NOMINEE)
        later = [each for each in entries if place_of(each) > after]
        for entry in later:
            heappush(self._heap, (place_of(entry), next(self._serials), entry, 0, None))
        return bool(later)

    def _would_start(self, entry: Entry) -> bool:
        workload = entry.workload
        return entry.is_counted and workload not in self._started and workload not in self._starters

    def _obstacle(self, entry: Entry, demand: Amounts) -> QuotaReason | None:
        if entry.queue is None:
            return None
        crowded = self._crowded(entry.queue) if self._would_start(entry) else None
        return crowded or entry.queue.over_max(demand, self._relief)

    def _crowded(self, leaf: Queue) -> QuotaReason | None:
        return leaf.over_max_applications(self._starts)


def next_demand(entry: Entry, world: World) -> Amounts:
    """That of a whole gang, or of one of its lone pods."""
    return demand_of(_next_pods(entry, world))


def place_of(entry: Entry) -> Place:
    if entry.place is None:
        record = entry.workload.record if entry.workload.queue else None
        application = (record.created_ms, record.arrival) if record else ()
        entry.place = entry.rank, application, entry.seniority(), entry.head, id(entry)
    return entry.place


def _next_pods(entry: Entry, world: World) -> list[PodState]:
    tickets = entry.tickets if entry.kind is EntryKind.GANG else (entry.first,)
    return [state for _, _, uid in tickets if not (state := world.pods.by_uid[uid]).held_node]


def _charge(relief: dict[Queue, Amounts], entry: Entry, demand: Amounts, times: int) -> None:
    for queue in entry.queue.capped() if entry.queue else ():
        add_to(relief.setdefault(queue, {}), demand, -times)
        if not any(relief[queue].values()):
            del relief[queue]


def _times(demand: Amounts, pods: int) -> Amounts:
    return {resource: amount * pods for resource, amount in demand.items()}


def _is_hopeless(world: World, entry: Entry) -> bool:
    """Such pods would keep their share for ever. Of another autoscaler's groups nothing is known."""
    if not world.buys_nodes or not (states := _next_pods(entry, world)):
        return False
    alike: dict[PodSpec, list[Pod]] = {}
    for state in states:
        alike.setdefault(state.pod.spec, []).append(state.pod)
    answers = world.growth().answers
    key = (
        world.cluster.nodes.layout,
        states[0].pod.daemon,
        *((spec, len(pods)) for spec, pods in alike.items()),
    )
    if (hopeless := answers.get(key)) is None:
        job = Job("", tuple(PodSet(tuple(pods)) for pods in alike.values()), states[0].pod.spec.priority)
        answers.put(key, hopeless := not could_ever_run(job, world))
    return hopeless
