"""Topology spread constraints that say DoNotSchedule."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from berth.model.pods import Pod, PodTerm, SpreadConstraint
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.hosts import NOMINATED
from berth.placement.nodes import NodeTable
from berth.placement.queries import Query, count_of, term_query
from berth.placement.rules.base import Concerns, Rejection, Rule
from berth.placement.rules.node_selection import selected_by
from berth.placement.rules.taints import tainted_against

_REASON = "node(s) didn't match pod topology spread constraints"


class Spread:
    """One constraint on the present nodes: which of them count, and which pods."""

    def __init__(self, nodes: NodeTable, pod: Pod, constraint: SpreadConstraint, eligible: Mask) -> None:
        selector = constraint.selector
        self.constraint = constraint
        self.column = nodes.label(constraint.topology_key)
        self.eligible = eligible
        self.counts_itself = selector is not None and selector.matches(pod.labels)
        counted = selector if selector is not None and selector.requirements else None
        self.pods = term_query(pod.namespace, PodTerm("", counted))
        self.query = count_of(self.pods)
        self.all_eligible = np.array_equal(self.eligible, self.column.present())
        self.domains: Mask = self.column.inhabited(self.eligible)


def spreads_of(
    cluster: Cluster, pod: Pod, constraints: Iterable[SpreadConstraint], keyed: Mask
) -> list[Spread]:
    nodes, spreads = cluster.nodes, []
    eligible: dict[tuple[bool, bool], Mask] = {}
    for constraint in constraints:
        policies = (constraint.honor_node_affinity, constraint.honor_node_taints)
        if policies not in eligible:
            eligible[policies] = keyed & selected_by(nodes, pod.spec) if policies[0] else keyed.copy()
            if policies[1]:
                eligible[policies] &= ~tainted_against(nodes, pod.spec)
        spreads.append(Spread(nodes, pod, constraint, eligible[policies]))
    return spreads


def with_keys(nodes: NodeTable, constraints: Sequence[SpreadConstraint]) -> Mask:
    keyed = nodes.present.copy()
    for constraint in constraints:
        keyed &= nodes.label(constraint.topology_key).present()
    return keyed


class TopologySpread(Rule):
    name = "PodTopologySpread"
    wake_on = changes.POD_PLACED | changes.ROOM_FREED

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        hard = [constraint for constraint in pod.spec.spread if constraint.hard]
        keyed = with_keys(cluster.nodes, hard)
        self._unkeyed = None if np.array_equal(keyed, cluster.nodes.present) else ~keyed
        self._spreads = spreads_of(cluster, pod, hard, keyed)

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return pod.spec.must_spread

    def rejections(self) -> Iterator[Rejection]:
        if self._unkeyed is not None:
            yield Rejection(f"{_REASON} (missing required label)", self._unkeyed)
        for spread in self._spreads:
            tally = self.cluster.census.tally(spread.query)
            skewed = _skewed(spread, tally.per_node(terminating=False, nominated=False))
            # Nominees may or may not arrive, so the constraint must hold either way.
            if tally.totals[NOMINATED]:
                skewed |= _skewed(spread, tally.per_node(terminating=False))
            yield Rejection(_REASON, skewed.take(spread.column.codes), True)

    def concerns(self) -> Concerns:
        return Concerns(self.attractions())

    def attractions(self) -> tuple[Query, ...]:
        return tuple(spread.pods for spread in self._spreads)

    def likeness(self) -> Iterator[Numbers]:
        for spread in self._spreads:
            tally = self.cluster.census.tally(spread.query)
            yield from (spread.eligible, spread.column.likeness(), tally.per_node(terminating=False))
            yield tally.per_node(terminating=False, nominated=False)


def _skewed(spread: Spread, per_node: Numbers) -> Mask:
    counts = spread.column.by_domain(per_node if spread.all_eligible else per_node * spread.eligible)
    eligible = counts[spread.domains]
    least = eligible.min() if len(eligible) >= max(1, spread.constraint.min_domains) else 0
    skewed: Mask = counts > spread.constraint.max_skew + least - spread.counts_itself
    skewed[0] = False
    return skewed
