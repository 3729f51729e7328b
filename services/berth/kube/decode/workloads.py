"""Namespaces, disruption budgets and DaemonSets."""

from msgspec import field
from msgspec.structs import replace

from berth.kube.decode.manifest import Int32, Shape
from berth.kube.decode.metadata import Manifest
from berth.kube.decode.pods import PodManifest, build_pod
from berth.kube.decode.selectors import LabelSelector, decode_selector
from berth.model.base import Map
from berth.model.objects import NAMESPACE_NAME_LABEL, Budget, DaemonSet, Namespace
from berth.model.pods import CRITICAL_PRIORITY, Owner, Toleration

BUILT_IN_PRIORITIES = {
    "system-cluster-critical": CRITICAL_PRIORITY,
    "system-node-critical": CRITICAL_PRIORITY + 1000,
}
# What the DaemonSet controller adds to each of its pods.
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect=effect)
    for key, effect in (
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    )
)
_HOST_NETWORK_TOLERATION = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")


def build_namespace(manifest: Manifest, offline: bool) -> Namespace:
    metadata = manifest.metadata
    labels = Map(metadata.labels | {NAMESPACE_NAME_LABEL: metadata.name})
    return Namespace(metadata.name, metadata.uid, labels, metadata.read_annotations())


class BudgetSpec(Shape):
    selector: LabelSelector | None = None


class BudgetStatus(Shape):
    disruptions_allowed: Int32 = 0
    current_healthy: Int32 = 0
    disrupted_pods: dict[str, object] = {}


class BudgetManifest(Manifest):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


def build_budget(manifest: BudgetManifest, offline: bool) -> Budget:
    return Budget(
        *manifest.metadata.identity(),
        selector=decode_selector(manifest.spec.selector),
        allowed=manifest.status.disruptions_allowed,
        healthy=manifest.status.current_healthy,
        disrupted=tuple(sorted(manifest.status.disrupted_pods)),
    )


class DaemonSetSpec(Shape):
    template: PodManifest = field(default_factory=PodManifest)


class DaemonSetManifest(Manifest):
    spec: DaemonSetSpec = field(default_factory=DaemonSetSpec)


def build_daemon_set(manifest: DaemonSetManifest, offline: bool) -> DaemonSet:
    name, namespace, uid = manifest.metadata.identity()
    template = manifest.spec.template
    pod = build_pod(template, offline=True)
    added = _DAEMON_TOLERATIONS + ((_HOST_NETWORK_TOLERATION,) if template.spec.host_network else ())
    spec = replace(
        pod.spec,
        tolerations=tuple(dict.fromkeys(pod.spec.tolerations + added)),
        priority=BUILT_IN_PRIORITIES.get(pod.spec.priority_class, pod.spec.priority),
    )
    owner = Owner("DaemonSet", name, uid, controller=True)
    pod = replace(pod, uid=uid, name=name, namespace=namespace, owner=owner, spec=spec)
    return DaemonSet(name, namespace, uid, pod)
