"""Dynamic resource allocation: a pod's claims, and its extended resources where a class serves them."""

from collections.abc import Hashable, Iterator

import numpy as np

from berth.model.commands import Assignment
from berth.model.devices import EXTENDED_CLAIM, ClaimAllocation, ClaimSpec
from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.devices.prospects import FAILED, FITS, FULL, HARD, NEVER, Prospects
from berth.placement.devices.results import allocation_of
from berth.placement.devices.supply import UNCOUNTED
from berth.placement.devices.wants import Wants, backed_requests, fault_in, wants_of
from berth.placement.hosts import Occupant
from berth.placement.rules.base import Preferred, Rejection, Rule
from berth.placement.rules.resources import NO_ALLOCATION, needs_of, with_room

_OUT_OF_STEPS = "node(s) were not searched to the end for devices, as that took too many steps"


class DynamicResources(Rule):
    name = "DynamicResources"
    wake_on = changes.DEVICES | changes.ROOM_FREED

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self._devices = cluster.devices
        self._extended = backed_requests(pod.spec, cluster.devices.inventory)
        self._is_own = all(entry.spec is not None for entry in pod.spec.resource_claims)
        self._own = wants_of(pod, cluster.devices) if self._is_own else None
        self._faults: dict[tuple[ClaimSpec, ...], str] = {}

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        backed = cluster.devices.inventory.backed
        return bool(pod.spec.resource_claims or (backed and not backed.keys().isdisjoint(pod.spec.requests)))

    def rejections(self) -> Iterator[Rejection]:
        wants, nodes = self._wants(), self.cluster.nodes
        if wants.fault:
            yield Rejection(wants.fault, nodes.present, of_pod=True)
            return
        if self._devices.withheld:
            yield Rejection(self._devices.withheld, self._served())
        for allocation in wants.allocated:
            elsewhere = ~self._devices.inventory.matching(allocation.claim.nodes)
            yield Rejection("resourceclaim not available on the node", elsewhere)
        prospects = self._prospects(wants)
        verdicts = np.where(self.suited, prospects.verdicts(self.suited), FITS)
        worst = verdicts.max()
        if worst >= HARD:
            roomy = with_room(nodes, needs_of(self.pod.spec), verdicts == HARD)
            for row, outcome in prospects.long_searches(roomy):
                if outcome.finished:
                    emptied = prospects.case(row).emptied
                    verdicts[row] = FITS if outcome.picks is not None else FULL if emptied.picks else NEVER
            yield Rejection(_OUT_OF_STEPS, (verdicts == HARD) & roomy)
            verdicts[(verdicts == HARD) & ~roomy] = FULL
            errors: dict[str, Mask] = {}
            for row in np.flatnonzero(verdicts == FAILED).tolist():
                errors.setdefault(prospects.case(row).error, nodes.nowhere())[row] = True
            yield from (Rejection(error, errors[error]) for error in sorted(errors))
        if worst >= FULL:
            yield Rejection(NO_ALLOCATION, verdicts == FULL, True)
        if worst >= NEVER:
            yield Rejection(NO_ALLOCATION, verdicts == NEVER)

    def look_ahead(self) -> bool:
        wants = self._wants()
        return not wants.fault and self._prospects(wants).look_ahead(self.suited)

    def admits(self, row: int) -> bool:
        wants = self._wants()
        if wants.fault or wants.allocated or self._devices.withheld:
            return super().admits(row)
        verdict = self._prospects(wants).verdict(row)
        return super().admits(row) if verdict == HARD else verdict == FITS

    def local_key(self) -> Hashable:
        wants, devices = self._wants(), self._devices
        if (
            wants.fault
            or not self._is_own
            or devices.withheld
            or not self._prospects(wants).is_local(self.suited)
        ):
            return None
        return wants.specs, self._extended, devices.inventory.version

    def most(self) -> Numbers | None:
        """Pods that share a claim need its devices only once."""
        wants = self._wants()
        if wants.fault:
            return None
        own = tuple(spec for claim, spec in zip(wants.claims, wants.specs, strict=True) if not claim.uid)
        most = self._prospects(wants._replace(specs=own)).most(self.suited).clip(0)
        return np.where(most < UNCOUNTED, most, 2**62)

    def assigned(self, assignment: Assignment, row: int, preferred: Preferred) -> Assignment:
        wants = self._wants()
        prospects = self._prospects(wants)
        if (picks := prospects.picks(row)) is None:
            raise LookupError(f"{self.pod.key} has no devices on {assignment.node}")
        if preferred:
            picks = prospects.case(row).search_preferring(preferred).picks or picks
        claims = (*wants.claims, ClaimAllocation(EXTENDED_CLAIM))
        allocations = [
            allocation_of(
                claims[index],
                spec,
                [pick for pick in picks if pick.claim == index],
                assignment.node,
                self._devices.inventory.classes,
            )
            for index, spec in enumerate(prospects.specs_on(row))
        ]
        allocations += wants.allocated
        return Assignment(
            assignment.node,
            assignment.volumes,
            (*assignment.devices, *(device for each in allocations for device in each.devices)),
            tuple(each.claim for each in allocations),
        )

    def has_alternatives(self) -> bool:
        return any(len(request.alternatives) > 1 for spec in self._wants().specs for request in spec.requests)

    def alternatives(self, feasible: Mask) -> Numbers:
        return self._prospects(self._wants()).alternatives(feasible)

    def blockers(self, row: int) -> Iterator[Occupant]:
        """Those that hold a candidate, or another device on the same counters."""
        wants, devices = self._wants(), self._devices
        if wants.fault:
            return
        prospects = self._prospects(wants)
        prospects.verdict(row)
        offers = prospects.case(row).offers
        holders = {
            holder for offer in offers if (use := devices.ledger.uses.get(offer.id)) for holder in use.holders
        }
        uids = {uid for holder in holders for uid in devices.claims.holding(holder)}
        yield from filter(None, map(self.cluster.occupants.get, sorted(uids)))

    def likeness(self) -> Iterator[Numbers]:
        wants = self._wants()
        if wants.fault or not self._is_own:
            yield from super().likeness()
        else:
            yield self._prospects(wants).likeness(self.suited)

    def _wants(self) -> Wants:
        wants = self._own or wants_of(self.pod, self._devices)
        if wants.specs not in self._faults:
            self._faults[wants.specs] = fault_in(wants.specs, self._devices.inventory)
        return Wants(fault) if (fault := self._faults[wants.specs]) else wants

    def _served(self) -> Mask:
        """The nodes on which the pod needs a claim."""
        nodes = self.cluster.nodes
        served = nodes.present.copy() if self.pod.spec.resource_claims else nodes.nowhere()
        for host in nodes.hosts.values() if self._extended else ():
            served[host.row] |= not host.supply.keys().isdisjoint(self._extended)
        return served

    def _prospects(self, wants: Wants) -> Prospects:
        prospects = self._devices.prospects.get(key := (wants.specs, self._extended))
        if prospects is None:
            prospects = Prospects(self._devices, self.cluster.nodes, *key)
            self._devices.prospects.put(key, prospects)
        return prospects
