"""Finds nodes for all of a job's pods in the room that is free: greedily, and then by exact search."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from berth.placement.columns import Numbers
from berth.placement.fit import Fitter
from berth.planner import counting
from berth.planner.backtracking import backtrack
from berth.planner.draft import Draft, Slots, slots_of
from berth.planner.jobs import Held, Placed, PodSet
from berth.planner.packing import Bin, Vector, pack
from berth.planner.steps import Steps


def assign(
    fitter: Fitter, sets: Sequence[PodSet], held: Sequence[Held], steps: Steps, *, only_held: bool = False
) -> list[Placed] | None:
    """None if there is no way. The held room must be vacant, and is preferred. Raises OutOfSteps."""
    cluster = fitter.cluster
    if len(sets) == 1 and len(sets[0].pods) == 1 and sets[0].within is None and len(held) < 2:
        return _assign_one(fitter, sets[0], held, only_held)
    own = slots_of(held, cluster.nodes, (pod_set.role for pod_set in sets)) if held or only_held else None
    slots = own if only_held else None
    blank = Draft(fitter, sets, slots)
    if not blank.could_finish():
        return None
    order = blank.hardest_first()
    if own is not None and not only_held:
        with cluster.overlay():
            draft = Draft(fitter, sets, own)
            draft.fill(order)
            draft.slots = None
            if draft.fill(order):
                return draft.placed
    for attempt, scoped in enumerate(scopes(blank)):
        steps.spend(sum(blank.left) * blank.effort if attempt else 0)
        with cluster.overlay():
            draft = Draft(fitter, scoped, slots)
            if draft.could_finish() and draft.fill(order):
                return draft.placed
    return _search(fitter, blank, order, steps)


def assign_some(fitter: Fitter, sets: Sequence[PodSet], slots: Slots | None = None) -> list[Placed]:
    """As many pods as fit one by one."""
    with fitter.cluster.overlay():
        draft = Draft(fitter, sets, slots)
        draft.fill(draft.hardest_first())
    return draft.placed


def scopes(draft: Draft) -> Iterator[Sequence[PodSet]]:
    """The sets as they are. Then, if affinity ties some together, kept to each domain, tightest first."""
    yield draft.sets
    for index, fit in enumerate(draft.fits):
        if partners := counting.attracted_by(draft.cluster, fit.pod, draft.sets):
            yield from _by_domain(draft, index, {index, *partners})
            return


def _by_domain(draft: Draft, index: int, tied: set[int]) -> Iterator[Sequence[PodSet]]:
    fit, nodes = draft.fits[index], draft.cluster.nodes
    column = nodes.label(fit.pod.spec.affinity[0].topology_key)
    within = draft.sets[index].within
    among = fit.suited if within is None else fit.suited & within
    room = column.by_domain(counting.places(fit, among, nodes.allocatable, draft.left[index]))
    free = column.by_domain(draft.places(index))
    codes = np.flatnonzero(room >= draft.left[index]).tolist()
    for code in sorted(codes, key=lambda at: (abs(free[at] - draft.left[index]), column.values[at - 1])):
        domain = column.codes == code
        yield [
            pod_set._replace(within=pod_set.among(domain)) if at in tied else pod_set
            for at, pod_set in enumerate(draft.sets)
        ]


def _assign_one(
    fitter: Fitter, pod_set: PodSet, held: Sequence[Held], only_held: bool
) -> list[Placed] | None:
    fit = fitter(pod := pod_set.pods[0])
    node = held[0].node if held and fit.admits(held[0].node) else None if only_held else fit.best()
    return None if node is None else [(pod, fit.assignment(node))]


def _search(fitter: Fitter, blank: Draft, order: list[int], steps: Steps) -> list[Placed] | None:
    """By resources first, which is quick, and settles the matter unless other rules are in the way."""
    rows, sizes, bins = _bins(blank, steps)
    fillings = pack(sizes, tuple(blank.left), bins, steps)
    if fillings is None:
        return None
    counts = np.zeros((len(blank.sets), blank.cluster.nodes.capacity), np.int64)
    counts[:, rows[: len(fillings)]] = np.array(fillings).T
    apart = [pod_set._replace(role=str(index)) for index, pod_set in enumerate(blank.sets)]
    with fitter.cluster.overlay():
        draft = Draft(fitter, apart, {str(index): row for index, row in enumerate(counts)})
        if draft.fill(order):
            return draft.placed
    with fitter.cluster.overlay():
        draft = Draft(fitter, blank.sets, blank.slots)
        return draft.placed if backtrack(draft, steps) else None


def _bins(draft: Draft, steps: Steps) -> tuple[list[int], list[Vector], list[Bin]]:
    """The rows of the nodes that have any use, each pod set's size, and those nodes as bins."""
    nodes, slots = draft.cluster.nodes, draft.slots or {}
    steps.spend(len(draft.sets) * (draft.effort + nodes.count // 4))
    needs = [dict(fit.needs) for fit in draft.fits]
    resources = sorted({resource for need in needs for resource in need})
    # A role's slots are one more resource.
    sizes = [
        (*(need.get(resource, 0) for resource in resources), *(int(role == pod_set.role) for role in slots))
        for need, pod_set in zip(needs, draft.sets, strict=True)
    ]
    room = [*(nodes.free(resource).clip(0) for resource in resources), *slots.values()]
    places = [draft.places(index) for index in range(len(draft.sets))]
    rows, bins = useful_bins(room, places, nodes.ranks(), sum(draft.left))
    return rows, sizes, bins


def useful_bins(
    room: Sequence[Numbers], places: Sequence[Numbers], ranks: Numbers, pods: int
) -> tuple[list[int], list[Bin]]:
    """Nodes that take a pod, large ones first, and no more of one class than there are pods."""
    rows = np.flatnonzero(np.any(places, axis=0))
    rows = rows[np.argsort(ranks[rows])]
    rooms, counts = (map(tuple, np.array(columns)[:, rows].T.tolist()) for columns in (room, places))
    alike: Counter[Bin] = Counter()
    kept = []
    for row, one in zip(rows.tolist(), map(Bin, rooms, counts), strict=True):
        alike[one] += 1
        if alike[one] <= pods:
            kept.append((row, one))
    kept.sort(key=lambda pair: (sum(pair[1].places), pair[1]), reverse=True)
    return [row for row, _ in kept], [one for _, one in kept]
