"""Required inter-pod affinity and anti-affinity."""

from collections.abc import Iterator
from typing import ClassVar

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Numbers
from berth.placement.hosts import Occupant
from berth.placement.queries import Query, sums_by_key, term_query
from berth.placement.rules.base import Concerns, Rejection, Rule


class PodAffinity(Rule):
    name = "InterPodAffinity"
    # A departure helps too: it can make this pod the first of its kind.
    wake_on = changes.POD_PLACED | changes.ROOM_FREED | changes.NAMESPACES

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self._query = term_query(pod.namespace, *pod.spec.affinity)
        keys = dict.fromkeys(term.topology_key for term in pod.spec.affinity)
        # One key that no node has settles the matter.
        absent = [key for key in keys if not cluster.nodes.has_label(key)]
        self._keys = absent[:1] or list(keys)

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.affinity)

    def rejections(self) -> Iterator[Rejection]:
        nodes, census, pod = self.cluster.nodes, self.cluster.census, self.pod
        # A nominee may yet land elsewhere, so it attracts nobody.
        partners = census.tally(self._query).per_node(nominated=False)
        keyed, near, anywhere = nodes.present.copy(), nodes.present.copy(), False
        for key in self._keys:
            column = nodes.label(key)
            shared = column.shared(partners) > 0
            keyed &= column.present()
            near &= shared
            anywhere = anywhere or bool(shared.any())
        first = not anywhere and self._query.matches(pod.namespace, pod.labels, census.namespaces)
        yield Rejection("node(s) didn't match pod affinity rules", ~(keyed if first else near))

    def concerns(self) -> Concerns:
        pod, census = self.pod, self.cluster.census
        alone = not any(census.tally(self._query).totals)
        return Concerns(
            (self._query,),
            on_any_node=alone and not self._query.matches(pod.namespace, pod.labels, census.namespaces),
        )

    def attractions(self) -> tuple[Query, ...]:
        return (self._query,)

    def likeness(self) -> Iterator[Numbers]:
        yield self.cluster.census.tally(self._query).per_node(nominated=False) > 0
        yield from (self.cluster.nodes.label(key).likeness() for key in self._keys)


class _AntiAffinity(Rule):
    name = "InterPodAffinity"
    wake_on = changes.ROOM_FREED | changes.NAMESPACES
    reason: ClassVar[str]

    def clashes(self) -> dict[str, Numbers]:
        """By topology key: above zero on each node with a pod that may not share this one's domain."""
        raise NotImplementedError

    def clashes_with(self, other: Pod, key: str) -> bool:
        raise NotImplementedError

    def rejections(self) -> Iterator[Rejection]:
        for key, counts in self.clashes().items():
            yield Rejection(self.reason, self.cluster.nodes.label(key).occupied(counts), True)

    def is_local(self) -> bool:
        return all(self.cluster.nodes.label(key).all_distinct() for key in self.clashes())

    def blockers(self, row: int) -> Iterator[Occupant]:
        for key, counts in self.clashes().items():
            codes = self.cluster.nodes.label(key).codes
            if codes[row]:
                nearby = self.cluster.occupants_of((codes == codes[row]) & (counts > 0))
                yield from (each for each in nearby if self.clashes_with(each.pod, key))

    def likeness(self) -> Iterator[Numbers]:
        for key, counts in self.clashes().items():
            column = self.cluster.nodes.label(key)
            yield from (column.occupied(counts), column.likeness())


class PodAntiAffinity(_AntiAffinity):
    reason = "node(s) didn't match pod anti-affinity rules"

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        sums = sums_by_key(pod.namespace, pod.spec.anti_affinity, False)
        self._sums = {key: each for key, each in sums.items() if cluster.nodes.has_label(key)}

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.anti_affinity)

    def clashes(self) -> dict[str, Numbers]:
        return {key: self.cluster.census.tally(each).per_node() for key, each in self._sums.items()}

    def clashes_with(self, other: Pod, key: str) -> bool:
        return self.cluster.census.weight_in(self._sums[key], other) > 0

    def concerns(self) -> Concerns:
        terms = (term for term in self.pod.spec.anti_affinity if term.topology_key in self._sums)
        return Concerns(tuple(term_query(self.pod.namespace, term) for term in terms))


class OthersAntiAffinity(_AntiAffinity):
    """Anti-affinity is symmetric, so this applies to a pod that declares nothing."""

    reason = "node(s) didn't satisfy existing pods anti-affinity rules"

    def clashes(self) -> dict[str, Numbers]:
        census = self.cluster.census
        return census.terms_by_key(self.pod, hard=True) if census.is_subject_to(self.pod, hard=True) else {}

    def clashes_with(self, other: Pod, key: str) -> bool:
        return self.cluster.census.repels(other, self.pod, key)

    def concerns(self) -> Concerns:
        about = self.cluster.census.terms_about(self.pod)
        return Concerns(topics=tuple(query for query, terms in about.items() if terms.hard))
