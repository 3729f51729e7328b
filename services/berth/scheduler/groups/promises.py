"""What groups will yet take of their queues, and which of them would pass a limit with it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sortedcontainers import SortedList

from berth.planner.blocked import OverQuota
from berth.planner.quota import Queue
from berth.policy.membership import GroupRef
from berth.policy.queue_specs import QueueSpec

# A queue's path and a resource.
Account = tuple[str, str]


class Promise(NamedTuple):
    precedence: tuple[bool, bool, int, int, str]
    ref: GroupRef
    # The part of its minResources that its pods do not use yet, in each queue from its leaf upwards.
    unfilled: tuple[tuple[QueueSpec, str, int], ...]
    started: bool
    # Whether it counts against others even where it passes a limit.
    firm: bool


class Promises:
    """Those under one child of the root. The root has no limits, so no others bear on them."""

    def __init__(self) -> None:
        self.in_order: SortedList[Promise] = SortedList(key=lambda promise: promise.precedence)
        self.passed: dict[GroupRef, list[OverQuota]] = {}
        self._totals: Counter[Account] = Counter()
        # The limits that hold while the queue has no application.
        self._stated: dict[Account, Counter[int]] = {}

    def count(self, promise: Promise, sign: int) -> None:
        (self.in_order.add if sign > 0 else self.in_order.remove)(promise)
        for spec, resource, amount in promise.unfilled:
            account = (spec.path, resource)
            self._totals[account] += sign * amount
            if resource in spec.max:
                self._stated.setdefault(account, Counter())[spec.max[resource]] += sign
            if not self._totals[account]:
                del self._totals[account]
                self._stated.pop(account, None)

    def review(self, queues: Mapping[str, Queue]) -> Iterator[GroupRef]:
        """Yields the groups whose passed limits have changed."""
        taken = dict(self._tight(queues))
        before, self.passed = self.passed, {}
        for promise in self.in_order if taken else ():
            asked, over = [], []
            for spec, resource, amount in promise.unfilled:
                if (account := (spec.path, resource)) in taken:
                    asked.append((account, amount))
                    most = (queues[spec.path].spec if spec.path in queues else spec).max.get(resource)
                    if most is not None and taken[account] + amount > most:
                        over.append(OverQuota(spec.path, resource, most))
            for account, amount in asked if promise.firm or not over else ():
                taken[account] += amount
            if over and not promise.started:
                self.passed[promise.ref] = over
        yield from (ref for ref, over in self.passed.items() if before.pop(ref, None) != over)
        yield from before

    def _tight(self, queues: Mapping[str, Queue]) -> Iterator[tuple[Account, int]]:
        """The accounts that could not keep every promise, each with its use."""
        for account, total in self._totals.items():
            path, resource = account
            if (queue := queues.get(path)) is None:
                used, most = 0, min(+self._stated.get(account, Counter()), default=None)
            else:
                used, most = queue.used.get(resource, 0), queue.spec.max.get(resource)
            if most is not None and used + total > most:
                yield account, used
