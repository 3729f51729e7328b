"""The simulated disruption controller: it keeps each budget's status in step with its pods."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from msgspec.structs import replace

from berth.model.objects import Budget
from berth.model.pods import Pod

Share = Annotated[int, msgspec.Meta(ge=0)] | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}%?$")]


class BudgetRule(msgspec.Struct, frozen=True, rename="camel"):
    """The part of a budget's spec that its status is computed from."""

    min_available: Share | None = None
    max_unavailable: Share | None = None

    def healthy_needed(self, expected: int) -> int:
        if self.max_unavailable is not None:
            return max(0, expected - _count(self.max_unavailable, expected))
        return _count(self.min_available or 0, expected)


# The rules of budgets that came without a status, by UID and the time of the event.
BudgetRules = Mapping[tuple[str, int], BudgetRule]


def _count(share: int | str, total: int) -> int:
    if isinstance(share, str) and share.endswith("%"):
        return -(-int(share[:-1]) * total // 100)
    return int(share)


@dataclass
class _Account:
    stated: Budget
    published: Budget
    rule: BudgetRule | None
    # Each covered pod that is not leaving, and whether it runs.
    pods: dict[str, bool] = field(default_factory=dict)
    running: int = 0
    # Pods that Berth ended and that nothing has replaced.
    spent: int = 0
    leaving: dict[str, str] = field(default_factory=dict)

    def covers(self, pod: Pod) -> bool:
        return self.stated.selector is not None and self.stated.selector.matches(pod.labels)

    def count(self, pod: Pod, exists: bool) -> None:
        ran = self.pods.pop(pod.uid, False)
        self.running -= ran
        if not exists:
            self.leaving.pop(pod.uid, None)
        elif not pod.terminating and not pod.finished and self.covers(pod):
            self.pods[pod.uid] = runs = bool(pod.node)
            self.running += runs
            if runs and not ran:
                self.spent = max(0, self.spent - 1)

    def status(self) -> Budget:
        disrupted = tuple(sorted({*self.stated.disrupted, *self.leaving.values()}))
        if self.rule is None:
            allowed, healthy = self.stated.allowed - self.spent, self.stated.healthy - self.spent
        else:
            # A pod that waits to replace a victim is not one more to expect.
            expected = max(len(self.pods), self.running + self.spent)
            allowed, healthy = self.running - self.rule.healthy_needed(expected), self.running
        return replace(self.stated, allowed=max(0, allowed), healthy=max(0, healthy), disrupted=disrupted)


class Budgets:
    """A stated status is kept, less what Berth has spent. One that was left out follows the spec."""

    def __init__(self) -> None:
        self._accounts: dict[str, dict[str, _Account]] = {}
        self._changed: dict[str, None] = {}

    def put(self, budget: Budget, rule: BudgetRule | None, pods: Iterable[Pod]) -> None:
        account = _Account(budget, budget, rule)
        for pod in pods:
            if pod.namespace == budget.namespace:
                account.count(pod, exists=True)
        self._accounts.setdefault(budget.namespace, {})[budget.name] = account
        self._changed[budget.namespace] = None

    def drop(self, budget: Budget) -> None:
        self._accounts.get(budget.namespace, {}).pop(budget.name, None)

    def count(self, pod: Pod, exists: bool = True) -> None:
        if accounts := self._accounts.get(pod.namespace):
            self._changed[pod.namespace] = None
            for account in accounts.values():
                account.count(pod, exists)

    def guarding(self, pod: Pod) -> list[Budget]:
        return [account.status() for account in self._holding(pod)]

    def spend(self, pod: Pod) -> None:
        for account in self._holding(pod):
            account.spent += 1
            account.leaving[pod.uid] = pod.name

    def updates(self) -> Iterator[Budget]:
        """Each budget whose status has changed since it was last published."""
        changed, self._changed = self._changed, {}
        for namespace in changed:
            for account in self._accounts[namespace].values():
                if (status := account.status()) != account.published:
                    account.published = status
                    yield status

    def _holding(self, pod: Pod) -> list[_Account]:
        accounts = self._accounts.get(pod.namespace, {}).values()
        return [account for account in accounts if account.pods.get(pod.uid)]
