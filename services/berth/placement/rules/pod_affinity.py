"""Required inter-pod affinity and anti-affinity."""

from collections.abc import Iterator
from typing import ClassVar

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Numbers
from berth.placement.hosts import Occupant
from berth.placement.marks import Mark
from berth.placement.queries import Query, term_query
from berth.placement.rules.base import Rejection, Rule


class PodAffinity(Rule):
    name = "InterPodAffinity"
    # A departure helps too: it can make this pod the first of its kind.
    wake_on = changes.POD_PLACED | changes.ROOM_FREED | changes.NAMESPACES

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self._query = term_query(pod.namespace, *pod.spec.affinity)

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.affinity)

    def rejections(self) -> Iterator[Rejection]:
        nodes, census, pod = self.cluster.nodes, self.cluster.census, self.pod
        # A nominee may yet land elsewhere, so it attracts nobody.
        partners = census.tally(self._query).per_node(nominated=False)
        keyed, near, anywhere = nodes.present.copy(), nodes.present.copy(), False
        for term in pod.spec.affinity:
            column = nodes.label(term.topology_key)
            shared = column.shared(partners) > 0
            keyed &= column.present()
            near &= shared
            anywhere = anywhere or bool(shared.any())
        first = not anywhere and self._query.matches(pod.namespace, pod.labels, census.namespaces)
        yield Rejection("node(s) didn't match pod affinity rules", ~(keyed if first else near))

    def likeness(self) -> Iterator[Numbers]:
        yield self.cluster.census.tally(self._query).per_node(nominated=False) > 0
        for term in self.pod.spec.affinity:
            yield self.cluster.nodes.label(term.topology_key).likeness()


class _AntiAffinity(Rule):
    name = "InterPodAffinity"
    wake_on = changes.ROOM_FREED | changes.NAMESPACES
    reason: ClassVar[str]

    def terms(self) -> list[tuple[Query | Mark, str]]:
        """The pods that may not share a domain with this one, and the label that makes the domains."""
        raise NotImplementedError

    def rejections(self) -> Iterator[Rejection]:
        for subject, key in self.terms():
            near = self.cluster.nodes.label(key).occupied(self.cluster.census.tally(subject).per_node())
            yield Rejection(self.reason, near, True)

    def blockers(self, row: int) -> Iterator[Occupant]:
        for subject, key in self.terms():
            codes = self.cluster.nodes.label(key).codes
            if codes[row]:
                yield from self.cluster.counted_by(subject, codes == codes[row])

    def likeness(self) -> Iterator[Numbers]:
        yield from (rejection.nodes for rejection in self.rejections())
        yield from (self.cluster.nodes.label(key).likeness() for _, key in self.terms())


class PodAntiAffinity(_AntiAffinity):
    reason = "node(s) didn't match pod anti-affinity rules"

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self._terms: list[tuple[Query | Mark, str]] = [
            (term_query(pod.namespace, term), term.topology_key) for term in pod.spec.anti_affinity
        ]

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.anti_affinity)

    def terms(self) -> list[tuple[Query | Mark, str]]:
        return self._terms


class OthersAntiAffinity(_AntiAffinity):
    """Anti-affinity is symmetric, so this applies to a pod that declares nothing."""

    reason = "node(s) didn't satisfy existing pods anti-affinity rules"

    def terms(self) -> list[tuple[Query | Mark, str]]:
        marks = self.cluster.census.terms_about(self.pod)
        return [(mark, mark.topology_key) for mark in marks if not mark.weight] if marks else []
