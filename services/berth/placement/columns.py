"""One attribute of every node, held as small integers so that tests of it are array operations."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import count
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[Any]
T = TypeVar("T")
V = TypeVar("V", bound=Hashable)


class Column(Generic[V]):
    """Rows with one value form a domain. Code 0 means that the node lacks the attribute."""

    def __init__(self, capacity: int) -> None:
        self.codes: Numbers = np.zeros(capacity, np.intp)
        self.values: list[V] = []
        self._code_of: dict[V, int] = {}
        self._distinct: bool | None = None
        self._present: Mask | None = None
        self._derived: dict[object, tuple[int, object]] = {}

    def set(self, row: int, value: V | None) -> None:
        code = 0 if value is None else self._code_of.get(value)
        if code is None and value is not None:
            self.values.append(value)
            code = self._code_of[value] = len(self.values)
        self.codes[row] = code
        self._distinct = self._present = None

    def fill(self, values: Mapping[int, V]) -> None:
        """Sets rows of a new column."""
        self.values = list(dict.fromkeys(values.values()))
        self._code_of = dict(zip(self.values, count(1)))
        self.codes[list(values)] = list(map(self._code_of.__getitem__, values.values()))

    @property
    def size(self) -> int:
        return len(self.values) + 1

    def present(self) -> Mask:
        """Do not write to the result."""
        if self._present is None:
            self._present = self.codes > 0
        return self._present

    def among(self, values: Iterable[V]) -> Mask:
        chosen = np.zeros(self.size, np.bool_)
        chosen[[self._code_of[value] for value in values if value in self._code_of]] = True
        return chosen.take(self.codes)

    def where(self, test: Callable[[V], bool]) -> Mask:
        return self.among(filter(test, self.values))

    def derived(self, make: Callable[[list[V]], T]) -> T:
        """What a function makes of the values, kept until there is a new one."""
        size, made = self._derived.get(make, (0, None))
        if size != self.size:
            size, made = self._derived[make] = self.size, make(self.values)
        return cast(T, made)

    def by_domain(self, per_node: Numbers) -> Numbers:
        """Sums for each code. Nodes without the attribute count nowhere."""
        sums: Numbers = np.bincount(self.codes, per_node, self.size)
        sums[0] = 0
        return sums

    def inhabited(self, nodes: Mask) -> Mask:
        """For each code, whether any of these nodes has it."""
        found = np.zeros(self.size, np.bool_)
        found[self.codes[nodes]] = True
        found[0] = False
        return found

    def shared(self, per_node: Numbers) -> Numbers:
        """For each node, the sum over its domain."""
        if self.all_distinct():
            return per_node * self.present()
        return self.by_domain(per_node).take(self.codes)

    def occupied(self, per_node: Numbers) -> Mask:
        """The nodes in whose domain the sum is above zero."""
        if self.all_distinct():
            return (per_node > 0) & self.present()
        return (self.by_domain(per_node) > 0).take(self.codes)

    def likeness(self) -> Numbers:
        """Equal for nodes that can trade places: those of one domain, or all where each is its own."""
        return self.present() if self.all_distinct() else self.codes

    def all_distinct(self) -> bool:
        if self._distinct is None:
            self._distinct = bool(np.bincount(self.codes, minlength=2)[1:].max() <= 1)
        return self._distinct
