"""Which nodes to look at for victims, and what earlier looks found. All of it is cache."""

from collections.abc import Hashable, Iterable

import numpy as np

from berth.placement.columns import Mask, Numbers
from berth.placement.lru import Lru
from berth.placement.nodes import NodeTable
from berth.planner.clearing import Clearing
from berth.planner.residents import Occupancy

NOBODY = 2**63 - 1
# By row: the node's stamp, and what it offered then.
Known = dict[int, tuple[int, Clearing | None]]


class Survey:
    def __init__(self, nodes: NodeTable, occupancy: Occupancy) -> None:
        self._nodes = nodes
        self._occupancy = occupancy
        self._lowest: Numbers = np.zeros(0, np.int64)
        self._position = 0
        self._known: Lru[Hashable, Known] = Lru(16)

    def rows(self, among: Mask, below: int) -> list[int]:
        """Those with a priority below this: first where something is idle, then from the lowest up."""
        nodes, lowest = self._nodes, self._lowest_priorities()
        rows = np.flatnonzero(among & (lowest < below))
        busy = ~nodes.mask(self._occupancy.idle_nodes())
        ordered: list[int] = rows[np.lexsort((nodes.ranks()[rows], lowest[rows], busy[rows]))].tolist()
        return ordered

    def known(self, asker: Hashable) -> Known:
        key = (asker, self._occupancy.epoch)
        known = self._known.get(key)
        if known is None:
            known = {}
            self._known.put(key, known)
        return known

    def _lowest_priorities(self) -> Numbers:
        nodes = self._nodes
        rows: Iterable[int] | None = nodes.touched_since(self._position, nodes.capacity)
        if rows is None or len(self._lowest) != nodes.capacity:
            self._lowest, rows = np.full(nodes.capacity, NOBODY), range(nodes.capacity)
        self._position = nodes.position
        for row in dict.fromkeys(rows):
            occupants = host.occupants.values() if (host := nodes.rows[row]) else ()
            self._lowest[row] = min((o.pod.spec.priority for o in occupants), default=NOBODY)
        return self._lowest
