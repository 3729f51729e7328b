"""Cordons and taints."""

from collections.abc import Iterator

from berth.model.nodes import CORDON, Taint
from berth.model.pods import PodSpec
from berth.placement.columns import Mask
from berth.placement.nodes import NodeTable
from berth.placement.rules.base import Rejection, Rule

HARD_EFFECTS = ("NoSchedule", "NoExecute")


def untolerated(spec: PodSpec, taints: tuple[Taint, ...], effects: tuple[str, ...]) -> list[Taint]:
    return [t for t in taints if t.effect in effects and not any(x.tolerates(t) for x in spec.tolerations)]


def tainted_against(nodes: NodeTable, spec: PodSpec) -> Mask:
    return nodes.taints.where(lambda taints: bool(untolerated(spec, taints, HARD_EFFECTS)))


class Cordon(Rule):
    name = "NodeUnschedulable"

    def rejections(self) -> Iterator[Rejection]:
        if untolerated(self.pod.spec, (CORDON,), HARD_EFFECTS):
            yield Rejection("node(s) were unschedulable", self.cluster.nodes.cordoned)


class Taints(Rule):
    name = "TaintToleration"

    def rejections(self) -> Iterator[Rejection]:
        column = self.cluster.nodes.taints
        by_first: dict[tuple[str, str], list[tuple[Taint, ...]]] = {}
        for taints in column.values:
            if blocking := untolerated(self.pod.spec, taints, HARD_EFFECTS):
                by_first.setdefault((blocking[0].key, blocking[0].value), []).append(taints)
        for (key, value), sets in sorted(by_first.items(), key=lambda item: item[0]):
            yield Rejection(f"node(s) had untolerated taint {{{key}: {value}}}", column.among(sets))
