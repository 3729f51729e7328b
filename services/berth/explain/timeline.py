"""Nodes over time: what ran and runs on them, what is reserved, and what is expected to start."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from berth.explain.answers import Answer
from berth.explain.hardware import in_racks
from berth.explain.historian import Historian, job_of
from berth.explain.jobs import Forecast
from berth.model.commands import Evict
from berth.model.pods import Pod
from berth.planner.quota import Amounts, add_to
from berth.policy.applications import reserves_room
from berth.scheduler.decider import Scheduler

RUNNING, ENDED, EVICTED, PLACEHOLDER = "Running", "Ended", "Evicted", "Placeholder"
EXPECTED, RESERVED = "Expected", "Reserved"
_MOST_SPANS = 100
# Members of a gang start within moments of each other.
_TOGETHER_MS = 5000


class Span(Answer, frozen=True):
    """A job's pods on one node."""

    job: str
    kind: str
    start: float
    end: float | None
    """For what has yet to end, when it is expected to. Null if that is unknown."""
    pods: int
    requests: Amounts


class Lane(Answer, frozen=True):
    node: str
    rack: str
    spans: list[Span]
    left_out: int


class _Part(NamedTuple):
    job: str
    kind: str
    start_ms: int
    end_ms: int | None
    pod: Pod
    pods: int = 1


class Timeline:
    def __init__(
        self, past: Historian, scheduler: Scheduler, forecast: Forecast, from_ms: int, at_ms: int
    ) -> None:
        """`scheduler` is the state at `at_ms`, and the forecast starts from it."""
        self._parts: defaultdict[str, list[_Part]] = defaultdict(list)
        for node, part in (*_seen(past, forecast, from_ms, at_ms), *_coming(scheduler, forecast, at_ms)):
            self._parts[node].append(part)
        self._racks = {host.name: rack for rack, host, _ in in_racks(scheduler.world)}
        self._racks |= {gone: "" for gone in sorted(self._parts) if gone not in self._racks}

    @property
    def last_ms(self) -> int:
        parts = (part for parts in self._parts.values() for part in parts)
        return max((part.end_ms or part.start_ms for part in parts), default=0)

    def nodes(self, text: str) -> list[str]:
        """Those whose name, rack or jobs hold the text, which is in lower case."""
        return [
            node
            for node, rack in self._racks.items()
            if text in f"{node} {rack}".lower() or any(text in part.job.lower() for part in self._parts[node])
        ]

    def lane(self, node: str, start_ms: int, until_ms: int) -> Lane:
        together: dict[tuple[str, str, int], list[_Part]] = {}
        began: dict[tuple[str, str], int] = {}
        for part in sorted(self._parts[node], key=lambda part: part.start_ms):
            if part.start_ms <= until_ms:
                first_ms = began.get(part[:2], part.start_ms)
                began[part[:2]] = first_ms if part.start_ms - first_ms < _TOGETHER_MS else part.start_ms
                together.setdefault((part.job, part.kind, began[part[:2]]), []).append(part)
        spans = [_span(parts, start_ms) for parts in together.values()]
        # What has ended gives way first.
        kept = sorted(spans, key=lambda span: span.kind != ENDED)[-_MOST_SPANS:]
        return Lane(
            node, self._racks[node], sorted(kept, key=lambda span: span.start), len(spans) - len(kept)
        )


def _span(parts: list[_Part], start_ms: int) -> Span:
    requests: Amounts = {}
    for part in parts:
        add_to(requests, part.pod.spec.requests, part.pods)
    ends = [part.end_ms for part in parts if part.end_ms is not None]
    end = (max(ends) - start_ms) / 1000 if len(ends) == len(parts) else None
    job, kind, first_ms = parts[0][:3]
    return Span(job, kind, (first_ms - start_ms) / 1000, end, sum(part.pods for part in parts), requests)


def _seen(past: Historian, forecast: Forecast, from_ms: int, at_ms: int) -> Iterator[tuple[str, _Part]]:
    evictions = (action for action in past.actions if isinstance(action, Evict) and action.at_ms <= at_ms)
    evicted = {action.uid for action in evictions if action.id not in past.failures}
    for pod, start_ms, end_ms, job, _ in past.stays(from_ms, at_ms):
        if pod.daemon or pod.static or end_ms == start_ms:
            continue
        kind = EVICTED if pod.uid in evicted else RUNNING if end_ms is None else ENDED
        if kind == RUNNING and (run := forecast.runs.get(pod.uid)):
            end_ms = run.end_ms
        elif end_ms is None and kind == EVICTED:
            end_ms = at_ms
        yield pod.node, _Part(job, PLACEHOLDER if reserves_room(pod) else kind, start_ms, end_ms, pod)


def _coming(scheduler: Scheduler, forecast: Forecast, at_ms: int) -> Iterator[tuple[str, _Part]]:
    """A reservation may yet move, so it is drawn by itself only for a job that is expected nowhere."""
    pods, of_pod = scheduler.world.pods.by_uid, scheduler.workloads.of_pod
    booked: dict[tuple[str, str], _Part] = {}
    for booking in scheduler.world.bookings:
        for each in booking.pods:
            if (like := pods.get(each.like)) is not None:
                job, start_ms = job_of(of_pod.get(each.like), like.pod), max(at_ms, booking.start_ms or 0)
                run = forecast.runs.get(each.like)
                end_ms = start_ms + run.end_ms - run.start_ms if run and run.end_ms else None
                for node, count in each.nodes.items():
                    booked[job, node] = _Part(job, RESERVED, start_ms, end_ms, like.pod, count)
    expected = set()
    for uid, run in forecast.runs.items():
        state = pods.get(uid)
        if state is not None and not state.node and not reserves_room(state.pod):
            job = job_of(of_pod.get(uid), state.pod)
            kind = RESERVED if (job, run.node) in booked else EXPECTED
            expected.add(job)
            yield run.node, _Part(job, kind, max(at_ms, run.start_ms), run.end_ms, state.pod)
    yield from ((node, part) for (job, node), part in booked.items() if job not in expected)
