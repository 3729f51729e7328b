"""Where lines that cannot move wait for a change that could help them. It is only a cache."""

from collections.abc import Iterator, Mapping

import numpy as np

from berth.model.quantities import MAX_QUANTITY
from berth.placement import changes
from berth.placement.columns import Numbers
from berth.placement.rules.resources import Needs
from berth.scheduler.ledger import Amounts, Queue
from berth.scheduler.lines import Line

_NEVER = -(2**62)


class RoomWaiters:
    """Lines for which no node has room. Freed room wakes only those that it could be enough for."""

    def __init__(self) -> None:
        self._slot_of: dict[Line, int] = {}
        self._lines: list[Line | None] = []
        self._vacant: list[int] = []
        self._needs: dict[str, Numbers] = {}
        self._priorities: Numbers = np.zeros(0, np.int64)

    def __iter__(self) -> Iterator[Line]:
        return iter(self._slot_of)

    def add(self, line: Line, needs: Needs) -> None:
        if not self._vacant:
            self._grow()
        slot = self._slot_of[line] = self._vacant.pop()
        self._lines[slot] = line
        self._priorities[slot] = line.priority
        for resource, amount in needs:
            if resource not in self._needs:
                self._needs[resource] = np.zeros(len(self._lines), np.int64)
            self._needs[resource][slot] = amount

    def discard(self, line: Line) -> None:
        slot = self._slot_of.pop(line, None)
        if slot is None:
            return
        self._lines[slot] = None
        self._vacant.append(slot)
        self._priorities[slot] = _NEVER
        for amounts in self._needs.values():
            amounts[slot] = 0
        if not self._slot_of:
            self._needs.clear()

    def helped_by(self, freed: list[Mapping[str, int]], lowest_priority: int) -> list[Line]:
        """Those that might fit in what these nodes have free, or might now have someone to preempt."""
        if not self._slot_of:
            return []
        helped = self._priorities != _NEVER
        for resource, amounts in self._needs.items():
            most = max((free.get(resource, 0) for free in freed), default=0)
            helped &= amounts <= max(0, min(most, MAX_QUANTITY))
        helped |= self._priorities > lowest_priority
        return [line for slot in np.flatnonzero(helped).tolist() if (line := self._lines[slot])]

    def _grow(self) -> None:
        old, more = len(self._lines), len(self._lines) + 16
        self._lines += [None] * more
        self._vacant += range(old, old + more)
        self._priorities = np.concatenate([self._priorities, np.full(more, _NEVER)])
        self._needs = {resource: np.pad(amounts, (0, more)) for resource, amounts in self._needs.items()}


class QuotaWaiters:
    """Lines that a queue's limits hold back. Only a fall in that queue's use wakes them."""

    def __init__(self) -> None:
        self._queues_of: dict[Line, list[Queue]] = {}
        self._lines: dict[Queue, dict[Line, None]] = {}
        # The most in use, and the running applications, that any of a queue's waiters has seen.
        self._seen: dict[Queue, tuple[Amounts, set[int]]] = {}

    def add(self, line: Line, queues: list[Queue]) -> None:
        self._queues_of[line] = queues
        for queue in queues:
            self._lines.setdefault(queue, {})[line] = None
            most, running = self._seen.setdefault(queue, ({}, set()))
            running.add(queue.running)
            for resource, amount in queue.used.items():
                most[resource] = max(amount, most.get(resource, 0))

    def discard(self, line: Line) -> None:
        for queue in self._queues_of.pop(line, ()):
            del self._lines[queue][line]
            if not self._lines[queue]:
                del self._lines[queue], self._seen[queue]

    def relieved(self) -> Iterator[Line]:
        for queue, (most, running) in self._seen.items():
            fell = any(queue.used.get(resource, 0) < amount for resource, amount in most.items())
            if fell or (queue.spec.max_applications and running != {queue.running}):
                yield from self._lines[queue]


class Parking:
    def __init__(self) -> None:
        self.active: dict[Line, None] = {}
        # A placement could help these, and placements happen within a pass, so every pass visits them.
        self.watchful: dict[Line, None] = {}
        self._waiting: dict[int, dict[Line, None]] = {}
        self._for_room = RoomWaiters()
        self._for_quota = QuotaWaiters()

    def activate(self, line: Line) -> None:
        if line not in self.active:
            self.forget(line)
            self.active[line] = None

    def forget(self, line: Line) -> None:
        line.tried_at = -1
        self._for_room.discard(line)
        self._for_quota.discard(line)
        for lines in (self.active, self.watchful, *self._waiting.values()):
            lines.pop(line, None)

    def park(self, line: Line, wake_on: int, version: int) -> None:
        self.forget(line)
        if wake_on & changes.POD_PLACED:
            line.tried_at = version
            self.watchful[line] = None
        else:
            self._waiting.setdefault(wake_on, {})[line] = None

    def park_for_room(self, line: Line, needs: Needs) -> None:
        self.forget(line)
        self._for_room.add(line, needs)

    def park_for_quota(self, line: Line, queues: list[Queue]) -> None:
        self.forget(line)
        self._for_quota.add(line, queues)

    def wake(self, changed: int, freed: list[Mapping[str, int]], lowest_priority: int) -> None:
        woken = [line for wake_on, lines in self._waiting.items() if wake_on & changed for line in lines]
        woken += self._for_quota.relieved()
        if changed & changes.NODES:
            woken += [*self._for_room, *self.watchful]
        elif changed & (changes.ROOM_FREED | changes.VICTIMS):
            woken += self._for_room.helped_by(freed, lowest_priority)
        for line in woken:
            self.activate(line)
