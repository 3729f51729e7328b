"""Each node's taints, indexed so that a pod's tolerations are looked up and no taint is scanned."""

from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from berth.model.nodes import Taint, Toleration
from berth.placement.columns import Column, Mask, Numbers

HARD_EFFECTS = ("NoSchedule", "NoExecute")
_SOFT_EFFECT = "PreferNoSchedule"

# A key, a value and an effect. An empty key or effect stands for any, and so does a value of None.
Pattern = tuple[str, str | None, str]


@lru_cache(maxsize=1024)
def tolerated_by(tolerations: tuple[Toleration, ...]) -> frozenset[Pattern]:
    return frozenset(
        (each.key, None if each.operator == "Exists" else each.value, each.effect)
        for each in tolerations
        if each.operator in ("", "Equal", "Exists")
    )


def patterns_of(taint: Taint) -> Iterator[Pattern]:
    return product(("", taint.key), (None, taint.value), ("", taint.effect))


def _by_name(values: list[tuple[Taint, ...]]) -> tuple[list[tuple[str, str]], Numbers]:
    named = [(taint.key, taint.value) for taints in values for taint in taints]
    numbers = {name: number for number, name in enumerate(sorted(set(named)))}
    return list(numbers), np.array([numbers[name] for name in named], np.int64)


class TaintColumn(Column[tuple[Taint, ...]]):
    """A taint is known by its place among those of all the column's values, one after another."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._value_codes = array("q")
        self._matching: dict[Pattern, array[int]] = {}

    def set(self, row: int, value: tuple[Taint, ...] | None) -> None:
        code = self.size
        super().set(row, value)
        for taint in value if value and self.size > code else ():
            for pattern in patterns_of(taint):
                self._matching.setdefault(pattern, array("q")).append(len(self._value_codes))
            self._value_codes.append(code)

    def untolerated(self, tolerations: tuple[Toleration, ...], *, hard: bool) -> Numbers | None:
        """How many such taints each node has. None if no node has a taint."""
        return self._per_node(self._left(tolerations, hard)) if self._value_codes else None

    def with_key(self, key: str) -> Mask:
        return self._per_node(self._like([(key, None, "")])) > 0

    def first_blocking(self, tolerations: tuple[Toleration, ...]) -> tuple[list[tuple[str, str]], Numbers]:
        """Keys and values in order, and for each node the place there of the first that blocks, or -1."""
        names, numbers = self.derived(_by_name)
        places = np.flatnonzero(self._left(tolerations, True))
        codes, firsts = np.unique(np.array(self._value_codes)[places], return_index=True)
        by_code = np.full(self.size, -1)
        by_code[codes] = numbers[places[firsts]]
        return names, by_code.take(self.codes)

    def _left(self, tolerations: tuple[Toleration, ...], hard: bool) -> Mask:
        effective = self._like(("", None, effect) for effect in (HARD_EFFECTS if hard else (_SOFT_EFFECT,)))
        return effective & ~self._like(tolerated_by(tolerations))

    def _like(self, patterns: Iterable[Pattern]) -> Mask:
        like = np.zeros(len(self._value_codes), np.bool_)
        for places in filter(None, map(self._matching.get, patterns)):
            like[np.array(places)] = True
        return like

    def _per_node(self, counted: Mask) -> Numbers:
        return np.bincount(np.array(self._value_codes)[counted], minlength=self.size).take(self.codes)
