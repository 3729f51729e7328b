"""The smallest changes that would let a pod fit. Each is tried on an overlay, with the one fit function."""

from collections.abc import Callable, Collection, Container, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from berth.explain.answers import Remedy
from berth.explain.obstacles import missing_labels, taint_text
from berth.explain.wording import MEBIBYTE, amounts_of, joined, quantity, some_of
from berth.model.base import Map
from berth.model.devices import CLASS_QUOTA
from berth.model.hami import GPU_CORES, GPU_MEMORY
from berth.model.nodes import CORDON, HOSTNAME_LABEL, Node, Taint
from berth.model.pods import Pod, PodSpec, Toleration
from berth.model.quantities import PODS, in_bytes
from berth.placement.rules.taints import HARD_EFFECTS, untolerated
from berth.policy.applications import role_of, workload_key
from berth.state.world import World

T = TypeVar("T")

# No real node can have this name.
_NEW_NODE = "(new node)"
# Each change costs a try of the pod, so a longer one of these lists is dropped as a whole.
_MOST_NAMED = 32
_LISTS = {
    "claims": "claims",
    "disks": "disks",
    "host_ports": "host ports",
    "affinity": "pod affinity terms",
    "anti_affinity": "pod anti-affinity terms",
    "preferred_pods": "preferred pod affinity terms",
    "spread": "spread constraints",
}


class Change(NamedTuple):
    text: str
    spec: Callable[[PodSpec], PodSpec] | None = None
    node: Callable[[Node], Node] | None = None
    ends: Pod | None = None


def remedies(world: World, pod: Pod, nearest: list[Node]) -> list[Remedy]:
    """The best change to the pod and to the cluster, smaller first, then a node to add."""
    found: dict[str, Remedy] = {}
    for node in nearest:
        to_pod, to_cluster = list(_pod_changes(world, pod, node)), list(_cluster_changes(world, pod, node))
        for kind, changes in (("pod", to_pod), ("cluster", to_cluster), ("both", to_cluster + to_pod)):
            best = found.get(kind)
            if (best and len(best.changes) == 1) or (kind == "both" and found.keys() - {"both"}):
                continue
            needed = _fewest(partial(_would_fit, world, pod, node), changes)
            if needed and (best is None or len(needed) < len(best.changes)):
                found[kind] = _remedy(kind, node, needed)
    if len(found) > 1:
        found.pop("both", None)
    return [*sorted(found.values(), key=lambda remedy: len(remedy.changes)), *_new_node(world, pod, nearest)]


def _fewest(works: Callable[[list[Change]], bool], changes: list[Change]) -> list[Change]:
    """Those that come first are the first to be left out. Empty if even all of them do not help."""
    if not works(changes):
        # Affinity can rest on a pod, so that ending every pod fails where ending none would do.
        changes = [change for change in changes if change.ends is None]
        if not works(changes):
            return []
    for change in list(changes):
        if works(rest := [other for other in changes if other is not change]):
            changes = rest
    return changes


def _would_fit(world: World, pod: Pod, node: Node, changes: list[Change]) -> bool:
    spec, changed, cluster = pod.spec, node, world.cluster
    with cluster.overlay():
        for change in changes:
            spec = change.spec(spec) if change.spec else spec
            changed = change.node(changed) if change.node else changed
            if change.ends:
                cluster.remove(change.ends.uid)
        if changed != cluster.nodes.node(node.name):
            cluster.set_node(node.name, changed)
        with world.judging(replace(pod, spec=spec)) as fit:
            return fit.admits(node.name)


def _remedy(kind: str, node: Node, changes: list[Change]) -> Remedy:
    steps = [change.text for change in changes if change.ends is None]
    if ended := sorted(change.ends.key for change in changes if change.ends):
        steps.append(f"end or move {some_of(ended)}")
    sentence = joined(steps)
    message = f"{sentence[0].upper()}{sentence[1:]}: it then fits {node.name}"
    return Remedy(kind, node.name, [change.text for change in changes], message)


def _pod_changes(world: World, pod: Pod, node: Node) -> Iterator[Change]:
    spec, free = pod.spec, world.cluster.nodes.hosts[node.name].free
    for field, what in _LISTS.items():
        if (count := len(getattr(spec, field))) > _MOST_NAMED:
            yield Change(f"do with fewer than its {count} {what}", spec=partial(_without_any, field))
            spec = _without_any(field, spec)

    def dropping(field: str, item: object, text: str) -> Change:
        return Change(text, spec=partial(_without, field, item))

    yield from (dropping("unsupported", field, f"remove {field} from the pod") for field in spec.unsupported)
    for feature in spec.node_features:
        if feature not in node.declared_features:
            yield dropping("node_features", feature, f"do without the feature {feature}")
    yield from (dropping("claims", use, f"mend or drop its claim {use.name}") for use in spec.claims)
    for entry in spec.resource_claims:
        yield dropping("resource_claims", entry, f"ask for less or other devices in its claim {entry.name}")
    yield from (dropping("disks", disk, f"drop its disk {disk.id}") for disk in spec.disks)
    yield from (dropping("host_ports", port, f"drop its host port {port.port}") for port in spec.host_ports)
    for field, rule in (("affinity", "pod affinity"), ("anti_affinity", "pod anti-affinity")):
        for term in getattr(spec, field):
            yield dropping(field, term, f"make its {rule} on {term.topology_key} preferred")
    for constraint in spec.spread:
        if constraint.hard:
            yield dropping(
                "spread", constraint, f"make its spread over {constraint.topology_key} ScheduleAnyway"
            )
    if spec.node_affinity is not None:
        yield Change("make its node affinity preferred", spec=lambda old: replace(old, node_affinity=None))
    for text, labels in _in_lots(missing_labels(spec, node).items(), "=".join, "{} labels"):
        yield Change(f"drop {text} from its nodeSelector", spec=partial(_without_selector, dict(labels)))
    for text, taints in _taints(untolerated(spec, node.taints, HARD_EFFECTS)):
        yield Change(f"tolerate {text}", spec=partial(_tolerating, taints))
    for resource, amount in spec.requests.items():
        room = free.get(resource, 0)
        if resource in (GPU_MEMORY, GPU_CORES) and (
            cards := world.cluster.hami.left(world.cluster.nodes.hosts[node.name])
        ):
            room = max(each.memory if resource == GPU_MEMORY else each.cores for each in cards)
        room -= room % MEBIBYTE if in_bytes(resource) and room > MEBIBYTE else 0
        if 0 < room < amount and resource != PODS and not resource.endswith(CLASS_QUOTA):
            old, new = quantity(resource, amount), quantity(resource, room)
            text = f"lower its {resource} request from {old} to {new}"
            yield Change(text, spec=partial(_requesting, resource, room))


def _cluster_changes(world: World, pod: Pod, node: Node) -> Iterator[Change]:
    if node.unschedulable:
        yield Change(f"uncordon {node.name}", node=_uncordoned)
    blocking = [taint for taint in untolerated(pod.spec, node.taints, HARD_EFFECTS) if taint != CORDON]
    for text, taints in _taints(blocking):
        yield Change(f"remove {text} from {node.name}", node=partial(_untainted, set(taints)))
    # A label that says something else of the node is a fact, not an oversight.
    absent = [item for item in missing_labels(pod.spec, node).items() if item[0] not in node.labels]
    for text, labels in _in_lots(absent, "=".join, "with the {} labels that the pod selects"):
        yield Change(f"label {node.name} {text}", node=partial(_labelled, dict(labels)))
    occupants = (occupant.pod for occupant in world.cluster.nodes.hosts[node.name].occupants.values())
    movable = [other for other in occupants if other.uid in world.pods.by_uid and _may_end_for(other, pod)]

    def size(other: Pod) -> float:
        return sum(
            other.spec.requests.get(name, 0) / asked for name, asked in pod.spec.requests.items() if asked
        )

    # Sparing the important and the small first leaves few pods, of low priority.
    for other in sorted(movable, key=lambda p: (p.terminating, -p.spec.priority, size(p), p.key)):
        yield Change(f"end or move {other.key}", ends=other)


def _in_lots(items: Collection[T], name: Callable[[T], str], many: str) -> list[tuple[str, list[T]]]:
    """Each with its name, or if they are many all under one."""
    if len(items) > _MOST_NAMED:
        return [(many.format(len(items)), list(items))]
    return [(name(item), [item]) for item in items]


def _taints(taints: Collection[Taint]) -> list[tuple[str, list[Taint]]]:
    return _in_lots(taints, lambda taint: f"the taint {taint_text(taint)}", "{} taints")


def _may_end_for(other: Pod, pod: Pod) -> bool:
    """A daemon would come straight back, and a gang gains nothing by displacing itself."""
    same_gang = bool(role_of(pod)) and workload_key(other) == workload_key(pod)
    return not (other.uid == pod.uid or other.daemon or other.static or same_gang)


def _new_node(world: World, pod: Pod, nearest: list[Node]) -> Iterator[Remedy]:
    spec = pod.spec
    room = f" with {amounts_of(spec.requests)} free" if any(spec.requests.values()) else ""
    selector = joined([f"{key}={value}" for key, value in spec.node_selector.items()])
    for model in (None, *nearest):
        labels = {**(model.labels if model else {}), **spec.node_selector, HOSTNAME_LABEL: _NEW_NODE}
        node = Node(_NEW_NODE, _NEW_NODE, Map({**spec.requests, PODS: 1}), Map(labels))
        if _would_fit(world, pod, node, []):
            marks = joined([*([f"like {model.name}"] if model else []), *([selector] if selector else [])])
            text = f"a node{room}{f', labelled {marks}' if marks else ''}"
            yield Remedy("node", "", [f"add {text}"], f"Add {text}")
            return


def _without(field: str, item: object, spec: PodSpec) -> PodSpec:
    return replace(spec, **{field: tuple(other for other in getattr(spec, field) if other != item)})


def _without_any(field: str, spec: PodSpec) -> PodSpec:
    return replace(spec, **{field: ()})


def _without_selector(keys: Container[str], spec: PodSpec) -> PodSpec:
    return replace(
        spec, node_selector=Map(item for item in spec.node_selector.items() if item[0] not in keys)
    )


def _tolerating(taints: list[Taint], spec: PodSpec) -> PodSpec:
    more = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in taints)
    return replace(spec, tolerations=(*spec.tolerations, *more))


def _requesting(resource: str, amount: int, spec: PodSpec) -> PodSpec:
    return replace(spec, requests=Map({**spec.requests, resource: amount}))


def _uncordoned(node: Node) -> Node:
    """The taint that mirrors a cordon goes with it."""
    return _untainted({CORDON}, replace(node, unschedulable=False))


def _untainted(taints: Container[Taint], node: Node) -> Node:
    return replace(node, taints=tuple(other for other in node.taints if other not in taints))


def _labelled(labels: dict[str, str], node: Node) -> Node:
    return replace(node, labels=Map({**node.labels, **labels}))
