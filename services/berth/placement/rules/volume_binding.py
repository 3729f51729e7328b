"""Claims: bound ones must be reachable, and waiting ones need a free volume or a provisioner."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from berth.model.commands import VolumeBinding
from berth.model.objects import key_of
from berth.model.pods import ClaimUse, Pod
from berth.model.storage import NO_PROVISIONER, Claim, Volume
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.free_volumes import NO_VOLUME, kind_of
from berth.placement.rules.base import Concerns, Rejection, Rule
from berth.placement.sizes import MAX_UNBOUND_CLAIMS, too_many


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
        claims = self._claims()
        if (unbound := sum(not claim.bound for claim in claims)) > MAX_UNBOUND_CLAIMS:
            yield Rejection(
                too_many("unbound claims", unbound, MAX_UNBOUND_CLAIMS), nodes.present, of_pod=True
            )
            return
        volumes = (storage.volumes.get(claim.volume) for claim in claims if claim.bound)
        for affinity in dict.fromkeys((volume.node_affinity,) if volume else None for volume in volumes):
            if affinity is not None:
                apart = ~nodes.matching(*affinity)
                yield Rejection("node(s) didn't match PersistentVolume's node affinity", apart)
            else:
                reason = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
                yield Rejection(reason, nodes.present)
        for claim, _, choice in self._matches():
            unmatched = choice == NO_VOLUME
            possible = self._provisionable(claim)
            yield Rejection("node(s) didn't find available persistent volumes to bind", unmatched & ~possible)
            short = unmatched & possible & ~self._has_capacity(claim)
            yield Rejection("node(s) did not have enough free storage", short)

    def concerns(self) -> Concerns:
        storage = self.cluster.storage
        topics = tuple(storage.topics_of(self.pod))
        if any(map(self._obstacle, self.pod.spec.claims)):
            return Concerns(topics=topics, on_any_node=True)
        waiting = [claim for claim in self._claims() if not claim.bound]
        for claim in waiting:
            static = storage.classes[claim.storage_class].provisioner in ("", NO_PROVISIONER)
            if static and self._committed(claim) is None and (shelf := storage.lacking(claim)):
                return Concerns(topics=topics, on_any_node=True, shelf=shelf)
        return Concerns(topics=topics, changes=changes.STORAGE if waiting else 0)

    def bindings(self, row: int) -> tuple[VolumeBinding, ...]:
        """The writes that must precede a bind to this node, which must have passed."""
        bindings = []
        for claim, volumes, choice in self._matches():
            if choice[row] == NO_VOLUME:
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
        storage, rows = self.cluster.storage, self.cluster.nodes.capacity
        waiting = sorted((claim for claim in self._claims() if not claim.bound), key=lambda claim: claim.size)
        matches: dict[str, _Match] = {}
        choosing: dict[Hashable, list[Claim]] = {}
        for claim in waiting:
            volumes, choice = self._committed(claim), np.full(rows, NO_VOLUME)
            if volumes is None:
                choosing.setdefault(kind_of(claim), []).append(claim)
            for volume in volumes or ():
                choice[self.cluster.nodes.matching(volume.node_affinity)] = 0
            matches[claim.name] = _Match(claim, volumes or [], choice)
        for kind, claims in choosing.items():
            if (free := storage.free_volumes(kind)) is not None:
                for claim, choice in zip(claims, free.smallest(claims), strict=True):
                    matches[claim.name] = _Match(claim, free.volumes, choice)
        return list(matches.values())

    def _committed(self, claim: Claim) -> list[Volume] | None:
        """The one volume that it must take, or none if it must be provisioned. None if it has the choice."""
        storage = self.cluster.storage
        promised, node = storage.promise_to(claim)
        if promised or node:
            return [storage.volumes[promised]] if promised in storage.volumes else []
        reserved = [volume for volume in storage.reserved_for(claim) if _serves(volume, claim)]
        return [min(reserved, key=lambda volume: (volume.size, volume.name))] if reserved else None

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
        return storage.has_capacity(claim)


def _serves(reserved: Volume, claim: Claim) -> bool:
    usable = not reserved.terminating and reserved.size >= claim.size and kind_of(reserved) == kind_of(claim)
    return usable and reserved.claim_uid in ("", claim.uid)
