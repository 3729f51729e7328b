"""The pods that will start on every new node of a group, and take room there before any other."""

from collections.abc import Iterable
from itertools import islice

from berth.autoscaler.groups import Group
from berth.autoscaler.readiness import ANNOTATION_PREFIX
from berth.autoscaler.templates import Template, copy_template
from berth.model.nodes import Node
from berth.model.objects import DaemonSet
from berth.model.pods import Pod
from berth.state.world import World

_SAMPLED_NODES = 8
_MARK = f"{ANNOTATION_PREFIX}daemonset-pod"


def is_per_node(pod: Pod) -> bool:
    """Whether it comes and goes with its node."""
    return pod.daemon or pod.static or pod.annotations.get(_MARK) == "true"


def role_of(pod: Pod) -> tuple[str, str]:
    """Equal for the same daemon on different nodes. A static pod's name ends in its node's."""
    if pod.owner is not None and not pod.static:
        return pod.namespace, pod.owner.name
    return pod.namespace, pod.name.removesuffix(f"-{pod.node}")


def per_node_pods(world: World, nodes: Iterable[Node]) -> dict[tuple[str, str], Pod]:
    found: dict[tuple[str, str], Pod] = {}
    for node in nodes:
        for state in world.pods_on(node.name):
            if state.node and is_per_node(state.pod) and not state.leaving:
                found.setdefault(role_of(state.pod), state.pod)
    return found


def with_daemons(world: World, group: Group, node: Node) -> Template:
    """Real pods go before DaemonSets' templates, since they show what admission added."""
    seen = per_node_pods(world, islice(group.healthy(), _SAMPLED_NODES))
    others = [item.template for item in world.all(DaemonSet) if (item.namespace, item.name) not in seen]
    daemons = list(seen.values())
    if others:
        name = f"{group.name}#daemons"
        with world.cluster.overlay():
            add_copy(world, Template(node, tuple(daemons)), name)
            for pod in others:
                if world.fit(pod).admits(name):
                    world.cluster.place(pod, name)
                    daemons.append(pod)
    return Template(node, tuple(daemons))


def add_copy(world: World, template: Template, name: str) -> int:
    """Adds a node and its daemons to the overlay, and returns its row."""
    node, daemons = copy_template(template, name, name)
    world.cluster.set_node(name, node)
    for pod in daemons:
        world.cluster.place(pod, name)
    return world.cluster.nodes.hosts[name].row
