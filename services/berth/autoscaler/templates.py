"""What a group's next node looks like, and the one function that copies it."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.config.settings import NodeGroupSettings
from berth.kube.decode.nodes import decode_node
from berth.model.base import Map
from berth.model.nodes import HOSTNAME_LABEL, NODE_GROUP_LABEL, Node
from berth.model.pods import Pod


class Template(NamedTuple):
    """A node, and the pods that start on every node like it."""

    node: Node
    daemons: tuple[Pod, ...] = ()


def configured_template(group: NodeGroupSettings) -> Template:
    node = decode_node(group.template)
    return Template(replace(node, labels=Map(node.labels | {NODE_GROUP_LABEL: group.name})))


def copy_template(template: Template, name: str, uid: str) -> Template:
    """A host of its own. Copies that shared a hostname would be one place to anti-affinity and spread."""
    labels = Map(template.node.labels | {HOSTNAME_LABEL: name})
    daemons = tuple(
        replace(pod, name=f"{pod.name}-{name}", uid=f"{uid}/{index}", node=name)
        for index, pod in enumerate(template.daemons)
    )
    return Template(replace(template.node, name=name, uid=uid, labels=labels), daemons)
