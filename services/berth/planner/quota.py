"""What each queue uses, against its limits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sortedcontainers import SortedList

from berth.model.applications import Application
from berth.model.objects import Namespace
from berth.model.quantities import PODS
from berth.model.state import PodState
from berth.placement.hosts import Occupant
from berth.planner.blocked import OverQuota, QuotaReason, TooManyApplications, UnreadableLimit
from berth.policy.queue_specs import QueueSpec
from berth.policy.queues import QueueTree, ancestors
from berth.state.world import World

Amounts = dict[str, int]
Relief = Mapping["Queue", Amounts]
# A queue's maximum of one resource.
Limit = tuple["Queue", str]


def add_to(totals: Amounts, amounts: Mapping[str, int], sign: int = 1) -> None:
    for resource, amount in amounts.items():
        totals[resource] = totals.get(resource, 0) + sign * amount


def tally(counts: dict[int, int], key: int, sign: int) -> None:
    counts[key] = counts.get(key, 0) + sign
    if not counts[key]:
        del counts[key]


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
        # How many of the pods that it is charged for have each priority.
        self.priorities: dict[int, int] = {}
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

    def passed_limits(self, demand: Mapping[str, int], relief: Relief | None = None) -> Iterator[Limit]:
        """The maxima that the demand would pass, from its own upwards. `relief` is use to disregard."""
        for queue in self.lineage:
            spared = relief.get(queue, {}) if relief else {}
            for resource, most in queue.spec.max.items():
                asked = demand.get(resource, 0)
                if asked and queue.used.get(resource, 0) - spared.get(resource, 0) + asked > most:
                    yield queue, resource

    def over_max(self, demand: Mapping[str, int], relief: Relief | None = None) -> QuotaReason | None:
        if self.spec.unreadable_limit:
            return UnreadableLimit(self.spec.unreadable_limit)
        for queue, resource in self.passed_limits(demand, relief):
            return OverQuota(queue.spec.path, resource, queue.spec.max[resource])
        return None

    def over_max_applications(self, more: Mapping["Queue", int] | None = None) -> QuotaReason | None:
        """Which limit keeps another application from starting. `more` count as running too."""
        for queue in self.lineage:
            if 0 < (most := queue.spec.max_applications) <= queue.running + (more[queue] if more else 0):
                return TooManyApplications(queue.spec.path, most)
        return None

    def obstacle(self, demand: Amounts, starts: bool, relief: Relief | None = None) -> QuotaReason | None:
        return (self.over_max_applications() if starts else None) or self.over_max(demand, relief)

    def capped(self) -> list["Queue"]:
        return [q for q in self.lineage if q.spec.max or q.spec.max_applications or q.spec.unreadable_limit]


class Ledger:
    def __init__(self, world: World, tree: QueueTree | None) -> None:
        self.tree = tree
        self.queues: dict[str, Queue] = {}
        # How many queues have a guarantee, and how many have a priority offset or fence.
        self.guarantees = self.rankings = 0
        # The queues whose use has fallen, or whose running applications have changed, since it was cleared.
        self.relieved: dict[Queue, None] = {}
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
                self._count_spec(queue.spec, -1)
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
                self._count_spec(queue.spec, -1)
                self._count_spec(spec, 1)
                queue.spec = spec
                self.limits_version += 1

    def charge(self, leaf: Queue, occupant: Occupant, leaving: bool, sign: int) -> None:
        amounts = with_pod_slot(occupant.requests)
        for queue in leaf.lineage:
            add_to(queue.used, amounts, sign)
            if leaving:
                add_to(queue.leaving, amounts, sign)
            tally(queue.priorities, occupant.pod.spec.priority, sign)
            queue.changed = True
            if sign < 0:
                self.relieved[queue] = None

    def count_running(self, leaf: Queue, sign: int) -> None:
        for queue in leaf.lineage:
            queue.running += sign
            if queue.spec.max_applications:
                self.relieved[queue] = None

    def _count_spec(self, spec: QueueSpec, sign: int) -> None:
        self.guarantees += sign * bool(spec.guaranteed)
        self.rankings += sign * bool(spec.priority_offset or spec.priority_fence)

    def share(self, used: Mapping[str, int], queue: Queue) -> float:
        """The largest fraction in use of the guarantee, or else of the nearest maximum or the cluster."""
        largest = 0.0
        for resource, amount in used.items():
            if amount and (share := amount / (self._whole(queue, resource) or 1)) > largest:
                largest = share
        return largest

    def _whole(self, queue: Queue, resource: str) -> int:
        if guaranteed := queue.spec.guaranteed.get(resource):
            return guaranteed
        for above in queue.lineage:
            if resource in above.spec.max:
                return above.spec.max[resource] or self._total(resource)
        return self._total(resource)

    def _total(self, resource: str) -> int:
        nodes = self._world.cluster.nodes
        if self._totals_layout != nodes.layout:
            self._totals, self._totals_layout = {}, nodes.layout
        if resource not in self._totals:
            self._totals[resource] = sum(nodes.allocatable(resource).tolist())
        return self._totals[resource]
