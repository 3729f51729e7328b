"""Every entry by age, so that a round can pick a few from a long backlog without reading it all.

Which ones it picks follows from the state alone.
"""

from collections.abc import Hashable, Iterator

from sortedcontainers import SortedDict

from berth.placement.waiting import node_rules_key
from berth.scheduler.budget import take
from berth.scheduler.entries import Entry, EntryKind
from berth.scheduler.order import Line, Order
from berth.state.world import World

# Its seniority; its first pod, since a gang's entry can be as old as another; and its identity, which
# matters only until an entry that has lost that pod is filed again.
Age = tuple[int, int, str, str, int]


class Roster:
    def __init__(self, world: World, order: Order) -> None:
        self.changed: dict[Entry, None] = {}
        self._world = world
        self._line = Line(order)
        self._filed: dict[Entry, tuple[Age, Hashable]] = {}
        self._by_age: SortedDict[Age, Entry] = SortedDict()
        # The bookable ones: all, by their queue, nodes and rough size, and the oldest of each such kind.
        self._bookable: SortedDict[Age, Entry] = SortedDict()
        self._of_kind: dict[Hashable, SortedDict[Age, Entry]] = {}
        self._elders: SortedDict[Age, Entry] = SortedDict()

    def remove(self, entry: Entry) -> None:
        self.changed.pop(entry, None)
        self._line.discard(entry)
        self._withdraw(entry)

    def line(self) -> Line:
        """The bookable ones. Whoever takes any out puts them back."""
        self.catch_up()
        return self._line

    def count(self) -> int:
        self.catch_up()
        return len(self._by_age)

    def slice(self, start: int, stop: int) -> list[Entry]:
        self.catch_up()
        return [self._by_age[age] for age in self._by_age.islice(start, stop)]

    def oldest(self, most: int) -> list[Entry]:
        self.catch_up()
        return [self._bookable[age] for age in self._bookable.islice(0, most)]

    def elders(self, most: int, turn: int) -> Iterator[Entry]:
        """The oldest of so many kinds. Each turn takes the next kinds, and all have theirs in the end."""
        self.catch_up()
        for at in range(min(most, kinds := len(self._elders))):
            yield self._elders.peekitem((turn * most + at) % kinds)[1]

    def any_created(self, after_ms: int, until_ms: int) -> bool:
        self.catch_up()
        ages = self._bookable.irange((after_ms + 1, -1, "", "", 0), (until_ms + 1, -1, "", "", 0))
        return next(ages, None) is not None

    def catch_up(self, most: int | None = None) -> int:
        """Files up to so many entries that have changed, and returns how many."""
        changed = take(self.changed, most)
        for entry in changed:
            self._withdraw(entry)
            if entry.kind is EntryKind.NOMINEE:
                continue
            age, kind = self._filed[entry] = (*entry.seniority(), entry.head, id(entry)), self._kind_of(entry)
            self._by_age[age] = entry
            if not entry.bookable:
                continue
            self._line.add(entry)
            alike = self._of_kind.setdefault(kind, SortedDict())
            if alike:
                del self._elders[alike.peekitem(0)[0]]
            self._bookable[age] = alike[age] = entry
            self._elders.update([alike.peekitem(0)])
        if most is not None:
            self._line.sort(shortest_first=False)
        return len(changed)

    def _withdraw(self, entry: Entry) -> None:
        if entry not in self._filed:
            return
        age, kind = self._filed.pop(entry)
        del self._by_age[age]
        if self._bookable.pop(age, None) is None:
            return
        del (alike := self._of_kind[kind])[age]
        if not alike:
            del self._of_kind[kind]
        if self._elders.pop(age, None) is not None and alike:
            self._elders.update([alike.peekitem(0)])

    def _kind_of(self, entry: Entry) -> Hashable:
        spec, pods = self._world.pods.by_uid[entry.head].pod.spec, 1 if entry.lone else len(entry.tickets)
        size = frozenset((name, (amount * pods).bit_length()) for name, amount in spec.requests.items())
        return entry.queue, node_rules_key(spec), size
