"""What queues' guarantees and fences say about who may preempt whom."""

from collections.abc import Mapping

from berth.scheduler.ledger import Amounts, Queue


def within_guarantee(queues: tuple[Queue, ...], demand: Mapping[str, int]) -> bool:
    """Whether one of these queues guarantees some of the demand, and none would pass its guarantee.

    A reclaimer therefore never ends up above its guarantee, where it could be reclaimed from in turn.
    """
    verdicts = [
        queue.used.get(resource, 0) + demand[resource] <= amount
        for queue in queues
        for resource, amount in queue.spec.guaranteed.items()
        if demand.get(resource)
    ]
    return bool(verdicts) and all(verdicts)


def apart_from(own: Queue, other: Queue) -> tuple[Queue, ...]:
    """The queues above `own`, itself included, that `other` is not under."""
    return tuple(queue for queue in own.lineage if queue not in other.lineage)


def may_reach(asker: Queue, victim: Queue) -> bool:
    fenced = any(queue.spec.preemption_fence for queue in apart_from(asker, victim))
    return not fenced and not any(queue.spec.preemption_disabled for queue in victim.lineage)


def keeps_guarantee(queue: Queue, request: Mapping[str, int], taken: Amounts) -> bool:
    """Whether, without this pod and those `taken`, the queue still has its share of a resource it uses."""
    verdicts = [
        queue.staying(resource) - taken.get(resource, 0) - request[resource] >= amount
        for resource, amount in queue.spec.guaranteed.items()
        if request.get(resource)
    ]
    return not verdicts or any(verdicts)
