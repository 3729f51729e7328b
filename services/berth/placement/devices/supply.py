"""The cluster's devices as a whole. Each node's free devices, by class, are kept among its resources."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from berth.model import hami
from berth.model.devices import (
    CLASS_QUOTA,
    AllocatedDevice,
    DeviceClass,
    DeviceId,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from berth.placement.columns import Mask
from berth.placement.devices.amounts import room_of
from berth.placement.devices.claims import Claims
from berth.placement.devices.inventory import Inventory, Offer
from berth.placement.devices.ledger import Ledger
from berth.placement.hosts import Host, Occupant
from berth.placement.lru import Lru
from berth.placement.nodes import NodeTable

if TYPE_CHECKING:
    from berth.placement.devices.prospects import Prospects

# A node's amount of a class whose devices can be shared, or reach several nodes: counting says nothing there.
UNCOUNTED = 2**20


class Devices:
    def __init__(
        self,
        nodes: NodeTable,
        occupants: Mapping[str, Occupant],
        on_change: Callable[[Host | None, bool], None],
    ) -> None:
        """`on_change` is told of a node whose devices' use has changed, and whether some were freed."""
        self.inventory = Inventory(nodes)
        self.ledger = Ledger(self._use_changed)
        self.claims = Claims(self.ledger, occupants)
        # Until the first sign of a device, it need not be told of occupants.
        self.in_use = False
        # Why no devices can be given out for now, if so.
        self.withheld = ""
        # Changes with the use of any device that bears on several nodes.
        self.remote_version = 0
        self.prospects: Lru[object, Prospects] = Lru(64)
        self._nodes = nodes
        self._on_change = on_change
        # By node, its devices under each resource's name, or None where they are not counted.
        self._stock: dict[str, dict[str, list[DeviceId] | None]] = {}
        # Under each resource's name, how many devices are not one node's own.
        self._remote: Counter[str] = Counter()
        self._totals: tuple[int, Counter[str]] = (-1, Counter())

    def put(self, item: DeviceClass | DeviceTaintRule | ResourceSlice, present: bool) -> list[Host]:
        """Returns the nodes that were counted again."""
        inventory, remote = self.inventory, self._remote
        changed: Iterable[str] = ()
        if isinstance(item, DeviceTaintRule):
            inventory.put_rule(item, present)
        elif isinstance(item, ResourceSlice):
            before = self._count_remote(inventory.offers_in(item.name))
            changed = inventory.put_slice(item, present)
            self._remote = remote - before + self._count_remote(inventory.offers_in(item.name))
        else:
            changed = inventory.put_class(item, present)
            self._remote = self._count_remote(inventory.remote_offers())
        if remote.keys() != self._remote.keys():
            changed = self._nodes.hosts
        self._nodes.layout += 1
        hosts = list(filter(None, map(self._nodes.hosts.get, changed)))
        for host in hosts:
            self._restock(host)
        return hosts

    def node_changed(self, host: Host) -> None:
        self.inventory.node_changed(host.name)
        if self.inventory.classes:
            self._restock(host)

    def occupant_changed(self, uid: str, old: Occupant | None, new: Occupant | None, is_real: bool) -> None:
        """Called once the hosts have been charged."""
        self.in_use = True
        for occupant, sign in ((old, -1), (new, 1)):
            if occupant is None:
                continue
            if occupant.pod.spec.resource_claims and occupant.is_placed:
                self.claims.count_user(occupant.pod, sign)
            for claim in occupant.claims:
                self.claims.promise(uid, claim, occupant.devices if sign > 0 else None)
            host = self._nodes.hosts.get(occupant.node)
            if host is not None and host.supply and not host.supply.keys().isdisjoint(occupant.requests):
                self._recount(host)
                self._nodes.touch(host.row)
        self.ledger.hold(uid, (new and new.devices) or ())
        self.claims.occupant_changed(uid, is_real)

    def held_for(self, uid: str) -> tuple[AllocatedDevice, ...]:
        """What a pod has: what was promised to it, or else what its claims hold."""
        claimed = (each for claim in self.claims.used_by(uid) for each in claim.devices or ())
        return self.ledger.held_by(uid) or tuple(claimed)

    def freed_by(self, occupant: Occupant) -> Mapping[str, int]:
        """Its requests, and its devices under every name that they count by: classes overlap."""
        stock = self._stock.get(occupant.node)
        if not stock or not (
            held := {each.id for each in occupant.devices or self.held_for(occupant.pod.uid)}
        ):
            return occupant.requests
        counts = {name: len(held.intersection(devices)) for name, devices in stock.items() if devices}
        return {**occupant.requests, **{name: count for name, count in counts.items() if count}}

    def hosts_of(self, claim: ResourceClaim) -> Iterable[Host]:
        """The nodes whose own devices it holds."""
        offers = (offer for each in claim.devices or () for offer in self.inventory.offers_of(each.id))
        return filter(None, map(self._nodes.hosts.get, {offer.device.node for offer in offers}))

    def without_any_of(self, classes: Iterable[str]) -> Mask:
        """Nodes on which a search for devices of these classes would find none, and meet no fault."""
        bare = self._nodes.present & ~self.inventory.doubtful()
        for name in classes:
            bare &= self._nodes.allocatable(name + CLASS_QUOTA) == 0
        return bare

    def total(self, resource: str) -> int:
        """How many devices count under a name, each once."""
        if self._totals[0] != self._nodes.layout:
            names = (name for offer in self.inventory for name in self.inventory.resources_of(offer))
            self._totals = (self._nodes.layout, Counter(names))
        return self._totals[1][resource]

    def _count_remote(self, offers: Iterable[Offer]) -> Counter[str]:
        remote = (offer for offer in offers if not offer.device.node)
        return Counter(name for offer in remote for name in self.inventory.resources_of(offer))

    def _restock(self, host: Host) -> None:
        stock: dict[str, list[DeviceId] | None] = {}
        if host.node is not None:
            stock = dict.fromkeys(self._remote)
            for offer in self.inventory.local(host):
                for name in self.inventory.resources_of(offer):
                    if offer.device.shareable:
                        stock[name] = None
                    elif (devices := stock.setdefault(name, [])) is not None:
                        devices.append(offer.id)
            stock = {name: each for name, each in stock.items() if not host.node.allocatable.get(name)}
        self._stock.pop(host.name, None)
        if stock:
            self._stock[host.name] = stock
        self._nodes.set_supply(host, {n: UNCOUNTED if ids is None else len(ids) for n, ids in stock.items()})
        self._recount(host)

    def _recount(self, host: Host) -> None:
        """Room that is held for a pod before any device is chosen counts by its amounts."""
        uses = self.ledger.uses
        unchosen = [_amounts(o) for o in host.occupants.values() if o.devices is None]
        for name, devices in self._stock.get(host.name, {}).items():
            free = UNCOUNTED if devices is None else len(devices) - sum(map(uses.__contains__, devices))
            host.free[name] = free - sum(amounts.get(name, 0) for amounts in unchosen) if unchosen else free

    def _use_changed(self, changed: Iterable[DeviceId], freed: bool) -> None:
        names = {pool: None for driver, pool, _ in changed if driver == hami.DRIVER}
        for offer in (offer for device in changed for offer in self.inventory.offers_of(device)):
            names[offer.device.node] = None
            if offer.device.consumes:
                names |= dict.fromkeys(each.device.node for each in self.inventory.counters(offer).draws)
        if "" in names:
            self.remote_version += 1
        self._on_change(None, freed)
        for host in filter(None, map(self._nodes.hosts.get, names)):
            self._recount(host)
            self._nodes.touch(host.row)
            self._on_change(host, freed)


def _amounts(occupant: Occupant) -> Mapping[str, int]:
    return room_of(occupant.pod.spec) if occupant.pod.spec.resource_claims else occupant.requests
