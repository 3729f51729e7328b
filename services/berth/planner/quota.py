"""What each queue uses, against its limits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace
from sortedcontainers import SortedList

from berth.model.applications import Application
from berth.model.base import EMPTY
from berth.model.notes import Submitter
from berth.model.objects import Namespace
from berth.model.quantities import PODS
from berth.model.state import PodState
from berth.placement.hosts import Occupant
from berth.planner.blocked import OverQuota, QuotaReason, TooManyApplications, UnreadableLimit
from berth.policy.limits import charged_group, group_part, user_part
from berth.policy.queue_specs import QueueSpec
from berth.policy.queues import QueueTree, ancestors, top_of
from berth.state.world import World

Amounts = dict[str, int]
Relief = Mapping["Queue", Amounts]
# A queue's maximum of one resource.
Limit = tuple["Queue", str]


def add_to(totals: Amounts, amounts: Mapping[str, int], sign: int = 1) -> None:
    for resource, amount in amounts.items():
        totals[resource] = totals.get(resource, 0) + sign * amount


class Priorities:
    """How many pods have each priority."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._order: SortedList[int] = SortedList()

    def count(self, priority: int, sign: int) -> None:
        if not (before := self._counts.get(priority, 0)):
            self._order.add(priority)
        self._counts[priority] = before + sign
        if not before + sign:
            del self._counts[priority]
            self._order.remove(priority)

    def lowest(self, default: int) -> int:
        return self._order[0] if self._counts else default


def with_pod_slot(requests: Mapping[str, int]) -> Amounts:
    return {**requests, PODS: 1}


def demand_of(states: Iterable[PodState]) -> Amounts:
    """What these pods take together, counting the pods themselves."""
    total: Amounts = {}
    for state in states:
        add_to(total, with_pod_slot(state.pod.spec.requests))
    return total


class Queue:
    """A queue that has applications, directly or below it, or a part of one: see `Part` and `Tenancy`."""

    # Whether its past use counts in the order.
    remembered = True

    def __init__(self, spec: QueueSpec, parent: "Queue | None") -> None:
        self.spec = spec
        # False until the ledger has looked up its configuration.
        self.has_spec = False
        self.name = spec.path
        # All that its pods are charged to: itself first and the root last.
        self.lineage: tuple[Queue, ...] = (self, *(parent.lineage if parent else ()))
        # The whole queues among them, which alone have guarantees, fences and offsets.
        self.ancestry = self.lineage
        self.tenancies: dict[Tenancy, None] = {}
        # Room held for a pod counts as used, and so does a pod that is leaving.
        self.used: Amounts = {}
        self.leaving: Amounts = {}
        # The UIDs of the pods and reservations that make up its use.
        self.occupants: set[str] = set()
        self.running = 0
        # How many of those are its own, and not of a queue below it.
        self.own_pods = 0
        # The resources that it is guaranteed, or none if it uses more than that of any.
        self.within: frozenset[str] = frozenset()
        self.priorities = Priorities()
        self.top = top_of(spec.path)
        self.namespaces: Counter[str] = Counter()
        # Its applications' creation times and arrivals.
        self.ages: SortedList[tuple[int, int]] = SortedList()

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
            return OverQuota(queue.spec.path, resource, queue.spec.max[resource], queue.spec.holder)
        return None

    def over_max_applications(self, more: Mapping["Queue", int] | None = None) -> QuotaReason | None:
        """Which limit keeps another application from starting. `more` count as running too."""
        for queue in self.lineage:
            if 0 < (most := queue.spec.max_applications) <= queue.running + (more[queue] if more else 0):
                return TooManyApplications(queue.spec.path, most, queue.spec.holder)
        return None

    def never_admits(self, demand: Amounts) -> QuotaReason | None:
        """Which maximum the demand passes on its own."""
        if self.spec.unreadable_limit:
            return None
        return self.over_max(demand, {queue: queue.used for queue in self.lineage})

    def obstacle(self, demand: Amounts, starts: bool, relief: Relief | None = None) -> QuotaReason | None:
        return (self.over_max_applications() if starts else None) or self.over_max(demand, relief)

    def capped(self) -> list["Queue"]:
        return [q for q in self.lineage if q.spec.max or q.spec.max_applications or q.spec.unreadable_limit]

    @property
    def counts_applications(self) -> bool:
        return any(queue.spec.max_applications for queue in self.lineage)


class Brim(NamedTuple):
    """A queue's use has crossed a maximum, or is above it even without the pods that are leaving."""

    queue: Queue


class Part(Queue):
    """What one user or group has in a queue and below it. Its maximum is their limit there."""

    def __init__(self, spec: QueueSpec, queue: Queue) -> None:
        super().__init__(spec, queue)
        self.name = part_name(spec)
        self.remembered = False
        self.ancestry = queue.ancestry


class Tenancy(Queue):
    """Stands for a leaf to one user's applications there, and adds their parts to its lineage."""

    remembered = False

    def __init__(self, name: str, user: Queue, above: Iterable[Queue]) -> None:
        super().__init__(user.spec, None)
        self.name = name
        self.user, user.remembered = user, True
        self.lineage, self.ancestry = (self, *above), user.ancestry
        self.follow_leaf()

    def follow_leaf(self) -> None:
        """It has the leaf's policies, and leaves the amounts to the leaf itself."""
        self.spec = replace(self.ancestry[0].spec, guaranteed=EMPTY, max=EMPTY, max_applications=0)


def default_limit_ms(queue: Queue | None) -> int:
    """The time limit of its pods that state none, or 0."""
    return queue.spec.run_time_ms if queue else 0


def part_name(spec: QueueSpec) -> str:
    return f"{spec.path} {spec.holder}"


class Ledger:
    def __init__(self, world: World, tree: QueueTree | None) -> None:
        self.tree = tree
        self.queues: dict[str, Queue] = {}
        # How many queues have a guarantee, and how many have a priority offset or fence.
        self.guarantees = self.rankings = 0
        # The queues whose use has fallen, or whose running applications have changed, since it was cleared.
        self.relieved: dict[Queue | Brim, None] = {}
        # It is among the relieved once any queue may have begun to borrow.
        self.any_borrower = Queue(QueueSpec(path=""), None)
        # The queues that have pods of their own, by their `within`.
        self.occupied: dict[frozenset[str], dict[Queue, None]] = {}
        self._guaranteed: Counter[str] = Counter()
        # The queues and applications whose use or age has changed, since it was cleared.
        self.shifted: dict[object, None] = {}
        # The queues whose use has changed since waiting pods were last told why they wait.
        self.recharged: dict[Queue, None] = {}
        self.limits_version = 0
        # Changes when an application starts or ends in a queue that limits their number.
        self.starts_version = 0
        # The names of those whose use has changed, since it was cleared.
        self.charged: set[str] = set()
        self.tracks_users = tree is not None and (tree.has_limits or world.config.fair_share is not None)
        # The root's children under which use or limits have changed, since it was cleared.
        self.stirred: set[str] = set()
        # By namespace, how many applications it has in each leaf.
        self._leaves: dict[str, Counter[Queue]] = {}
        self._parts: dict[str, Queue] = {}
        self._world = world
        self._totals: Amounts = {}
        self._totals_layout = -1

    def account(self, name: str) -> Queue | None:
        """The queue, or the user's or group's part of one, if it has applications."""
        return self.queues.get(name) or self._parts.get(name)

    def join(self, record: Application, submitter: Submitter | None = None) -> Queue | None:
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
            self.shifted[parent] = None
        self.refresh(leaf := self.queues[path])
        self._count_application(leaf, namespace, 1)
        if submitter is None:
            return leaf
        tenancy = self._tenancy(leaf, submitter)
        for part in tenancy.lineage:
            if isinstance(part, Part | Tenancy):
                part.namespaces[namespace] += 1
                part.ages.add((record.created_ms, record.arrival))
        return tenancy

    def _tenancy(self, leaf: Queue, submitter: Submitter) -> Queue:
        user, group = submitter.user, charged_group([queue.spec for queue in leaf.lineage], submitter.groups)
        name = f"{leaf.name} {(user, group)!r}"
        if name not in self._parts:
            above: list[Queue] = []
            for queue in leaf.lineage:
                for spec in filter(
                    None, (user_part(queue.spec, user, queue is leaf), group_part(queue.spec, group))
                ):
                    above.append(self._parts.setdefault(part_name(spec), Part(spec, queue)))
                above.append(queue)
            self._parts[name] = tenancy = Tenancy(name, above[0], above)
            leaf.tenancies[tenancy] = None
        return self._parts[name]

    def leave(self, leaf: Queue, record: Application) -> None:
        namespace = record.namespace
        self._count_application(leaf.ancestry[0], namespace, -1)
        for queue in leaf.lineage:
            queue.ages.remove((record.created_ms, record.arrival))
            queue.namespaces[namespace] -= 1
            if not queue.namespaces[namespace]:
                del queue.namespaces[namespace]
            if queue.namespaces:
                self.shifted[queue] = None
                continue
            for changed in (self.shifted, self.recharged, self.relieved):
                changed.pop(queue, None)
            if isinstance(queue, Tenancy):
                del queue.ancestry[0].tenancies[queue]
            if self._parts.pop(queue.name, None) is None:
                self._count_spec(queue.spec, -1)
                del self.queues[queue.name]
        if leaf.ancestry[0].namespaces:
            self.refresh(leaf)

    def namespace_changed(self, namespace: str) -> None:
        for leaf in self._leaves.get(namespace, ()):
            self.refresh(leaf)
            self.stirred.add(leaf.top)

    def _count_application(self, leaf: Queue, namespace: str, sign: int) -> None:
        self.stirred.add(leaf.top)
        leaves = self._leaves.setdefault(namespace, Counter())
        leaves[leaf] += sign
        if not leaves[leaf]:
            del leaves[leaf]
        if not leaves:
            del self._leaves[namespace]

    def refresh(self, leaf: Queue) -> None:
        """A created queue that several namespaces share takes its limits from the first by name."""
        if self.tree is None:
            return
        leaf = leaf.ancestry[0]
        namespace = (
            None
            if self.tree.is_configured(leaf.spec.path)
            else self._world.get(Namespace, min(leaf.namespaces))
        )
        for queue, spec in zip(leaf.lineage, self.tree.specs(leaf.spec.path, namespace), strict=True):
            if queue.spec != spec:
                had = bool(self.guarantees), bool(self.rankings)
                self._count_spec(queue.spec, -1)
                self._count_spec(spec, 1)
                # Nothing waits yet in a queue that has just got its first application.
                if queue.has_spec or had != (bool(self.guarantees), bool(self.rankings)):
                    self.limits_version += 1
                queue.spec = spec
                self._refile(queue, 0)
                for tenancy in queue.tenancies:
                    tenancy.follow_leaf()
            queue.has_spec = True

    def charge(self, leaf: Queue, occupant: Occupant, leaving: bool, sign: int) -> None:
        amounts = with_pod_slot(occupant.requests)
        own = leaf.ancestry[0]
        self.stirred.add(own.top)
        first = sign > 0 and self.guarantees and not own.staying(PODS)
        if first and not own.within.issuperset(+self._guaranteed):
            self.relieved[self.any_borrower] = None
        for queue in leaf.lineage:
            add_to(queue.used, amounts, sign)
            if leaving:
                add_to(queue.leaving, amounts, sign)
            (queue.occupants.add if sign > 0 else queue.occupants.discard)(occupant.pod.uid)
            queue.priorities.count(occupant.pod.spec.priority, sign)
            self.shifted[queue] = self.recharged[queue] = None
            if queue.remembered:
                self.charged.add(queue.name)
            if sign < 0:
                self.relieved[queue] = None
            for resource, most in queue.spec.max.items():
                used, amount = queue.used.get(resource, 0), amounts.get(resource, 0)
                if (used > most) != (used - sign * amount > most) or (
                    used > most and queue.staying(resource) > most
                ):
                    self.relieved[Brim(queue)] = None
        self._refile(own, sign)
        for queue in own.ancestry[1:] if self.guarantees else ():
            self._refile(queue, 0)

    def _refile(self, queue: Queue, more_pods: int) -> None:
        guaranteed, was, had = queue.spec.guaranteed, queue.within, queue.own_pods
        queue.own_pods += more_pods
        if guaranteed or was:
            kept = all(queue.used.get(resource, 0) <= amount for resource, amount in guaranteed.items())
            queue.within = frozenset(guaranteed if kept else ())
            if not queue.within >= was:
                self.relieved[self.any_borrower] = None
        if had and (not queue.own_pods or queue.within != was):
            del self.occupied[was][queue]
        if queue.own_pods:
            self.occupied.setdefault(queue.within, {})[queue] = None

    def count_running(self, leaf: Queue, sign: int) -> None:
        for queue in leaf.lineage:
            queue.running += sign
            if queue.spec.max_applications:
                self.starts_version += 1
                self.relieved[queue] = None

    def _count_spec(self, spec: QueueSpec, sign: int) -> None:
        self.guarantees += sign * bool(spec.guaranteed)
        self._guaranteed.update(dict.fromkeys(spec.guaranteed, sign))
        self.rankings += sign * bool(spec.priority_offset or spec.priority_fence)

    def share(self, used: Mapping[str, float], queue: Queue) -> float:
        """The largest fraction in use of the guarantee, or else of the nearest maximum or the cluster."""
        largest = 0.0
        for resource, amount in used.items():
            if amount and (share := amount / (self._whole(queue, resource) or 1)) > largest:
                largest = share
        return largest

    def _whole(self, queue: Queue, resource: str) -> int:
        if guaranteed := queue.ancestry[0].spec.guaranteed.get(resource):
            return guaranteed
        for above in queue.ancestry:
            if resource in above.spec.max:
                return above.spec.max[resource] or self._total(resource)
        return self._total(resource)

    def _total(self, resource: str) -> int:
        nodes = self._world.cluster.nodes
        if self._totals_layout != nodes.layout:
            self._totals, self._totals_layout = {}, nodes.layout
        if resource not in self._totals:
            # A device that reaches many nodes is in the amounts of each.
            supplied = sum(host.supply.get(resource, 0) for host in nodes.hosts.values())
            counted = self._world.cluster.devices.total(resource) if supplied else 0
            self._totals[resource] = sum(nodes.allocatable(resource).tolist()) - supplied + counted
        return self._totals[resource]
