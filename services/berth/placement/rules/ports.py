"""Host ports."""

from collections.abc import Iterator

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Numbers
from berth.placement.marks import Mark, port_mark
from berth.placement.rules.base import Concerns, Rejection, Rule

_EVERY_ADDRESS = "0.0.0.0"


class HostPorts(Rule):
    name = "NodePorts"
    wake_on = changes.ROOM_FREED

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.host_ports)

    def rejections(self) -> Iterator[Rejection]:
        census, taken = self.cluster.census, self.cluster.nodes.nowhere()
        for mark in self._in_use():
            taken |= census.tally(mark).per_node() > 0
        yield Rejection("node(s) didn't have free ports for the requested pod ports", taken, True)

    def concerns(self) -> Concerns:
        return Concerns(topics=tuple(self._in_use()))

    def _in_use(self) -> Iterator[Mark]:
        for port in self.pod.spec.host_ports:
            for ip in ("",) if port.ip == _EVERY_ADDRESS else (port.ip, _EVERY_ADDRESS):
                if self.cluster.census.is_marked(mark := port_mark(port.protocol, port.port, ip)):
                    yield mark

    def is_local(self) -> bool:
        return True

    def likeness(self) -> Iterator[Numbers]:
        return (rejection.nodes for rejection in self.rejections())
