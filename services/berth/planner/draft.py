"""A job's pods while they are being placed. It changes the cluster, so it lives inside an overlay."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from berth.placement.columns import Mask, Numbers
from berth.placement.fit import Fitter
from berth.placement.nodes import NodeTable
from berth.placement.queries import term_query
from berth.planner import counting
from berth.planner.jobs import Held, Placed, PodSet

# For each role, how many of its pods each node may take.
Slots = Mapping[str, Numbers]


def slots_of(held: Iterable[Held], nodes: NodeTable, roles: Iterable[str]) -> Slots:
    slots = {role: np.zeros(nodes.capacity, np.int64) for role in roles}
    for room in held:
        if room.role in slots and room.node in nodes.hosts:
            slots[room.role][nodes.hosts[room.node].row] += 1
    return slots


class Draft:
    def __init__(self, fitter: Fitter, sets: Sequence[PodSet], slots: Slots | None = None) -> None:
        self.cluster = fitter.cluster
        self.sets = sets
        self.fits = [fitter(pod_set.pods[0]) for pod_set in sets]
        self._weighs_cards = self.cluster.card_table.in_use and (
            fitter.packing is not None or any(fit.uses_devices for fit in self.fits)
        )
        self.left = [len(pod_set.pods) for pod_set in sets]
        self.placed: list[Placed] = []
        self.slots = None if slots is None else {role: free.copy() for role, free in slots.items()}
        # The set of each pod placed.
        self.order: list[int] = []

    @property
    def done(self) -> bool:
        return not any(self.left)

    @property
    def effort(self) -> int:
        """The steps that one call of the fit function counts as."""
        return (40 + self.cluster.nodes.count // 100) * (6 if self._weighs_cards else 1)

    def among(self, index: int) -> Mask | None:
        pod_set = self.sets[index]
        if self.slots is None:
            return pod_set.within
        free: Mask = self.slots[pod_set.role] > 0
        return pod_set.among(free)

    def put(self, index: int, node: str) -> None:
        pod, assignment = self.sets[index].pods[-self.left[index]], self.fits[index].assignment(node)
        self.cluster.assume(pod, assignment)
        self.placed.append((pod, assignment))
        self.order.append(index)
        self._count(index, node, -1)

    def take_back(self) -> None:
        pod, assignment = self.placed.pop()
        self.cluster.remove(pod.uid)
        self._count(self.order.pop(), assignment.node, 1)

    def fill(self, order: Sequence[int]) -> bool:
        """Puts each pod on its best node, for as long as any fits. Returns whether all did."""
        while True:
            before = len(self.placed)
            for index in order:
                while self.left[index] and (node := self.fits[index].best(self.among(index))) is not None:
                    self.put(index, node)
            if self.done or len(self.placed) == before:
                return self.done

    def places(self, index: int) -> Numbers:
        fit, pod_set = self.fits[index], self.sets[index]
        among = pod_set.among(fit.attainable())
        counts = counting.places(fit, among, self.cluster.nodes.free, self.left[index])
        return counts if self.slots is None else np.minimum(counts, self.slots[pod_set.role])

    def could_finish(self) -> bool:
        """False only if the rest cannot be placed."""
        waiting = [index for index, left in enumerate(self.left) if left]
        if len(waiting) > 1 and not self._holds_all(waiting):
            return False
        return all(self._capacity(index) >= self.left[index] for index in waiting)

    def _holds_all(self, waiting: list[int]) -> bool:
        """Whether there are places enough for them together, were each as small as the smallest."""
        nodes, pods = self.cluster.nodes, sum(self.left)
        counts = np.full(nodes.capacity, pods) if self.slots is None else sum(self.slots.values())
        for resource, amount in counting.least_needs(self.fits[index] for index in waiting):
            counts = np.minimum(counts, nodes.free(resource) // amount)
        among = nodes.nowhere()
        for index in waiting:
            suited, within = self.fits[index].suited, self.sets[index].within
            among |= suited if within is None else suited & within
        return int(np.maximum(counts, 0)[among].sum()) >= pods

    def hardest_first(self) -> list[int]:
        """The sets, starting with that for which the nodes, if empty, have the fewest places."""
        if len(self.sets) == 1:
            return [0]

        def roominess(index: int) -> int:
            fit, within = self.fits[index], self.sets[index].within
            among = fit.attainable() if within is None else fit.attainable() & within
            return int(counting.places(fit, among, self.cluster.nodes.allocatable, 2**31).sum())

        return sorted(range(len(self.sets)), key=roominess)

    def _capacity(self, index: int) -> int:
        pod, census = self.fits[index].pod, self.cluster.census
        together = counting.shared_keys(self.cluster, pod, self.sets)
        if together and any(census.tally(term_query(pod.namespace, *pod.spec.affinity)).totals):
            together = []
        return counting.capacity(self.cluster, pod, self.places(index), together)

    def _count(self, index: int, node: str, sign: int) -> None:
        self.left[index] += sign
        if self.slots is not None:
            self.slots[self.sets[index].role][self.cluster.nodes.hosts[node].row] += sign
