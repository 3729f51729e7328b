"""The pods that nodes may be bought for, by which nodes suit them."""

from collections.abc import Container, Hashable
from dataclasses import dataclass

from berth.model.pods import CRITICAL_PRIORITY, Pod, PodSpec
from berth.placement.sizes import excess


def node_rules_key(spec: PodSpec) -> Hashable:
    """Equal for pods that the rules which read only nodes cannot tell apart."""
    critical = spec.priority >= CRITICAL_PRIORITY
    selection = (spec.node_selector, spec.node_affinity, spec.node_features)
    return (selection, spec.tolerations, spec.gates, spec.unsupported, excess(spec), critical)


@dataclass(slots=True)
class Kind:
    example: Pod
    count: int = 0


class Waiting:
    """A pod does not count while it takes room on a node, even if only in an overlay."""

    def __init__(self, occupants: Container[str]) -> None:
        self.pods: dict[str, Pod] = {}
        self.kinds: dict[Hashable, Kind] = {}
        # Changes when a kind comes or goes.
        self.version = 0
        self._occupants = occupants

    def put(self, uid: str, pod: Pod | None) -> None:
        old = self.pods.pop(uid, None)
        if pod is not None:
            self.pods[uid] = pod
        if old is not pod and uid not in self._occupants:
            for each, sign in ((pod, 1), (old, -1)):
                if each is not None:
                    self.count(each, sign)

    def count(self, pod: Pod, sign: int) -> None:
        key = node_rules_key(pod.spec)
        kind = self.kinds.get(key) or self.kinds.setdefault(key, Kind(pod))
        self.version += not kind.count
        kind.count += sign
        if not kind.count:
            del self.kinds[key]
            self.version += 1
