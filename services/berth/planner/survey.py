"""What earlier looks for victims have found. All of it is cache."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from berth.model.quantities import PODS
from berth.placement.lru import Lru
from berth.placement.nodes import NodeTable
from berth.planner.clearing import Clearing
from berth.planner.quota import Queue, with_pod_slot
from berth.planner.residents import Occupancy

# By row: the node's stamp, and what it offered then.
Known = dict[int, tuple[int, Clearing | None]]
# By resource. Fractions cannot overflow, and these only rule nodes out.
Columns = dict[str, NDArray[np.float64]]


class Survey:
    def __init__(self, nodes: NodeTable, occupancy: Occupancy) -> None:
        self._nodes = nodes
        self._occupancy = occupancy
        self._known: Lru[Hashable, Known] = Lru(16)
        self._kept: Lru[Hashable, tuple[int, Columns]] = Lru(16)

    def kept(self, leaf: Queue, below: int) -> Columns:
        """What each node's pods of this leaf take, but for those with a priority below this."""
        nodes, key = self._nodes, (leaf, below, self._occupancy.epoch)
        position, columns = self._kept.get(key) or (0, {})
        rows: Iterable[int] | None = nodes.touched_since(position, nodes.capacity)
        if rows is None or len(columns.get(PODS, ())) != nodes.capacity:
            columns, rows = {PODS: np.zeros(nodes.capacity)}, range(nodes.capacity)
        for row in dict.fromkeys(rows):
            for column in columns.values():
                column[row] = 0
            for uid, occupant in host.occupants.items() if (host := nodes.rows[row]) else ():
                if occupant.pod.spec.priority >= below and self._occupancy.leaf_of(uid) is leaf:
                    for resource, amount in with_pod_slot(occupant.requests).items():
                        if resource not in columns:
                            columns[resource] = np.zeros(nodes.capacity)
                        columns[resource][row] += amount
        self._kept.put(key, (nodes.position, columns))
        return columns

    def known(self, asker: Hashable) -> Known:
        key = (asker, self._occupancy.epoch)
        known = self._known.get(key)
        if known is None:
            known = {}
            self._known.put(key, known)
        return known
