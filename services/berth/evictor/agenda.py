"""The nodes whose alarms call for something, in the order of their turns. All of it is cache."""

from collections.abc import Callable, Iterator

from sortedcontainers import SortedList

from berth.evictor.victims import Choice, Impasse, bound_pods
from berth.model.eviction import Alarm
from berth.model.objects import key_of
from berth.model.times import MAX_SKEW_MS
from berth.state.world import World

# Hard thresholds go first, then the node that has waited longest since its last victim.
Turn = tuple[bool, int, str]
Item = tuple[Turn, Alarm, Choice | Impasse]


class Agenda:
    def __init__(self, world: World, judge: Callable[[str], Item | None]) -> None:
        """`judge` says what a node calls for. That rests on its records, its pods and their budgets."""
        self._world = world
        self._judge = judge
        self._items: dict[str, Item] = {}
        self._turns: dict[type, SortedList[Turn]] = {Choice: SortedList(), Impasse: SortedList()}
        self._ages: dict[type, SortedList[tuple[int, str]]] = {Choice: SortedList(), Impasse: SortedList()}
        self._changed: set[str] = set()
        self._covered: dict[str, set[str]] = {}

    def note(self, node: str) -> None:
        self._changed.add(node)

    def first(self, kind: type, now_ms: int, lifetime_ms: int) -> Item | None:
        """Of those whose samples are fresh at that time."""
        self._catch_up(self._world.now_ms - lifetime_ms)
        items: Iterator[Item] = (self._items[node] for *_, node in self._turns[kind])
        return next((i for i in items if -MAX_SKEW_MS <= now_ms - i[1].usage.taken_ms <= lifetime_ms), None)

    def has(self, kind: type, at_ms: int, lifetime_ms: int) -> bool:
        """Whether there is a first."""
        self._catch_up(self._world.now_ms - lifetime_ms)
        ages = self._ages[kind]
        return ages.bisect_left((at_ms - lifetime_ms, "")) < ages.bisect_left((at_ms + MAX_SKEW_MS + 1, ""))

    def _catch_up(self, oldest_ms: int) -> None:
        budgets = self._world.budgets
        for key in budgets.take_changes():
            self._changed.update(self._covered.pop(key, ()))
        while self._changed:
            self._discard(node := self._changed.pop())
            if (item := self._judge(node)) is not None:
                self._items[node] = turn, alarm, verdict = item
                self._turns[type(verdict)].add(turn)
                self._ages[type(verdict)].add((alarm.usage.taken_ms, node))
            for state in bound_pods(self._world, node) if budgets else ():
                for budget in budgets.covering(state.pod):
                    self._covered.setdefault(key_of(budget), set()).add(node)
        for ages in self._ages.values():
            while ages and ages[0][0] < oldest_ms:
                self._discard(ages[0][1])

    def _discard(self, node: str) -> None:
        if (item := self._items.pop(node, None)) is not None:
            turn, alarm, verdict = item
            self._turns[type(verdict)].remove(turn)
            self._ages[type(verdict)].remove((alarm.usage.taken_ms, node))
