"""The simulated disruption controller: it keeps each budget's status in step with its pods."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from msgspec.structs import replace

from berth.model.objects import Budget
from berth.model.pods import Pod
from berth.placement.labels import Labelled, Selecting, selector_test, traits_of
from berth.placement.queries import NAMESPACE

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


# A namespace and a name.
_Key = tuple[str, str]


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
        self._accounts: dict[_Key, _Account] = {}
        self._selecting: Selecting[_Key] = Selecting()
        # Kept from the first budget on: the pods, and by UID the budgets that may have counted each.
        self._pods: dict[str, Pod] | None = None
        self._labelled: Labelled[str] = Labelled()
        self._counted: dict[str, set[_Key]] = {}
        self._changed: set[_Key] = set()

    def put(self, budget: Budget, rule: BudgetRule | None, pods: Iterable[Pod]) -> None:
        if self._pods is None:
            self._pods = {}
            for pod in pods:
                self.count(pod)
        self.drop(budget)
        key, account = (budget.namespace, budget.name), _Account(budget, budget, rule)
        anchors = [*selector_test(budget.selector).anchors(), [(NAMESPACE, budget.namespace)]]
        for uid in self._labelled.anchored(anchors):
            account.count(self._pods[uid], exists=True)
            self._counted[uid].add(key)
        self._accounts[key] = account
        self._selecting.add(key, anchors)
        self._changed.add(key)

    def drop(self, budget: Budget) -> None:
        self._accounts.pop(key := (budget.namespace, budget.name), None)
        self._selecting.discard(key)

    def count(self, pod: Pod, exists: bool = True) -> None:
        if self._pods is None:
            return
        traits = [(NAMESPACE, pod.namespace), *traits_of(pod.labels)]
        near = (key for key in self._selecting.candidates(traits) if key[0] == pod.namespace)
        keys = self._counted.pop(pod.uid, set()).union(near)
        for key in filter(self._accounts.__contains__, keys):
            self._accounts[key].count(pod, exists)
        self._changed |= keys
        self._labelled.discard(pod.uid)
        self._pods.pop(pod.uid, None)
        if exists:
            self._pods[pod.uid], self._counted[pod.uid] = pod, keys
            self._labelled.add(pod.uid, traits)

    def guarding(self, pod: Pod) -> list[Budget]:
        return [account.status() for account in self._holding(pod)]

    def spend(self, pod: Pod) -> None:
        for account in self._holding(pod):
            account.spent += 1
            account.leaving[pod.uid] = pod.name

    def updates(self) -> Iterator[Budget]:
        """Each budget whose status has changed since it was last published."""
        changed, self._changed = self._changed, set()
        for account in self._among(changed):
            if (status := account.status()) != account.published:
                account.published = status
                yield status

    def _holding(self, pod: Pod) -> list[_Account]:
        return [each for each in self._among(self._counted.get(pod.uid, ())) if each.pods.get(pod.uid)]

    def _among(self, keys: Iterable[_Key]) -> list[_Account]:
        return [self._accounts[key] for key in sorted(keys) if key in self._accounts]
