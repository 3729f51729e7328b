"""Those for whom no node has room. Freed room wakes only the ones that it could be enough for."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from berth.model.quantities import MAX_QUANTITY
from berth.placement.columns import Numbers
from berth.placement.rules.resources import Needs

T = TypeVar("T", bound=Hashable)

_NEVER = -MAX_QUANTITY - 1


class RoomWaiters(Generic[T]):
    def __init__(self) -> None:
        self._slot_of: dict[T, int] = {}
        self._waiters: list[T | None] = []
        self._vacant: list[int] = []
        self._needs: dict[str, Numbers] = {}
        self._priorities: Numbers = np.zeros(0, np.int64)

    def add(self, waiter: T, needs: Needs, priority: int) -> None:
        self.discard(waiter)
        if not self._vacant:
            self._grow()
        slot = self._slot_of[waiter] = self._vacant.pop()
        self._waiters[slot] = waiter
        self._priorities[slot] = min(max(priority, _NEVER + 1), MAX_QUANTITY)
        for resource, amount in needs:
            if resource not in self._needs:
                self._needs[resource] = np.zeros(len(self._waiters), np.int64)
            self._needs[resource][slot] = amount

    def discard(self, waiter: T) -> None:
        slot = self._slot_of.pop(waiter, None)
        if slot is None:
            return
        self._waiters[slot] = None
        self._vacant.append(slot)
        self._priorities[slot] = _NEVER
        for amounts in self._needs.values():
            amounts[slot] = 0
        if not self._slot_of:
            self._needs.clear()

    def helped_by(self, freed: Sequence[Mapping[str, int]], lowest_priority: int) -> list[T]:
        """Those that might fit in what these nodes have free, or might now have someone to preempt."""
        if not self._slot_of:
            return []
        helped = self._priorities != _NEVER
        for resource, amounts in self._needs.items():
            most = max((free.get(resource, 0) for free in freed), default=0)
            helped &= amounts <= max(0, min(most, MAX_QUANTITY))
        helped |= self._priorities > lowest_priority
        return [waiter for slot in np.flatnonzero(helped).tolist() if (waiter := self._waiters[slot])]

    def _grow(self) -> None:
        old, more = len(self._waiters), len(self._waiters) + 16
        self._waiters += [None] * more
        self._vacant += range(old, old + more)
        self._priorities = np.concatenate([self._priorities, np.full(more, _NEVER)])
        self._needs = {resource: np.pad(amounts, (0, more)) for resource, amounts in self._needs.items()}
