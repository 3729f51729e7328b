"""Finds nodes for a job under its cohorts: one cohort after another, and then by exact search."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from berth.placement.columns import Mask
from berth.placement.fit import Fitter
from berth.planner.assigning import assign, assign_some
from berth.planner.draft import Slots, slots_of
from berth.planner.jobs import Held, Placed, PodSet
from berth.planner.steps import Steps
from berth.planner.topology.cohorts import Cohort, Mode
from berth.planner.topology.domains import (
    Domains,
    Kind,
    Sets,
    Space,
    confined,
    domains_of,
    full_slices,
    labelled,
    members_of,
    problem_of,
    required_in,
    size_of,
)
from berth.planner.topology.fewest import Wish, fewest, fullest_first
from berth.planner.topology.tree import tally, tree_of


def place(
    fitter: Fitter, sets: Sets, held: Sequence[Held], steps: Steps, *, only_held: bool = False
) -> list[Placed] | None:
    """As `assign`, which is all that a job without cohorts needs."""
    if not (sets[0].cohorts if len(sets) == 1 else any(one.cohorts for one in sets)):
        return assign(fitter, sets, held, steps, only_held=only_held)
    if problem_of(sets):
        return None
    sets = labelled(fitter, sets)
    for restricted in (True,) if only_held else (True, False) if len(held) >= size_of(sets) else (False,):
        placing = _Placing(fitter, held, steps, restricted)
        with fitter.cluster.overlay():
            if placing.all_of(sets, 0):
                return placing.placed
        placing = _Placing(fitter, held, steps, restricted)
        if len(sets) > 1 and (placed := placing.search(sets, required_in(sets))) is not None:
            return placed
    return None


def place_some(fitter: Fitter, sets: Sets, slots: Slots | None = None) -> list[Placed]:
    """As many pods as fit one by one, with each cohort in one domain: if possible one that could hold it."""
    if problem_of(sets):
        return []
    sets, nodes = labelled(fitter, sets), fitter.cluster.nodes
    # A slice that is begun in a domain claims room there, which the next must not count on.
    claimed: dict[tuple[object, ...], Counter[int]] = {}
    for cohort in required_in(sets):
        now = domains_of(Space(fitter, slots=slots), cohort, sets)
        ever = domains_of(Space(fitter, nodes.allocatable), cohort, sets)
        claims = claimed.setdefault((cohort.levels, cohort.level, cohort.slice_size), Counter())
        crowding = np.array([claims[domain] for domain in range(len(now.takes))], np.int64)
        order = now.nearest(now.takes == 0, ~ever.holds, crowding)
        claims.update(order[:1])
        usable = order and (now.anchored or ever.holds[order[0]])
        sets = confined(sets, cohort, now.mask(order[0]) if usable else nodes.nowhere())
    return assign_some(fitter, sets, slots)


class _Placing:
    """`all_of` changes the cluster, so it is called inside an overlay."""

    def __init__(self, fitter: Fitter, held: Sequence[Held], steps: Steps, only_held: bool) -> None:
        self.placed: list[Placed] = []
        self._roles: list[str] = []
        self._fitter = fitter
        self._cluster = fitter.cluster
        self._nodes = nodes = fitter.cluster.nodes
        self._held = held
        self._held_per_node = tally(nodes, (room.node for room in held)) if held else None
        self._steps = steps
        self._only_held = only_held
        self._effort = 40 + nodes.count // 100

    def all_of(self, sets: Sets, nesting: int) -> bool:
        """Places the cohorts at this depth of nesting, the largest first, or else nothing."""
        groups: dict[Cohort | None, list[PodSet]] = {}
        for one in sets:
            groups.setdefault(one.cohorts[nesting] if nesting < len(one.cohorts) else None, []).append(one)
        loose, before = groups.pop(None, []), len(self.placed)
        order = sorted(filter(None, groups), key=lambda c: (not c.anchors, -size_of(groups[c])))
        placed = all(self._cohort(cohort, groups[cohort], nesting) for cohort in order)
        return (placed and self._anyhow(loose)) or self._take_back(before)

    def search(self, sets: Sets, cohorts: list[Cohort]) -> list[Placed] | None:
        """Tries every domain for each of the cohorts that must have one."""
        choices = []
        if cohorts:
            self._steps.spend(10 * self._effort + len(sets))
            domains = domains_of(self._space(sets), cohorts[0], sets)
            choices = domains.candidates(self._nodes.nowhere(), self._held_per_node)
            if not choices:
                return None
        self._steps.spend((size_of(sets) + 5 * len(sets)) * self._effort)
        placed = assign(self._fitter, sets, self._held, self._steps, only_held=self._only_held)
        if placed is None or not cohorts:
            return placed
        found = (self.search(confined(sets, cohorts[0], domains.mask(at)), cohorts[1:]) for at in choices)
        return next(filter(None, found), None)

    def _cohort(self, cohort: Cohort, sets: Sets, nesting: int) -> bool:
        if cohort.mode in (Mode.REQUIRED, Mode.IF_POSSIBLE):
            domains = Domains(self._space(sets), cohort, sets)
            for domain in domains.candidates(self._near(sets), self._held_per_node):
                scoped = confined(sets, None, domains.mask(domain))
                if self._inside(cohort, scoped, nesting):
                    return True
                if len(sets) > 1 and len(cohorts := required_in(sets)) > 1:
                    with_search = self.search(scoped, cohorts) if not self.placed else None
                    if with_search is not None:
                        return self._adopt(sets, with_search)
                self._steps.spend((size_of(sets) + 10) * self._effort)
            if cohort.mode is Mode.REQUIRED:
                return False
        return self._inside(cohort, sets, nesting)

    def _inside(self, cohort: Cohort, sets: Sets, nesting: int) -> bool:
        """Once the cohort has its domain, if it needs one."""
        deepest = max(len(one.cohorts) for one in sets) - 1
        if deepest == nesting:
            return self._compact(cohort, sets, None) or self._anyhow(sets)
        # Whole slices are counted out at once, and any that is short or begun follows them.
        whole = [
            members
            for inner, members in members_of(sets).items()
            if inner.slice_size and full_slices(members)
        ]
        bulk, before = [one for members in whole for one in members], len(self.placed)
        slices = full_slices(bulk) if bulk and deepest == nesting + 1 else None
        if slices is not None and len(self._space(bulk).kinds(bulk)) == 1:
            counted = set(map(id, bulk))
            rest = [one for one in sets if id(one) not in counted]
            if self._compact(cohort, bulk, slices) and self.all_of(rest, nesting + 1):
                return True
            self._take_back(before)
        return self.all_of(sets, nesting + 1)

    def _compact(self, cohort: Cohort, sets: Sets, slices: Cohort | None) -> bool:
        """By arithmetic, one kind of pod after another. Rules that count other pods can foil it."""
        before = len(self.placed)
        for turn, kind in enumerate(self._space(sets).kinds(sets)):
            kind = self._space(sets).kinds(kind.sets)[0] if turn else kind
            if not self._lay(cohort, kind, slices):
                return self._take_back(before)
        return True

    def _lay(self, cohort: Cohort, kind: Kind, slices: Cohort | None) -> bool:
        """Pods in order of rank go to nodes in order of path."""
        self._nodes.effort += 600 + 30 * self._nodes.pass_steps
        tree, count = tree_of(self._nodes, cohort.levels), size_of(kind.sets)
        if cohort.mode is Mode.UNCONSTRAINED and slices is None:
            shares = fullest_first(kind.places, self._nodes.ranks(), count)
        else:
            lowest = max(0, tree.height - 2)
            focus = tree.depth(cohort.level) if cohort.mode is Mode.PREFERRED else lowest
            wish = Wish(count, self._near(kind.sets), focus)
            if slices is not None:
                wish = wish._replace(slice_size=slices.slice_size, slice_depth=tree.depth(slices.level))
            shares = fewest(tree, kind.places, wish)
        if shares is None:
            return False
        rows = np.repeat(tree.firsts[-1], shares.per_node[tree.firsts[-1]]).tolist()
        fits = [self._fitter(one.pods[0]) for one in kind.sets]
        pods = [(pod, fit, one.role) for one, fit in zip(kind.sets, fits, strict=True) for pod in one.pods]
        pods.sort(key=lambda each: cohort.order.get(each[0].uid, 0))
        for (pod, fit, role), row in zip(pods, rows, strict=True):
            if not fit.admits(node := self._nodes.at(row).name):
                return False
            self._put((pod, fit.assignment(node)), role)
        return True

    def _anyhow(self, sets: Sets) -> bool:
        if not sets:
            return True
        placed = assign(self._fitter, sets, self._held_left(), self._steps, only_held=self._only_held)
        return placed is not None and self._adopt(sets, placed)

    def _adopt(self, sets: Sets, placed: list[Placed]) -> bool:
        roles = {pod.uid: one.role for one in sets for pod in one.pods}
        for each in placed:
            self._put(each, roles[each[0].uid])
        return True

    def _put(self, placed: Placed, role: str) -> None:
        self._cluster.assume(*placed)
        self.placed.append(placed)
        self._roles.append(role)

    def _take_back(self, keep: int) -> bool:
        while len(self.placed) > keep:
            self._cluster.remove(self.placed.pop()[0].uid)
            self._roles.pop()
        return False

    def _near(self, sets: Sets) -> Mask:
        """The nodes of the job's pods so far, and of their fellows."""
        anchors = [node for cohort in members_of(sets) for node in cohort.anchors]
        return self._nodes.mask({*anchors, *(assignment.node for _, assignment in self.placed)})

    def _held_left(self) -> list[Held]:
        used = Counter(zip(self._roles, (assignment.node for _, assignment in self.placed), strict=True))
        left = []
        for room in self._held:
            used[room.role, room.node] -= 1
            if used[room.role, room.node] < 0:
                left.append(room)
        return left

    def _space(self, sets: Sets) -> Space:
        if not self._only_held:
            return Space(self._fitter)
        return Space(self._fitter, slots=slots_of(self._held_left(), self._nodes, {s.role for s in sets}))
