"""What the planner is asked, and what it answers. None of it knows how a gang was declared."""

from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from berth.model.base import Frozen
from berth.model.commands import Assignment
from berth.model.pods import Pod
from berth.placement.columns import Mask
from berth.placement.fit import Fitter, shape_of
from berth.placement.plugins import NO_PLUGINS
from berth.placement.queries import term_query
from berth.planner.market import Market, Purchase
from berth.planner.quota import Amounts, Queue, Relief, add_to, with_pod_slot
from berth.planner.residents import Resident
from berth.planner.steps import Steps
from berth.planner.topology.cohorts import Cohort


class PodSet(NamedTuple):
    """Pods that fit the same nodes equally well."""

    pods: tuple[Pod, ...]
    role: str = ""
    # The only nodes that they may go to.
    within: Mask | None = None
    # Those that they must or would like to be near, the widest circle first.
    cohorts: tuple[Cohort, ...] = ()
    # The placeholder whose suited nodes `within` is, so that it can be found again once nodes are added.
    stand_in: Pod | None = None

    def among(self, nodes: Mask) -> Mask:
        """Those of these nodes that they may go to. It may be the very mask that was given."""
        return nodes if self.within is None else nodes & self.within

    def bounds(self, fitter: Fitter) -> Mask:
        """Where they may go in a cluster with new nodes. Do not write to the result."""
        return fitter.cluster.nodes.present if self.stand_in is None else fitter(self.stand_in).suited


class Held(NamedTuple):
    """Room that is the job's already: a nomination, a placeholder or a reservation."""

    # The occupant that takes the room meanwhile.
    uid: str
    role: str
    node: str


_COHORTS = attrgetter("cohorts")


class Job(Frozen, frozen=True):
    """Pods that are placed together or not at all. A lone pod is a job of one."""

    key: str
    pod_sets: tuple[PodSet, ...]
    priority: int = 0
    created_ms: int = 0
    queue: Queue | None = None
    # Whether it would be one more running application in its queue.
    starts: bool = False
    may_evict: bool = True
    # The key of its gang, whose pods it never takes as victims.
    gang: str = ""
    held: tuple[Held, ...] = ()

    @property
    def size(self) -> int:
        return sum(len(pod_set.pods) for pod_set in self.pod_sets)

    @property
    def has_cohorts(self) -> bool:
        return any(map(_COHORTS, self.pod_sets))

    @property
    def daemon(self) -> bool:
        return not self.gang and self.pod_sets[0].pods[0].daemon

    def rebounded(self, fitter: Fitter) -> "Job":
        """For a cluster to which nodes have been added since the job was made."""
        sets = (one._replace(within=one.bounds(fitter)) if one.stand_in else one for one in self.pod_sets)
        return replace(self, pod_sets=tuple(sets))

    def demand(self) -> Amounts:
        if len(self.pod_sets) == 1 and len(pods := self.pod_sets[0].pods) == 1:
            return with_pod_slot(pods[0].spec.requests)
        total: Amounts = {}
        for pod_set in self.pod_sets:
            add_to(total, with_pod_slot(pod_set.pods[0].spec.requests), len(pod_set.pods))
        return total


class Means(Frozen, frozen=True):
    """What a plan may do."""

    now_ms: int
    # Says which of the nodes that fit is best.
    fitter: Fitter
    preempt: bool = True
    # Whether to search when placing pod by pod fails.
    search: bool = True
    # When it may look for running pods to move: now, later or, if None, never.
    move_ms: int | None = None
    # Where it may buy nodes.
    market: Market | None = None
    # What its searches draw on, if not a budget of their own.
    steps: Steps | None = None


Placed = tuple[Pod, Assignment]


class Move(NamedTuple):
    """A running pod that makes way, and the place of the pod that will replace it."""

    resident: Resident
    successor: Pod
    assignment: Assignment


class Plan(Frozen, frozen=True):
    """Checked whole by the fit function, in this order, with the victims gone."""

    assignments: list[Placed]
    victims: tuple[Resident, ...] = ()
    moves: tuple[Move, ...] = ()
    purchases: tuple[Purchase, ...] = ()
    # The quota of pods that are leaving, if it counts on that.
    awaited: Relief = field(default_factory=dict)

    @property
    def waits(self) -> bool:
        """Whether it can start only when pods have left their nodes."""
        return bool(self.moves or self.awaited) or any(victim.kind.is_bound for victim in self.victims)


class LaterPreemption(Frozen, frozen=True):
    """When time alone lets a job preempt, and what it waits for."""

    at_ms: int
    # Whether its own delay has yet to end, and the victims that have yet to have their minimum run time.
    delayed: bool
    safe: tuple[Pod, ...]


def pod_sets(pods: Iterable[Pod], fitter: Fitter, role: str = "", peers: Iterable[Pod] = ()) -> list[PodSet]:
    """Labels that no rule looks at, such as a rank, do not part pods. `peers` are the job's other pods."""
    pods = list(pods)
    census = fitter.cluster.census
    specs = {(pod.namespace, pod.spec) for pod in (*pods, *peers)}
    terms = {(namespace, t) for namespace, spec in specs for t in (*spec.affinity, *spec.anti_affinity)}
    queries = [term_query(namespace, term) for namespace, term in terms]
    selectors = {
        constraint.selector for _, spec in specs for constraint in spec.spread if constraint.selector
    }

    def likeness(pod: Pod) -> Hashable:
        if fitter.plugins is not NO_PLUGINS:
            return fitter.shape_of(pod)
        seen_as = [query.matches(pod.namespace, pod.labels, census.namespaces) for query in queries]
        seen_as += [selector.matches(pod.labels) for selector in selectors]
        return shape_of(pod, labelled=False), frozenset(census.terms_about(pod)), *seen_as

    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(likeness(pod), []).append(pod)
    return [PodSet(tuple(group), role) for group in alike.values()]
