"""What each queue uses, against its limits."""

from collections import Counter
from collections.abc import Iterable, Mapping

from sortedcontainers import SortedList

from berth.model.applications import Application
from berth.model.objects import Namespace
from berth.model.quantities import PODS, format_amount
from berth.model.state import PodState
from berth.policy.queue_specs import QueueSpec
from berth.policy.queues import QueueTree, ancestors
from berth.state.world import World

Amounts = dict[str, int]


def add_to(totals: Amounts, amounts: Mapping[str, int], sign: int = 1) -> None:
    for resource, amount in amounts.items():
        totals[resource] = totals.get(resource, 0) + sign * amount


def with_pod_slot(requests: Mapping[str, int]) -> Amounts:
    return {**requests, PODS: 1}


def demand_of(states: Iterable[PodState]) -> Amounts:
    """What these pods take together, counting the pods themselves."""
    total: Amounts = {}
    for state in states:
        add_to(total, with_pod_slot(state.pod.spec.requests))
    return total


class Queue:
    """A queue that has applications, directly or below it."""

    def __init__(self, spec: QueueSpec, parent: "Queue | None") -> None:
        self.spec = spec
        # Itself first and the root last.
        self.lineage: tuple[Queue, ...] = (self, *(parent.lineage if parent else ()))
        # Room held for a pod counts as used, and so does a pod that is leaving.
        self.used: Amounts = {}
        self.leaving: Amounts = {}
        self.running = 0
        self.namespaces: Counter[str] = Counter()
        # Its applications' creation times and arrivals.
        self.ages: SortedList[tuple[int, int]] = SortedList()
        # Whether its use, or who waits in it, has changed since its waiting pods were last told why.
        self.changed = True

    def touch(self) -> None:
        for queue in self.lineage:
            queue.changed = True

    def staying(self, resource: str) -> int:
        return self.used.get(resource, 0) - self.leaving.get(resource, 0)

    def over_max(self, demand: Mapping[str, int], relief: Mapping["Queue", Amounts] | None = None) -> str:
        """Which maximum the demand would pass, or "". `relief` is use to disregard, by queue."""
        if self.spec.unreadable_limit:
            return self.spec.unreadable_limit
        for queue in self.lineage:
            spared = relief.get(queue, {}) if relief else {}
            for resource, most in queue.spec.max.items():
                asked = demand.get(resource, 0)
                if asked and queue.used.get(resource, 0) - spared.get(resource, 0) + asked > most:
                    limit = format_amount(resource, most)
                    return f"queue {queue.spec.path} would pass its maximum of {limit} {resource}"
        return ""

    def over_max_applications(self, more: Mapping["Queue", int] | None = None) -> str:
        """Which limit keeps another application from starting, or "". `more` count as running too."""
        for queue in self.lineage:
            if 0 < (most := queue.spec.max_applications) <= queue.running + (more[queue] if more else 0):
                return f"queue {queue.spec.path} would pass its maximum of {most} application(s)"
        return ""

    def capped(self) -> list["Queue"]:
        return [q for q in self.lineage if q.spec.max or q.spec.max_applications or q.spec.unreadable_limit]


class Ledger:
    def __init__(self, world: World, tree: QueueTree | None) -> None:
        self.tree = tree
        self.queues: dict[str, Queue] = {}
        self.guarantees = 0
        self.limits_version = 0
        self._world = world
        self._totals: Amounts = {}
        self._totals_layout = -1

    def join(self, record: Application) -> Queue | None:
        """Counts one more application in its leaf. Without queues there is none."""
        path, namespace = record.queue, record.namespace
        if self.tree is None or not path:
            return None
        parent = None
        for above in reversed(ancestors(path)):
            if above not in self.queues:
                self.queues[above] = Queue(QueueSpec(path=above), parent)
            parent = self.queues[above]
            parent.namespaces[namespace] += 1
            parent.ages.add((record.created_ms, record.arrival))
        self.refresh(self.queues[path])
        return parent

    def leave(self, leaf: Queue, record: Application) -> None:
        namespace = record.namespace
        for queue in leaf.lineage:
            queue.ages.remove((record.created_ms, record.arrival))
            queue.namespaces[namespace] -= 1
            if not queue.namespaces[namespace]:
                del queue.namespaces[namespace]
            if not queue.namespaces:
                self.guarantees -= bool(queue.spec.guaranteed)
                del self.queues[queue.spec.path]
        if leaf.namespaces:
            self.refresh(leaf)

    def refresh(self, leaf: Queue) -> None:
        """A created queue that several namespaces share takes its limits from the first by name."""
        if self.tree is None:
            return
        namespace = self._world.get(Namespace, min(leaf.namespaces))
        for queue, spec in zip(leaf.lineage, self.tree.specs(leaf.spec.path, namespace), strict=True):
            if queue.spec != spec:
                self.guarantees += bool(spec.guaranteed) - bool(queue.spec.guaranteed)
                queue.spec = spec
                self.limits_version += 1

    def share(self, used: Mapping[str, int], queue: Queue) -> float:
        """The largest fraction in use of the guarantee, or else of the nearest maximum or the cluster."""
        largest = 0.0
        for resource, amount in used.items():
            if not amount:
                continue
            maxima = (above.spec.max[resource] for above in queue.lineage if resource in above.spec.max)
            whole = queue.spec.guaranteed.get(resource) or next(maxima, 0) or self._total(resource)
            largest = max(largest, amount / max(whole, 1))
        return largest

    def _total(self, resource: str) -> int:
        nodes = self._world.cluster.nodes
        if self._totals_layout != nodes.layout:
            self._totals, self._totals_layout = {}, nodes.layout
        if resource not in self._totals:
            self._totals[resource] = sum(nodes.allocatable(resource).tolist())
        return self._totals[resource]
