"""nodeSelector and required node affinity."""

from collections.abc import Iterator

from berth.model.pods import PodSpec
from berth.placement.columns import Mask
from berth.placement.nodes import NodeTable
from berth.placement.rules.base import Rejection, Rule


def selected_by(nodes: NodeTable, spec: PodSpec) -> Mask:
    selected = nodes.matching(spec.node_affinity)
    for key, value in spec.node_selector.items():
        selected &= nodes.label(key).among((value,))
    return selected


class NodeSelection(Rule):
    name = "NodeAffinity"

    def rejections(self) -> Iterator[Rejection]:
        selected = selected_by(self.cluster.nodes, self.pod.spec)
        yield Rejection("node(s) didn't match Pod's node affinity/selector", ~selected)
