"""Who holds one queue's quota: those that are leaving as sums, and the others in the order of giving way."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sortedcontainers import SortedList

from berth.model.quantities import MAX_QUANTITY, PODS
from berth.planner.quota import Amounts, add_to, with_pod_slot
from berth.planner.residents import Kind, Resident
from berth.policy.applications import allows_preemption

# The parts of `Victims.importance` that are the same to every job: those before the priority, and the rest.
Tier = tuple[bool, Kind, bool]
Place = tuple[int, tuple[object, ...], bool, int, int, str]


@dataclass(slots=True)
class Leavers:
    """Pods of one leaf and priority."""

    example: Resident
    amounts: Amounts = field(default_factory=dict)


class Holders:
    """It is a cache, which holds from one time until a pod that is leaving becomes stuck."""

    def __init__(self, now_ms: int) -> None:
        self.since_ms, self.until_ms = now_ms, MAX_QUANTITY
        self.leavers: dict[object, Leavers] = {}
        self._residents: dict[str, Resident] = {}
        self._tiers: dict[Tier, SortedList[Place]] = {}

    def put(self, uid: str, resident: Resident | None) -> None:
        if (old := self._residents.pop(uid, None)) is not None:
            self._count(old, -1)
        if resident is not None:
            self._residents[uid] = resident
            self._count(resident, 1)

    def staying(self, below: int) -> Iterator[tuple[Tier, Place]]:
        """Those with a priority below this. A place ends in the UID."""
        for tier, places in sorted(self._tiers.items()):
            yield from (
                (tier, place)
                for place in places.islice(0, places.bisect_left((below, (), False, -(2**63), 0, "")))
            )

    def _count(self, resident: Resident, sign: int) -> None:
        pod, gang = resident.pod, resident.gang
        if resident.kind is Kind.LEAVING:
            alike = resident.queue, pod.spec.priority, pod.daemon
            amounts = self.leavers.setdefault(alike, Leavers(resident)).amounts
            add_to(amounts, with_pod_slot(resident.occupant.requests), sign)
            if not amounts[PODS]:
                del self.leavers[alike]
            return
        working = resident.kind is Kind.WORKING
        needed = working and not (gang and gang.surplus[resident.role])
        places = self._tiers.setdefault(
            (working and not allows_preemption(pod), resident.kind, needed), SortedList()
        )
        size = (len(gang.members), gang.key) if gang and needed else ()
        place = (pod.spec.priority, size, pod.daemon, -resident.started_ms, -resident.arrival, pod.uid)
        (places.add if sign > 0 else places.remove)(place)
