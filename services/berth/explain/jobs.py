"""The scheduler's jobs, with their places in line and their expected starts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from berth.explain import standing as stands
from berth.explain.answers import JobReservation, JobRow, JobStanding
from berth.explain.prospects import Prospects
from berth.model.applications import RUNNING
from berth.model.bookings import Booking
from berth.model.state import PodState, ticket_of
from berth.planner.blocked import Reserved
from berth.planner.wording import describe
from berth.scheduler.decider import Scheduler
from berth.scheduler.entries import Entry, EntryKind
from berth.scheduler.gangs.progress import phase_of
from berth.scheduler.workloads import Workload

PENDING, TERMINATING = "Pending", "Terminating"
HAS_RESERVATION, BEHIND_RESERVATION = "HasReservation", "BehindReservation"
NEVER_FITS = "NeverFits"
_MOST_NAMED = 20


class Run(NamedTuple):
    node: str
    start_ms: int
    end_ms: int | None


class Forecast(NamedTuple):
    # By UID, the pods that run or are expected to.
    runs: Mapping[str, Run]
    # By UID, the pods that fit now, but for another job's booking.
    reserved: Mapping[str, Reserved]


@dataclass(eq=False, slots=True)
class ListedJob:
    """A gang, or a pod that is placed by itself."""

    key: str
    name: str
    workload: Workload
    states: list[PodState]
    position: int | None = None
    hopeless: bool = False

    @property
    def is_gang(self) -> bool:
        return self.key == self.workload.key

    @property
    def waiting(self) -> list[PodState]:
        return [state for state in self.states if not state.node and not state.leaving]

    @property
    def queue(self) -> str:
        return self.workload.record.queue if self.workload.record else ""

    def reserved(self, forecast: Forecast) -> Reserved | None:
        uids = (
            *(state.pod.uid for state in self.waiting),
            *(self.workload.placeholders if self.is_gang else ()),
        )
        return next(filter(None, map(forecast.reserved.get, uids)), None)

    def start_ms(self, runs: Mapping[str, Run]) -> int | None:
        return min(
            (runs[state.pod.uid].start_ms for state in self.states if state.pod.uid in runs), default=None
        )

    def end_ms(self, runs: Mapping[str, Run]) -> int | None:
        ends = [runs[state.pod.uid].end_ms for state in self.states if state.pod.uid in runs]
        return max(filter(None, ends)) if ends and all(ends) else None


class JobList:
    """Those that wait come first, in the order of turns. One that can never start is not in line."""

    def __init__(self, scheduler: Scheduler, now_ms: int, start_ms: int) -> None:
        self._scheduler = scheduler
        self._now_ms = now_ms
        self._start_ms = start_ms
        jobs = [job for workload in scheduler.workloads.by_key.values() for job in self._jobs_of(workload)]
        entries = {self._entry(job): job for job in jobs if job.waiting}
        self.waiting = [entries[entry] for entry in scheduler.passes.in_turn(entries, now_ms)]
        places: Counter[str] = Counter()
        prospects = Prospects(scheduler)
        for job in (job for job in self.waiting if not job.waiting[0].pod.spec.gates):
            job.hopeless = not prospects.could_start(job.workload, job.waiting[0], as_gang=job.is_gang)
            if not job.hopeless:
                places[job.queue] += 1
                job.position = places[job.queue]
        self.waiting.sort(key=lambda job: job.hopeless)
        self.others = sorted(
            (job for job in jobs if not job.waiting), key=lambda job: ticket_of(job.states[0])
        )

    @property
    def awaited(self) -> list[str]:
        """A pod of each job that a forecast should wait for."""
        return [job.waiting[0].pod.uid for job in self.waiting if not job.hopeless]

    def job_of(self, uid: str) -> ListedJob | None:
        return next((job for job in self.waiting if any(state.pod.uid == uid for state in job.states)), None)

    def rows(self, forecast: Forecast) -> list[JobRow]:
        buys = bool(self._scheduler.world.growth().templates)
        return [self._row(job, forecast, buys) for job in (*self.waiting, *self.others)]

    def standing(self, job: ListedJob, forecast: Forecast) -> JobStanding:
        runs, held = forecast.runs, job.reserved(forecast)
        row, start_ms = (
            self._row(job, forecast, bool(self._scheduler.world.growth().templates)),
            job.start_ms(runs),
        )
        nodes = {runs[state.pod.uid].node for state in job.states if state.pod.uid in runs}
        nodes = nodes or set(row.reservation.nodes if row.reservation else ())
        if not nodes:
            world = self._scheduler.world
            nodes = set(world.cluster.nodes.names(world.fit(job.waiting[0].pod).big_enough()))
        limits = set(job.workload.queue.capped() if job.workload.queue else ())

        def in_the_way(other: ListedJob) -> bool:
            """On its nodes, or in a queue that limits it, and gone by its start."""
            end_ms = other.end_ms(runs)
            if start_ms is not None and (end_ms is None or end_ms > start_ms):
                return False
            there = any(runs[state.pod.uid].node in nodes for state in other.states if state.pod.uid in runs)
            return there or (
                other.workload.queue is not None and not limits.isdisjoint(other.workload.queue.lineage)
            )

        def goes_first(other: ListedJob) -> bool:
            if held is not None and other.key == held.job:
                return True
            if start_ms is not None:
                return other.start_ms(runs) is not None and in_the_way(other)
            return other.queue == job.queue and 0 < (other.position or 0) < (job.position or 0)

        behind = [other.name for other in self.waiting if other is not job and goes_first(other)]
        running = [other.name for other in self.others if in_the_way(other) and not job.hopeless]
        message = describe(held, self._scheduler.world.fit) if held else ""
        return JobStanding(
            row, message, behind[:_MOST_NAMED], len(behind), running[:_MOST_NAMED], len(running)
        )

    def _jobs_of(self, workload: Workload) -> Iterator[ListedJob]:
        states = self._scheduler.workloads.states(workload.members)
        ganged = workload.group is not None or workload.declarers or workload.spec.roles
        # Once a gang runs, each further member is placed by itself.
        begun = phase_of(workload) == RUNNING or any(state.node for state in states)
        together = [state for state in states if ganged and (state.node or not begun)]
        if together:
            yield ListedJob(workload.key, workload.job_name, workload, together)
        for state in states:
            if not (ganged and (state.node or not begun)):
                yield ListedJob(state.pod.uid, state.pod.key, workload, [state])

    def _entry(self, job: ListedJob) -> Entry:
        first = job.waiting[0]
        kind = EntryKind.GANG if job.is_gang else EntryKind.DAEMONS if first.pod.daemon else EntryKind.PODS
        entry = Entry(job.key, kind, job.workload, self._scheduler.world.fit.plugins.rank(first.pod))
        entry.add(ticket_of(first), ("", ""), None)
        return entry

    def _row(self, job: ListedJob, forecast: Forecast, buys: bool) -> JobRow:
        waiting, booking = job.waiting, self._scheduler.world.bookings.get(job.key)
        reservation = self._reservation(booking) if booking and booking.pods and waiting else None
        start_ms, end_ms, reason = job.start_ms(forecast.runs), job.end_ms(forecast.runs), ""
        if waiting:
            reason = stands.standing(self._scheduler, waiting[0], self._now_ms)[0]
            reason = NEVER_FITS if job.hopeless else reason
            if start_ms is not None and start_ms < self._now_ms:
                start_ms = end_ms = None
            # A node that is bought may start it at any time before then.
            if buys and reason != stands.QUOTA and start_ms is not None and start_ms > self._now_ms:
                start_ms = end_ms = None
        return JobRow(
            job=job.name,
            kind="Gang" if job.is_gang else "Pod",
            pods=[state.pod.key for state in job.states],
            state=PENDING if waiting else TERMINATING if all(s.leaving for s in job.states) else RUNNING,
            reason=HAS_RESERVATION
            if reservation
            else BEHIND_RESERVATION
            if job.reserved(forecast)
            else reason,
            queue=job.queue,
            priority=job.states[0].pod.spec.priority,
            position=job.position,
            expected_start=self._seconds(start_ms),
            expected_end=self._seconds(end_ms),
            reservation=reservation,
        )

    def _reservation(self, booking: Booking) -> JobReservation:
        idle_ms = int(1000 * self._scheduler.world.config.backfill.max_idle_seconds)
        nodes = sorted({node for pods in booking.pods for node in pods.nodes})
        lapses_ms = booking.since_ms + idle_ms if booking.start_ms is None else None
        return JobReservation(nodes, self._seconds(booking.start_ms), self._seconds(lapses_ms))

    def _seconds(self, at_ms: int | None) -> float | None:
        return None if at_ms is None else (at_ms - self._start_ms) / 1000
