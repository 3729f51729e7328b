"""How many like pods each node gets, so that they lie in the fewest domains. It is arithmetic alone."""

from typing import NamedTuple

import numpy as np

from berth.placement.columns import Mask, Numbers
from berth.planner.steps import SEARCH_STEPS
from berth.planner.topology.tree import Tree


class Wish(NamedTuple):
    pods: int
    # The domains of these nodes are in use already, and cost nothing.
    near: Mask
    # Among equals, the domains of this depth with the least room are taken.
    focus: int
    # Each domain of that depth takes a multiple of this, and so is `pods`.
    slice_size: int = 1
    slice_depth: int = -1


class Shares(NamedTuple):
    per_node: Numbers
    # False if the exact method would have passed its budget.
    exact: bool = True


def fewest(tree: Tree, places: Numbers, wish: Wish, budget: int = SEARCH_STEPS) -> Shares | None:
    """The fewest new domains at the widest level, then at each below. None if the places are too few."""
    places = places * tree.inside
    if _usable(tree, places, wish, 0).sum() < wish.pods:
        return None
    if wish.pods == 1:
        return Shares(_for_one(tree, places, wish))
    room, places = places, _worth_a_look(tree, places, wish)
    chosen = _Knapsack(tree, places, room, wish).solve(budget)
    if chosen is None:
        return Shares(_deal(tree, _descend(tree, places, wish), wish), exact=False)
    if wish.slice_size == 1 and tree.height > 1 and not wish.near.any():
        chosen = tree.around(tree.height - 2, chosen)
    return Shares(_deal(tree, places * chosen, wish))


def fullest_first(places: Numbers, ranks: Numbers, pods: int) -> Shares | None:
    order = np.lexsort((ranks, places))
    per_node = np.zeros_like(places)
    per_node[order] = np.diff(np.minimum(np.cumsum(places[order]), pods), prepend=0)
    return Shares(per_node) if per_node.sum() == pods else None


def _usable(tree: Tree, places: Numbers, wish: Wish, depth: int) -> Numbers:
    """The places of each domain, in whole slices."""
    if wish.slice_depth < depth:
        return tree.sums(depth, places)
    whole = np.zeros(len(places))
    whole[tree.firsts[wish.slice_depth]] = tree.sums(wish.slice_depth, places) // wish.slice_size
    return tree.sums(depth, whole) * wish.slice_size


def _for_one(tree: Tree, places: Numbers, wish: Wish) -> Numbers:
    rows = tree.firsts[-1]
    room = tree.sums(wish.focus, places)[tree.domains[wish.focus][rows]]
    order = np.lexsort((places[rows], room, tree.strangeness(tree.height - 1, wish.near), places[rows] == 0))
    return np.bincount(rows[order[:1]], minlength=len(places))


def _worth_a_look(tree: Tree, places: Numbers, wish: Wish) -> Numbers:
    """Leaves out domains that no best answer can use."""
    for depth in range(min(len(tree.levels), tree.height - 1)):
        if wish.near.any():
            kept = tree.around(depth, wish.near)
            if _usable(tree, places * kept, wish, 0).sum() < wish.pods:
                break
        else:
            room = _usable(tree, places, wish, depth)
            if depth and room.max() < wish.pods:
                break
            largest = np.cumsum(np.append(0, np.sort(room)[::-1]))
            others = largest[np.searchsorted(largest, wish.pods) - 1]
            kept = np.append(room + others >= wish.pods, False)[tree.domains[depth]]
            if others:
                return np.where(kept, places, 0)
        places = places * kept
    return places


class _Knapsack:
    """Walks the tree once, keeping for each number of pods the least that room for so many has cost.

    A cost is one integer whose digits are the domains opened at each level. Time is nodes times pods.
    """

    def __init__(self, tree: Tree, places: Numbers, room: Numbers, wish: Wish) -> None:
        self._wish = wish
        self._chosen = np.zeros(len(places), np.bool_)
        rows = np.flatnonzero(places)
        tightness = [tree.sums(depth, room)[ids[rows]] for depth, ids in enumerate(tree.domains)]
        keys = [key for depth, ids in enumerate(tree.domains) for key in (tightness[depth], ids[rows])]
        order = np.lexsort(keys[::-1])
        rows = rows[order]
        self._rows, self._places = rows.tolist(), np.minimum(places[rows], wish.pods).tolist()
        # For each depth and each node in the order of the walk: whether its domain starts there.
        self._starts = [np.diff(ids[rows], prepend=-1) != 0 for ids in tree.domains]
        digits = [(depth, ~tree.around(depth, wish.near)[rows]) for depth in range(tree.height)]
        digits.insert(len(tree.levels), (wish.focus, tightness[wish.focus][order].astype(np.int64)))
        self._costs, unit = [np.zeros(len(rows), object) for _ in tree.domains], 1
        for depth, digit in reversed(digits):
            self._costs[depth] += digit.astype(np.int64).astype(object) * unit
            unit *= int(np.sort(digit[self._starts[depth]])[-wish.pods :].sum()) + 1
        self._never = unit

    def solve(self, budget: int) -> Mask | None:
        pods, small = self._wish.pods, self._never * len(self._starts) < 2**61
        if sum(map(np.count_nonzero, self._starts)) * (4 + pods // (500 if small else 10)) > budget:
            return None
        least = np.full(pods + 1, self._never, np.int64 if small else object)
        least[0] = 0
        self._whole_slices = -(-np.arange(pods + 1) // self._wish.slice_size) * self._wish.slice_size
        self._trace(self._walk(0, 0, len(self._rows), least)[1], 0, pods)
        return self._chosen

    def _walk(self, depth: int, start: int, end: int, least: Numbers) -> tuple[Numbers, list["_Visit"]]:
        """Offers each domain in this stretch of nodes, and notes for which numbers of pods it was taken."""
        visits, costs, leaf = [], self._costs[depth], depth == len(self._starts) - 1
        starts = (
            range(start, end) if leaf else (np.flatnonzero(self._starts[depth][start:end]) + start).tolist()
        )
        for first, after in zip(starts, (*starts[1:], end), strict=True):
            inner: list[_Visit] = []
            if leaf:
                places, taken = self._places[first], np.empty_like(least)
                taken[:places] = costs[first]
                np.add(least[:-places], costs[first], out=taken[places:])
            else:
                taken, inner = self._walk(depth + 1, first, after, least)
                taken = taken + costs[first]
            if depth == self._wish.slice_depth:
                taken = taken[self._whole_slices]
            visits.append(_Visit(first, np.packbits(taken < least), inner))
            least = np.minimum(least, taken, out=taken)
        return least, visits

    def _trace(self, visits: list["_Visit"], depth: int, pods: int) -> int:
        for first, better, inner in reversed(visits):
            if better[pods >> 3] >> (7 - (pods & 7)) & 1:
                if inner:
                    pods = self._trace(inner, depth + 1, pods)
                else:
                    self._chosen[self._rows[first]] = True
                    pods = max(0, pods - self._places[first])
                if depth == self._wish.slice_depth:
                    pods = int(self._whole_slices[pods])
        return pods


class _Visit(NamedTuple):
    first: int
    # One bit for each number of pods.
    better: Numbers
    inner: list["_Visit"]


def _descend(tree: Tree, places: Numbers, wish: Wish) -> Numbers:
    """Keeps, level by level, the roomiest domains and then the tightest that holds the rest."""
    for depth in range(wish.slice_depth + 1 if wish.slice_size > 1 else tree.height):
        taken = _roomiest_first(_usable(tree, places, wish, depth), wish.pods)
        places = places * np.append(taken > 0, False)[tree.domains[depth]]
    return places


def _deal(tree: Tree, places: Numbers, wish: Wish) -> Numbers:
    rows, per_node = tree.firsts[-1], np.zeros_like(places)
    rows = rows[places[rows] > 0]
    if wish.slice_size == 1:
        per_node[rows] = _roomiest_first(places[rows], wish.pods)
        return per_node
    shares = _roomiest_first(_usable(tree, places, wish, wish.slice_depth), wish.pods)
    for domain in np.flatnonzero(shares).tolist():
        here = rows[tree.domains[wish.slice_depth][rows] == domain]
        per_node[here] = _roomiest_first(places[here], int(shares[domain]))
    return per_node


def _roomiest_first(room: Numbers, pods: int) -> Numbers:
    """Seven pods on room for 3, 3, 2 and 1 go 3, 3, 0, 1."""
    order, taken = np.argsort(-room, kind="stable"), np.zeros(len(room), np.int64)
    full, rest = np.split(order, [np.searchsorted(np.cumsum(room[order]), pods)])
    taken[full] = room[full]
    left = pods - taken.sum()
    rest = rest[room[rest] >= left]
    taken[rest[room[rest].argmin()]] = left
    return taken
