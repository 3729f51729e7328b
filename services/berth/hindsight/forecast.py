"""Runs a copy of the scheduler forward, as if nothing new arrived and pods ended at their limits."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

import structlog
from msgspec.structs import replace

from berth.bus.inputs import Intake
from berth.bus.leader import ROUND_LIMIT
from berth.bus.machine import Machine, Setup
from berth.config.settings import Config
from berth.explain.jobs import Forecast, Run
from berth.model.commands import Bind, Command
from berth.model.events import Event, PodSeen, seen_event
from berth.model.notes import Timer
from berth.model.pods import Pod
from berth.model.records import StateRecord
from berth.model.rounds import SCHEDULER, Configured
from berth.model.state import ObjectState, PlaceholderRequest, PodState
from berth.planner.blocked import Reserved
from berth.planner.quota import default_limit_ms
from berth.policy.applications import reserves_room
from berth.policy.run_times import stay_ms, time_limit_ms
from berth.scheduler.decider import Scheduler
from berth.simulation.cluster import SimulatedCluster, bound
from berth.simulation.controllers import Controller
from berth.state.stuck import STUCK_AFTER_MS

MAX_ROUNDS = 200_000
# The work that a forecast may do: some ten seconds, and more for a long backlog of like jobs.
STEPS, STEPS_A_WAITING_POD = 15_000_000, 2_000
# After so many of the scheduler's own timers with no bind, only the cluster's events are waited for.
_MAX_IDLE_WAKES = 1_000
# A search that is cut short is dear, and its timer has it repeated for ever. It counts as this many.
_WAKES_A_SEARCH = 200


class _Future(SimulatedCluster):
    def __init__(self, scheduler: Scheduler, records: Iterable[StateRecord], asked_ms: int) -> None:
        super().__init__(scheduler.world.config, controllers=lambda key: Controller())
        self.runs: dict[str, Run] = {}
        self._scheduler = scheduler
        self._asked_ms = asked_ms
        self._format = scheduler.sink_format
        self.store.now_ms = scheduler.world.now_ms
        known = [record for record in records if isinstance(record, ObjectState | PodState)]
        for record in known:
            self.store.observe(seen_event(record.pod if isinstance(record, PodState) else record.object, 0))
        # The scheduler has seen all that, but not the ends of the commands that are under way.
        self._claims.watch(self.store.advance(self.store.now_ms))
        for state in known:
            if isinstance(state, PodState):
                self._carry_on(state)

    def _carry_on(self, state: PodState) -> None:
        store, pod = self.store, state.pod
        if state.node and not pod.node:
            store.put(pod := bound(pod, state.node, state.bound_ms))
        if state.ending_id:
            store.terminate(pod, pod.spec.grace_seconds)
        timer = self._scheduler.world.timers.get(pod.uid) if pod.terminating else None
        if timer is not None and (stuck_ms := timer.due_ms or 0) > store.now_ms:
            store.after(max(0, stuck_ms - STUCK_AFTER_MS - store.now_ms), partial(store.remove_pod, pod.uid))
        if pod.node:
            self._start(pod, pod.started_ms or state.bound_ms)

    def _watch(self, events: list[Event]) -> None:
        super()._watch(events)
        for event in events:
            if isinstance(event, PodSeen) and event.pod.node and event.pod.uid not in self.runs:
                self._start(event.pod, event.pod.started_ms)

    def _start(self, pod: Pod, started_ms: int) -> None:
        workload, now_ms = (
            self._scheduler.workloads.of_pod.get(pod.uid),
            max(self.store.now_ms, self._asked_ms),
        )
        default_ms = default_limit_ms(workload.queue if workload else None)
        limit_ms, end_ms = time_limit_ms(pod, default_ms), None
        # There is no telling when a pod ends that should have gone already.
        if limit_ms and not reserves_room(pod) and started_ms + (stay_ms(pod, default_ms) or 0) >= now_ms:
            end_ms = max(now_ms, started_ms + limit_ms)
            self.store.after(end_ms - self.store.now_ms, partial(self._end, pod.uid))
        self.runs[pod.uid] = Run(pod.node, started_ms, end_ms)

    def _end(self, uid: str) -> None:
        if (pod := self.store.pods.get(uid)) is not None and not pod.finished:
            self.store.put(replace(pod, phase="Succeeded"))


def forecast(
    scheduler: Scheduler,
    awaited: Collection[str],
    progress: Callable[[int], object] | None = None,
    asked_ms: int = 0,
) -> Forecast:
    """Goes on until these pods have started, or nothing more will happen. The scheduler is left as it is."""
    return forecaster(scheduler, awaited, progress, asked_ms)()


def forecaster(
    scheduler: Scheduler,
    awaited: Collection[str],
    progress: Callable[[int], object] | None = None,
    asked_ms: int = 0,
) -> Callable[[], Forecast]:
    """Takes the state now. The call that it returns touches the scheduler no more."""
    # A placeholder that is on its way would never come here, so it is asked for again.
    records = [r for r in scheduler.snapshot() if not isinstance(r, PlaceholderRequest) or r.error]
    return partial(_run, scheduler.world.config, records, awaited, progress, asked_ms)


def _run(
    config: Config,
    records: list[StateRecord],
    awaited: Collection[str],
    progress: Callable[[int], object] | None,
    asked_ms: int,
) -> Forecast:
    copy, setup = Scheduler(config), Setup(Configured(service=SCHEDULER, digest="", text=""), config)
    for record in records:
        copy.restore(record)
    future, waiting = _Future(copy, records, asked_ms), list(awaited)
    machine = Machine(SCHEDULER, lambda *_: copy)
    machine.round = replace(machine.round, number=copy.round)
    now_ms, idle_wakes = copy.world.now_ms, 0
    reserved: dict[str, Reserved] | None = None
    unplaced = sum(not state.node for state in copy.world.pods.by_uid.values())
    last_step = copy.steps_worked() + STEPS + STEPS_A_WAITING_POD * unplaced
    for _ in range(MAX_ROUNDS):
        intake = Intake(0, 0, [*future.advance(now_ms)])
        while waiting and waiting[-1] in future.runs:
            waiting.pop()
        if not waiting:
            break
        if copy.steps_worked() > last_step:
            structlog.get_logger().warning(
                "the backlog is too long to foresee whole; later starts are unknown"
            )
            break
        step = machine.decide(setup, intake, now_ms, ROUND_LIMIT)
        decisions = step.decisions
        for decision in decisions:
            if isinstance(decision, Command):
                future.submit(decision)
            if isinstance(decision, Bind):
                idle_wakes = 0
            elif isinstance(decision, Timer) and decision.key in copy.workloads.gangs:
                idle_wakes += _WAKES_A_SEARCH
        if progress:
            progress(len(decisions))
        if decisions or step.round.limit < ROUND_LIMIT:
            continue
        reserved = copy.reserved_pods() if reserved is None else reserved
        due_ms, deadline_ms = future.next_due(), copy.next_deadline()
        timer_ms = (
            deadline_ms if deadline_ms and deadline_ms > now_ms and idle_wakes < _MAX_IDLE_WAKES else None
        )
        if timer_ms is not None and (due_ms is None or timer_ms < due_ms):
            now_ms, idle_wakes = timer_ms, idle_wakes + 1
        elif due_ms is not None:
            now_ms = due_ms
        else:
            break
    return Forecast(future.runs, reserved or {})
