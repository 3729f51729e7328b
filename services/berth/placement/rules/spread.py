"""Topology spread constraints that say DoNotSchedule."""

from collections.abc import Iterator, Sequence

import numpy as np

from berth.model.pods import Pod, SpreadConstraint
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.hosts import NOMINATED
from berth.placement.nodes import NodeTable
from berth.placement.queries import Query, Scope
from berth.placement.rules.base import Rejection, Rule
from berth.placement.rules.node_selection import selected_by
from berth.placement.rules.taints import tainted_against

_REASON = "node(s) didn't match pod topology spread constraints"


class Spread:
    """One constraint on the present nodes: which of them count, and which pods."""

    def __init__(self, cluster: Cluster, pod: Pod, constraint: SpreadConstraint, keyed: Mask) -> None:
        nodes, selector = cluster.nodes, constraint.selector
        self.constraint = constraint
        self.column = nodes.label(constraint.topology_key)
        self.eligible = keyed.copy()
        if constraint.honor_node_affinity:
            self.eligible &= selected_by(nodes, pod.spec)
        if constraint.honor_node_taints:
            self.eligible &= ~tainted_against(nodes, pod.spec)
        self.counts_itself = selector is not None and selector.matches(pod.labels)
        counted = selector if selector is not None and selector.requirements else None
        self.query = Query((Scope(counted, (pod.namespace,)),))
        self.all_eligible = np.array_equal(self.eligible, self.column.present())
        self.domains: Mask = self.column.by_domain(self.eligible) > 0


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
        self._spreads = [Spread(cluster, pod, constraint, keyed) for constraint in hard]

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
