"""Blocked entries, each kept until something happens that its `Blocked` names. It is only a cache."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from berth.model.pods import Pod
from berth.model.quantities import MAX_QUANTITY
from berth.placement import changes
from berth.placement.free_volumes import Shelf
from berth.placement.storage import shelf_topic
from berth.placement.watches import Watch, Watches
from berth.planner.blocked import Blocked, Reserved
from berth.planner.jobs import Job
from berth.planner.quota import Queue
from berth.scheduler.entries import Entry
from berth.scheduler.lowest import Figures
from berth.scheduler.order import Line, Order
from berth.scheduler.pools import Kind, Pool, room_kind
from berth.scheduler.room_waiters import RoomWaiters
from berth.scheduler.timers import Timers

_CHANGE_BITS = [1 << bit for bit in range(changes.ANY.bit_length())]


class OfKind(NamedTuple):
    """The key of a pool of like jobs."""

    kind: Hashable
    # Their own, or one above them all.
    queue: Queue | None
    # Whether each of them also waits for room, in a pool that spans queues.
    awaits_room: bool


class Wakeups:
    def __init__(self, order: Order, watches: Watches) -> None:
        self.active: dict[Entry, None] = {}
        # A placement could help these, and placements happen within a pass, so every pass visits them.
        self.watchful: dict[Entry, None] = {}
        # When time alone could help a pool's best case.
        self.retries = Timers()
        self._order = order
        self._watches = watches
        # Those that have yet to have their turn in this pass: the above, and the first of each woken pool.
        self._line = Line(order)
        self._passed: list[Entry] = []
        self._pools: dict[Hashable, Pool] = {}
        self._pools_of: dict[Entry, list[Pool]] = {}
        self._woken: dict[Queue | None, dict[Pool, None]] = {}
        # Woken pools whose first entry may not be in the line.
        self._stirred: dict[Pool, None] = {}
        # By kind of change, queue or node name, the pools that wait for it.
        self._waiting: dict[Hashable, dict[Pool, None]] = {}
        self._for_room: RoomWaiters[Pool] = RoomWaiters()
        # Pools that wait for room, and whose least needs have yet to be entered.
        self._unmeasured: dict[Pool, None] = {}
        self._timed: dict[str, Pool] = {}

    def activate(self, entry: Entry) -> None:
        if entry not in self.active:
            self.forget(entry)
            self.active[entry] = None
        self._line.add(entry)

    def forget(self, entry: Entry) -> None:
        entry.tried_at = -1
        self.active.pop(entry, None)
        self.watchful.pop(entry, None)
        self._line.discard(entry)
        for pool in self._pools_of.pop(entry, ()):
            pool.remove(entry)
            if not pool.due.entries:
                self._rest(pool)
            elif self._is_woken(pool):
                self._stirred[pool] = None
            if not pool.best.members:
                self._unsubscribe(pool)
                del self._pools[pool.key]

    def park(self, entry: Entry, blocked: Blocked, version: int, job: Job | None, kind: Kind | None) -> None:
        """Given its job it waits for room with others, and given its kind for everything else as well."""
        self.forget(entry)
        events, needs = _events(blocked), blocked.needs
        if blocked.wake_on & changes.POD_PLACED:
            entry.tried_at = version
            self.watchful[entry] = None
        if needs and job is not None:
            pool = self._join(entry, None, *room_kind(job, needs, _priority(blocked), blocked.among))
            pool.resources, pool.among, needs = [resource for resource, _ in needs], blocked.among, ()
            self._await_room(pool)
            events.discard(changes.NODES)
        if blocked.shelf is not None:
            self._await_volume(self._join(entry, None, blocked.shelf, ()), blocked.shelf)
        if events and job is not None and kind is not None:
            key = OfKind(kind[0], job.queue, bool(blocked.needs))
            pool = self._join(entry, entry.queue if job.queue is entry.queue else None, key, kind[1])
            self._subscribe(pool, events)
            events = set()
        if events or needs:
            self._subscribe(pool := self._join(entry, entry.queue, entry, ()), events)
            if needs:
                self._for_room.add(pool, needs, _priority(blocked))

    def put_to_sleep(self, pool: Pool, blocked: Blocked | None = None) -> None:
        """Its best case is blocked as this says, or else for want of room or of a volume."""
        self._rest(pool)
        if isinstance(pool.key, Shelf):
            self._await_volume(pool, pool.key)
            return
        if blocked is None:
            self._await_room(pool)
            return
        events = _events(blocked)
        if blocked.needs and isinstance(pool.key, OfKind) and pool.key.awaits_room:
            events.discard(changes.NODES)
        elif blocked.needs:
            self._for_room.add(pool, blocked.needs, _priority(blocked))
        self._subscribe(pool, events)
        if blocked.retry_ms is not None:
            self._timed[pool.name] = pool
            self.retries.set(pool.name, blocked.retry_ms)

    def wake_reserved(self) -> None:
        """Wakes those that only bookings keep waiting."""
        for pool in list(self._waiting.get(Reserved, ())):
            self._wake(pool)

    def wake(
        self,
        changed: int,
        others: Iterable[Hashable],
        freed: Sequence[Mapping[str, int]],
        lowest_priority: int,
    ) -> None:
        """`others` are the queues that were relieved, and the nodes that were touched."""
        self.wake_watchers()
        events = (*_bits(changed & ~changes.POD_PLACED), *others)
        woken = {pool: None for event in events for pool in self._waiting.get(event, ())}
        if changed & (changes.ROOM_FREED | changes.VICTIMS):
            while self._unmeasured:
                pool, _ = self._unmeasured.popitem()
                self._for_room.add(pool, *pool.least_room())
            woken.update(dict.fromkeys(self._for_room.helped_by(freed, lowest_priority)))
        for pool in woken:
            self._wake(pool)

    def wake_watchers(self) -> None:
        while self._watches.stirred:
            for pool in list(self._waiting[self._watches.stirred.pop()]):
                self._wake(pool)

    def drawn_to(self, mover: Entry, pods: Iterable[Pod], shortest_first: bool) -> list[Entry]:
        """Those behind it in the order whom these pods of its could help. They would follow in this pass."""
        if not self._watches.any_arriving:
            return []
        watches = {watch for pod in pods for watch in self._watches.attracted_by(pod)}
        drawn = {entry for watch in watches for pool in self._waiting[watch] for entry in pool.best.members}
        line = Line(self._order, {mover, *drawn})
        while (first := line.first(shortest_first)) is not mover and first is not None:
            line.discard(first)
        return [entry for entry in line.entries if entry is not mover]

    def pass_time(self, now_ms: int) -> None:
        for key in list(self.retries.expired(now_ms)):
            self._wake(self._timed[key])

    def retry(self, entry: Entry) -> None:
        """Time alone may have helped it. If it waits with its kind, their best case is asked first."""
        if pool := next(
            (each for each in self._pools_of.get(entry, ()) if isinstance(each.key, OfKind)), None
        ):
            self._wake(pool)
        else:
            self.activate(entry)

    def woken_pools(self, entry: Entry) -> list[Pool]:
        pools = self._pools_of.get(entry, ())
        return [pool for pool in pools if entry in pool.due.entries and self._is_woken(pool)]

    def woken_unbookable(self) -> list[Entry]:
        pools = (pool for pools in self._woken.values() for pool in pools if not pool.bookable)
        return [entry for pool in pools for entry in pool.due.entries]

    def count_due(self, version: int) -> int:
        pooled = sum(len(pool.due.entries) for pools in self._woken.values() for pool in pools)
        return len(self.active) + pooled + sum(entry.tried_at != version for entry in self.watchful)

    def begin_pass(self) -> None:
        for entry in (*self._passed, *self.watchful):
            if entry in self.active or entry in self.watchful:
                self._line.add(entry)
        self._passed = []
        for pools in self._woken.values():
            self._stirred.update(pools)

    def sort(self, shortest_first: bool, most: int) -> int:
        return self._line.sort(shortest_first, most)

    def next(self, shortest_first: bool) -> Entry | None:
        """Whose turn it is. It keeps a place in this pass until it is parked or passed over."""
        while True:
            while self._stirred:
                if (first := self._stirred.popitem()[0].due.first(shortest_first)) is not None:
                    self._line.add(first)
            entry = self._line.first(shortest_first)
            if entry is None or entry in self.active or entry in self.watchful or self.woken_pools(entry):
                return entry
            self._line.discard(entry)

    def pass_over(self, entry: Entry) -> None:
        """It has no turn in this pass, and keeps any that it is owed."""
        if self.woken_pools(entry):
            self.activate(entry)
        self._line.discard(entry)
        self._passed.append(entry)

    def single_out(self, entry: Entry, booked: bool) -> None:
        """It gets a try of its own if it is due, and if it is booked and waits with others of its kind."""
        pools = self._pools_of.get(entry, ())
        if self.woken_pools(entry) or (booked and any(isinstance(pool.key, OfKind) for pool in pools)):
            self.activate(entry)

    def shares_changed(self, queue: Queue) -> None:
        """Another entry may now be the first of a pool."""
        for pools in (self._woken.get(None), self._woken.get(queue) if queue.spec.fair else None):
            self._stirred.update(pools or ())

    def _join(self, entry: Entry, queue: Queue | None, key: Hashable, figures: Figures) -> Pool:
        pool = self._pools.get(key) or self._pools.setdefault(key, Pool(key, queue, self._order))
        pool.add(entry, figures)
        pool.bookable = entry.bookable
        self._pools_of.setdefault(entry, []).append(pool)
        return pool

    def _is_woken(self, pool: Pool) -> bool:
        return pool in self._woken.get(pool.queue, ())

    def _wake(self, pool: Pool) -> None:
        self._unsubscribe(pool)
        while pool.tried:
            pool.due.add(pool.tried.popitem()[0])
        pool.probed_at, pool.doubted = -1, True
        self._woken.setdefault(pool.queue, {})[pool] = None

    def _rest(self, pool: Pool) -> None:
        self._stirred.pop(pool, None)
        if self._is_woken(pool):
            del self._woken[pool.queue][pool]
            if not self._woken[pool.queue]:
                del self._woken[pool.queue]

    def _await_room(self, pool: Pool) -> None:
        self._subscribe(pool, {changes.NODES})
        self._unmeasured[pool] = None

    def _await_volume(self, pool: Pool, shelf: Shelf) -> None:
        self._subscribe(pool, {Watch(topics=frozenset([shelf_topic(shelf.kind)]))})

    def _subscribe(self, pool: Pool, events: set[Hashable]) -> None:
        for event in events - pool.events:
            if isinstance(event, Watch) and event not in self._waiting:
                self._watches.put(event, True)
            self._waiting.setdefault(event, {})[pool] = None
        pool.events |= events

    def _unsubscribe(self, pool: Pool) -> None:
        while pool.events:
            del self._waiting[event := pool.events.pop()][pool]
            if not self._waiting[event]:
                del self._waiting[event]
                if isinstance(event, Watch):
                    self._watches.put(event, False)
        self._for_room.discard(pool)
        self._unmeasured.pop(pool, None)
        if self._timed.pop(pool.name, None) is not None:
            self.retries.set(pool.name, None)


def _events(blocked: Blocked) -> set[Hashable]:
    reserved = (Reserved,) if isinstance(blocked.reason, Reserved) else ()
    watch = () if blocked.watch is None else (blocked.watch,)
    return {*_bits(blocked.wake_on), *blocked.queues, *blocked.nodes, *reserved, *watch}


def _priority(blocked: Blocked) -> int:
    return -MAX_QUANTITY if blocked.priority is None else blocked.priority


def _bits(mask: int) -> list[int]:
    return [bit for bit in _CHANGE_BITS if mask & bit]
