"""Blocked entries that are alike but for size, priority and age. They sleep and wake together.

If a job that has the best of each figure among them is blocked, then so are they all. So freed room costs
a few tries for each kind of job that waits, however many there are of the kind.
"""

from collections.abc import Hashable, Iterator, Mapping

from msgspec.structs import replace

from berth.model.base import Map
from berth.model.keys import TIME_LIMIT
from berth.model.pods import Pod
from berth.placement.fit import shape_of
from berth.placement.plugins import NO_PLUGINS
from berth.placement.rules.resources import Needs
from berth.placement.waiting import node_rules_key
from berth.planner.jobs import Job, PodSet
from berth.planner.quota import Queue
from berth.scheduler.backfill.claims import stay_of
from berth.scheduler.entries import Entry
from berth.scheduler.lowest import Figures, Lowest, rounded
from berth.scheduler.order import Line, Order
from berth.state.world import World

# What jobs of one kind share, and the figures of one. The lower each is, the sooner the job can start.
Kind = tuple[Hashable, Figures]


class Pool:
    def __init__(self, key: Hashable, queue: Queue | None, order: Order) -> None:
        self.key = key
        # The one that its entries are all in, if they are.
        self.queue = queue
        self.bookable = True
        # If they wait for room: what their figures after the first are amounts of.
        self.resources: list[str] = []
        # The rows where it would help them, as in `Blocked`.
        self.among = b""
        self.best: Lowest[Entry] = Lowest()
        # Those that have been tried since it last woke, and the others.
        self.tried: dict[Entry, None] = {}
        self.due = Line(order)
        self.events: set[Hashable] = set()
        # The cluster's version when its best case last had a plan, and whether a try has failed since.
        self.probed_at = -1
        self.doubted = False

    @property
    def name(self) -> str:
        return hex(id(self))

    def add(self, entry: Entry, figures: Figures) -> None:
        self.best.add(entry, figures)
        self.tried[entry] = None

    def remove(self, entry: Entry) -> None:
        del self.best.members[entry]
        self.tried.pop(entry, None)
        self.due.discard(entry)

    def least_room(self) -> tuple[Needs, int]:
        """The least that its entries need, and their highest priority."""
        urgency, *amounts = self.best.figures()
        return tuple(zip(self.resources, amounts, strict=True)), -urgency


def room_kind(job: Job, needs: Needs, priority: int, among: bytes) -> Kind:
    """For a job that no node has room for. Jobs of any queue are of one kind."""
    rules = tuple([node_rules_key(pod_set.pods[0].spec) for pod_set in job.pod_sets])
    sizes = tuple([(resource, rounded(amount)) for resource, amount in needs])
    return (sizes, rules, job.daemon, among), (-priority, *[amount for _, amount in needs])


def job_kind(entry: Entry, job: Job, world: World) -> Kind | None:
    """None if the fate of another job can say nothing of this one's."""
    if job.held or job.daemon or (job.gang and job.size == 1) or world.fit.plugins is not NO_PLUGINS:
        return None
    stay = (stay_of(job) or 0) if job.gang else entry.stays[0][0] if entry.stays else 0
    figures = [-job.priority, job.created_ms, stay]
    kinds: list[Hashable] = [job.queue, entry.is_counted, job.may_evict, bool(job.gang), bool(stay)]
    for pod_set in job.pod_sets:
        pod, size = pod_set.pods[0], len(pod_set.pods)
        if any(claim.spec is None for claim in pod.spec.resource_claims):
            return None
        if _is_plain(pod, world):
            requests = sorted(pod.spec.requests.items())
            figures += [amount for _, amount in requests]
            kinds += [node_rules_key(pod.spec), *[(name, rounded(amount)) for name, amount in requests]]
        else:
            spec, terms = pod.spec, world.cluster.census.terms_about(pod)
            labelled = spec.affinity or spec.spread or (spec.anti_affinity and job.size > 1)
            shunned = frozenset(query for query, each in terms.items() if each.hard)
            kinds += [shape_of(pod, bool(labelled or (shunned and job.size > 1))), shunned]
        figures.append(size)
        kinds += [size if job.has_cohorts else rounded(size), *_confines(pod_set, job)]
    return tuple(kinds), tuple(figures)


def best_case(job: Job, best: Figures, world: World) -> Job:
    """The job, with the best figures of its kind."""
    urgency, created_ms, stay_ms, *rest = best
    amounts, pod_sets = iter(rest), []
    for pod_set in job.pod_sets:
        pod = pod_set.pods[0]
        spec = replace(pod.spec, grace_seconds=0)
        if _is_plain(pod, world):
            spec = replace(spec, requests=Map({name: next(amounts) for name in sorted(spec.requests)}))
        limit: Mapping[str, str] = {TIME_LIMIT: str(max(1, stay_ms // 1000))} if stay_ms else {}
        pods = (
            replace(each, spec=spec, annotations=Map({**each.annotations, **limit}))
            for each in pod_set.pods[: next(amounts)]
        )
        pod_sets.append(pod_set._replace(pods=tuple(pods)))
    # Under no job's key it has no booking, no place in the order and no pods of its own to spare.
    gang = job.gang and "best case"
    return replace(job, key="", pod_sets=tuple(pod_sets), priority=-urgency, created_ms=created_ms, gang=gang)


def _is_plain(pod: Pod, world: World) -> bool:
    return world.fit(pod).only_needs_room


def _confines(pod_set: PodSet, job: Job) -> Iterator[Hashable]:
    yield pod_set.stand_in and node_rules_key(pod_set.stand_in.spec)
    for cohort in pod_set.cohorts:
        yield cohort.mode, cohort.levels, cohort.level, cohort.anchors, cohort.to_come, cohort.slice_size
        yield cohort.problem, next(at for at, one in enumerate(job.pod_sets) if cohort in one.cohorts)
