"""Which domains could hold a cohort, by counting. The counts are upper bounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from berth.model.pods import Pod
from berth.placement.columns import Mask, Numbers
from berth.placement.fit import Fitter
from berth.planner import counting
from berth.planner.draft import Slots
from berth.planner.jobs import PodSet
from berth.planner.quota import Amounts, add_to
from berth.planner.topology.cohorts import Cohort, Mode
from berth.planner.topology.tree import tally, tree_of

Sets = Sequence[PodSet]
# More places than any node has, so that a count also tells how tight a domain is.
_MANY = 2**20


class Kind(NamedTuple):
    """Pod sets that have the same places, though they may differ in claims or in their slice."""

    sets: list[PodSet]
    places: Numbers

    @property
    def pods(self) -> list[Pod]:
        return [pod for pod_set in self.sets for pod in pod_set.pods]


class Space(NamedTuple):
    """The room that is counted."""

    fitter: Fitter
    # With none, what is free now. Otherwise other pods are taken to be out of the way.
    room: counting.Room | None = None
    slots: Slots | None = None

    def amounts(self, resource: str) -> Numbers:
        return (self.room or self.fitter.cluster.nodes.free)(resource)

    def kinds(self, sets: Sets) -> list[Kind]:
        """The largest first."""
        kinds: dict[object, Kind] = {}
        seen: dict[object, Kind] = {}
        for one in sets:
            fit, role = self.fitter(one.pods[0]), "" if self.slots is None else one.role
            if (fit, id(one.within), role) not in seen:
                places = self._places(one)
                key = (fit.needs, role, places.tobytes())
                seen[fit, id(one.within), role] = kinds.setdefault(key, Kind([], places))
            seen[fit, id(one.within), role].sets.append(one)
        return sorted(kinds.values(), key=lambda kind: -size_of(kind.sets))

    def _places(self, one: PodSet) -> Numbers:
        cluster, fit = self.fitter.cluster, self.fitter(pod := one.pods[0])
        among = fit.attainable() if self.room is None else fit.suited
        among = one.among(among)
        places = counting.places(fit, among, self.amounts, _MANY).astype(np.int64)
        for term in pod.spec.anti_affinity:
            if counting.matches(cluster, pod, (term,), pod):
                places = np.where(cluster.nodes.label(term.topology_key).present(), places.clip(0, 1), places)
        return places if self.slots is None else np.minimum(places, self.slots[one.role])


class Domains:
    """The domains of a cohort's level, as its pod sets find them."""

    def __init__(self, space: Space, cohort: Cohort, sets: Sets) -> None:
        nodes = space.fitter.cluster.nodes
        nodes.effort += 300 + 30 * nodes.pass_steps
        self.tree = tree = tree_of(nodes, cohort.levels)
        self.depth = depth = tree.depth(cohort.level)
        self.pods = size_of(sets)
        self._cohort = cohort
        kinds = space.kinds(sets)
        rooms = [tree.sums(depth, self._in_whole_slices(kind)) for kind in kinds]
        # The places of the most numerous kind of pod.
        self.room, self._wanted = rooms[0], size_of(kinds[0].sets) + cohort.to_come
        # For each domain: at most how many of the pods it takes, and how much it lacks of each resource.
        self.takes = np.sum([r.clip(0, size_of(k.sets)) for r, k in zip(rooms, kinds, strict=True)], axis=0)
        demand: Amounts = {}
        suited = nodes.nowhere()
        for one in sets:
            fit = space.fitter(one.pods[0])
            add_to(demand, dict(fit.needs), len(one.pods))
            suited |= one.among(fit.suited)
        self.lacks = {
            resource: float(amount) - tree.sums(depth, space.amounts(resource).clip(0) * suited)
            for resource, amount in sorted(demand.items())
        }
        self.holds: Mask = self.takes >= self.pods
        for resource, lack in self.lacks.items():
            # Sums of floats are not exact, and the fit function has the last word.
            self.holds &= lack <= demand[resource] / 2**40
        anchors = tree.sums(depth, tally(nodes, cohort.anchors))
        self.anchored = bool(anchors.any())
        self.open: Mask = (
            np.arange(len(anchors)) == anchors.argmax() if self.anchored else tree.sums(depth, suited) > 0
        )

    def candidates(self, near: Mask, held: Numbers | None = None) -> list[int]:
        """Where it holds room; then with room for those to come, close to these nodes, and the tightest."""
        short = (self._wanted - self.room).clip(0)
        keys = [self.room, self.tree.strangeness(self.depth, near), short]
        if held is not None:
            keys.append(-self.tree.sums(self.depth, held))
        order = np.lexsort(keys)
        chosen: list[int] = order[(self.holds & self.open)[order]].tolist()
        return chosen

    def nearest(self, *first: Numbers) -> list[int]:
        """Those that it may use, by these keys and then by how nearly they hold it."""
        order = np.lexsort((~self.holds, -self.takes, *first[::-1]))
        chosen: list[int] = order[self.open[order]].tolist()
        return chosen

    def mask(self, domain: int) -> Mask:
        inside: Mask = self.tree.domains[self.depth] == domain
        return inside

    def _in_whole_slices(self, kind: Kind) -> Numbers:
        inner = full_slices(kind.sets)
        if inner is None or inner.levels != self._cohort.levels or self.tree.depth(inner.level) <= self.depth:
            return kind.places
        depth, whole = self.tree.depth(inner.level), np.zeros(len(kind.places))
        whole[self.tree.firsts[depth]] = self.tree.sums(depth, kind.places) // inner.slice_size
        return whole * inner.slice_size


def size_of(sets: Sets) -> int:
    return sum(len(one.pods) for one in sets)


def members_of(sets: Sets) -> dict[Cohort, list[PodSet]]:
    """Each cohort comes before those inside it."""
    members: dict[Cohort, list[PodSet]] = {}
    for one in sets:
        for cohort in one.cohorts:
            members.setdefault(cohort, []).append(one)
    return members


def required_in(sets: Sets) -> list[Cohort]:
    return [cohort for cohort in members_of(sets) if cohort.mode is Mode.REQUIRED]


def problem_of(sets: Sets) -> str:
    return next((cohort.problem for one in sets for cohort in one.cohorts if cohort.problem), "")


def full_slices(sets: Sets) -> Cohort | None:
    """One of the slices, if these pods are nothing but like slices, each whole and free to go anywhere."""
    if not all(one.cohorts and one.cohorts[-1].slice_size for one in sets):
        return None
    first = sets[0].cohorts[-1]
    slices = {cohort: inside for cohort, inside in members_of(sets).items() if cohort.slice_size}
    alike = all(
        (size_of(inside), cohort.slice_size, cohort.level, cohort.levels, cohort.anchors)
        == (first.slice_size, first.slice_size, first.level, first.levels, ())
        for cohort, inside in slices.items()
    )
    return first if alike else None


def confined(sets: Sets, cohort: Cohort | None, mask: Mask) -> list[PodSet]:
    """The sets, with the cohort's members, or all, kept to these nodes. Shared masks stay shared."""
    masks = {id(None): mask}

    def narrowed(one: PodSet) -> PodSet:
        if one.within is not None and id(one.within) not in masks:
            masks[id(one.within)] = mask & one.within
        return one._replace(within=masks[id(one.within)])

    return [narrowed(one) if cohort is None or cohort in one.cohorts else one for one in sets]


def labelled(fitter: Fitter, sets: Sets) -> Sets:
    """Keeps each cohort to the nodes that have all its levels' labels."""
    for cohort in members_of(sets):
        if cohort.levels and not cohort.slice_size:
            sets = confined(sets, cohort, tree_of(fitter.cluster.nodes, cohort.levels).inside)
    return sets


def domains_of(space: Space, cohort: Cohort, sets: Sets) -> Domains:
    return Domains(space, cohort, [one for one in sets if cohort in one.cohorts])
