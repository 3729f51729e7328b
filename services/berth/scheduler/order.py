"""Whose turn it is: by priority, then fair share between queues, then age."""

from collections.abc import Iterable
from heapq import heapify, heappop, heapreplace
from typing import Any

from berth.scheduler.ledger import Ledger, Queue
from berth.scheduler.lines import Line
from berth.scheduler.roster import App


class _Branch:
    """The lines under a queue or in an application, as a heap. Keys are unique among siblings."""

    def __init__(self, owner: Queue | App | None, leaf: Queue | None = None) -> None:
        self.owner = owner
        self.leaf = leaf
        self.children: dict[Any, _Branch | Line] = {}
        self.heap: list[tuple[Any, _Branch | Line]] = []

    @property
    def priority(self) -> int:
        """The priority that it shows its parent."""
        if isinstance(self.owner, Queue):
            spec = self.owner.spec
            hidden = spec.priority_fence or not spec.sort_by_priority
            return spec.priority_offset + (0 if hidden else self.heap[0][1].priority)
        return self.heap[0][1].priority


class Turns:
    """One pass over lines. A turn changes shares only on its own path, so only that is sorted again."""

    def __init__(self, lines: Iterable[Line], ledger: Ledger) -> None:
        self._ledger = ledger
        self._root = _Branch(None)
        self._path: list[_Branch] = []
        for line in lines:
            branch = self._root
            if ledger.tree is not None and (leaf := line.app.queue) is not None:
                owners: tuple[Queue | App, ...] = (*reversed(leaf.lineage), line.app)
                for owner in owners:
                    child = branch.children.get(owner)
                    if not isinstance(child, _Branch):
                        child = branch.children[owner] = _Branch(owner, leaf)
                    branch = child
            branch.children[line] = line
        self._sort(self._root)

    def next(self) -> Line | None:
        self._path = []
        node: _Branch | Line = self._root
        while isinstance(node, _Branch):
            if not node.heap:
                return None
            self._path.append(node)
            node = node.heap[0][1]
        return node

    def finish(self, again: bool) -> None:
        """Ends the turn of the line that `next` gave. It keeps a place in this pass only if `again`."""
        for branch in reversed(self._path):
            child = branch.heap[0][1]
            if child.heap if isinstance(child, _Branch) else again:
                heapreplace(branch.heap, (self._key(branch, child), child))
            else:
                heappop(branch.heap)

    def _sort(self, branch: _Branch) -> None:
        for child in branch.children.values():
            if isinstance(child, _Branch):
                self._sort(child)
        branch.heap = [(self._key(branch, child), child) for child in branch.children.values()]
        heapify(branch.heap)

    def _key(self, parent: _Branch, child: _Branch | Line) -> tuple[Any, ...]:
        if isinstance(child, Line):
            return (-child.priority, child.seniority())
        by_priority = not isinstance(parent.owner, Queue) or parent.owner.spec.sort_by_priority
        urgency, owner = -child.priority if by_priority else 0, child.owner
        if isinstance(owner, Queue):
            return (urgency, self._ledger.share(owner.used, owner), *owner.ages[0], owner.spec.path)
        if owner is None or owner.record is None or child.leaf is None:
            raise LookupError("a queued line has no application")
        share = self._ledger.share(owner.used, child.leaf) if child.leaf.spec.fair else 0.0
        return (urgency, share, owner.record.created_ms, owner.record.arrival, owner.key)
