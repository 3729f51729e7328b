"""Soft rules, with kube-scheduler's weights. Each is scaled over the nodes that are feasible."""

from math import log
from typing import ClassVar

import numpy as np

from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL
from berth.model.pods import Pod, SpreadConstraint
from berth.placement.census import replica_controller
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.queries import bounded, controller_selector, sums_by_key
from berth.placement.rules.spread import spreads_of, with_keys
from berth.placement.scores.resources import FULL

_DEFAULT_SKEWS = ((HOSTNAME_LABEL, 3), (ZONE_LABEL, 5))


class Preference:
    """One soft rule as it applies to one shape of pod."""

    name: ClassVar[str]
    weight: ClassVar[int]
    # Whether `has_say` can change as pods come and go.
    follows_pods = True

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self.cluster = cluster
        self.pod = pod
        self.prepare()

    def prepare(self) -> None:
        """Works out whatever stays true until a node changes."""

    def has_say(self) -> bool:
        raise NotImplementedError

    def scores(self, feasible: Mask) -> Numbers:
        """From 0 to FULL on feasible nodes, of which there is at least one."""
        raise NotImplementedError


class SoftTaints(Preference):
    name = "TaintToleration"
    weight = 3
    follows_pods = False

    def prepare(self) -> None:
        counts = self.cluster.nodes.taints.untolerated(self.pod.spec.tolerations, hard=False)
        self._counts = counts if counts is not None and counts.any() else None

    def has_say(self) -> bool:
        return self._counts is not None

    def scores(self, feasible: Mask) -> Numbers:
        return FULL - _share_of_largest(np.asarray(self._counts), feasible)


class PreferredNodes(Preference):
    name = "NodeAffinity"
    weight = 2
    follows_pods = False

    def prepare(self) -> None:
        nodes = self.cluster.nodes
        self._sums = sum(
            nodes.matching((p.term,)) * float(bounded(p.weight)) for p in self.pod.spec.preferred_nodes
        )

    def has_say(self) -> bool:
        return bool(self.pod.spec.preferred_nodes)

    def scores(self, feasible: Mask) -> Numbers:
        return _share_of_largest(np.asarray(self._sums), feasible)


class PreferredPods(Preference):
    """The pod's own preferred terms, and the occupants' terms that it matches."""

    name = "InterPodAffinity"
    weight = 2

    def prepare(self) -> None:
        terms = self.pod.spec.preferred_pods
        sums = sums_by_key(self.pod.namespace, terms, True).items() if terms else ()
        self._own = [(key, each) for key, each in sums if self.cluster.nodes.has_label(key)]

    def has_say(self) -> bool:
        census = self.cluster.census
        if self.pod.spec.preferred_pods:
            return True
        return bool(census.soft_terms) and census.is_subject_to(self.pod, hard=False)

    def scores(self, feasible: Mask) -> Numbers:
        nodes, census = self.cluster.nodes, self.cluster.census
        # Whole numbers, so the order of the sum cannot show.
        sums = np.zeros(nodes.capacity)
        for key, each in self._own:
            sums += nodes.label(key).shared(census.tally(each).placed())
        for key, weights in census.terms_by_key(self.pod, hard=False).items():
            sums += nodes.label(key).shared(weights)
        return _share_of_largest(sums - sums[feasible].min(), feasible)


class SoftSpread(Preference):
    """ScheduleAnyway constraints."""

    name = "PodTopologySpread"
    weight = 2
    follows_pods = False

    def prepare(self) -> None:
        nodes, spec = self.cluster.nodes, self.pod.spec
        constraints = [constraint for constraint in spec.spread if not constraint.hard]
        self._keyed = with_keys(nodes, constraints) if constraints else nodes.present
        self._spreads = spreads_of(self.cluster, self.pod, constraints, self._keyed)

    def has_say(self) -> bool:
        return bool(self._spreads)

    def scores(self, feasible: Mask) -> Numbers:
        scored = feasible & self._keyed
        crowding = np.zeros(len(scored))
        if not scored.any():
            return crowding
        for spread in self._spreads:
            column, constraint = spread.column, spread.constraint
            pods = self.cluster.census.tally(spread.query).per_node(terminating=False, nominated=False)
            per_host = constraint.topology_key == HOSTNAME_LABEL
            domains = np.count_nonzero(scored if per_host else column.by_domain(scored))
            # Rounded, so that the last digit of a platform's logarithm cannot change a result.
            crowding += column.shared(pods * spread.eligible) * round(log(domains + 2), 6)
            crowding += column.present() * float(constraint.max_skew - 1)
        crowding = crowding.round()
        among_scored = crowding[scored]
        least, most = among_scored.min(), among_scored.max()
        scores: Numbers = scored * ((most + least - crowding) * (FULL / most) if most else FULL)
        return scores


def _share_of_largest(values: Numbers, feasible: Mask) -> Numbers:
    largest = values[feasible].max()
    shares: Numbers = values * (FULL / largest if largest else 0)
    return shares


class DefaultSpread(SoftSpread):
    """What a controller's replicas get when they state no constraint."""

    def prepare(self) -> None:
        self._keyed, self._spreads = self.cluster.nodes.present, []
        if not self.pod.spec.spread and (controller := replica_controller(self.pod)):
            selector = controller_selector(controller)
            constraints = (SpreadConstraint(key, skew, False, selector) for key, skew in _DEFAULT_SKEWS)
            self._spreads = spreads_of(self.cluster, self.pod, constraints, self._keyed)


PREFERENCES = (SoftTaints, PreferredNodes, SoftSpread, PreferredPods)
