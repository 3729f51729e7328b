"""Gives a decider's round loop a clock, a pace and metrics."""

import asyncio
import time
from collections import Counter
from functools import partial

import structlog

from berth.bus import progress
from berth.bus.leader import Leader
from berth.bus.machine import Build, Step, make_decider
from berth.bus.pace import Pace
from berth.hosting.awaiting import report_awaited
from berth.hosting.clock import now_ms
from berth.hosting.context import Context
from berth.hosting.queue_metrics import QueueMetrics
from berth.hosting.racing import first_of, pause
from berth.hosting.supervisor import when_elected
from berth.model.rounds import SCHEDULER, SHADOW
from berth.model.shadow import Disagreement
from berth.scheduler.decider import Scheduler

# The scheduler follows its input at once, up to this many small rounds a second. Larger ones count for more.
_ROUNDS_PER_SECOND = 100
_INPUTS_WORTH_A_ROUND = 10
_LONGEST_PAUSE_SECONDS = 0.02
# No pod waits on a follower, so this always lies between the starts of its rounds.
_FOLLOWER_PACE_SECONDS = 0.2
# A snapshot takes the processor from a backlog of binds, so for a while it waits for that to clear.
_BACKLOG_BINDS = 100
_SNAPSHOT_PATIENCE_SECONDS = 30
_IDLE_SECONDS = 60
_STANDBY_POLL_SECONDS = 5
_REJECTIONS_LOGGED = 10


async def serve(context: Context, build: Build = make_decider) -> None:
    leader = Leader(context.log, context.service, context.config, build=build)
    elected, caught_up = asyncio.Event(), asyncio.Event()

    async def stand_by() -> None:
        """Folds the leader's rounds as they come, so that taking over needs no restore."""
        while not elected.is_set():
            if await progress.advancing("following the leader", leader.follow()):
                await asyncio.sleep(0)
            else:
                await first_of(leader.wait_for_rounds(_STANDBY_POLL_SECONDS), elected.wait())
        caught_up.set()
        await asyncio.Event().wait()

    async def lead(_: Context) -> None:
        elected.set()
        await caught_up.wait()
        awaited = report_awaited(context, lambda: leader.machine.started and leader.decider)
        await first_of(_Tenure(context, leader).run(), awaited)

    try:
        await first_of(when_elected(context, context.service, lead), stand_by())
    finally:
        context.metrics.sources.pop(context.service, None)
        context.metrics.families.pop(context.service, None)
        await leader.close()


class _Tenure:
    def __init__(self, context: Context, leader: Leader) -> None:
        self._context = context
        self._leader = leader
        self._snapshot: asyncio.Task[None] | None = None
        self._snapshot_due_since: float | None = None
        self._pace = Pace(_ROUNDS_PER_SECOND, _LONGEST_PAUSE_SECONDS)
        metrics, service = context.metrics, context.service
        self._round_seconds = metrics.histogram(
            "round_seconds", "Time to read, decide and commit one round.", ["service"]
        ).labels(service)
        self._decisions = metrics.counter("decisions_total", "Decisions committed.", ["service", "type"])
        self._set_aside = metrics.counter(
            "dead_letters_total", "Events passed over as undecodable or invalid.", ["service"]
        ).labels(service)
        self._queues = QueueMetrics(metrics) if service == SCHEDULER else None
        self._snapshots = metrics.counter("snapshots_total", "Snapshots written.", ["service"]).labels(
            service
        )

    async def run(self) -> None:
        context, leader = self._context, self._leader
        if await first_of(progress.advancing("a restore", leader.recover()), context.stop.wait()):
            return
        structlog.get_logger().info("recovered", round=leader.machine.round.number)
        context.metrics.sources[context.service] = self._gauges
        if isinstance(leader.decider, Scheduler) and self._queues:
            context.metrics.families[context.service] = partial(self._queues.of_state, leader.decider)
        context.ready()
        try:
            while not context.stop.is_set():
                await self._round()
        finally:
            if self._snapshot is not None:
                self._snapshot.cancel()
                await asyncio.gather(self._snapshot, return_exceptions=True)

    def _gauges(self) -> dict[tuple[str, str], float]:
        gauges = {**self._leader.decider.gauges(), ("lag_records", ""): self._leader.lag}
        # A decider's clock stands still between rounds, which is just when a stuck bind must show.
        if gauges.get(("assumed_pods", "")):
            gauges["oldest_assumption_seconds", ""] += (
                max(0, now_ms() - self._leader.machine.round.now_ms) / 1000
            )
        return gauges

    async def _round(self) -> None:
        leader, stop, reconfigured = self._leader, self._context.stop, self._context.reconfigured
        if reconfigured.is_set():
            reconfigured.clear()
            leader.reconfigure(self._context.config)
        began = time.monotonic()
        with progress.step("a round"):
            step = await leader.step(now_ms())
        if step is not None:
            self._round_seconds.observe(time.monotonic() - began)
            self._report(step)
        self._keep_snapshots()
        deadline = leader.next_deadline()
        wait = _IDLE_SECONDS if deadline is None else min(_IDLE_SECONDS, (deadline - now_ms()) / 1000)
        if step is not None and wait <= 0 and (step.decisions or not step.round.limit):
            await asyncio.sleep(0)
        elif step is not None:
            await pause(stop, began + self._interval(step, began) - time.monotonic())
        else:
            with progress.step("a wait for input", max(wait, 0)):
                await first_of(leader.wait_for_input(max(wait, 0.001)), stop.wait(), reconfigured.wait())

    def _interval(self, step: Step, began: float) -> float:
        if self._context.service != SCHEDULER:
            return _FOLLOWER_PACE_SECONDS
        return self._pace.pause_after(1 + len(step.inputs) / _INPUTS_WORTH_A_ROUND, began)

    def _report(self, step: Step) -> None:
        for kind, count in Counter(map(type, step.decisions)).items():
            self._decisions.labels(self._context.service, kind.__name__).inc(count)
        if isinstance(scheduler := self._leader.decider, Scheduler) and self._queues:
            self._queues.count(scheduler, step.decisions)
        self._set_aside.inc(len(step.rejected))
        logger = structlog.get_logger()
        if self._context.service in (SCHEDULER, SHADOW):
            for letter in step.rejected[:_REJECTIONS_LOGGED]:
                logger.warning("event set aside", offset=letter.offset, cause=letter.cause)
        if self._context.service == SHADOW:
            for found in step.decisions:
                if isinstance(found, Disagreement):
                    about = {"pod": found.pod_key, "node": found.node}
                    logger.warning("disagreement", reason=found.reason, **about, message=found.message)
        logger.debug(
            "round", number=step.round.number, inputs=len(step.inputs), decisions=len(step.decisions)
        )

    def _keep_snapshots(self) -> None:
        if self._snapshot is not None and self._snapshot.done():
            written, self._snapshot = self._snapshot, None
            written.result()
        if self._snapshot is None and self._leader.snapshot_due and not self._puts_off_snapshot():
            self._snapshot_due_since = None
            self._snapshot = asyncio.create_task(progress.advancing("a snapshot", self._leader.snapshot()))
            self._snapshot.add_done_callback(self._count_snapshot)

    def _puts_off_snapshot(self) -> bool:
        now, decider = time.monotonic(), self._leader.decider
        self._snapshot_due_since = self._snapshot_due_since or now
        return (
            isinstance(decider, Scheduler)
            and decider.queued_binds > _BACKLOG_BINDS
            and now < self._snapshot_due_since + _SNAPSHOT_PATIENCE_SECONDS
        )

    def _count_snapshot(self, written: "asyncio.Task[None]") -> None:
        if not written.cancelled() and written.exception() is None:
            self._snapshots.inc()
