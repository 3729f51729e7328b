"""The nodes as a tree of domains. A domain is a whole path of label values."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from berth.model.nodes import HOSTNAME_LABEL
from berth.placement.columns import Mask, Numbers
from berth.placement.nodes import NodeTable


class Tree:
    """Depth 0 is the widest level, and the last is single nodes. Domains are numbered in order of path."""

    def __init__(self, nodes: NodeTable, levels: tuple[str, ...]) -> None:
        self.levels = levels
        # Whether single nodes are a level that was asked for.
        self.counts_nodes = levels[-1:] == (HOSTNAME_LABEL,)
        # The nodes that have every level's label.
        self.inside: Mask = nodes.present.copy()
        self._columns = [nodes.label(level) for level in levels]
        for column in self._columns:
            self.inside &= column.present()
        self._rows = rows = np.flatnonzero(self.inside)
        keys = []
        for column in self._columns[: len(levels) - self.counts_nodes]:
            by_value = np.zeros(column.size, np.int64)
            by_value[1:][sorted(range(column.size - 1), key=column.values.__getitem__)] = range(
                column.size - 1
            )
            keys.append(by_value[column.codes[rows]])
        # For each depth: every row's domain or -1, and one row of each domain.
        self.domains: list[Numbers] = []
        self.firsts: list[Numbers] = []
        above = np.zeros(len(rows), np.int64)
        for key in (*keys, nodes.ranks()[rows]):
            paths = above * (key.max(initial=0) + 1) + key
            _, firsts, above = np.unique(paths, return_index=True, return_inverse=True)
            self.domains.append(np.full(nodes.capacity, -1))
            self.domains[-1][rows] = above
            self.firsts.append(rows[firsts])

    @property
    def height(self) -> int:
        return len(self.domains)

    def depth(self, level: str) -> int:
        return self.levels.index(level)

    def sums(self, depth: int, per_node: Numbers) -> Numbers:
        """For each domain. They are floats, which do not overflow."""
        weights = per_node[self._rows].astype(np.float64)
        return np.bincount(self.domains[depth][self._rows], weights, len(self.firsts[depth]))

    def around(self, depth: int, among: Mask) -> Mask:
        """The nodes that share a domain with one of these."""
        chosen: Mask = np.append(self.sums(depth, among) > 0, False)[self.domains[depth]]
        return chosen

    def spread(self, among: Mask) -> tuple[int, ...]:
        """How many domains of each level these nodes lie in."""
        return tuple(int(np.count_nonzero(self.sums(depth, among))) for depth in range(len(self.levels)))

    def strangeness(self, depth: int, near: Mask) -> Numbers:
        """For each domain, how many domains on the way down to it hold none of these nodes."""
        rows = self.firsts[depth]
        strange: Numbers = np.array([~self.around(above, near)[rows] for above in range(depth + 1)]).sum(
            axis=0
        )
        return strange

    def path(self, depth: int, domain: int) -> tuple[tuple[str, str], ...]:
        row = self.firsts[depth][domain]
        values = (column.values[column.codes[row] - 1] for column in self._columns[: depth + 1])
        return tuple(zip(self.levels, values, strict=False))


_TREES: WeakKeyDictionary[NodeTable, tuple[int, dict[tuple[str, ...], Tree]]] = WeakKeyDictionary()
_MAX_TREES = 16


def tree_of(nodes: NodeTable, levels: tuple[str, ...]) -> Tree:
    layout, trees = _TREES.get(nodes, (-1, {}))
    if layout != nodes.layout or len(trees) > _MAX_TREES:
        trees = {}
        _TREES[nodes] = nodes.layout, trees
    if levels not in trees:
        trees[levels] = Tree(nodes, levels)
    return trees[levels]


def tally(nodes: NodeTable, names: Iterable[str]) -> Numbers:
    """How often each row is named."""
    rows = np.array([nodes.hosts[name].row for name in names if name in nodes.hosts], np.intp)
    return np.bincount(rows, minlength=nodes.capacity)
