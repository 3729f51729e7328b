"""The pods that the scheduler could not place, and the applications that they belong to."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from berth.autoscaler.daemons import is_per_node
from berth.autoscaler.readiness import ANNOTATION_PREFIX
from berth.autoscaler.verdicts import Finding
from berth.config.values import parse_duration
from berth.model.applications import RESERVING, RUNNING, Application
from berth.model.commands import UNSCHEDULABLE
from berth.model.errors import InputError
from berth.model.pods import Pod
from berth.model.scaling import GANG_INCOMPLETE, HELD, LEFT_OUT
from berth.model.state import PodState
from berth.policy.applications import application_key
from berth.policy.ownership import is_ours, is_placeholder
from berth.policy.task_groups import parse_task_groups
from berth.state.world import World

LOWEST_PRIORITY = -10
_DELAY = f"{ANNOTATION_PREFIX}pod-scale-up-delay"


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
        self._applications: dict[str, Application] = {}
        self._pod_counts: Counter[str] = Counter()

    def pod_changed(self, old: PodState | None, new: PodState | None) -> None:
        if new is not None and is_waiting(new):
            self.waiting[new.pod.uid] = new
        elif old is not None:
            self.waiting.pop(old.pod.uid, None)
        if old is not None and new is not None and old.pod is new.pod:
            return
        if new is not None:
            self._pod_counts[application_key(new.pod)] += 1
        if old is not None:
            self._pod_counts[key := application_key(old.pod)] -= 1
            if not self._pod_counts[key]:
                del self._pod_counts[key]
                self._applications.pop(key, None)

    def put(self, application: Application) -> None:
        if application.key in self._pod_counts:
            self._applications[application.key] = application

    def records(self) -> Iterator[Application]:
        return (self._applications[key] for key in sorted(self._applications))

    def application(self, pod: Pod) -> Application | None:
        return self._applications.get(application_key(pod))

    def in_live_gang(self, pod: Pod) -> bool:
        application = self.application(pod)
        gang = application.gang if application else None
        return is_placeholder(pod) or (gang is not None and gang.phase in (RESERVING, RUNNING))

    def timers(self) -> Iterator[int]:
        return (_counts_from_ms(s.pod) for s in self.waiting.values() if _DELAY in s.pod.annotations)

    def lots(self, now_ms: int) -> tuple[list[Lot], list[tuple[Pod, Finding]]]:
        """The pods to find room for, by priority, gangs first, then age; and the others, with why not."""
        excused, pods = [], []
        for state in sorted(self.waiting.values(), key=_precedence):
            if not is_ours(state.pod, self._world.config):
                continue
            if excuse := _excuse(state, now_ms):
                excused.append((state.pod, excuse))
            else:
                pods.append(state.pod)
        lots = _in_lots(pods)
        whole = self._whole_gangs({pod.uid for pod in pods}) if any(lot.gang for lot in lots) else set()
        partial = [lot for lot in lots if lot.gang and application_key(lot.pods[0]) not in whole]
        excuse = Finding(GANG_INCOMPLETE, "the scheduler has yet to report all of its gang as unschedulable")
        excused += [(pod, excuse) for lot in partial for pod in lot.pods]
        return [lot for lot in lots if not lot.gang or application_key(lot.pods[0]) in whole], excused

    def _whole_gangs(self, counted: set[str]) -> set[str]:
        """The gangs whose every placeholder exists, and either has room or is counted."""
        present: Counter[str] = Counter()
        unreported = set()
        for uid, state in self._world.pods.by_uid.items():
            if is_placeholder(state.pod) and not state.leaving:
                present[key := application_key(state.pod)] += 1
                if not (state.node or state.held_node or uid in counted):
                    unreported.add(key)
        return {key for key, count in present.items() if key not in unreported and count >= self._places(key)}

    def _places(self, key: str) -> int:
        application = self._applications.get(key)
        if application is None or (gang := application.gang) is None or gang.phase != RESERVING:
            return 0
        try:
            groups = parse_task_groups(gang.task_groups)
        except InputError:
            return 0
        return sum(max(0, group.min_member - gang.taken.get(group.name, 0)) for group in groups)


def _precedence(state: PodState) -> tuple[int, bool, int, int]:
    pod = state.pod
    return -pod.spec.priority, not is_placeholder(pod), pod.created_ms, state.arrival


def _in_lots(pods: list[Pod]) -> list[Lot]:
    """Each gang is a lot, and so are the pods between two gangs."""
    lots: list[Lot] = []
    gangs: dict[str, Lot] = {}
    for pod in pods:
        if is_placeholder(pod):
            if (key := application_key(pod)) not in gangs:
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
