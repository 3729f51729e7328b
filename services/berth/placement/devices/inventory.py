"""What drivers offer to each node: classes, slices and taint rules, and what follows from them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from berth.model.devices import (
    CLASS_QUOTA,
    CLASS_RESOURCE,
    Device,
    DeviceClass,
    DeviceId,
    DeviceTaintRule,
    ResourceSlice,
)
from berth.model.nodes import Taint
from berth.model.selectors import NodeTerm
from berth.placement.columns import Mask
from berth.placement.devices.selectors import passes, selector
from berth.placement.hosts import Host
from berth.placement.nodes import NodeTable

K = TypeVar("K")
PoolId = tuple[str, str]
# A pool, the slice that defines a counter set, the set and the counter.
CounterId = tuple[PoolId, str, str, str]


class Offer:
    """A device in its slice. It compares by identity, which makes it a cheap key."""

    __slots__ = ("device", "id", "pool", "slice")

    def __init__(self, source: ResourceSlice, device: Device) -> None:
        self.id: DeviceId = (source.driver, source.pool, device.name)
        self.pool: PoolId = (source.driver, source.pool)
        self.slice = source
        self.device = device


class Reach(NamedTuple):
    """The devices that a node can use, in the order in which they are tried."""

    offers: tuple[Offer, ...] = ()
    # A pool that lacks some of its slices, and one in which a device's name repeats.
    incomplete: str = ""
    invalid: str = ""


class Counters(NamedTuple):
    """One generation of a pool's counters."""

    limits: dict[CounterId, int]
    draws: dict[Offer, tuple[tuple[CounterId, int], ...]]


class Inventory:
    def __init__(self, nodes: NodeTable) -> None:
        self.classes: dict[str, DeviceClass] = {}
        # The extended resources that classes back, each with its class.
        self.backed: dict[str, str] = {}
        # Changes with anything that may bear on every node.
        self.version = 0
        self.size = 0
        # How many of the devices can be shared.
        self.shareable = 0
        self._nodes = nodes
        self._rules: dict[str, DeviceTaintRule] = {}
        self._slices: dict[str, ResourceSlice] = {}
        self._offers: dict[str, tuple[Offer, ...]] = {}
        # The names of slices: by pool, by the node that they name, and those that reach nodes otherwise.
        self._by_pool: dict[PoolId, dict[str, None]] = {}
        self._by_node: dict[str, dict[str, None]] = {}
        self._remote: dict[str, None] = {}
        self._by_driver: dict[str, dict[str, None]] = {}
        # The names of classes: by the one driver that they are for, and by the extended resource they name.
        self._classes_by_driver: dict[str | None, dict[str, None]] = {}
        self._backers: dict[str, dict[str, None]] = {}
        # Which devices each class has, both ways round.
        self._members: dict[str, set[Offer]] = {}
        self._classes_of: dict[Offer, set[str]] = {}
        self._by_id: dict[DeviceId, list[Offer]] = {}
        self._counters: dict[PoolId, dict[int, Counters]] = {}
        self._reach: dict[str, Reach] = {}
        self._masks: dict[tuple[NodeTerm, ...] | None, Mask] = {}
        self._masks_layout = -1
        self._doubtful = -1, nodes.nowhere()

    def get(
        self, item: DeviceClass | DeviceTaintRule | ResourceSlice
    ) -> DeviceClass | DeviceTaintRule | ResourceSlice | None:
        """The object of the same kind and name."""
        if isinstance(item, ResourceSlice):
            return self._slices.get(item.name)
        return self.classes.get(item.name) if isinstance(item, DeviceClass) else self._rules.get(item.name)

    def put_class(self, item: DeviceClass, present: bool) -> set[str]:
        """Returns the nodes whose own devices count under other names now."""
        name, counted = item.name, self._members.pop(item.name, set())
        before = self.classes.pop(name, None)
        self.backed.pop(CLASS_RESOURCE + name, None)
        for offer in counted:
            self._classes_of[offer].remove(name)
        if before is not None:
            _include(self._classes_by_driver, _driver_of(before), name, False)
        if present:
            self.classes[name], self.backed[CLASS_RESOURCE + name] = item, name
            _include(self._classes_by_driver, driver := _driver_of(item), name, True)
            slices = self._slices if driver is None else self._by_driver.get(driver, ())
            for offer in (offer for each in slices for offer in self._offers[each]):
                self._classify(offer, name)
        self._back(CLASS_RESOURCE + name, self._backers.get(CLASS_RESOURCE + name, ()))
        changed = [counted, self._members.get(name, set())]
        for each, listed in ((before, False), (item if present else None, True)):
            if each is not None and (resource := each.extended_resource):
                _include(self._backers, resource, name, listed)
                backers = self._backers.get(resource, ())
                changed += [self._members.get(backer, set()) for backer in backers]
                self._back(resource, backers)
        self.version += 1
        return {offer.device.node for offers in changed for offer in offers}

    def _back(self, resource: str, backers: Iterable[str]) -> None:
        """The newest class serves it, unless it is the name that another class has anyway."""
        if resource.startswith(CLASS_RESOURCE) and resource.removeprefix(CLASS_RESOURCE) in self.classes:
            return
        self.backed.pop(resource, None)
        if backers:
            self.backed[resource] = min(backers, key=lambda name: (-self.classes[name].created_ms, name))

    def _classify(self, offer: Offer, name: str) -> None:
        """A selector that fails is left for the search to report."""
        if passes(self.classes[name].selectors, offer.id[0], offer.device):
            self._classes_of[offer].add(name)
            self._members.setdefault(name, set()).add(offer)

    def put_rule(self, rule: DeviceTaintRule, present: bool) -> None:
        self._rules.pop(rule.name, None)
        if present:
            self._rules[rule.name] = rule
        self.version += 1

    def put_slice(self, item: ResourceSlice, present: bool) -> set[str]:
        """Returns the nodes whose own devices may have changed."""
        changed: set[str] = set()
        if old := self._slices.get(item.name):
            changed |= self._pool_changed(old)
            self._file(old, self._offers.pop(old.name), False)
        if present:
            self._offers[item.name] = tuple(Offer(item, device) for device in item.devices)
            self._file(item, self._offers[item.name], True)
            changed |= self._pool_changed(item)
        return changed

    def node_changed(self, name: str) -> None:
        self._reach.pop(name, None)

    def __iter__(self) -> Iterator[Offer]:
        return (offer for offers in self._offers.values() for offer in offers)

    def offers_of(self, device: DeviceId) -> Iterable[Offer]:
        """Usually one. While a driver publishes a new generation there are two."""
        return self._by_id.get(device, ())

    def remote_offers(self) -> Iterator[Offer]:
        """Those that are not one node's own."""
        return (offer for name in self._remote for offer in self._offers[name] if not offer.device.node)

    def offers_in(self, name: str) -> Iterable[Offer]:
        return self._offers.get(name, ())

    def slices_on(self, node: str) -> list[ResourceSlice]:
        return [self._slices[name] for name in sorted(self._by_node.get(node, ()))]

    def reach(self, host: Host) -> Reach:
        """The same object for as long as it stays true."""
        reach = self._reach.get(host.name)
        if reach is None:
            remote = (name for name in self._remote if self._reaches(self._slices[name], host))
            reach = self._reach[host.name] = self._gather({*self._by_node.get(host.name, ()), *remote}, host)
        return reach

    def doubtful(self) -> Mask:
        """The nodes that reach a pool which is not whole. Do not write to the result."""
        nodes = self._nodes
        if self._doubtful[0] != nodes.layout:
            reaches = ((name, self.reach(host)) for name, host in nodes.hosts.items() if host.node)
            self._doubtful = (
                nodes.layout,
                nodes.mask(name for name, r in reaches if r.incomplete or r.invalid),
            )
        return self._doubtful[1]

    def local(self, host: Host) -> Iterable[Offer]:
        """At least those of `reach` that are the node's own."""
        if not self._remote:
            return self.reach(host).offers
        return self._gather(self._by_node.get(host.name, ()), host, True).offers

    def resources_of(self, offer: Offer) -> Iterator[str]:
        """The names under which the device counts."""
        for name in sorted(self._classes_of[offer]):
            yield name + CLASS_QUOTA
            yield CLASS_RESOURCE + name
            if self.backed.get(resource := self.classes[name].extended_resource) == name:
                yield resource

    def taints(self, offer: Offer) -> tuple[Taint, ...]:
        added = (rule.taint for rule in self._rules.values() if rule.taint and self._selects(rule, offer))
        return (*offer.device.taints, *added) if self._rules else offer.device.taints

    def counters(self, offer: Offer) -> Counters:
        """A set is looked for in the device's own slice, as 1.34 has it, and then in the rest of its pool."""
        generations, generation = self._counters.setdefault(offer.pool, {}), offer.slice.generation
        if generation not in generations:
            slices = [self._slices[name] for name in sorted(self._by_pool[offer.pool])]
            slices = [each for each in slices if each.generation == generation]
            anywhere = {counters.name: each.name for each in slices for counters in each.counters}
            found = generations[generation] = Counters({}, {})
            for each in slices:
                homes = anywhere | {counters.name: each.name for counters in each.counters}
                for counters in each.counters:
                    for name, amount in counters.counters.items():
                        found.limits[offer.pool, each.name, counters.name, name] = amount
                for one in filter(lambda one: one.device.consumes, self._offers[each.name]):
                    found.draws[one] = tuple(
                        ((offer.pool, homes.get(counters.name, ""), counters.name, name), amount)
                        for counters in one.device.consumes
                        for name, amount in counters.counters.items()
                    )
        return generations[generation]

    def matching(self, terms: tuple[NodeTerm, ...] | None) -> Mask:
        """Do not write to the result."""
        if self._masks_layout != self._nodes.layout or len(self._masks) > 1024 + self.size:
            self._masks_layout, self._masks = self._nodes.layout, {}
        if terms not in self._masks:
            self._masks[terms] = self._nodes.matching(terms)
        return self._masks[terms]

    def _file(self, item: ResourceSlice, offers: tuple[Offer, ...], present: bool) -> None:
        self.size += len(offers) if present else -len(offers)
        self.shareable += sum(offer.device.shareable for offer in offers) * (1 if present else -1)
        _include(self._by_pool, (item.driver, item.pool), item.name, present)
        _include(self._by_driver, item.driver, item.name, present)
        for node in _nodes_of(item):
            if node:
                _include(self._by_node, node, item.name, present)
            elif present:
                self._remote[item.name] = None
            else:
                del self._remote[item.name]
        for offer in offers:
            if present:
                self._by_id.setdefault(offer.id, []).append(offer)
                self._classes_of[offer] = set()
                for name in (
                    name for key in (None, item.driver) for name in self._classes_by_driver.get(key, ())
                ):
                    self._classify(offer, name)
                continue
            for name in self._classes_of.pop(offer):
                self._members[name].remove(offer)
            self._by_id[offer.id].remove(offer)
            if not self._by_id[offer.id]:
                del self._by_id[offer.id]
        if present:
            self._slices[item.name] = item
        else:
            del self._slices[item.name]

    def _pool_changed(self, item: ResourceSlice) -> set[str]:
        pool = (item.driver, item.pool)
        self._counters.pop(pool, None)
        nodes = {node for name in self._by_pool[pool] for node in _nodes_of(self._slices[name])}
        if "" in nodes:
            self.version += 1
            self._reach.clear()
        for node in nodes:
            self._reach.pop(node, None)
        return nodes - {""}

    def _reaches(self, item: ResourceSlice, host: Host) -> bool:
        if item.nodes is not None or not item.devices:
            return bool(self.matching(item.nodes)[host.row])
        return any(self._is_near(device, host) for device in item.devices)

    def _is_near(self, device: Device, host: Host) -> bool:
        return device.node == host.name if device.node else bool(self.matching(device.nodes)[host.row])

    def _gather(self, names: Iterable[str], host: Host, only_local: bool = False) -> Reach:
        pools: dict[PoolId, list[ResourceSlice]] = {}
        for name in sorted(names):
            item = self._slices[name]
            pools.setdefault((item.driver, item.pool), []).append(item)
        offers: list[Offer] = []
        incomplete = invalid = ""
        for pool, slices in sorted(pools.items()):
            generation = max(each.generation for each in slices)
            current = [each for each in slices if each.generation == generation]
            listed = [offer for each in current for offer in self._offers[each.name]]
            if len({offer.id for offer in listed}) < len(listed):
                invalid = invalid or "/".join(pool)
                continue
            if len(current) != current[0].slice_count:
                published = sum(self._slices[name].generation == generation for name in self._by_pool[pool])
                incomplete = incomplete or ("" if published == current[0].slice_count else "/".join(pool))
            offers += (
                offer
                for offer in listed
                if (offer.device.node or not only_local) and self._is_near(offer.device, host)
            )
        offers.sort(key=lambda offer: bool(offer.device.binding_conditions))
        return Reach(tuple(offers), incomplete, invalid)

    def _selects(self, rule: DeviceTaintRule, offer: Offer) -> bool:
        if any(
            want not in ("", have)
            for want, have in zip((rule.driver, rule.pool, rule.device), offer.id, strict=True)
        ):
            return False
        named = self.classes.get(rule.device_class)
        if rule.device_class and named is None:
            return False
        return (
            passes((*(named.selectors if named else ()), *rule.selectors), offer.id[0], offer.device) is True
        )


def _driver_of(item: DeviceClass) -> str | None:
    return (
        selector(item.selectors[0]).driver
        if item.selectors and not selector(item.selectors[0]).fault
        else None
    )


def _nodes_of(item: ResourceSlice) -> set[str]:
    """An empty name stands for any that it reaches without naming them."""
    return {device.node for device in item.devices} or {item.node}


def _include(index: dict[K, dict[str, None]], key: K, name: str, present: bool) -> None:
    if present:
        index.setdefault(key, {})[name] = None
        return
    del index[key][name]
    if not index[key]:
        del index[key]
