"""How many volumes a CSI driver can attach to a node."""

from collections.abc import Iterator

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.attached import attachables
from berth.placement.cluster import Cluster
from berth.placement.marks import ANY_VOLUME
from berth.placement.rules.base import Concerns, Rejection, Rule


class VolumeLimits(Rule):
    name = "NodeVolumeLimits"
    wake_on = changes.ROOM_FREED | changes.STORAGE

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.claims or pod.spec.disks)

    def concerns(self) -> Concerns:
        return Concerns(topics=(ANY_VOLUME,), changes=changes.STORAGE)

    def rejections(self) -> Iterator[Rejection]:
        cluster, storage = self.cluster, self.cluster.storage
        attachable, exceeded = attachables(storage, self.pod), cluster.nodes.nowhere()
        for driver in sorted({driver for driver, _ in attachable}):
            wanted, limits = [each for each in attachable if each[0] == driver], storage.attach_limits(driver)
            # Counting every use of any volume is quick, and clears all but the fullest nodes.
            at_most = cluster.census.tally(ANY_VOLUME).per_node() + storage.attachment_counts() + len(wanted)
            if (near := at_most > limits).any():
                exceeded |= cluster.attached.exceeded(driver, wanted, limits, near)
        yield Rejection("node(s) exceed max volume count", exceeded, True)
