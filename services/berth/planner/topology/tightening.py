"""Looks for a plan in fewer domains where counting cannot tell: for unlike pods, or pods with rules."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

import numpy as np

from berth.placement.columns import Mask
from berth.placement.fit import Fitter
from berth.planner.jobs import Placed
from berth.planner.steps import SEARCH_STEPS, OutOfSteps, Steps
from berth.planner.topology.cohorts import Cohort, Mode
from berth.planner.topology.domains import Sets, Space, confined, members_of, size_of
from berth.planner.topology.fewest import Wish, fewest
from berth.planner.topology.placing import place
from berth.planner.topology.tree import tree_of


def tighten(fitter: Fitter, sets: Sets, placed: list[Placed]) -> list[Placed]:
    """Returns the best plan that it finds within its budget."""
    steps = Steps(SEARCH_STEPS // 2)
    for cohort, members in members_of(sets).items():
        if cohort.mode not in (Mode.REQUIRED, Mode.PREFERRED) or cohort.slice_size or cohort.anchors:
            continue
        search = _Search(fitter, sets, cohort, members, placed, steps)
        with suppress(OutOfSteps):
            search.run()
        placed = search.best
        sets = confined(sets, cohort, search.used(placed))
    return placed


class _Search:
    """Level by level, it finds every smallest set of domains that will do, and goes on inside those."""

    def __init__(
        self, fitter: Fitter, sets: Sets, cohort: Cohort, members: Sets, placed: list[Placed], steps: Steps
    ) -> None:
        self.best = placed
        self._fitter = fitter
        self._nodes = fitter.cluster.nodes
        self._tree = tree_of(self._nodes, cohort.levels)
        self._sets = sets
        self._cohort = cohort
        self._members = members
        self._uids = {pod.uid for one in members for pod in one.pods}
        self._kinds = Space(fitter).kinds(members)
        self._steps = steps

    def used(self, placed: list[Placed]) -> Mask:
        return self._nodes.mask(assignment.node for pod, assignment in placed if pod.uid in self._uids)

    def run(self) -> None:
        tree, cohort, used = self._tree, self._cohort, self.used(self.best)
        if len(self._uids) == 1 or self._by_arithmetic():
            return
        scope = tree.around(tree.depth(cohort.level), used) if cohort.mode is Mode.REQUIRED else tree.inside
        largest = self._kinds[0]
        alone = fewest(tree, largest.places * scope, Wish(size_of(largest.sets), self._nodes.nowhere(), 0))
        floor = tree.spread(alone.per_node > 0) if alone and alone.exact else ()
        masks = [scope]
        for depth in range(len(tree.levels)):
            for count in range(1, self._spread(self.best)[depth] + 1):
                found = []
                for mask in (each for wider in masks for each in self._choices(wider, depth, count)):
                    if self._spread(self.best) == floor:
                        return
                    if self._will_do(mask):
                        found.append(mask)
                        if depth == len(tree.levels) - 1:
                            return
                if found:
                    masks = found
                    break

    def _by_arithmetic(self) -> bool:
        """Whether the plan was made by counting alone, which is exact."""
        plain = all(self._fitter(one.pods[0]).only_needs_room for one in self._members)
        whole = all(
            not c.slice_size or size_of(s) == c.slice_size for c, s in members_of(self._members).items()
        )
        return plain and whole and len(self._kinds) == 1 and len(self._members) == len(self._sets)

    def _spread(self, placed: list[Placed]) -> tuple[int, ...]:
        return self._tree.spread(self.used(placed))

    def _choices(self, wider: Mask, depth: int, count: int) -> Iterator[Mask]:
        """Each set of so many domains among these nodes that has places enough for every kind."""
        tree, wanted = self._tree, [size_of(kind.sets) for kind in self._kinds]
        self._steps.spend(len(wanted) * (40 + self._nodes.count // 100))
        rooms = np.array([tree.sums(depth, kind.places * wider) for kind in self._kinds])
        if (np.sort(rooms)[:, -count:].sum(axis=1) < wanted).any():
            return
        order = np.argsort(rooms[0] if count == 1 else -rooms[0], kind="stable")
        for chosen in map(list, combinations(order[rooms.sum(axis=0)[order] > 0].tolist(), count)):
            self._steps.spend(10 + count)
            if (rooms[:, chosen].sum(axis=1) >= wanted).all():
                yield np.isin(tree.domains[depth], chosen)

    def _will_do(self, mask: Mask) -> bool:
        self._steps.spend(500 + size_of(self._sets) * 60 + self._nodes.count * 4)
        placed = place(self._fitter, confined(self._sets, self._cohort, mask), (), self._steps)
        if placed is not None and self._spread(placed) < self._spread(self.best):
            self.best = placed
        return placed is not None
