"""Everything that decides whether a pod fits, with throwaway overlays for trying things out."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from msgspec.structs import astuple

from berth.model.base import Map
from berth.model.commands import Assignment, VolumeBinding
from berth.model.devices import DeviceObject, ResourceClaim
from berth.model.hami import offering, wishes_of
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.attached import Attached
from berth.placement.census import Census
from berth.placement.columns import Mask
from berth.placement.devices.supply import Devices
from berth.placement.hosts import NOMINATED, SETTLED, Host, Occupant
from berth.placement.nodes import NodeTable
from berth.placement.shares.hami_nodes import HamiNodes
from berth.placement.shares.table import CardTable
from berth.placement.storage import Storage, StorageObject, Topic
from berth.placement.waiting import Waiting
from berth.placement.watches import ANY_NAMESPACE, Watches


class Cluster:
    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.census = Census(self.nodes)
        self.storage = Storage(self.nodes, self._storage_changed)
        self.attached = Attached(self.nodes, self.storage)
        self.occupants: dict[str, Occupant] = {}
        self.watches = Watches(self.census.namespaces)
        self.waiting = Waiting(self.occupants)
        self.devices = Devices(self.nodes, self.occupants, self._devices_changed)
        self.hami = HamiNodes(self.nodes, self.devices.ledger)
        self.card_table = CardTable(self.nodes, self.devices, self.hami)
        # The kinds of pod to leave room for, each with its weight.
        self.mix: tuple[tuple[Pod, int], ...] = ()
        self.mix_version = 0
        self.pressured: dict[str, None] = {}
        # What has happened since the backlog last looked.
        self.changes = 0
        self.freed: dict[str, None] = {}
        self.filled: dict[str, None] = {}
        # How often one node, or what its daemons take of it, has changed or gone.
        self.alterations = 0
        # Equal versions mean equal contents.
        self.version = 0
        # Counts every change, those in overlays too.
        self.clock = 0
        self._undo: list[Callable[[], object]] | None = None
        self._stamps_before: dict[str, int] = {}

    def note(self, change: int) -> None:
        self.changes |= change | (changes.ALL_NODES if change & changes.NODES else 0)
        self.version = self.clock = self.clock + 1

    def note_altered(self, nodes: int) -> None:
        self.alterations += nodes if self._undo is None else 0
        self.changes |= changes.NODES
        self.note(0)

    def watch_afresh(self) -> Watches:
        self.watches = Watches(self.census.namespaces)
        return self.watches

    def set_node(self, name: str, node: Node | None) -> None:
        host = self.nodes.host(name)
        if self._undo is not None:
            self._undo.append(partial(self.set_node, name, host.node))
        self.alterations += host.node is not None and self._undo is None
        self.nodes.set_node(host, node and offering(node))
        self.hami.node_changed(host)
        self.devices.node_changed(host)
        self._stamp(host, changes.NODES)
        self._node_changed(host)
        self.nodes.discard_if_unused(host)

    def set_mix(self, mix: tuple[tuple[Pod, int], ...]) -> None:
        self.mix = mix
        self.mix_version += 1
        self.note(0)

    def set_pressure(self, name: str, pressured: bool) -> None:
        if pressured != (name in self.pressured):
            if pressured:
                self.pressured[name] = None
            else:
                del self.pressured[name]
            self.nodes.layout += 1
            self.watches.node_changed(self.nodes.node(name))
            self.note_altered(1)

    def set_namespace(self, name: str, labels: Map[str] | None) -> None:
        if self.census.namespaces.get(name) != labels:
            self.census.set_namespace(name, labels)
            self.watches.stir(ANY_NAMESPACE)
        self.note(changes.NAMESPACES)

    def set_storage(self, item: StorageObject, present: bool) -> None:
        self.storage.put(item, present)
        self.note(changes.STORAGE)

    def set_device_object(self, item: DeviceObject, present: bool) -> None:
        """An overlay may add and remove slices, but must leave claims alone."""
        self.devices.in_use = True
        if isinstance(item, ResourceClaim):
            # Whose going would free its devices may have changed, even where their use has not.
            for host in self.devices.hosts_of(item):
                self._stamp(host, 0)
                self.filled[host.name] = None
            self.devices.claims.put(item, present)
            return
        if self._undo is not None:
            old = self.devices.inventory.get(item)
            self._undo.append(partial(self.set_device_object, old or item, old is not None))
        for host in self.devices.put(item, present):
            self._stamp(host, 0)
            self._node_changed(host)
        self.note(changes.NODES)

    def withhold_devices(self, reason: str) -> None:
        """While there is a reason, no pod is given any."""
        if reason != self.devices.withheld:
            self.devices.withheld = reason
            self.note(changes.DEVICES)

    @contextmanager
    def without_claims_of(self, uids: Collection[str]) -> Iterator[None]:
        """An overlay in which the claims of these pods, which take no room, have been released."""
        with self.overlay():
            for uid in uids:
                if self._undo is not None and self.devices.claims.set_absent(uid, True):
                    self._undo.append(partial(self.devices.claims.set_absent, uid, False))
            yield

    def place(self, pod: Pod, node: str, volumes: tuple[VolumeBinding, ...] = ()) -> None:
        self.set_occupant(
            pod.uid, Occupant(pod, node, pod.spec.requests, SETTLED, volumes, () if pod.node else None)
        )

    def assume(self, pod: Pod, assignment: Assignment) -> None:
        node, volumes, devices, claims = astuple(assignment)
        self.set_occupant(pod.uid, Occupant(pod, node, pod.spec.requests, SETTLED, volumes, devices, claims))

    def occupants_of(self, among: Mask) -> Iterator[Occupant]:
        """In no set order."""
        for row in np.flatnonzero(among).tolist():
            yield from self.nodes.at(row).occupants.values()

    def remove(self, uid: str) -> None:
        self.set_occupant(uid, None)

    def set_occupant(self, uid: str, new: Occupant | None) -> None:
        old = self.occupants.get(uid)
        if old is None and new is None:
            return
        if self._undo is not None:
            self._undo.append(partial(self.set_occupant, uid, old))
        self._move(uid, old, new)
        if uid in self.waiting.pods and (old is None or new is None):
            self.waiting.count(self.waiting.pods[uid], 1 if new is None else -1)
        if self.devices.in_use or (new and (new.devices or new.pod.spec.resource_claims)):
            self.devices.occupant_changed(uid, old, new, self._undo is None)
            if any(
                entry.spec is None for each in (old, new) if each for entry in each.pod.spec.resource_claims
            ):
                self.note(changes.DEVICES)

    def _move(self, uid: str, old: Occupant | None, new: Occupant | None) -> None:
        if old and new and _same_charge(old, new):
            host = self.nodes.hosts[new.node]
            self.occupants[uid] = host.occupants[uid] = new
            self._stamp(host, 0)
            return
        if old:
            host = self.nodes.hosts[old.node]
            del self.occupants[uid], host.occupants[uid]
            settling = new is not None and old.presence == NOMINATED and _same_room(old, new)
            self._count(host, old, -1, changes.POD_PLACED if settling else changes.ROOM_FREED)
            if not settling and self._undo is None:
                self.freed[old.node] = None
            self.nodes.discard_if_unused(host)
        if new:
            host = self.nodes.host(new.node)
            self.occupants[uid] = host.occupants[uid] = new
            self._count(host, new, 1, changes.POD_PLACED)
            if self._undo is None and not (old and _same_room(old, new)):
                self.filled[new.node] = None
                if new.pod.spec.anti_affinity and (new.pod.node or new.pod.nominated_node):
                    self.changes |= changes.INTRUDER

    @contextmanager
    def overlay(self) -> Iterator[None]:
        """Undoes every change to nodes and occupants made inside it. Overlays nest."""
        outer = (self._undo, self._stamps_before, self.changes, self.version)
        steps: list[Callable[[], object]] = []
        self._undo = steps
        self._stamps_before = {}
        try:
            yield
        finally:
            self._undo = []
            for step in reversed(steps):
                step()
            for name, stamp in self._stamps_before.items():
                if host := self.nodes.hosts.get(name):
                    host.stamp = self.nodes.stamps[host.row] = stamp
            self._undo, self._stamps_before, self.changes, self.version = outer

    def _count(self, host: Host, occupant: Occupant, sign: int, change: int) -> None:
        host.charge(occupant, sign)
        self.nodes.touch(host.row)
        self.census.count(occupant, host.row, sign)
        if self.watches.count and self._undo is None:
            if sign > 0:
                self.watches.arrived(occupant.pod)
            else:
                self.watches.left(occupant.pod, host.row)
        if occupant.volumes:
            self.storage.count_promises(occupant, sign)
            change |= changes.STORAGE
        self._stamp(host, change)

    def _storage_changed(self, topic: Topic) -> None:
        self.attached.storage_changed(topic)
        if self._undo is None:
            self.watches.stir(topic)

    def _node_changed(self, host: Host) -> None:
        if self.watches.count and self._undo is None:
            self.watches.node_changed(host.node)

    def _devices_changed(self, host: Host | None, freed: bool) -> None:
        change = changes.DEVICES | changes.ROOM_FREED if freed else 0
        if host is None:
            self.note(change)
            return
        self._stamp(host, change)
        if freed and self._undo is None:
            self.freed[host.name] = None
            self.watches.freed(host.row)

    def _stamp(self, host: Host, change: int) -> None:
        if self._undo is not None:
            self._stamps_before.setdefault(host.name, host.stamp)
        self.changes |= change
        host.stamp = self.nodes.stamps[host.row] = self.version = self.clock = self.clock + 1


def _same_room(old: Occupant, new: Occupant) -> bool:
    a, b = old.pod, new.pod
    same_pod = a is b or (
        a.spec == b.spec and a.labels == b.labels and a.owner == b.owner and wishes_of(a) == wishes_of(b)
    )
    return same_pod and old.node == new.node and old.requests == new.requests


def _same_charge(old: Occupant, new: Occupant) -> bool:
    return old.presence == new.presence and old.volumes == new.volumes and _same_room(old, new)
