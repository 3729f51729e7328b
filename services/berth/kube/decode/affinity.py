"""A pod's affinities and topology spread constraints."""

from collections.abc import Iterator, Mapping

from msgspec import field

from berth.kube.decode.manifest import Closed, Int32
from berth.kube.decode.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    decode_selector,
    is_malformed,
)
from berth.model.pods import PodTerm, PreferredNodeTerm, SpreadConstraint
from berth.model.selectors import Requirement

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_NODE_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_POLICIES = ("Honor", "Ignore")


class NodePreference(Closed):
    weight: Int32 = 0
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Closed):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: list[NodePreference] = field(default_factory=list, name=_PREFERRED)

    def preferences(self) -> tuple[PreferredNodeTerm, ...]:
        return tuple(
            PreferredNodeTerm(term.weight, term.preference.decoded())
            for term in self.preferred
            if term.weight > 0
        )


class AffinityTerm(Closed):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []

    def decoded(self, labels: Mapping[str, str], weight: int = 0) -> PodTerm:
        selector = decode_selector(
            self.label_selector,
            *_own_values(self.match_label_keys, "In", labels),
            *_own_values(self.mismatch_label_keys, "NotIn", labels),
        )
        namespace_selector = decode_selector(self.namespace_selector)
        return PodTerm(self.topology_key, selector, tuple(self.namespaces), namespace_selector, weight)


class WeightedTerm(Closed):
    weight: Int32 = 0
    pod_affinity_term: AffinityTerm = field(default_factory=AffinityTerm)


class PodAffinity(Closed):
    required: list[AffinityTerm] = field(default_factory=list, name=_REQUIRED)
    preferred: list[WeightedTerm] = field(default_factory=list, name=_PREFERRED)

    def requirements(self, labels: Mapping[str, str]) -> tuple[PodTerm, ...]:
        return tuple(term.decoded(labels) for term in self.required)

    def preferences(self, labels: Mapping[str, str], sign: int) -> tuple[PodTerm, ...]:
        return tuple(
            term.pod_affinity_term.decoded(labels, sign * term.weight)
            for term in self.preferred
            if term.weight > 0
        )


class Affinity(Closed):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_affinity: PodAffinity = field(default_factory=PodAffinity)
    pod_anti_affinity: PodAffinity = field(default_factory=PodAffinity)

    def label_keys(self) -> Iterator[str]:
        """The pod's own labels that its terms refer to."""
        for side in (self.pod_affinity, self.pod_anti_affinity):
            for term in (*side.required, *(weighted.pod_affinity_term for weighted in side.preferred)):
                yield from term.match_label_keys
                yield from term.mismatch_label_keys

    def unsupported(self) -> Iterator[str]:
        # Node terms are alternatives, so one that cannot be read only matters when no other can.
        terms = self.node_affinity.required.node_selector_terms if self.node_affinity.required else []
        if terms and all(_has_unknown_operator(term) for term in terms):
            yield "spec.affinity.nodeAffinity (unknown operator)"
        for name, side in (("podAffinity", self.pod_affinity), ("podAntiAffinity", self.pod_anti_affinity)):
            for term in side.required:
                if not term.topology_key:
                    yield f"spec.affinity.{name} (no topologyKey)"
                if is_malformed(term.label_selector) or is_malformed(term.namespace_selector):
                    yield f"spec.affinity.{name} (malformed selector)"


class Spread(Closed):
    topology_key: str = ""
    max_skew: Int32 = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: list[str] = []

    def decoded(self, labels: Mapping[str, str]) -> SpreadConstraint:
        return SpreadConstraint(
            topology_key=self.topology_key,
            max_skew=self.max_skew,
            hard=self.when_unsatisfiable != "ScheduleAnyway",
            selector=decode_selector(self.label_selector, *_own_values(self.match_label_keys, "In", labels)),
            min_domains=self.min_domains,
            honor_node_affinity=self.node_affinity_policy == "Honor",
            honor_node_taints=self.node_taints_policy == "Honor",
        )

    def unsupported(self) -> Iterator[str]:
        if self.when_unsatisfiable == "ScheduleAnyway":
            return
        faults = {
            "whenUnsatisfiable": self.when_unsatisfiable != "DoNotSchedule",
            "topologyKey": not self.topology_key,
            "maxSkew": self.max_skew < 1,
            "labelSelector": is_malformed(self.label_selector),
            "nodeAffinityPolicy": self.node_affinity_policy not in _POLICIES,
            "nodeTaintsPolicy": self.node_taints_policy not in _POLICIES,
        }
        yield from (f"spec.topologySpreadConstraints.{name}" for name, wrong in faults.items() if wrong)


def _own_values(keys: list[str], operator: str, labels: Mapping[str, str]) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def _has_unknown_operator(term: NodeSelectorTerm) -> bool:
    return any(test.operator not in _NODE_OPERATORS for test in (*term.match_expressions, *term.match_fields))
