"""Volumes that pods cannot share: ReadWriteOncePod claims and in-tree network disks."""

from collections.abc import Iterator

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.hosts import Occupant
from berth.placement.marks import claim_mark, disk_mark, marks_of
from berth.placement.rules.base import Concerns, Rejection, Rule

_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)


class VolumeConflicts(Rule):
    name = "VolumeRestrictions"
    wake_on = changes.ROOM_FREED | changes.STORAGE

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.claims or pod.spec.disks)

    def rejections(self) -> Iterator[Rejection]:
        census, namespace = self.cluster.census, self.pod.namespace
        for disk in self.pod.spec.disks:
            for shareable in (False,) if disk.shareable else (False, True):
                if disk.exclusive and census.is_marked(mark := disk_mark(disk.id, shareable)):
                    yield Rejection("node(s) had no available disk", census.tally(mark).per_node() > 0, True)
        for use in self.pod.spec.claims:
            claim = self.cluster.storage.claim(self.pod, use)
            single = claim is not None and "ReadWriteOncePod" in claim.access_modes
            if single and census.is_marked(claim_mark(namespace, use.name)):
                yield Rejection(_CLAIM_IN_USE, self.cluster.nodes.present, True)

    def concerns(self) -> Concerns:
        pod = self.pod
        disks = (disk_mark(disk.id, shareable) for disk in pod.spec.disks for shareable in (False, True))
        claims = (claim_mark(pod.namespace, use.name) for use in pod.spec.claims)
        return Concerns(topics=(*disks, *claims, *self.cluster.storage.topics_of(pod)))

    def blockers(self, row: int) -> Iterator[Occupant]:
        cluster, namespace = self.cluster, self.pod.namespace
        for use in self.pod.spec.claims:
            claim, mark = cluster.storage.claim(self.pod, use), claim_mark(namespace, use.name)
            if claim is not None and "ReadWriteOncePod" in claim.access_modes:
                nearby = cluster.occupants_of(
                    cluster.nodes.present & (cluster.census.tally(mark).per_node() > 0)
                )
                yield from (each for each in nearby if mark in marks_of(each.pod.namespace, each.pod.spec))
