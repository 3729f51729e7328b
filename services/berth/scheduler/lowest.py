"""The lowest of each figure among members that come and go."""

from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)
Figures = tuple[int, ...]


class Lowest(Generic[T]):
    """Take a member out of `members` to remove it. Nothing is sorted until it is first asked."""

    __slots__ = ("_heaps", "_serials", "members")

    def __init__(self) -> None:
        self.members: dict[T, Figures] = {}
        self._heaps: list[list[tuple[int, int, T, Figures]]] = []
        self._serials = count()

    def add(self, member: T, figures: Figures) -> None:
        self.members[member] = figures
        for figure, heap in zip(figures, self._heaps, strict=False):
            heappush(heap, (figure, next(self._serials), member, figures))
        if self._heaps and max(map(len, self._heaps)) > 2 * len(self.members) + 16:
            self._heaps = []

    def figures(self) -> Figures:
        members, serials = self.members, self._serials
        if len(members) == 1:
            return next(iter(members.values()))
        if not self._heaps:
            for at in range(len(next(iter(members.values())))):
                self._heaps.append([(its[at], next(serials), each, its) for each, its in members.items()])
                heapify(self._heaps[-1])
        for heap in self._heaps:
            while members.get(heap[0][2]) is not heap[0][3]:
                heappop(heap)
        return tuple(heap[0][0] for heap in self._heaps)


def rounded(amount: int) -> int:
    """To its two leading bits, so that it is over two thirds of any amount that rounds the same."""
    shift = max(0, amount.bit_length() - 2)
    return amount >> shift << shift
