"""Upper bounds on how many pods of a shape the nodes take. They cost the same for one pod as for 1,000."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from berth.model.pods import Pod, PodTerm
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.fit import Fit
from berth.placement.queries import term_query
from berth.placement.rules.resources import Needs
from berth.planner.jobs import PodSet

# Each node's amount of a resource.
Room = Callable[[str], Numbers]


def places(fit: Fit, among: Mask, room: Room, most: int) -> Numbers:
    """How many such pods each node has room for, up to `most`."""
    counts: Numbers = among * (1 if fit.pod.spec.host_ports else most)
    for resource, amount in fit.needs:
        counts = np.minimum(counts, room(resource) // amount)
    for limit in fit.limits():
        counts = np.minimum(counts, limit)
    return counts.clip(0)


def least_needs(fits: Iterable[Fit]) -> Needs:
    """What a node must have free to take any of these pods."""
    needs = [dict(fit.needs) for fit in fits]
    least = ((name, min(need.get(name, 0) for need in needs)) for name in needs[0])
    return tuple(pair for pair in least if pair[1])


def capacity(cluster: Cluster, pod: Pod, per_node: Numbers, together: Sequence[str] = ()) -> int:
    """What is left of those places if the pods repel one another, or must share a domain of these labels."""
    most = int(per_node.sum())
    for term in pod.spec.anti_affinity:
        if matches(cluster, pod, (term,), pod):
            column = cluster.nodes.label(term.topology_key)
            domains = np.count_nonzero(column.by_domain(per_node))
            most = min(most, int(domains + per_node[~column.present()].sum()))
    for key in together:
        most = min(most, int(cluster.nodes.label(key).by_domain(per_node).max()))
    return most


def matches(cluster: Cluster, owner: Pod, terms: Sequence[PodTerm], other: Pod) -> bool:
    query = term_query(owner.namespace, *terms)
    return query.matches(other.namespace, other.labels, cluster.census.namespaces)


def attracts(cluster: Cluster, other: Pod, pod: Pod) -> bool:
    """Whether the other satisfies this pod's required affinity."""
    return bool(pod.spec.affinity) and matches(cluster, pod, pod.spec.affinity, other)


def attracted_by(cluster: Cluster, pod: Pod, sets: Sequence[PodSet]) -> list[int]:
    """The indexes of the sets whose pods do."""
    return [
        at
        for at, other in enumerate(sets if pod.spec.affinity else ())
        if attracts(cluster, other.pods[0], pod)
    ]


def shared_keys(cluster: Cluster, pod: Pod, sets: Sequence[PodSet]) -> list[str]:
    """The labels in one domain of which all such pods end up, unless they have partners outside the job."""
    partners = [sets[at].pods[0] for at in attracted_by(cluster, pod, sets)]
    alone = partners and all(partner.spec.affinity == pod.spec.affinity for partner in partners)
    return [term.topology_key for term in pod.spec.affinity] if alone else []
