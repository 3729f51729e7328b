"""Cordons and taints."""

from collections.abc import Iterator

import numpy as np

from berth.model.nodes import CORDON, Taint
from berth.model.pods import PodSpec
from berth.placement.columns import Mask
from berth.placement.nodes import NodeTable
from berth.placement.rules.base import Rejection, Rule
from berth.placement.taints import HARD_EFFECTS as HARD_EFFECTS
from berth.placement.taints import patterns_of, tolerated_by

# A pod's message names so many taints at most.
_MOST_NAMED = 50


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
        return self._rejections(None)

    def brief_rejections(self) -> Iterator[Rejection]:
        return self._rejections(_MOST_NAMED)

    def _rejections(self, most: int | None) -> Iterator[Rejection]:
        taints = self.cluster.nodes.taints
        if not taints.values:
            return
        names, by_node = taints.first_blocking(self.pod.spec.tolerations)
        numbers = np.unique(by_node[by_node >= 0]).tolist()
        for number in numbers[:most]:
            key, value = names[number]
            yield Rejection(f"node(s) had untolerated taint {{{key}: {value}}}", by_node == number)
        if most is not None and len(numbers) > most:
            yield Rejection("node(s) had other untolerated taints", by_node >= numbers[most])

    def refused(self) -> Iterator[Mask]:
        yield tainted_against(self.cluster.nodes, self.pod.spec)
