"""The pods that the scheduler could not place, as the jobs that it would make of them."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from berth.autoscaler.forecast import Forecast
from berth.autoscaler.verdicts import Finding
from berth.config.values import parse_duration
from berth.model.commands import UNSCHEDULABLE
from berth.model.errors import InputError
from berth.model.pods import Pod
from berth.model.scaling import GANG_INCOMPLETE, HELD, LEFT_OUT
from berth.model.state import PodState
from berth.planner.jobs import Job, PodSet, pod_sets
from berth.policy.applications import reserves_room
from berth.policy.readiness import ANNOTATION_PREFIX
from berth.policy.topology import family_of
from berth.scheduler.gangs.jobs import GangJobs, by_role
from berth.scheduler.gangs.progress import plans_members
from berth.scheduler.topology import is_constrained
from berth.scheduler.workloads import Workload, Workloads
from berth.state.daemons import is_per_node
from berth.state.world import World

LOWEST_PRIORITY = -10
_DELAY = f"{ANNOTATION_PREFIX}pod-scale-up-delay"
_PARTLY_REPORTED = Finding(GANG_INCOMPLETE, "not all of its gang has been found unschedulable")
SOONER = Finding(HELD, "pods that are about to end make room for it sooner than a node could come")
# Controllers give each replica its own value of these.
_PER_REPLICA_LABELS = frozenset(
    (
        "statefulset.kubernetes.io/pod-name",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
    )
)


class Turn(NamedTuple):
    """A job's pods, or one lone pod."""

    # Equal for neighbours that are served together.
    key: Hashable
    states: list[PodState]
    is_job: bool = False


class Lot(NamedTuple):
    """Waiting pods that take their turn together: a job's, or a stretch of lone pods of one priority."""

    pods: list[Pod]
    sets: tuple[PodSet, ...]
    job: Job | None = None

    @property
    def key(self) -> str:
        """What a booking would call it. A pod that has one is a lot by itself."""
        return self.job.key if self.job else self.pods[0].uid


def is_waiting(state: PodState | None) -> bool:
    return state is not None and bool(state.reported_reason) and not state.node and not state.leaving


def is_expendable(pod: Pod) -> bool:
    """Such a pod neither buys a node nor keeps one."""
    return pod.spec.priority < LOWEST_PRIORITY


def like_pods(world: World, pods: Iterable[Pod]) -> list[PodSet]:
    """Pods of many workloads. Only those that look alike are compared rule by rule."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        labels: Hashable = pod.labels
        if not _PER_REPLICA_LABELS.isdisjoint(pod.labels):
            labels = tuple(item for item in pod.labels.items() if item[0] not in _PER_REPLICA_LABELS)
        alike.setdefault((pod.spec, pod.namespace, labels), []).append(pod)
    return [one for members in alike.values() for one in pod_sets(members, world.fit)]


class Demand:
    def __init__(self, world: World, workloads: Workloads) -> None:
        self.waiting = {uid: state for uid, state in world.pods.by_uid.items() if is_waiting(state)}
        self._world = world
        self._workloads = workloads
        self._jobs = GangJobs(world, workloads)

    def pod_changed(self, old: PodState | None, new: PodState | None) -> None:
        if new is not None and is_waiting(new):
            self.waiting[new.pod.uid] = new
        elif old is not None:
            self.waiting.pop(old.pod.uid, None)

    def in_live_gang(self, pod: Pod) -> bool:
        workload = self._workloads.of_pod.get(pod.uid)
        return reserves_room(pod) or bool(workload and workload.gang and workload.gang.is_live)

    def forecast(self, now_ms: int) -> Forecast:
        return Forecast(self._world, self._workloads, now_ms)

    def timers(self, now_ms: int) -> Iterator[int]:
        if self.waiting:
            yield from self.forecast(now_ms).timers()
        yield from (_counts_from_ms(s.pod) for s in self.waiting.values() if _DELAY in s.pod.annotations)

    def turns(self, now_ms: int) -> tuple[list[Turn], list[tuple[Pod, Finding]]]:
        """The pods to find room for, by priority and then age; and the others, with why not."""
        excused: list[tuple[Pod, Finding]] = []
        turns: list[Turn] = []
        circles: dict[Hashable, list[PodState]] = {}
        ours = (state for state in self.waiting.values() if state.pod.uid in self._workloads.of_pod)
        forecast, bookings = self.forecast(now_ms), self._world.bookings
        soon = {booking.job for booking in bookings if forecast.starts_soon(booking)}
        for state in sorted(ours, key=self._precedence):
            if excuse := _excuse(state, now_ms):
                excused.append((state.pod, excuse))
            elif soon and self._job_key(state.pod) in soon:
                excused.append((state.pod, SOONER))
            elif (circle := self._circle(state.pod)) is not None:
                if circle not in circles:
                    turns.append(Turn(circle, circles.setdefault(circle, []), True))
                circles[circle].append(state)
            else:
                pod = state.pod
                turns.append(Turn(pod.uid if bookings.get(pod.uid) else pod.spec.priority, [state]))
        return turns, excused

    def lots(self, turns: Iterable[Turn], now_ms: int) -> tuple[list[Lot], list[tuple[Pod, Finding]]]:
        """Also the pods of the gangs that are not all there."""
        lots, excused = [], []
        for (_, is_job), alike in groupby(turns, lambda turn: (turn.key, turn.is_job)):
            states = [state for turn in alike for state in turn.states]
            pods = [state.pod for state in states]
            if not is_job:
                lots.append(Lot(pods, tuple(like_pods(self._world, pods))))
            elif (job := self._job(states, now_ms)) is not None:
                lots.append(Lot(pods, job.pod_sets, job))
            else:
                excused += [(pod, _PARTLY_REPORTED) for pod in pods]
        return lots, excused

    def _job_key(self, pod: Pod) -> str:
        workload = self._workloads.of_pod[pod.uid]
        return workload.key if _in_waiting_gang(workload, pod) else pod.uid

    def _circle(self, pod: Pod) -> tuple[str, str | None] | None:
        """Equal for the pods of a waiting gang, and for others that may have to share a domain."""
        workload = self._workloads.of_pod[pod.uid]
        if _in_waiting_gang(workload, pod):
            return workload.key, None
        if is_constrained(workload, pod):
            return workload.key, "" if workload.gang else family_of(pod)
        return None

    def _job(self, states: list[PodState], now_ms: int) -> Job | None:
        """None for a gang that needs a pod which neither has room nor is among these. Reports span rounds."""
        first, jobs = states[0].pod, self._jobs
        workload, counted = self._workloads.of_pod[first.uid], {state.pod.uid for state in states}
        gang, pods = workload.gang, [state.pod for state in states]
        if gang is None or not _in_waiting_gang(workload, first):
            roles = {role: [state.pod for state in alike] for role, alike in by_role(states).items()}
            return Job(first.uid, tuple(jobs.of_some(workload, roles)), first.spec.priority, may_evict=False)
        fellows = self._workloads.live(workload.members if plans_members(workload) else workload.placeholders)
        provided = sum(bool(s.node or s.held_node or s.pod.uid in counted) for s in fellows)
        if not plans_members(workload):
            return jobs.of_placeholders(workload, by_role(fellows)) if provided == len(fellows) else None
        if gang.quorum is None:
            return jobs.of_members(workload, now_ms)
        holding = [state.pod for state in fellows if state.held_node]
        return jobs.of_pods(workload, holding + pods) if provided >= gang.quorum.minimum else None

    def _precedence(self, state: PodState) -> tuple[int, int, int, int]:
        """A gang stands where its first pod does, however late its placeholders were made."""
        pod, workload = state.pod, self._workloads.of_pod[state.pod.uid]
        if workload.record is not None and _in_waiting_gang(workload, pod):
            return -pod.spec.priority, workload.record.created_ms, workload.record.arrival, state.arrival
        return -pod.spec.priority, pod.created_ms, state.arrival, 0


def _in_waiting_gang(workload: Workload, pod: Pod) -> bool:
    """Whether a node for the pod is of no use unless the rest of its gang gets nodes too."""
    return pod.uid in workload.placeholders or plans_members(workload)


def _excuse(state: PodState, now_ms: int) -> Finding | None:
    pod = state.pod
    if state.held_node:
        return Finding(HELD, f"room is already held for it on node {state.held_node}")
    if state.reported_reason != UNSCHEDULABLE:
        return Finding(HELD, "it waits for its queue or its gang, and not for a node of its own")
    if is_expendable(pod):
        return Finding(LEFT_OUT, f"its priority is below {LOWEST_PRIORITY}")
    if is_per_node(pod):
        return Finding(LEFT_OUT, "it belongs to one node, and a new node would get its own")
    if _DELAY in pod.annotations and now_ms < _counts_from_ms(pod):
        return Finding(LEFT_OUT, f"it is younger than its {_DELAY}")
    return None


def _counts_from_ms(pod: Pod) -> int:
    try:
        return pod.created_ms + parse_duration(pod.annotations[_DELAY])
    except InputError:
        return 0
