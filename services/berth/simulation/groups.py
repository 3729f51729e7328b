"""The simulated provider of node groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from berth.autoscaler.templates import Template, configured_template, copy_template
from berth.config.settings import Config
from berth.kube.decode.node_slices import decode_node_slices
from berth.model import hami
from berth.model.base import Map
from berth.model.commands import ScaleGroup
from berth.model.devices import ResourceSlice
from berth.model.nodes import NODE_GROUP_LABEL, Node
from berth.model.objects import DaemonSet
from berth.model.pods import Pod
from berth.model.quantities import is_extended
from berth.model.storage import AttachLimits
from berth.placement.cluster import Cluster
from berth.placement.devices.inventory import Inventory
from berth.placement.fit import Fitter
from berth.placement.nodes import NodeTable
from berth.policy.readiness import without_startup_taints
from berth.simulation.identities import derive_uid
from berth.simulation.store import Store
from berth.state.equipment import Slices, copy_slices, slices_of_new_node, with_cards


class Groups:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._delays = config.simulation
        self._templates = {
            group.name: without_startup_taints(
                configured_template(group).node, config.autoscaler.startup_taints
            )
            for group in config.node_groups
        }
        self._slices = {group.name: decode_node_slices(group.resource_slices) for group in config.node_groups}
        self.share_cards = any(hami.REGISTER in node.annotations for node in self._templates.values())
        self._coming: dict[str, list[int]] = {name: [] for name in self._templates}
        self._asked: dict[str, int] = {}
        self._made: Counter[str] = Counter()

    def size_asked(self, group: str) -> int:
        return self._asked.get(group, 0)

    def scale(self, command: ScaleGroup) -> None:
        for node in self._members(command.group):
            if node.name in command.remove:
                self._remove(node)
        self._asked[command.group] = command.size
        coming, missing = self._coming[command.group], self._missing(command.group)
        while len(coming) > missing:
            self._store.cancel(coming.pop())
        self._order(command.group)

    def replace_lost(self) -> None:
        """A group that is still growing is owed the size asked for, whatever it loses meanwhile."""
        for group, coming in self._coming.items():
            if coming:
                self._order(group)

    def _members(self, group: str) -> list[Node]:
        return [node for node in self._store.all(Node) if node.labels.get(NODE_GROUP_LABEL) == group]

    def _missing(self, group: str) -> int:
        return max(0, self._asked[group] - len(self._members(group)))

    def _order(self, group: str) -> None:
        coming, delay_ms = self._coming[group], round(1000 * self._delays.provision_seconds)
        for _ in range(self._missing(group) - len(coming)):
            coming.append(self._store.after(delay_ms, partial(self._join, group)))

    def _remove(self, node: Node) -> None:
        """The machine goes, and with it whatever still ran there."""
        self._store.remove(node)
        for item in self._store.all(ResourceSlice):
            if item.node == node.name:
                self._store.remove(item)
        for uid in [pod.uid for pod in self._store.pods.values() if pod.node == node.name]:
            self._store.remove_pod(uid)

    def _join(self, group: str) -> None:
        self._coming[group].pop(0)
        node, daemons = self._new_node(group)
        self._register_drivers(group, node)
        delay_ms = round(1000 * self._delays.device_plugin_seconds)
        basic = Map(item for item in node.allocatable.items() if not is_extended(item[0]))
        if delay_ms and basic != node.allocatable:
            self._store.put(replace(node, allocatable=basic))
            self._store.after(delay_ms, partial(self._show_devices, node))
        else:
            self._store.put(node)
        slices = copy_slices(self._slices_of(group), node.name)
        if delay_ms and slices:
            self._store.after(delay_ms, partial(self._publish, node, slices))
        else:
            self._publish(node, slices)
        for pod in daemons_that_fit(node, daemons):
            self._store.put(
                replace(pod, phase="Running", created_ms=node.created_ms, started_ms=node.created_ms)
            )

    def _register_drivers(self, group: str, node: Node) -> None:
        """Unless the input has given it a CSINode, it gets one like its fellows'."""
        if self._store.all(AttachLimits) and self._store.find(AttachLimits, node.name) is None:
            fellows = (self._store.find(AttachLimits, member.name) for member in self._members(group))
            if like := next(filter(None, fellows), None):
                self._store.put(replace(like, name=node.name, uid=derive_uid("CSINode", node.name, node.uid)))

    def _slices_of(self, group: str) -> Slices:
        if self._slices[group] or not (slices := self._store.all(ResourceSlice)):
            return self._slices[group]
        published, members = Inventory(NodeTable()), {node.name: node for node in self._members(group)}
        for item in slices:
            if item.node in members:
                published.put_slice(item, True)
        return slices_of_new_node((), None, members.values(), published)

    def _publish(self, node: Node, slices: list[ResourceSlice]) -> None:
        for index, item in enumerate(slices if self._store.find(Node, node.name) else ()):
            self._store.put(replace(item, name=f"{node.name}-{index}", uid=derive_uid(node.uid, str(index))))

    def _new_node(self, group: str) -> Template:
        name, now_ms = self._free_name(group), self._store.now_ms
        daemons = tuple(daemon_set.template for daemon_set in self._store.all(DaemonSet))
        template = Template(replace(self._with_cards(group), created_ms=now_ms), daemons)
        return copy_template(template, name, _uid_of_bought(name, now_ms))

    def _with_cards(self, group: str) -> Node:
        template = self._templates[group]
        return with_cards(template, self._members(group) if hami.GPU in template.allocatable else ())

    def _free_name(self, group: str) -> str:
        while True:
            self._made[group] += 1
            if self._store.find(Node, name := f"{group}-{self._made[group]}") is None:
                return name

    def _show_devices(self, complete: Node) -> None:
        node = self._store.find(Node, complete.name)
        if node is not None and node.uid == complete.uid:
            self._store.put(replace(node, allocatable=complete.allocatable))


def _uid_of_bought(name: str, created_ms: int) -> str:
    return derive_uid("Node", name, str(created_ms))


def was_bought(node: Node) -> bool:
    """Whether a simulated group made the node, and not the input."""
    return node.uid == _uid_of_bought(node.name, node.created_ms)


def daemons_that_fit(node: Node, daemons: Sequence[Pod], residents: Sequence[Pod] = ()) -> Iterator[Pod]:
    """The DaemonSet pods that suit the node and fit on it."""
    if not daemons:
        return
    cluster = Cluster()
    cluster.set_node(node.name, node)
    for pod in residents:
        cluster.place(pod, node.name)
    fit = Fitter(cluster)
    for pod in daemons:
        if fit(pod).admits(node.name):
            cluster.place(pod, node.name)
            yield pod
