"""The largest volume that a storage class can provision for each node, as its CSIStorageCapacities say."""

from collections import Counter, defaultdict

import numpy as np

from berth.model.selectors import NodeTerm, Selector
from berth.placement.columns import Mask, Numbers
from berth.placement.nodes import NodeTable
from berth.placement.reach import Pools


class Capacities:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._pools = Pools(nodes)
        self._sizes: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._largest: Numbers = np.zeros(0, np.int64)

    def is_empty(self) -> bool:
        return not self._pools.numbers

    def count(self, nodes: Selector, size: int, sign: int) -> None:
        selector = (NodeTerm(nodes.requirements),) if nodes.requirements else None
        pool = self._pools.join(selector) if sign > 0 else self._pools.leave(selector)
        self._sizes[pool] += Counter({size: sign})
        if pool >= len(self._largest):
            self._largest = np.pad(self._largest, (0, pool + 16))
        self._largest[pool] = max(self._sizes[pool], default=0)

    def enough_for(self, size: int) -> Mask:
        (pools, rows), enough = self._pools.pairs(), self._nodes.nowhere()
        enough[rows[self._largest[pools] >= size]] = True
        return enough
