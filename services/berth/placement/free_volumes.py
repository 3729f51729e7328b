"""The volumes that no claim has, as columns, so that finding each node's smallest scans none in Python."""

from bisect import bisect_left
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from berth.model.selectors import Selector
from berth.model.storage import Claim, Volume
from berth.placement.columns import Mask, Numbers
from berth.placement.labels import Labelled, selector_test, traits_of
from berth.placement.nodes import NodeTable
from berth.placement.reach import Pools

NO_VOLUME = 2**62
_WISHES_KEPT = 16
_MODE = " mode"

# A claim's access modes and selector.
Wish = tuple[tuple[str, ...], Selector | None]


def is_free(volume: Volume) -> bool:
    return volume.available and not volume.claim and not volume.terminating


def kind_of(item: Volume | Claim) -> Hashable:
    """What must agree even for a volume that is reserved for the claim."""
    return item.storage_class, item.volume_mode, item.attributes_class


class Shelf(NamedTuple):
    """The free volumes that would do for a claim, wherever they are."""

    kind: Hashable
    wish: Wish = ((), None)
    size: int = 0


class FreeVolumes:
    """Those of one kind. The columns catch up with changes when they are read."""

    def __init__(self, nodes: NodeTable, promised: Container[str]) -> None:
        # Smallest first. A volume is known by its place here, until one comes or goes.
        self.volumes: list[Volume] = []
        self._by_name: dict[str, Volume] = {}
        self._changed: dict[str, Volume | None] = {}
        self._nodes = nodes
        self._promised = promised
        self._labelled: Labelled[str] = Labelled()
        self._pools = Pools(nodes)
        self._pool_of: Numbers = np.zeros(0, np.int64)
        self._open: Mask = np.zeros(0, np.bool_)
        self._suiting: dict[Wish, Mask] = {}

    def put(self, name: str, volume: Volume | None) -> None:
        if volume is None and name not in self._by_name:
            self._changed.pop(name, None)
        else:
            self._changed[name] = volume

    def is_empty(self) -> bool:
        return not (self._by_name or self._changed)

    def promise_changed(self, name: str) -> None:
        if name in self._by_name:
            self._open[self._place(self._by_name[name])] = name not in self._promised

    def has_any(self, wish: Wish, size: int) -> bool:
        self._catch_up()
        return bool(self._open_to(wish, size).any())

    def smallest(self, claims: Sequence[Claim]) -> list[Numbers]:
        """For claims in order of size: the place of the volume that each would get on each node."""
        self._catch_up()
        choices: list[tuple[Wish, Numbers]] = []
        last: dict[Wish, Numbers] = {}
        left = np.ones(len(self.volumes), np.bool_)
        for claim in claims:
            wish = (claim.access_modes, claim.selector)
            open_ = self._open_to(wish, claim.size) & left
            # All that suits it, up to the choice of a like claim, has been taken.
            passed = last.get(wish, np.full(self._nodes.capacity, -1))
            taken = np.array([choice for other, choice in choices if other != wish])
            last[wish] = self._first(open_, passed, taken)
            choices.append((wish, last[wish]))
            if len(last) > 1:
                left[self._taken_everywhere(last[wish])] = False
        return [choice for _, choice in choices]

    def _taken_everywhere(self, choice: Numbers) -> Numbers:
        """The places that every node which reaches them has chosen. No later claim need pass over them."""
        places, times = np.unique(choice[choice != NO_VOLUME], return_counts=True)
        reached = np.bincount(self._pools.pairs()[0], minlength=self._pools.size)
        taken: Numbers = places[times == reached[self._pool_of[places]]]
        return taken

    def _open_to(self, wish: Wish, size: int) -> Mask:
        open_ = self._suits(wish) & self._open
        open_[: bisect_left(self.volumes, (size, ""), key=_order)] = False
        return open_

    def _first(self, open_: Mask, passed: Numbers, taken: Numbers) -> Numbers:
        """For each node, the first open place beyond the one passed that is not taken there."""
        count, places = len(self.volumes), np.flatnonzero(open_)
        by_pool = np.append(np.sort(self._pool_of[places] * count + places), NO_VOLUME)
        pools, rows = self._pools.pairs()
        choice = np.full(len(passed), NO_VOLUME)
        while len(rows):
            wanted = pools * count + np.minimum(passed[rows] + 1, count)
            offered = by_pool[by_pool.searchsorted(wanted)] - pools * count
            np.minimum.at(choice, rows, np.where(offered < count, offered, NO_VOLUME))
            if not len(taken):
                break
            clashing = (choice != NO_VOLUME) & np.equal(taken, choice).any(axis=0)
            passed, choice = choice, np.where(clashing, NO_VOLUME, choice)
            pools, rows = pools[clashing[rows]], rows[clashing[rows]]
        return choice

    def _suits(self, wish: Wish) -> Mask:
        if wish not in self._suiting:
            if len(self._suiting) == _WISHES_KEPT:
                del self._suiting[next(iter(self._suiting))]
            modes, selector = wish
            anchors = [
                *([(_MODE, mode)] for mode in modes),
                *(selector_test(selector).anchors() if selector else ()),
            ]
            volumes = map(self._by_name.__getitem__, self._labelled.anchored(anchors))
            self._suiting[wish] = np.zeros(len(self.volumes), np.bool_)
            self._suiting[wish][[self._place(each) for each in volumes if _grants(each, wish)]] = True
        return self._suiting[wish]

    def _place(self, volume: Volume) -> int:
        return bisect_left(self.volumes, _order(volume), key=_order)

    def _catch_up(self) -> None:
        if not self._changed:
            return
        gone = [self._by_name.pop(name) for name in self._changed if name in self._by_name]
        new, self._changed = sorted(filter(None, self._changed.values()), key=_order), {}
        left = sorted(map(self._place, gone), reverse=True)
        for place in left:
            del self.volumes[place]
        for volume in gone:
            self._labelled.discard(volume.name)
            self._pools.leave(volume.node_affinity)
        places = list(map(self._place, new))
        for earlier, (place, volume) in enumerate(zip(places, new, strict=True)):
            self.volumes.insert(place + earlier, volume)
            self._by_name[volume.name] = volume
            modes = {(_MODE, mode) for mode in volume.access_modes}
            self._labelled.add(volume.name, {*traits_of(volume.labels), *modes})

        def updated(column: Numbers, values: Sequence[int]) -> Numbers:
            column = np.delete(column, left) if left else column
            return np.insert(column, places, values) if new else column

        self._pool_of = updated(self._pool_of, [self._pools.join(each.node_affinity) for each in new])
        self._open = updated(self._open, [each.name not in self._promised for each in new])
        for wish, suiting in self._suiting.items():
            self._suiting[wish] = updated(suiting, [_grants(each, wish) for each in new])


def _order(volume: Volume) -> tuple[int, str]:
    return volume.size, volume.name


def _grants(volume: Volume, wish: Wish) -> bool:
    modes, selector = wish
    selected = selector is None or selector_test(selector).passes(volume.labels)
    return selected and all(mode in volume.access_modes for mode in modes)
