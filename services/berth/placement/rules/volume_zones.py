"""Zone and region labels on bound volumes."""

from collections.abc import Iterator

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.rules.base import Concerns, Rejection, Rule

_CURRENT = "topology.kubernetes.io/"
_BETA = "failure-domain.beta.kubernetes.io/"
_KEYS = tuple(prefix + level for prefix in (_CURRENT, _BETA) for level in ("zone", "region"))


class VolumeZones(Rule):
    name = "VolumeZone"
    wake_on = changes.STORAGE

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.spec.claims)

    def concerns(self) -> Concerns:
        return Concerns(topics=tuple(self.cluster.storage.topics_of(self.pod)))

    def rejections(self) -> Iterator[Rejection]:
        nodes, storage = self.cluster.nodes, self.cluster.storage
        claims = (storage.claim(self.pod, use) for use in self.pod.spec.claims)
        volumes = (storage.volumes.get(claim.volume) for claim in claims if claim)
        wanted = {(key, v.labels[key]): None for v in volumes if v for key in _KEYS if key in v.labels}
        for key, text in wanted:
            zones = [zone.strip() for zone in text.split("__")]
            if not all(zones):
                continue
            column, successor = nodes.label(key), nodes.label(key.replace(_BETA, _CURRENT))
            inside = column.among(zones) | (~column.present() & successor.among(zones))
            zoned = nodes.nowhere()
            for other in _KEYS:
                zoned |= nodes.label(other).present()
            yield Rejection("node(s) had no available volume zone", zoned & ~inside)
