"""Disruption budgets, less the victims that their status may not count yet."""

from collections.abc import Iterable, Iterator, Mapping

from berth.model.objects import Budget, key_of
from berth.model.pods import Pod
from berth.model.state import BudgetSpent, PodState
from berth.state.journal import Journal, Table


class Budgets:
    def __init__(self, journal: Journal) -> None:
        self._by_namespace: dict[str, dict[str, Budget]] = {}
        self._spent: Table[BudgetSpent] = Table(journal)
        # Changes when a budget appears, goes or covers other pods.
        self.coverage = 0

    def __bool__(self) -> bool:
        return bool(self._by_namespace)

    def covering(self, pod: Pod) -> list[Budget]:
        budgets = self._by_namespace.get(pod.namespace)
        if not budgets:
            return []
        return [
            budget
            for _, budget in sorted(budgets.items())
            if budget.selector is not None and budget.selector.matches(pod.labels)
        ]

    def remaining(self, budget: Budget) -> int:
        spent = self._spent.get(key_of(budget))
        return budget.allowed - (len(spent.victims) if spent else 0)

    def violators(self, victims: Iterable[Pod]) -> list[Pod]:
        """Spends the budgets victim by victim, in this order, and returns those who would overdraw one."""
        left: dict[str, int] = {}
        over = []
        for pod in victims:
            keys = []
            for budget in self.covering(pod):
                if pod.name not in budget.disrupted:
                    keys.append(key := key_of(budget))
                    left[key] = left.get(key, self.remaining(budget)) - 1
            if any(left[key] < 0 for key in keys):
                over.append(pod)
        return over

    def spend(self, pod: Pod) -> None:
        for budget in self.covering(pod):
            if pod.name not in budget.disrupted:
                self._set_victims(key_of(budget), (*self._victims(key_of(budget)), pod.uid))

    def refund(self, pod: Pod) -> None:
        for key in map(key_of, self.covering(pod)):
            self._set_victims(key, tuple(uid for uid in self._victims(key) if uid != pod.uid))

    def put(self, budget: Budget, pods: Mapping[str, PodState]) -> None:
        """A new status is taken to count every victim that has been seen to go."""
        budgets, key = self._by_namespace.setdefault(budget.namespace, {}), key_of(budget)
        old = budgets.get(budget.name)
        self.coverage += old is None or old.selector != budget.selector
        budgets[budget.name] = budget
        victims = (pods[uid].pod for uid in self._victims(key) if uid in pods)
        self._set_victims(
            key, tuple(v.uid for v in victims if not v.terminating and v.name not in budget.disrupted)
        )

    def remove(self, budget: Budget) -> None:
        self.coverage += 1
        self._set_victims(key_of(budget), ())
        del self._by_namespace[budget.namespace][budget.name]
        if not self._by_namespace[budget.namespace]:
            del self._by_namespace[budget.namespace]

    def records(self) -> Iterator[BudgetSpent]:
        return iter(self._spent)

    def restore(self, spent: BudgetSpent) -> None:
        self._spent.put(spent.budget, spent)

    def _victims(self, key: str) -> tuple[str, ...]:
        spent = self._spent.get(key)
        return spent.victims if spent else ()

    def _set_victims(self, key: str, victims: tuple[str, ...]) -> None:
        self._spent.put(key, BudgetSpent(key, victims) if victims else None)
