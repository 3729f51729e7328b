"""Waiting times, utilisation, evictions and node-hours. Both worlds of a what-if are measured by this."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from berth.explain.answers import Answer
from berth.model.commands import Evict, FailPod
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.quantities import PODS, in_usual_order
from berth.policy.applications import reserves_room

_HOUR_MS = 3_600_000
# Counted like a resource, under a name that none can have.
_NODES = ""


class Waits(Answer, frozen=True):
    """In seconds. A pod that never got a node counts with the time that it had waited by the end."""

    pods: int
    bound: int
    pending: int
    mean: float
    p50: float
    p95: float
    max: float


class Figures(Answer, frozen=True):
    waits: Waits
    queues: dict[str, Waits]
    utilisation: dict[str, float]
    """Requested over allocatable, averaged over time. Placeholders do not count."""
    evictions: dict[str, int]
    failed: int
    node_hours: float
    nodes: int
    """At the end."""


@dataclass(slots=True)
class _Wait:
    since_ms: int
    queue: str = ""
    started_ms: int | None = None
    gone_ms: int | None = None


class Meter:
    def __init__(self, start_ms: int, end_ms: int) -> None:
        """What happens after `end_ms` is not measured."""
        self.start_ms = self.last_pod_ms = start_ms
        self.waits: dict[str, _Wait] = {}
        self.endings: dict[str, Evict | FailPod] = {}
        self._end_ms = end_ms
        self._requested: list[tuple[int, int, Mapping[str, int]]] = []
        self._allocatable: list[tuple[int, int, Mapping[str, int]]] = []

    def pod(self, at_ms: int, old: Pod | None, new: Pod | None, ours: bool) -> None:
        pod = new or old
        if pod is None or at_ms > self._end_ms or reserves_room(pod):
            return
        before, after = (p.spec.requests if p and p.node else None for p in (old, new))
        if before != after:
            self.last_pod_ms = at_ms
            self._requested += [(at_ms, sign, r) for sign, r in ((-1, before), (1, after)) if r is not None]
        wait = self.waits.get(pod.uid)
        if wait is None:
            if new and ours and not (new.node or new.terminating or new.spec.gates):
                self.waits[pod.uid] = _Wait(at_ms)
        elif new is None:
            wait.gone_ms = at_ms
        elif new.node and wait.started_ms is None:
            wait.started_ms = at_ms

    def node(self, at_ms: int, old: Node | None, new: Node | None) -> None:
        if at_ms <= self._end_ms and not (old and new and old.allocatable == new.allocatable):
            for sign, node in ((-1, old), (1, new)):
                if node is not None:
                    self._allocatable.append((at_ms, sign, {**node.allocatable, _NODES: 1}))

    def ending(self, command: Evict | FailPod) -> None:
        if command.at_ms <= self._end_ms:
            self.endings[command.id] = command

    def figures(self, until_ms: int) -> Figures:
        """Past its own end, the world is taken to stand still."""
        by_queue: defaultdict[str, list[_Wait]] = defaultdict(list)
        waits = [wait for wait in self.waits.values() if wait.since_ms <= until_ms]
        for wait in waits:
            by_queue[wait.queue].append(wait)
        endings = [command for command in self.endings.values() if command.at_ms <= until_ms]
        reasons = Counter(command.reason for command in endings if isinstance(command, Evict))
        # The last instant counts for a millisecond, so that a log of one instant has figures too.
        requested, allocatable = (_summed(c, until_ms + 1) for c in (self._requested, self._allocatable))
        nodes = sum(sign for at_ms, sign, _ in self._allocatable if at_ms <= until_ms)
        shown = [
            name for name in in_usual_order(allocatable) if name not in (_NODES, PODS) and allocatable[name]
        ]
        return Figures(
            waits=_statistics(waits, until_ms),
            queues={queue: _statistics(by_queue[queue], until_ms) for queue in sorted(by_queue) if queue},
            utilisation={name: round(requested[name] / allocatable[name], 4) for name in shown},
            evictions=dict(sorted(reasons.items())),
            failed=len(endings) - reasons.total(),
            node_hours=round((allocatable[_NODES] - nodes) / _HOUR_MS, 4),
            nodes=nodes,
        )


def _summed(changes: list[tuple[int, int, Mapping[str, int]]], until_ms: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for at_ms, sign, amounts in changes:
        if at_ms < until_ms:
            for resource, amount in amounts.items():
                totals[resource] += sign * amount * (until_ms - at_ms)
    return totals


def _statistics(waits: list[_Wait], until_ms: int) -> Waits:
    def by_then(at_ms: int | None) -> bool:
        return at_ms is not None and at_ms <= until_ms

    seconds = sorted(
        (min(ms for ms in (wait.started_ms, wait.gone_ms, until_ms) if ms is not None) - wait.since_ms) / 1000
        for wait in waits
    ) or [0.0]
    bound = sum(by_then(wait.started_ms) for wait in waits)
    pending = sum(not by_then(wait.started_ms) and not by_then(wait.gone_ms) for wait in waits)
    p50, p95 = (seconds[ceil(share * len(seconds)) - 1] for share in (0.5, 0.95))
    return Waits(len(waits), bound, pending, round(sum(seconds) / len(seconds), 3), p50, p95, seconds[-1])
