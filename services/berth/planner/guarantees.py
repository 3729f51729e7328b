"""What queues' priorities, fences and guarantees say about who may preempt whom."""

from collections.abc import Iterable, Iterator, Mapping

from berth.model.pods import CRITICAL_PRIORITY
from berth.model.quantities import PODS
from berth.planner.quota import Ledger, Queue


def apart_from(own: Queue | None, other: Queue | None) -> tuple[Queue, ...]:
    """The queues above `own`, itself included, that `other` is not under. Every pod is under the root."""
    shared = other.ancestry if other else ()
    return tuple(queue for queue in own.ancestry[:-1] if queue not in shared) if own else ()


def shown_priority(priority: int, through: Iterable[Queue]) -> int:
    """A pod's priority as it counts above these queues, from its leaf upwards."""
    if priority >= CRITICAL_PRIORITY:
        return priority
    for queue in through:
        priority = queue.spec.priority_offset + (0 if queue.spec.priority_fence else priority)
    return priority


def may_reach(asker: Queue | None, victim: Queue | None) -> bool:
    fenced = any(queue.spec.preemption_fence for queue in apart_from(asker, victim))
    return not fenced and not (victim and any(queue.spec.preemption_disabled for queue in victim.ancestry))


def owed(queues: Iterable[Queue], demand: Mapping[str, int]) -> dict[str, bool]:
    """For each resource of the demand that these queues guarantee, whether they all stay within that."""
    within: dict[str, bool] = {}
    for queue in queues:
        for resource, amount in queue.spec.guaranteed.items():
            if demand.get(resource):
                fits = queue.used.get(resource, 0) + demand[resource] <= amount
                within[resource] = within.get(resource, True) and fits
    return within


def borrowers(queue: Queue, demand: Mapping[str, int], ledger: Ledger) -> Iterator[Queue]:
    """The other queues with pods, but for those that are within a guarantee of all that this one is owed."""
    every = owed(queue.ancestry[:-1], demand).keys()
    for within, others in ledger.occupied.items():
        for other in () if within >= every else others:
            wanted = set() if other in queue.lineage else set(owed(apart_from(queue, other), demand))
            if wanted and not any(above.within >= wanted for above in apart_from(other, queue)):
                yield other


def has_borrower(queue: Queue, demand: Mapping[str, int], ledger: Ledger) -> bool:
    """Whether any pod is staying in one of those, against which this one is owed some of the demand."""
    apart = (other for other in borrowers(queue, demand, ledger) if other.staying(PODS))
    return any(any(owed(apart_from(queue, other), demand).values()) for other in apart)


def reclaim_at(queue: Queue | None, demand: Mapping[str, int], created_ms: int) -> int | None:
    """When a demand may start to win back a guarantee, or None if its queues are owed none of it."""
    if queue is None:
        return None
    below_root = range(1, len(queue.ancestry))
    entitled = any(any(owed(queue.ancestry[:depth], demand).values()) for depth in below_root)
    return created_ms + queue.spec.preemption_delay_ms if entitled else None
