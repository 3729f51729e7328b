"""Keeps new pods off a node that is being relieved, so that a victim's replacement does not return."""

from collections.abc import Iterator

from berth.model.pods import CRITICAL_PRIORITY
from berth.placement.rules.base import Rejection, Rule


class Pressure(Rule):
    name = "NodePressure"

    def rejections(self) -> Iterator[Rejection]:
        if self.cluster.pressured and self.pod.spec.priority < CRITICAL_PRIORITY:
            yield Rejection("node(s) were under pressure", self.cluster.nodes.mask(self.cluster.pressured))
