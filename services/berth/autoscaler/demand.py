"""The pods that the scheduler could not place, and the gangs that are reserving or running."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from berth.autoscaler.daemons import is_per_node
from berth.autoscaler.readiness import ANNOTATION_PREFIX
from berth.autoscaler.verdicts import Finding
from berth.config.values import parse_duration
from berth.model.applications import RESERVING, Application
from berth.model.commands import UNSCHEDULABLE
from berth.model.errors import InputError
from berth.model.pods import Pod
from berth.model.scaling import GANG_INCOMPLETE, HELD, LEFT_OUT
from berth.model.state import PodState
from berth.policy.applications import reserves_room, workload_key
from berth.policy.membership import group_of
from berth.policy.ownership import is_ours
from berth.state.world import World

LOWEST_PRIORITY = -10
_DELAY = f"{ANNOTATION_PREFIX}pod-scale-up-delay"
_PARTLY_REPORTED = Finding(GANG_INCOMPLETE, "not all of its gang has been found unschedulable")


class Lot(NamedTuple):
    """Pods that are estimated together."""

    pods: list[Pod]
    gang: bool


def is_waiting(state: PodState | None) -> bool:
    return state is not None and bool(state.reported_reason) and not state.node and not state.leaving


class Demand:
    def __init__(self, world: World) -> None:
        self.waiting: dict[str, PodState] = {}
        self._world = world
        self._gangs: dict[str, Application] = {}
        # An application ends with the last of its pods, and the scheduler logs nothing then.
        self._pod_counts: Counter[str] = Counter()

    def pod_changed(self, old: PodState | None, new: PodState | None) -> None:
        if new is not None and is_waiting(new):
            self.waiting[new.pod.uid] = new
        elif old is not None:
            self.waiting.pop(old.pod.uid, None)
        if old is not None and new is not None and old.pod is new.pod:
            return
        if new is not None and is_ours(new.pod, self._world.config):
            self._pod_counts[workload_key(new.pod)] += 1
        if old is not None and is_ours(old.pod, self._world.config):
            self._pod_counts[key := workload_key(old.pod)] -= 1
            if not self._pod_counts[key]:
                del self._pod_counts[key]
                self._gangs.pop(key, None)

    def recount(self) -> None:
        """A new configuration can change whose pods they are."""
        pods = (state.pod for state in self._world.pods.by_uid.values())
        self._pod_counts = Counter(workload_key(pod) for pod in pods if is_ours(pod, self._world.config))
        self._gangs = {key: gang for key, gang in self._gangs.items() if key in self._pod_counts}

    def put(self, application: Application) -> None:
        self._gangs.pop(application.workload, None)
        live = application.gang is not None and application.gang.is_live
        if live and application.workload in self._pod_counts:
            self._gangs[application.workload] = application

    def forget_gangs(self) -> None:
        self._gangs.clear()

    def records(self) -> Iterator[Application]:
        return (self._gangs[key] for key in sorted(self._gangs))

    def in_live_gang(self, pod: Pod) -> bool:
        return reserves_room(pod) or (bool(self._gangs) and workload_key(pod) in self._gangs)

    def goes_together(self, pod: Pod) -> bool:
        """Whether a node for the pod is of no use unless the rest of its gang gets nodes too."""
        return reserves_room(pod) or (bool(self._gangs) and bool(self._minimum(workload_key(pod))))

    def _minimum(self, key: str) -> int:
        """For a gang that is waiting for room without placeholders, how many members must have some."""
        gang = self._gangs[key].gang if key in self._gangs else None
        return gang.quorum.minimum if gang and gang.quorum and gang.phase == RESERVING else 0

    def timers(self) -> Iterator[int]:
        return (_counts_from_ms(s.pod) for s in self.waiting.values() if _DELAY in s.pod.annotations)

    def lots(self, now_ms: int) -> tuple[list[Lot], list[tuple[Pod, Finding]]]:
        """The pods to find room for, by priority, gangs first, then age; and the others, with why not."""
        excused, pods = [], []
        for state in sorted(self.waiting.values(), key=self._precedence):
            if not is_ours(state.pod, self._world.config):
                continue
            if excuse := _excuse(state, now_ms):
                excused.append((state.pod, excuse))
            else:
                pods.append(state.pod)
        lots = _in_lots(pods, self.goes_together)
        split = self._split_gangs({pod.uid for pod in pods}) if any(lot.gang for lot in lots) else set()
        whole = []
        for lot in lots:
            if lot.gang and workload_key(lot.pods[0]) in split:
                excused += [(pod, _PARTLY_REPORTED) for pod in lot.pods]
            else:
                whole.append(lot)
        return whole, excused

    def _split_gangs(self, counted: set[str]) -> set[str]:
        """The gangs that need a pod which neither has room nor is counted. Reports can span rounds."""
        split, provided = set(), Counter[str]()
        for uid, state in self._world.pods.by_uid.items():
            if state.leaving or not is_ours(state.pod, self._world.config):
                continue
            provided_for = bool(state.node or state.held_node or uid in counted)
            if reserves_room(state.pod) and not provided_for:
                split.add(workload_key(state.pod))
            elif provided_for and (group := group_of(state.pod)):
                provided[group.workload] += 1
        return split | {key for key in self._gangs if provided[key] < self._minimum(key)}

    def _precedence(self, state: PodState) -> tuple[int, bool, int, int]:
        pod = state.pod
        return -pod.spec.priority, not self.goes_together(pod), pod.created_ms, state.arrival


def _in_lots(pods: list[Pod], goes_together: Callable[[Pod], bool]) -> list[Lot]:
    """Each gang is a lot, and so are the pods between two gangs."""
    lots: list[Lot] = []
    gangs: dict[str, Lot] = {}
    for pod in pods:
        if goes_together(pod):
            if (key := workload_key(pod)) not in gangs:
                lots.append(gangs.setdefault(key, Lot([], True)))
            gangs[key].pods.append(pod)
        elif lots and not lots[-1].gang:
            lots[-1].pods.append(pod)
        else:
            lots.append(Lot([pod], False))
    return lots


def _excuse(state: PodState, now_ms: int) -> Finding | None:
    pod = state.pod
    if state.held_node:
        return Finding(HELD, f"room is already held for it on node {state.held_node}")
    if state.reported_reason != UNSCHEDULABLE:
        return Finding(HELD, "it waits for its queue or its gang, and not for a node of its own")
    if pod.spec.priority < LOWEST_PRIORITY:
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
