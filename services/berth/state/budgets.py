"""Disruption budgets, less the victims that their status may not count yet."""

from collections.abc import Iterable, Iterator, Mapping

from berth.model.objects import Budget, key_of
from berth.model.pods import Pod
from berth.model.state import BudgetSpent, PodState
from berth.placement.labels import Selecting, selector_test, traits_of
from berth.placement.lru import Lru
from berth.state.journal import Journal, Table


class Budgets:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_key: dict[str, Budget] = {}
        self._by_namespace: dict[str, Selecting[str]] = {}
        self._covering: Lru[object, list[str]] = Lru(4096)
        self._spent: Table[BudgetSpent] = Table(journal)
        self._changed: set[str] = set()
        # Changes when a budget appears, goes or covers other pods.
        self.coverage = 0

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def covering(self, pod: Pod) -> list[Budget]:
        index = self._by_namespace.get(pod.namespace)
        if not index:
            return []
        if (keys := self._covering.peek(asked := (pod.namespace, pod.labels, self.coverage))) is None:
            near = index.candidates(traits_of(pod.labels))
            keys = sorted(key for key in near if selector_test(self._by_key[key].selector).passes(pod.labels))
            self._covering.put(asked, keys)
        return [self._by_key[key] for key in keys]

    def take_changes(self) -> set[str]:
        """The keys of those whose remainder may have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def remaining_of(self, key: str) -> int:
        return self.remaining(self._by_key[key])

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
        old = self._by_key.get(key := key_of(budget))
        self._by_key[key] = budget
        if old is None or old.selector != budget.selector:
            self._index(old, budget)
        victims = (pods[uid].pod for uid in self._victims(key) if uid in pods)
        self._set_victims(
            key, tuple(v.uid for v in victims if not v.terminating and v.name not in budget.disrupted)
        )

    def remove(self, budget: Budget) -> None:
        self._set_victims(key := key_of(budget), ())
        self._changed.discard(key)
        self._index(self._by_key.pop(key), None)

    def records(self) -> Iterator[BudgetSpent]:
        return iter(self._spent)

    def restore(self, spent: BudgetSpent) -> None:
        self._set_victims(spent.budget, spent.victims)

    def _index(self, old: Budget | None, new: Budget | None) -> None:
        self.coverage += 1
        if old is not None and (index := self._by_namespace.get(old.namespace)) is not None:
            index.discard(key_of(old))
            if not index:
                del self._by_namespace[old.namespace]
        if new is not None:
            anchors = selector_test(new.selector).anchors()
            self._by_namespace.setdefault(new.namespace, Selecting()).add(key_of(new), anchors)

    def _victims(self, key: str) -> tuple[str, ...]:
        spent = self._spent.get(key)
        return spent.victims if spent else ()

    def _set_victims(self, key: str, victims: tuple[str, ...]) -> None:
        self._spent.put(key, BudgetSpent(key, victims) if victims else None)
        self._changed.add(key)
        self._journal.remember(lambda: self._changed.add(key))
