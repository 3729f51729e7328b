"""Claims: bound ones must be reachable, and waiting ones need a free volume or a provisioner."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.model.commands import VolumeBinding
from berth.model.objects import key_of
from berth.model.pods import ClaimUse, Pod
from berth.model.storage import NO_PROVISIONER, Claim, Volume
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.rules.base import Rejection, Rule

_NO_VOLUME = -1


class _Match(NamedTuple):
    """For each node, the index of the volume that a waiting claim would get there."""

    claim: Claim
    volumes: list[Volume]
    choice: Numbers


class ClaimBinding(Rule):
    name = "VolumeBinding"
    wake_on = changes.STORAGE

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.claims)

    def rejections(self) -> Iterator[Rejection]:
        nodes, storage = self.cluster.nodes, self.cluster.storage
        for use in self.pod.spec.claims:
            if obstacle := self._obstacle(use):
                yield Rejection(obstacle, nodes.present, of_pod=True)
                return
        for claim in self._claims():
            if not claim.bound:
                continue
            if volume := storage.volumes.get(claim.volume):
                apart = ~nodes.matching(volume.node_affinity)
                yield Rejection("node(s) didn't match PersistentVolume's node affinity", apart)
            else:
                reason = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
                yield Rejection(reason, nodes.present)
        for claim, _, choice in self._matches():
            unmatched = choice == _NO_VOLUME
            possible = self._provisionable(claim)
            yield Rejection("node(s) didn't find available persistent volumes to bind", unmatched & ~possible)
            short = unmatched & possible & ~self._has_capacity(claim)
            yield Rejection("node(s) did not have enough free storage", short)

    def bindings(self, row: int) -> tuple[VolumeBinding, ...]:
        """The writes that must precede a bind to this node, which must have passed."""
        bindings = []
        for claim, volumes, choice in self._matches():
            if choice[row] == _NO_VOLUME:
                bindings.append(VolumeBinding(claim.name, claim.uid))
            else:
                volume = volumes[choice[row]]
                bindings.append(VolumeBinding(claim.name, claim.uid, volume.name, volume.uid))
        return tuple(bindings)

    def _claims(self) -> list[Claim]:
        keys = dict.fromkeys(f"{self.pod.namespace}/{use.name}" for use in self.pod.spec.claims)
        return [self.cluster.storage.claims[key] for key in keys]

    def _obstacle(self, use: ClaimUse) -> str:
        storage, named = self.cluster.storage, f'persistentvolumeclaim "{use.name}"'
        claim = storage.claim(self.pod, use)
        if claim is None:
            waiting = f"waiting for ephemeral volume controller to create the {named}"
            return waiting if use.ephemeral else f"{named} not found"
        if claim.lost:
            return f'{named} bound to non-existent persistentvolume "{claim.volume}"'
        if claim.terminating:
            return f"{named} is being deleted"
        if use.ephemeral and claim.owner_uid != self.pod.uid:
            return f"PVC {key_of(claim)} was not created for pod {self.pod.key} (pod is not owner)"
        storage_class = storage.classes.get(claim.storage_class)
        waits = storage_class is not None and storage_class.wait_for_consumer and not claim.volume
        return "" if claim.bound or waits else "pod has unbound immediate PersistentVolumeClaims"

    def _matches(self) -> list[_Match]:
        """Smallest claim first, each takes the smallest volume that the node can reach."""
        waiting = sorted((claim for claim in self._claims() if not claim.bound), key=lambda c: c.size)
        matches: list[_Match] = []
        for claim in waiting:
            volumes = self._candidates(claim, len(waiting))
            choice = np.full(self.cluster.nodes.capacity, _NO_VOLUME)
            earlier = [({v.name: i for i, v in enumerate(m.volumes)}, m.choice) for m in matches]
            for index in reversed(range(len(volumes))):
                rows = self.cluster.storage.reach(volumes[index])
                for index_of, taken in earlier:
                    if volumes[index].name in index_of:
                        rows = rows[taken[rows] != index_of[volumes[index].name]]
                choice[rows] = index
            matches.append(_Match(claim, volumes, choice))
        return matches

    def _candidates(self, claim: Claim, claims: int) -> list[Volume]:
        storage = self.cluster.storage
        promised, node = storage.promise_to(claim)
        if promised or node:
            return [storage.volumes[promised]] if promised in storage.volumes else []
        suitable = [volume for volume in storage.volumes.values() if _suits(volume, claim)]
        suitable.sort(key=lambda volume: (volume.size, volume.name))
        if reserved := [volume for volume in suitable if volume.claim]:
            return reserved[:1]
        # Of volumes that the same nodes reach, a pod can use no more than it has claims.
        seen: Counter[object] = Counter()
        candidates = []
        for volume in suitable:
            if not storage.is_promised(volume) and seen[volume.node_affinity] < claims:
                seen[volume.node_affinity] += 1
                candidates.append(volume)
        return candidates

    def _provisionable(self, claim: Claim) -> Mask:
        nodes, storage = self.cluster.nodes, self.cluster.storage
        storage_class = storage.classes[claim.storage_class]
        promised, node = storage.promise_to(claim)
        if promised or storage_class.provisioner in ("", NO_PROVISIONER):
            return nodes.nowhere()
        allowed = nodes.matching(storage_class.allowed_topologies or None)
        return allowed & nodes.mask((node,)) if node else allowed

    def _has_capacity(self, claim: Claim) -> Mask:
        nodes, storage = self.cluster.nodes, self.cluster.storage
        driver = storage.drivers.get(storage.classes[claim.storage_class].provisioner)
        if driver is None or not driver.reports_capacity:
            return nodes.present
        enough = nodes.nowhere()
        for capacity in storage.capacities.values():
            if capacity.storage_class == claim.storage_class and capacity.largest >= claim.size:
                enough |= capacity.nodes is not None and nodes.satisfying(capacity.nodes.requirements)
        return enough


def _suits(volume: Volume, claim: Claim) -> bool:
    if volume.storage_class != claim.storage_class or volume.terminating or volume.size < claim.size:
        return False
    if volume.volume_mode != claim.volume_mode or volume.attributes_class != claim.attributes_class:
        return False
    if volume.claim:
        return volume.claim == key_of(claim) and volume.claim_uid in ("", claim.uid)
    selected = claim.selector is None or claim.selector.matches(volume.labels)
    return volume.available and selected and all(mode in volume.access_modes for mode in claim.access_modes)
