"""The volumes that count against each node's attach limits. A node is counted again only after a change."""

import numpy as np

from berth.model.pods import Pod
from berth.model.storage import Attachment, Volume
from berth.placement.columns import Mask, Numbers
from berth.placement.labels import Labelled
from berth.placement.nodes import NodeTable
from berth.placement.storage import Storage, Topic, topic

# A volume as its driver and its identity there.
Attachable = tuple[str, str]


def attachables(storage: Storage, pod: Pod) -> set[Attachable]:
    found = {(disk.driver, disk.id.partition("/")[2]) for disk in pod.spec.disks}
    for use in pod.spec.claims:
        claim = storage.claim(pod, use)
        if claim is None:
            continue
        if volume := storage.volume_of(claim):
            found.add((volume.driver, volume.handle or volume.name))
        elif storage_class := storage.classes.get(claim.storage_class):
            found.add((storage_class.provisioner, claim.uid))
    return {attachable for attachable in found if attachable[0]}


class Attached:
    def __init__(self, nodes: NodeTable, storage: Storage) -> None:
        self._nodes = nodes
        self._storage = storage
        self._position = nodes.position
        self._forget()

    def _forget(self) -> None:
        # By driver: how many volumes each row has, or -1 where that is not known.
        self._taken: dict[str, Numbers] = {}
        self._capacity = self._nodes.capacity
        self._using: Labelled[int] = Labelled()
        self._resting_on: Labelled[int] = Labelled()

    def storage_changed(self, changed: Topic) -> None:
        for row in self._resting_on.anchored([[changed]]) if self._taken else ():
            self._doubt(row)

    def exceeded(self, driver: str, wanted: list[Attachable], limits: Numbers, among: Mask) -> Mask:
        """Those of the nodes to which these volumes of the driver would add more than the limit allows."""
        rows = self._nodes.touched_since(self._position, self._capacity)
        self._position = self._nodes.position
        if rows is None or self._capacity != self._nodes.capacity:
            self._forget()
        for row in rows if rows and self._taken else ():
            self._doubt(row)
        taken = self._taken.setdefault(driver, np.full(self._capacity, -1))
        for row in np.flatnonzero(among & (taken < 0)).tolist():
            taken[row] = self._count(row, driver)
        # As in kube-scheduler, a volume that no pod here uses is new even if it is still attached.
        new = np.full(self._capacity, len(wanted))
        for users in filter(None, (self._using.anchored([[attachable]]) for attachable in wanted)):
            new[list(users)] -= 1
        exceeded: Mask = among & (new > 0) & (taken + new > limits)
        return exceeded

    def _doubt(self, row: int) -> None:
        self._using.discard(row)
        self._resting_on.discard(row)
        for taken in self._taken.values():
            taken[row] = -1

    def _count(self, row: int, driver: str) -> int:
        host, storage = self._nodes.at(row), self._storage
        pods = [each.pod for each in host.occupants.values() if each.pod.spec.claims or each.pod.spec.disks]
        used = set().union(*(attachables(storage, pod) for pod in pods))
        attachments = storage.attachments_to(host.name)
        topics = {topic(Attachment, host.name), *(topic(Volume, each.volume) for each in attachments)}
        for index, traits in (
            (self._using, used),
            (self._resting_on, topics.union(*map(storage.topics_of, pods))),
        ):
            index.discard(row)
            index.add(row, traits)
        volumes = (storage.volumes.get(each.volume) for each in attachments if each.driver == driver)
        attached = {volume.handle or volume.name for volume in volumes if volume and volume.driver}
        return len(attached.union(identity for its_driver, identity in used if its_driver == driver))
