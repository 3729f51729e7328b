"""The cluster's storage objects, and the volumes promised to pods that are being bound."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from berth.model.objects import key_of, object_key
from berth.model.pods import ClaimUse, Pod
from berth.model.storage import (
    ATTACHABLE,
    AttachLimits,
    Attachment,
    Claim,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
)
from berth.placement.capacities import Capacities
from berth.placement.columns import Mask, Numbers
from berth.placement.free_volumes import FreeVolumes, Shelf, is_free, kind_of
from berth.placement.hosts import Host, Occupant
from berth.placement.nodes import NodeTable

StorageObject = Claim | Volume | StorageClass | AttachLimits | Attachment | StorageDriver | StorageCapacity
NO_LIMIT = 2**62
# What a change to storage is about: a kind of object, and a name.
Topic = tuple[str, str]


def topic(kind: type, name: str) -> Topic:
    return kind.__name__, name


def shelf_topic(kind: Hashable) -> Topic:
    return topic(Shelf, repr(kind))


class Storage:
    def __init__(self, nodes: NodeTable, on_change: Callable[[Topic], None]) -> None:
        self.claims: dict[str, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, StorageDriver] = {}
        self.capacities: dict[str, StorageCapacity] = {}
        self._limits: dict[str, AttachLimits] = {}
        self._attachments: dict[str, Attachment] = {}
        self._attached_to: dict[str, dict[str, Attachment]] = {}
        self._tables: dict[type, dict[str, Any]] = {
            Claim: self.claims,
            Volume: self.volumes,
            StorageClass: self.classes,
            StorageDriver: self.drivers,
            StorageCapacity: self.capacities,
            AttachLimits: self._limits,
            Attachment: self._attachments,
        }
        self._nodes = nodes
        self._on_change = on_change
        self._promised_volumes: Counter[str] = Counter()
        # By claim UID: the volume promised, or the node that one will be provisioned for.
        self._promises: dict[str, Counter[tuple[str, str]]] = {}
        # By a claim's namespace and name, the volumes that name it.
        self._reserved: dict[str, dict[str, Volume]] = {}
        self._free: dict[Hashable, FreeVolumes] = {}
        self._capacities: dict[str, Capacities] = {}
        self._replacements = -1
        self._limit_columns: dict[str, Numbers] = {}
        self._attachment_counts: Numbers = np.zeros(0, np.int64)

    def put(self, item: StorageObject, present: bool) -> None:
        table, key = self._tables[type(item)], key_of(item)
        for each, sign in ((table.pop(key, None), -1), (item if present else None, 1)):
            if sign > 0 and present:
                table[key] = item
            match each:
                case Attachment():
                    self._count_attachment(each, sign)
                case Volume():
                    self._count_volume(each, sign)
                case StorageCapacity():
                    self._count_capacity(each, sign)
                case AttachLimits():
                    self._restate(each.name)
        self._on_change(topic(type(item), key))

    def claim(self, pod: Pod, use: ClaimUse) -> Claim | None:
        return self.claims.get(object_key(pod.namespace, use.name))

    def count_promises(self, occupant: Occupant, sign: int) -> None:
        for binding in occupant.volumes:
            promise = (binding.volume, "") if binding.volume else ("", occupant.node)
            promises = self._promises.setdefault(binding.claim_uid, Counter())
            promises[promise] += sign
            if not promises[promise]:
                del promises[promise]
            if not promises:
                del self._promises[binding.claim_uid]
            self._promised_volumes[binding.volume] += sign
            if not self._promised_volumes[binding.volume]:
                del self._promised_volumes[binding.volume]
            volume = self.volumes.get(binding.volume)
            if volume is not None and is_free(volume):
                self._free[kind_of(volume)].promise_changed(volume.name)
                self._on_change(shelf_topic(kind_of(volume)))
            self._on_change(topic(Claim, object_key(occupant.pod.namespace, binding.claim)))

    def promise_to(self, claim: Claim) -> tuple[str, str]:
        """The volume, or else the node, that the claim is already committed to."""
        promises = self._promises.get(claim.uid)
        return min(promises) if promises and not claim.selected_node else ("", claim.selected_node)

    def reserved_for(self, claim: Claim) -> Iterable[Volume]:
        return self._reserved.get(key_of(claim), {}).values()

    def volume_of(self, claim: Claim) -> Volume | None:
        """The one that it has, or has been promised."""
        return self.volumes.get(claim.volume or self.promise_to(claim)[0])

    def topics_of(self, pod: Pod) -> Iterator[Topic]:
        """The pod's claims, and what says which volumes they stand for."""
        for use in pod.spec.claims:
            yield topic(Claim, object_key(pod.namespace, use.name))
            if (claim := self.claim(pod, use)) is not None:
                yield topic(Volume, claim.volume or self.promise_to(claim)[0])
                if not claim.bound or self.volume_of(claim) is None:
                    yield topic(StorageClass, claim.storage_class)

    def free_volumes(self, kind: Hashable) -> FreeVolumes | None:
        return self._free.get(kind)

    def is_stocked(self, shelf: Shelf) -> bool:
        return shelf.kind in self._free and self._free[shelf.kind].has_any(shelf.wish, shelf.size)

    def lacking(self, claim: Claim) -> Shelf | None:
        """If no free volume suits the claim: the widest shelf that is bare, which the most claims share."""
        kind, wish = kind_of(claim), (claim.access_modes, claim.selector)
        shelves = (Shelf(kind), Shelf(kind, wish), Shelf(kind, wish, claim.size))
        return next((shelf for shelf in shelves if not self.is_stocked(shelf)), None)

    def has_capacity(self, claim: Claim) -> Mask:
        capacities = self._capacities.get(claim.storage_class)
        return self._nodes.nowhere() if capacities is None else capacities.enough_for(claim.size)

    def attach_limits(self, driver: str) -> Numbers:
        self._follow_nodes()
        if driver not in self._limit_columns:
            column = self._limit_columns[driver] = np.full(self._nodes.capacity, NO_LIMIT)
            for host in self._nodes.hosts.values():
                column[host.row] = self._limit(host, driver)
        return self._limit_columns[driver]

    def attachment_counts(self) -> Numbers:
        """How many VolumeAttachments each node has, of any driver."""
        self._follow_nodes()
        return self._attachment_counts

    def attachments_to(self, node: str) -> Collection[Attachment]:
        return self._attached_to.get(node, {}).values()

    def _limit(self, host: Host | None, driver: str) -> int:
        if host is None or host.node is None:
            return NO_LIMIT
        stated, limits = host.allocatable(ATTACHABLE + driver) or NO_LIMIT, self._limits.get(host.name)
        return stated if limits is None else limits.limits.get(driver, stated)

    def _count_attachment(self, attachment: Attachment, sign: int) -> None:
        _file(self._attached_to, attachment.node, attachment, sign)
        self._restate(attachment.node)
        self._on_change(topic(Attachment, attachment.node))

    def _count_volume(self, volume: Volume, sign: int) -> None:
        if volume.claim:
            _file(self._reserved, volume.claim, volume, sign)
            self._on_change(topic(Claim, volume.claim))
        if is_free(volume):
            kind = kind_of(volume)
            if kind not in self._free:
                self._free[kind] = FreeVolumes(self._nodes, self._promised_volumes)
            self._free[kind].put(volume.name, volume if sign > 0 else None)
            self._on_change(shelf_topic(kind))
            if self._free[kind].is_empty():
                del self._free[kind]

    def _count_capacity(self, capacity: StorageCapacity, sign: int) -> None:
        name = capacity.storage_class
        if capacity.nodes is not None:
            if name not in self._capacities:
                self._capacities[name] = Capacities(self._nodes)
            self._capacities[name].count(capacity.nodes, capacity.largest, sign)
            if self._capacities[name].is_empty():
                del self._capacities[name]

    def _restate(self, node: str) -> None:
        host = self._nodes.hosts.get(node)
        if host is not None and host.row < len(self._attachment_counts):
            self._restate_row(host.row)

    def _restate_row(self, row: int) -> None:
        host = self._nodes.rows[row]
        self._attachment_counts[row] = len(self.attachments_to(host.name)) if host and host.node else 0
        for driver, column in self._limit_columns.items():
            column[row] = self._limit(host, driver)

    def _follow_nodes(self) -> None:
        nodes = self._nodes
        rows: Iterable[int] | None = nodes.replaced_since(self._replacements)
        self._replacements = nodes.replacements
        if rows is None or len(self._attachment_counts) != nodes.capacity:
            self._limit_columns.clear()
            rows, self._attachment_counts = range(nodes.capacity), np.zeros(nodes.capacity, np.int64)
        for row in rows:
            self._restate_row(row)


def _file(index: dict[str, dict[str, Any]], key: str, item: Attachment | Volume, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, {})[item.name] = item
        return
    del index[key][item.name]
    if not index[key]:
        del index[key]
