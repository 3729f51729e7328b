"""Required inter-pod affinity and anti-affinity."""

from collections.abc import Iterator

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.queries import term_query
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


class PodAntiAffinity(Rule):
    name = "InterPodAffinity"
    wake_on = changes.ROOM_FREED | changes.NAMESPACES

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self._terms = [(term_query(pod.namespace, t), t.topology_key) for t in pod.spec.anti_affinity]

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.anti_affinity)

    def rejections(self) -> Iterator[Rejection]:
        for query, key in self._terms:
            near = self.cluster.nodes.label(key).shared(self.cluster.census.tally(query).per_node())
            yield Rejection("node(s) didn't match pod anti-affinity rules", near > 0, True)


class OthersAntiAffinity(Rule):
    """Anti-affinity is symmetric, so this applies to a pod that declares nothing."""

    name = "InterPodAffinity"
    wake_on = changes.ROOM_FREED | changes.NAMESPACES

    def rejections(self) -> Iterator[Rejection]:
        census = self.cluster.census
        for mark in census.terms_about(self.pod):
            if not mark.weight:
                near = self.cluster.nodes.label(mark.topology_key).shared(census.tally(mark).per_node())
                yield Rejection("node(s) didn't satisfy existing pods anti-affinity rules", near > 0, True)
