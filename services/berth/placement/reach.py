"""Many node selectors at once: which of them select a node, and which nodes each of them reaches."""

from collections import Counter
from typing import Generic

import numpy as np

from berth.model.nodes import Node
from berth.model.selectors import NodeTerm
from berth.placement.columns import Numbers
from berth.placement.labels import K, LabelTest, Selecting, label_test, traits_of
from berth.placement.nodes import NAME_FIELD, NodeTable, is_usable

# One term must match. None matches every node.
NodeSelector = tuple[NodeTerm, ...] | None
_NAME = " name"


class NodeSelectors(Generic[K]):
    def __init__(self) -> None:
        self._tests: dict[K, list[tuple[LabelTest, LabelTest]]] = {}
        self._index: Selecting[tuple[K, int]] = Selecting()

    def add(self, key: K, selector: NodeSelector) -> None:
        terms = [NodeTerm()] if selector is None else filter(is_usable, selector)
        self._tests[key] = [(label_test(term.expressions), label_test(term.fields)) for term in terms]
        for at, (labels, fields) in enumerate(self._tests[key]):
            named = [[(_NAME, name) for _, name in anchors] for anchors in fields.anchors()]
            self._index.add((key, at), [*named, *labels.anchors()])

    def discard(self, key: K) -> None:
        for at in range(len(self._tests.pop(key, ()))):
            self._index.discard((key, at))

    def selecting(self, node: Node) -> set[K]:
        found = set()
        for key, at in self._index.candidates([(_NAME, node.name), *traits_of(node.labels)]):
            labels, fields = self._tests[key][at]
            if labels.passes(node.labels) and fields.passes({NAME_FIELD: node.name}):
                found.add(key)
        return found


class Pools:
    """Things with one node selector are a pool, known by a number that is used again once it is empty."""

    def __init__(self, nodes: NodeTable) -> None:
        self.numbers: dict[NodeSelector, int] = {}
        self._nodes = nodes
        self._members: Counter[int] = Counter()
        self._vacant: list[int] = []
        self._selectors: NodeSelectors[int] = NodeSelectors()
        # Those whose pairs are out of date, and the selectors of those among them that have members.
        self._stale: set[int] = set()
        self._new: dict[int, NodeSelector] = {}
        self._replacements = nodes.replacements
        self._pools = self._rows = np.zeros(0, np.int64)

    @property
    def size(self) -> int:
        return len(self.numbers) + len(self._vacant)

    def join(self, selector: NodeSelector) -> int:
        if (number := self.numbers.get(selector)) is None:
            number = self._vacant.pop() if self._vacant else self.size
            self.numbers[selector], self._new[number] = number, selector
            self._selectors.add(number, selector)
        self._members[number] += 1
        return number

    def leave(self, selector: NodeSelector) -> int:
        number = self.numbers[selector]
        self._members[number] -= 1
        if not self._members[number]:
            del self.numbers[selector]
            self._vacant.append(number)
            self._selectors.discard(number)
            self._stale.add(number)
            self._new.pop(number, None)
        return number

    def pairs(self) -> tuple[Numbers, Numbers]:
        """Each pool with each row that it reaches, in no set order. Do not write to the result."""
        nodes = self._nodes
        rows = nodes.replaced_since(self._replacements)
        self._replacements = nodes.replacements
        if rows is None or len(rows) > len(self.numbers):
            rows, self._new = set(), {number: selector for selector, number in self.numbers.items()}
        if rows or self._stale or self._new:
            self._redo(rows)
        return self._pools, self._rows

    def _redo(self, rows: set[int]) -> None:
        nodes = self._nodes
        stale, replaced = np.zeros(self.size, np.bool_), nodes.nowhere()
        stale[[*self._stale, *self._new]] = replaced[list(rows)] = True
        kept = ~(stale[self._pools] | replaced[self._rows])
        pairs = [(self._pools[kept], self._rows[kept])]
        for number, selector in self._new.items():
            reached = np.flatnonzero(nodes.matching(selector))
            pairs.append((np.full(len(reached), number), reached))
        for row in rows:
            if (host := nodes.rows[row]) is not None and host.node is not None:
                numbers = [each for each in self._selectors.selecting(host.node) if each not in self._new]
                pairs.append((np.array(numbers, np.int64), np.full(len(numbers), row)))
        self._pools, self._rows = map(np.concatenate, zip(*pairs, strict=True))
        self._stale, self._new = set(), {}
