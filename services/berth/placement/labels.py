"""Selectors in a form whose test costs no more than the labels do, and indexes from either to the other."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Generic, TypeVar

from berth.model.base import EMPTY, Frozen, Map
from berth.model.selectors import Requirement, Selector

K = TypeVar("K", bound=Hashable)
# None stands for any value.
Values = frozenset[str] | None
# A label, or with None, its key alone.
Trait = tuple[str, str | None]
# Traits of which whatever passes a test has at least one.
Anchors = Sequence[Trait]


class LabelTest(Frozen, frozen=True, cache_hash=True):
    wanted: Map[Values] = EMPTY
    barred: Map[Values] = EMPTY
    # Comparisons of numbers, and what is malformed.
    others: tuple[Requirement, ...] = ()

    def passes(self, labels: Mapping[str, str]) -> bool:
        for key, values in self.wanted.items():
            if key not in labels or (values is not None and labels[key] not in values):
                return False
        if self.barred and has_any(labels, self.barred):
            return False
        return not self.others or all(each.accepts(labels.get(each.key)) for each in self.others)

    def anchors(self) -> list[Anchors]:
        return [traits_in(key, values) for key, values in self.wanted.items()]


NOTHING = LabelTest(Map({"": frozenset()}))


def label_test(requirements: Iterable[Requirement]) -> LabelTest:
    wanted: dict[str, Values] = {}
    barred: dict[str, set[str] | None] = {}
    others = []
    for each in requirements:
        match each.operator, bool(each.values):
            case "In", _:
                known = wanted.get(each.key)
                wanted[each.key] = frozenset(each.values) if known is None else known & set(each.values)
            case "Exists", False:
                wanted.setdefault(each.key, None)
            case "NotIn", True:
                if (values := barred.setdefault(each.key, set())) is not None:
                    values.update(each.values)
            case "DoesNotExist", False:
                barred[each.key] = None
            case _:
                others.append(each)
    frozen = {key: None if values is None else frozenset(values) for key, values in barred.items()}
    return LabelTest(Map(wanted), Map(frozen) if frozen else EMPTY, tuple(others))


@lru_cache(maxsize=4096)
def selector_test(selector: Selector | None) -> LabelTest:
    return NOTHING if selector is None else label_test(selector.requirements)


def has_any(labels: Mapping[str, str], among: Mapping[str, Values]) -> bool:
    shared = labels.keys() & among.keys()
    return any((values := among[key]) is None or labels[key] in values for key in shared)


def traits_in(key: str, values: Values) -> list[Trait]:
    return [(key, None)] if values is None else [(key, value) for value in values]


def traits_of(labels: Mapping[str, str]) -> list[Trait]:
    return [*labels.items(), *dict.fromkeys(labels).items()]


class _ByTrait(Generic[K]):
    def __init__(self) -> None:
        self._having: dict[Trait | None, set[K]] = {}
        self._traits: dict[K, Collection[Trait | None]] = {}

    def __len__(self) -> int:
        return len(self._traits)

    def discard(self, item: K) -> None:
        for trait in self._traits.pop(item, ()):
            items = self._having[trait]
            items.remove(item)
            if not items:
                del self._having[trait]

    def _file(self, item: K, traits: Collection[Trait | None]) -> None:
        self._traits[item] = traits
        for trait in traits:
            if trait in self._having:
                self._having[trait].add(item)
            else:
                self._having[trait] = {item}

    def _sets(self, traits: Iterable[Trait | None]) -> list[set[K]]:
        return list(filter(None, map(self._having.get, traits)))


class Labelled(_ByTrait[K]):
    """Things that have labels, found by the anchors of a test. Results are in no set order."""

    def add(self, item: K, traits: Collection[Trait]) -> None:
        self._file(item, traits)

    def traits(self, item: K) -> Collection[Trait | None]:
        return self._traits[item]

    def in_use(self, anchors: Iterable[Anchors]) -> Hashable:
        """Equal for anchors that find the same things, as things are now."""
        return frozenset(frozenset(self._having.keys() & each) for each in anchors)

    def anchored(self, anchors: Iterable[Anchors]) -> set[K]:
        """Those with a trait from each."""
        found: set[K] | None = None
        for sets in sorted(map(self._sets, anchors), key=lambda sets: sum(map(len, sets))):
            if found is not None and not found:
                break
            found = set().union(*(sets if found is None else map(found.intersection, sets)))
        return set(self._traits) if found is None else found


class Selecting(_ByTrait[K]):
    """Things that have a test, found by labels that might pass it. Results are in no set order."""

    def add(self, item: K, anchors: Sequence[Anchors]) -> None:
        """It goes under the anchors that fewest others share, since a label that all have tells nothing."""
        self._file(item, min(anchors, key=self._crowding) if anchors else (None,))

    def candidates(self, traits: Iterable[Trait | None]) -> set[K]:
        return set().union(*self._sets(chain(traits, (None,))))

    def _crowding(self, anchors: Anchors) -> int:
        return sum(map(len, self._sets(anchors)))
