"""Whose turn it is: daemon pods first, then by priority, fair share between queues and users, and age.

Behind a reservation, the shorter job goes before the older.
"""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

from berth.planner.quota import Ledger, Part, Queue, Tenancy
from berth.scheduler.budget import take
from berth.scheduler.entries import Entry, EntryKind
from berth.scheduler.fair_share import UseHistory
from berth.scheduler.workloads import Workload
from berth.state.world import World

# Keys begin with these, since siblings can differ in kind: a created leaf may also be a parent.
_DAEMONS, _USER, _APPLICATION, _QUEUE, _ENTRY = range(5)
# A line that has missed more changes than so many, and than it has entries, is sorted afresh.
_KEPT_CHANGES = 4096

Key = tuple[Any, ...]


class Order:
    """What all lines are sorted by, and a record of whose place may have changed."""

    def __init__(self, world: World, ledger: Ledger, history: UseHistory) -> None:
        self.ledger = ledger
        self.history = history
        self.now_ms = 0
        self.changes: list[object] = []
        # How many older changes have been dropped from that list.
        self.forgotten = 0
        self._world = world

    def touch(self, changed: object) -> None:
        """An entry, application or queue."""
        self.changes.append(changed)
        if len(self.changes) > 2 * _KEPT_CHANGES:
            del self.changes[:_KEPT_CHANGES]
            self.forgotten += _KEPT_CHANGES

    def catch_up(self) -> tuple[object, ...]:
        """Returns what every queue's policy rests on, and then what every share does."""
        ledger = self.ledger
        if ledger.tree is None:
            return ()
        while ledger.shifted:
            self.touch(ledger.shifted.popitem()[0])
        time = self.history.horizon_ms(self.now_ms) if self.history.enabled else None
        return ledger.limits_version, self._world.cluster.nodes.layout, time


class Line:
    """Entries in the order of turns. It is sorted only when asked, and then only where it has changed."""

    def __init__(self, order: Order, entries: Iterable[Entry] = ()) -> None:
        self.entries = dict.fromkeys(entries)
        self._order = order
        # By whether the shortest go first.
        self._trees: dict[bool, _Tree] = {}

    def add(self, entry: Entry) -> None:
        if entry not in self.entries:
            self.entries[entry] = None
            self._changed(entry)

    def discard(self, entry: Entry) -> None:
        if entry in self.entries:
            del self.entries[entry]
            self._changed(entry)

    def first(self, shortest_first: bool = False) -> Entry | None:
        if len(self.entries) < 2:
            return next(iter(self.entries), None)
        self.sort(shortest_first)
        return self._trees[shortest_first].root.top

    def sort(self, shortest_first: bool, most: int | None = None) -> int:
        """Puts up to so many entries in their places, ahead of need. Returns how many it did."""
        if len(self.entries) < 2:
            return 0
        tree = self._trees.get(shortest_first)
        if tree is None or (done := tree.catch_up(most)) is None:
            tree = self._trees[shortest_first] = _Tree(self._order, self.entries, shortest_first)
            done = tree.catch_up(most) or 0
        return done

    def drain(self) -> Iterator[Entry]:
        while (entry := self.first()) is not None:
            self.discard(entry)
            yield entry

    def _changed(self, entry: Entry) -> None:
        for shortest_first, tree in list(self._trees.items()):
            (tree.pending if entry in self.entries else tree.gone)[entry] = None
            if len(tree.pending) + len(tree.gone) > 2 * len(self.entries) + 16:
                del self._trees[shortest_first]


class _Branch:
    """The entries of a queue, a user in a leaf or an application."""

    __slots__ = ("depth", "heap", "items", "key", "leaf", "owner", "parent", "priority", "top")

    def __init__(self, owner: Queue | Workload | None, parent: "_Branch | None", leaf: Queue | None) -> None:
        self.owner = owner
        self.parent = parent
        self.leaf = leaf
        self.depth: int = parent.depth + 1 if parent else 0
        # Each child's place in the heap, which also holds places that are out of date.
        self.items: dict[_Branch | Entry, tuple[Key, int, _Branch | Entry]] = {}
        self.heap: list[tuple[Key, int, _Branch | Entry]] = []
        # Its first entry, the key of its first child, and the priority that it shows its parent.
        self.top: Entry | None = None
        self.key: Key = ()
        self.priority = 0

    def put(self, child: "_Branch | Entry", key: Key, serial: int) -> None:
        if (old := self.items.get(child)) is None or old[0] != key:
            self.items[child] = item = (key, serial, child)
            heappush(self.heap, item)

    def settle(self) -> None:
        items = self.items
        if len(self.heap) > 2 * len(items) + 16:
            self.heap = list(items.values())
            heapify(self.heap)
        heap = self.heap
        while heap and items.get(heap[0][2]) is not heap[0]:
            heappop(heap)
        if not heap:
            self.top = None
            return
        self.key, _, child = heap[0]
        self.top, self.priority = child if isinstance(child, Entry) else child.top, child.priority
        if isinstance(self.owner, Queue) and not isinstance(self.owner, Part):
            spec = self.owner.spec
            hidden = spec.priority_fence or not spec.sort_by_priority
            self.priority = spec.priority_offset + (0 if hidden else self.priority)


class _Tree:
    def __init__(self, order: Order, entries: dict[Entry, None], shortest_first: bool) -> None:
        self.root = _Branch(None, None, None)
        # The entries that have come or changed, and those that have gone.
        self.pending = dict(entries)
        self.gone: dict[Entry, None] = {}
        self._order = order
        self._entries = entries
        self._shortest_first = shortest_first
        self._serial = count()
        self._parents: dict[Entry, _Branch] = {}
        # By owner and parent: an application that has moved may have entries in two queues for a moment.
        self._branches: dict[object, dict[_Branch, _Branch]] = {}
        # Those whose keys hold a share.
        self._sharing: dict[_Branch, None] = {}
        self._basis = order.catch_up()
        self._read = order.forgotten + len(order.changes)

    def catch_up(self, most: int | None) -> int | None:
        """Returns how many entries it has filed, or None if it would be quicker to begin again."""
        order = self._order
        basis, start = order.catch_up(), self._read - order.forgotten
        if start < 0 or len(order.changes) - start > 16 * len(self._entries) + 64:
            return None
        stale: dict[_Branch, None] = {}
        if basis != self._basis:
            if basis[0] != self._basis[0]:
                return None
            self._basis, stale = basis, dict(self._sharing)
        for changed in order.changes[start:]:
            if isinstance(changed, Entry):
                if changed in self._parents:
                    self.pending[changed] = None
            elif changed in self._branches:
                stale.update(dict.fromkeys(self._branches[changed].values()))
        self._read = order.forgotten + len(order.changes)
        filed = take(self.pending, most)
        for entry in (*take(self.gone, None), *filed):
            if (parent := self._file(entry)) is not None:
                stale[parent] = None
        if stale:
            self._sort(stale)
        return len(filed)

    def _file(self, entry: Entry) -> _Branch | None:
        if entry not in self._entries:
            if (parent := self._parents.pop(entry, None)) is not None:
                del parent.items[entry]
            return parent
        if (parent := self._parents.get(entry)) is None:
            parent = self._parents[entry] = self._branch_for(entry)
        kind = _DAEMONS if entry.kind is EntryKind.DAEMONS else _ENTRY
        parent.put(entry, (kind, entry.rank, self._stay(entry), entry.seniority()), next(self._serial))
        return parent

    def _branch_for(self, entry: Entry) -> _Branch:
        branch = self.root
        if entry.kind is not EntryKind.DAEMONS and (leaf := entry.queue) is not None:
            user = (leaf.user,) if self._order.history.enabled and isinstance(leaf, Tenancy) else ()
            for owner in (*reversed(leaf.ancestry), *user, entry.workload):
                owned = self._branches.setdefault(owner, {})
                branch = owned.get(branch) or owned.setdefault(branch, _Branch(owner, branch, leaf))
        return branch

    def _sort(self, stale: Iterable[_Branch]) -> None:
        levels: dict[int, dict[_Branch, None]] = {}
        for branch in stale:
            levels.setdefault(branch.depth, {})[branch] = None
        for depth in range(max(levels), -1, -1):
            for branch in levels.get(depth, ()):
                branch.settle()
                if (parent := branch.parent) is None:
                    continue
                levels.setdefault(depth - 1, {})[parent] = None
                if branch.top is not None:
                    parent.put(branch, self._key(parent, branch, branch.top), next(self._serial))
                    continue
                parent.items.pop(branch, None)
                self._sharing.pop(branch, None)
                del self._branches[branch.owner][parent]
                if not self._branches[branch.owner]:
                    del self._branches[branch.owner]

    def _key(self, parent: _Branch, child: _Branch, top: Entry) -> Key:
        order = self._order
        by_priority = not isinstance(parent.owner, Queue) or parent.owner.ancestry[0].spec.sort_by_priority
        urgency, owner = -child.priority if by_priority else 0, child.owner
        if isinstance(owner, Queue):
            share = order.history.share(owner, order.now_ms)
            if share or owner.occupants or order.history.remembers(owner):
                self._sharing[child] = None
            if isinstance(owner, Part):
                # Between users of equal use, the leaf's own order holds.
                return (_USER, urgency, top.rank[1:], share, child.key)
            return (_QUEUE, urgency, share, *owner.ages[0], owner.name)
        if owner is None or owner.record is None or child.leaf is None:
            raise LookupError("a queued entry has no application")
        share = order.ledger.share(owner.used, child.leaf) if child.leaf.spec.fair else 0.0
        if share:
            self._sharing[child] = None
        record = owner.record
        return (
            _APPLICATION,
            urgency,
            top.rank[1:],
            share,
            self._stay(top),
            record.created_ms,
            record.arrival,
            owner.key,
        )

    def _stay(self, entry: Entry) -> float:
        return entry.stay_ms if self._shortest_first else 0
