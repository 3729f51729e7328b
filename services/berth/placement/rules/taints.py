"""Cordons and taints."""

from collections.abc import Iterator

from berth.model.nodes import CORDON, Taint
from berth.model.pods import PodSpec
from berth.placement.columns import Mask
from berth.placement.nodes import NodeTable
from berth.placement.rules.base import Rejection, Rule
from berth.placement.taints import HARD_EFFECTS as HARD_EFFECTS
from berth.placement.taints import patterns_of, tolerated_by


def untolerated(spec: PodSpec, taints: tuple[Taint, ...], effects: tuple[str, ...]) -> list[Taint]:
    tolerated = tolerated_by(spec.tolerations)
    return [taint for taint in taints if taint.effect in effects and tolerated.isdisjoint(patterns_of(taint))]


def tainted_against(nodes: NodeTable, spec: PodSpec) -> Mask:
    counts = nodes.taints.untolerated(spec.tolerations, hard=True)
    return nodes.nowhere() if counts is None else counts > 0


class Cordon(Rule):
    name = "NodeUnschedulable"

    def rejections(self) -> Iterator[Rejection]:
        if untolerated(self.pod.spec, (CORDON,), HARD_EFFECTS):
            yield Rejection("node(s) were unschedulable", self.cluster.nodes.cordoned)


class Taints(Rule):
    name = "TaintToleration"

    def rejections(self) -> Iterator[Rejection]:
        for (key, value), nodes in self.cluster.nodes.taints.by_first_blocking(self.pod.spec.tolerations):
            yield Rejection(f"node(s) had untolerated taint {{{key}: {value}}}", nodes)

    def refused(self) -> Iterator[Mask]:
        yield tainted_against(self.cluster.nodes, self.pod.spec)
