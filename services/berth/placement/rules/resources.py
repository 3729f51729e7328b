"""Requests against what a node has left."""

from collections.abc import Iterator, Mapping

from berth.model.devices import CLASS_QUOTA
from berth.model.pods import PodSpec
from berth.model.quantities import PODS
from berth.placement import changes
from berth.placement.columns import Mask, Numbers
from berth.placement.devices.amounts import room_of
from berth.placement.nodes import NodeTable
from berth.placement.rules.base import Rejection, Rule

Needs = tuple[tuple[str, int], ...]


NO_ALLOCATION = "cannot allocate all claims"


def needs_of(spec: PodSpec) -> Needs:
    """A request of zero passes even on an overcommitted node, so it is left out."""
    return ((PODS, 1), *[pair for pair in room_of(spec).items() if pair[1] and pair[0] != PODS])


def has_room(needs: Needs, free: Mapping[str, int]) -> bool:
    for resource, amount in needs:  # noqa: SIM110 - a generator would double the cost of the hottest check
        if amount > free.get(resource, 0):
            return False
    return True


def with_room(nodes: NodeTable, needs: Needs, among: Mask) -> Mask:
    roomy = among.copy()
    for resource, amount in needs:
        roomy &= nodes.free(resource) >= amount
    return roomy


class Resources(Rule):
    name = "NodeResourcesFit"
    wake_on = changes.ROOM_FREED

    def rejections(self) -> Iterator[Rejection]:
        nodes = self.cluster.nodes
        for resource, amount in needs_of(self.pod.spec):
            reason = "Too many pods" if resource == PODS else f"Insufficient {resource}"
            reason = NO_ALLOCATION if resource.endswith(CLASS_QUOTA) else reason
            too_small = nodes.allocatable(resource) < amount
            yield Rejection(reason, too_small, False, resource)
            yield Rejection(reason, (nodes.free(resource) < amount) & ~too_small, True, resource)

    def likeness(self) -> Iterator[Numbers]:
        return (self.cluster.nodes.free(resource) for resource, _ in needs_of(self.pod.spec))
