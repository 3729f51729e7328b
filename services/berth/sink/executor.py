"""Sees each command through to one outcome: in order for its target, with retries, and never too soon.

It knows the cluster only as `Cluster`, and time only from the event loop and `now_ms`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from berth.config.settings import Config
from berth.kube.calls import EVENTS, NO_REPLY, Call, Cluster, Reply
from berth.model import commands
from berth.model.commands import Bind, Command, Notice, PodOrder, Unschedulable, target_of
from berth.model.events import (
    OUT_OF_SCOPE,
    SINK_PRODUCER,
    STALE,
    SUPERSEDED,
    CommandDeferred,
    Outcome,
    outcome_of,
)
from berth.policy.command_scope import objection
from berth.policy.refusal import RefusalError
from berth.sink.attempt import APPLIED, Again, Attempt, History, Result
from berth.sink.binding import bind, prepares, undo
from berth.sink.claims import deallocate
from berth.sink.clearance import Clearance, needs_clearance
from berth.sink.dispatcher import Dispatcher, Limiter, Ticket
from berth.sink.event_wording import wording
from berth.sink.group_status import set_group_status
from berth.sink.lanes import Flow, Lane, flow_of
from berth.sink.placeholders import create_placeholder
from berth.sink.pod_status import fail_pod, mark_unschedulable
from berth.sink.recorder import Recorder, record_notice
from berth.sink.removal import delete_placeholder, evict
from berth.sink.replies import is_transient
from berth.sink.scaling import scale_group
from berth.sink.tainting import taint_node

# No write lands later than this: the API server abandons one after 30 s, and a replaced sink stops in 6 s.
SETTLE_SECONDS = 40
_FIRST_PAUSE_SECONDS = 0.1
WENT_BACK = "the cluster went back in time after this was decided"
_OVERTAKEN = Result(SUPERSEDED, "a later command about the pod came first")

_Handler = Callable[[Any, Attempt], Awaitable[None]]
_HANDLERS: dict[type, _Handler] = {
    commands.Bind: bind,
    commands.Unschedulable: mark_unschedulable,
    commands.Notice: record_notice,
    commands.CreatePlaceholder: create_placeholder,
    commands.DeletePlaceholder: delete_placeholder,
    commands.Evict: evict,
    commands.FailPod: fail_pod,
    commands.ScaleGroup: scale_group,
    commands.TaintNode: taint_node,
    commands.SetGroupStatus: set_group_status,
    commands.DeallocateClaim: deallocate,
}


class Observer(Protocol):
    def report(self, event: Outcome | CommandDeferred) -> None: ...

    def announce(self, failure: Outcome, then: Callable[[], None]) -> None:
        """Calls `then` once no later sink can try the command."""

    def call_failed(self, call: Call, reply: Reply) -> None: ...

    def event_dropped(self) -> None: ...


class _Held(Exception):
    """Ends an attempt before a write that has no clearance yet."""


@dataclass(slots=True, eq=False)
class _Job:
    command: Command
    line: str
    basis: int
    announced: Result | None
    history: History = field(default_factory=History)
    ticket: Ticket | None = None
    timer: asyncio.TimerHandle | None = None
    running: bool = False
    turn: Lane | None = None
    """The lane in which it may make a call now."""
    deferred: bool = False
    answers_before: int = 0
    settled_at: float = 0
    failure: Result | None = None
    """The outcome that it gets once its writes to claims and the node are undone."""


class Executor:
    """Commands about one target form a line, and only the head of a line is tried."""

    def __init__(
        self,
        cluster: Cluster,
        clearance: Clearance,
        limiter: Limiter,
        config: Config,
        observer: Observer,
        now_ms: Callable[[], int],
        settle_seconds: float = SETTLE_SECONDS,
    ) -> None:
        self._clearance = clearance
        self._config = config
        self._observer = observer
        self._now_ms = now_ms
        self._settle_seconds = settle_seconds
        self._loop = asyncio.get_running_loop()
        self._started_at = self._loop.time()
        self._dispatcher = Dispatcher(cluster, limiter)
        self._recorder = Recorder(self._dispatcher, self._spawn, observer.event_dropped)
        self._lines: dict[str, list[_Job]] = {}
        self._tasks = asyncio.TaskGroup()
        self._answers = 0
        self.open = 0
        self.deferred = 0

    @property
    def idle(self) -> bool:
        """Whether all that is left, if anything, waits aside."""
        return self.open == self.deferred and not self._recorder

    async def run(self) -> None:
        """Works until it is cancelled, which leaves open commands to the next sink."""
        try:
            async with self._tasks:
                await self._dispatcher.run()
        finally:
            for line in self._lines.values():
                self._unqueue(line[0])

    def suspect_from_now(self) -> None:
        """Marks the takeover. An earlier sink's writes have until `settle_seconds` after it to land."""
        self._started_at = self._loop.time()

    def submit(self, command: Command, basis: int, inherited: bool, announced: Result | None) -> None:
        """An inherited command was in the log while an earlier sink could act, which may have tried it.

        One whose failure such a sink has announced is never written. It may have been applied all the same,
        by a successor that started before the announcement reached the log.
        """
        if cause := objection(command, self._config):
            self._report(command, Result(OUT_OF_SCOPE, cause))
            return
        job = _Job(command, _line_of(command), basis, announced)
        if inherited or announced:
            job.history.doubtful = True
            job.settled_at = self._started_at + self._settle_seconds
        self.open += 1
        line = self._lines.setdefault(job.line, [])
        line.append(job)
        if len(line) == 1:
            # A turn that could only end in waiting would still use up the rate limit.
            if isinstance(self._hindrance(job), _Held):
                self._clearance.wait(basis, partial(self._queue, job))
            else:
                self._queue(job)
            return
        before = line[-2]
        before.history.overtaken = True
        if isinstance(before.command, Unschedulable) and not before.running:
            self._finish(before, _OVERTAKEN)
        elif isinstance(before.command, Unschedulable) and before.ticket is not None:
            self._dispatcher.withdraw(before.ticket)
            self._dispatcher.ask(self._flow(before), before.ticket, first=True)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.create_task(work)

    def _flow(self, job: _Job) -> Flow:
        if isinstance(job.command, Unschedulable) and job.history.overtaken:
            # It is finished at the pace of the command that waits for it.
            return flow_of(self._lines[job.line][-1].command)
        return Flow(Lane.ASIDE, type(job.command).__name__) if job.deferred else flow_of(job.command)

    def _queue(self, job: _Job) -> None:
        job.ticket = partial(self._start, job)
        self._dispatcher.ask(self._flow(job), job.ticket)

    async def _next_turn(self, job: _Job) -> Lane:
        """Work that is under way goes before the rest of its flow, so that little is ever half done."""
        turn: asyncio.Future[Lane] = self._loop.create_future()

        def grant(lane: Lane) -> None:
            job.ticket = None
            turn.set_result(lane)

        job.ticket = grant
        self._dispatcher.ask(self._flow(job), job.ticket, first=True)
        return await asyncio.shield(turn)

    def _unqueue(self, job: _Job) -> None:
        if job.ticket is not None:
            self._dispatcher.withdraw(job.ticket)
        if job.timer is not None:
            job.timer.cancel()
        job.ticket = job.timer = None

    def _start(self, job: _Job, lane: Lane) -> None:
        job.ticket = job.timer = None
        job.running, job.turn = True, lane
        if not job.history.attempts:
            job.history.first_ms = self._now_ms()
            job.answers_before = self._answers
        self._spawn(self._try(job))

    async def _try(self, job: _Job) -> None:
        try:
            ending = await self._attempt(job)
        except _Held:
            job.running = False
            self._clearance.wait(job.basis, partial(self._queue, job))
            return
        job.running = False
        job.history.attempts += 1
        if job.turn is not None:
            self._dispatcher.forfeit(job.turn)
        if isinstance(ending, Result) and not ending.applied and _takes_devices(job) and job.failure is None:
            # A successor that bound the pod while this sink took its devices back would leave it with none.
            job.failure = ending
            self._observer.announce(self._outcome(job.command, ending), partial(self._queue, job))
        elif isinstance(ending, Result):
            self._finish(job, ending)
        elif isinstance(job.command, Unschedulable) and job.history.overtaken:
            self._finish(job, _OVERTAKEN)
        else:
            self._pause(job, ending)

    async def _attempt(self, job: _Job) -> Result | Again:
        attempt = Attempt(self._config, self._now_ms, partial(self._exchange, job), job.history)
        # What an attempt reads counts as final only if every doubtful write had settled before it began.
        settled = self._loop.time() >= job.settled_at
        handler: _Handler = undo if job.failure else _HANDLERS[type(job.command)]
        try:
            await handler(job.command, attempt)
        except RefusalError as refusal:
            if job.failure:
                return Again(f"cannot take back the pod's devices: {refusal}", waiting=True)
            # What proves that a binding cannot land says nothing of a write to a claim or a node.
            proven = refusal.proven and not _takes_devices(job)
            if proven or settled or isinstance(job.command, Unschedulable | Notice):
                return Result(refusal.reason, str(refusal), refusal.node)
            return Again(f"{refusal}; an earlier attempt may still land", waiting=True)
        except Again as again:
            return again
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return Again(f"unexpected reply from the API server: {error!r}")
        return job.failure or APPLIED

    async def _exchange(self, job: _Job, call: Call) -> Reply:
        lane = await self._next_turn(job) if job.turn is None else job.turn
        job.turn = None
        if call.writes and job.failure is None and (hindrance := self._hindrance(job)):
            self._dispatcher.forfeit(lane)
            raise hindrance
        sent_at = self._loop.time()
        reply = await self._dispatcher.send(lane, call)
        # Events may be kept in an etcd of their own.
        if call.resource != EVENTS:
            self._clearance.note(reply)
        if reply.ok or not is_transient(reply):
            self._answers += 1
        elif call.writes and (reply.status in (NO_REPLY, 408) or reply.status >= 500):
            job.history.doubtful = True
            job.settled_at = sent_at + self._settle_seconds
        if not reply.ok:
            self._observer.call_failed(call, reply)
        return reply

    def _hindrance(self, job: _Job) -> Exception | None:
        failure = job.announced
        if failure is None:
            if not needs_clearance(job.command):
                return None
            if not self._clearance.overtaken(job.basis):
                return None if self._clearance.cleared(job.basis) else _Held()
            failure = Result(STALE, WENT_BACK)
        # An earlier sink may have applied it, and only a retry is sure to read before it writes.
        unread = job.history.doubtful and not job.history.attempts
        return Again(failure.message) if unread else RefusalError(failure.reason, failure.message)

    def _pause(self, job: _Job, again: Again) -> None:
        # In an outage nothing is set aside: the scheduler's cap on queued binds must then hold it back.
        stuck = job.history.attempts > 1 and self._answers > job.answers_before
        if (again.waiting or stuck) and not job.deferred:
            job.deferred = True
            self.deferred += 1
            self._observer.report(
                CommandDeferred(
                    at_ms=self._now_ms(),
                    producer=SINK_PRODUCER,
                    command_id=job.command.id,
                    target=target_of(job.command),
                    message=again.message,
                )
            )
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(job.history.attempts - 1, 10), again.at_most)
        job.timer = self._loop.call_later(max(pause, again.seconds), self._queue, job)

    def _finish(self, job: _Job, result: Result) -> None:
        self._unqueue(job)
        self.open -= 1
        self.deferred -= job.deferred
        line = self._lines[job.line]
        was_head = line[0] is job
        line.remove(job)
        if not line:
            del self._lines[job.line]
        elif was_head:
            self._queue(line[0])
        self._report(job.command, result)
        if isinstance(job.command, PodOrder) and (words := wording(job.command, result)):
            self._recorder.record(job.command, words, self._now_ms())

    def _report(self, command: Command, result: Result) -> None:
        self._observer.report(self._outcome(command, result))

    def _outcome(self, command: Command, result: Result) -> Outcome:
        return outcome_of(command, self._now_ms(), result.reason, result.message, result.node)


def _takes_devices(job: _Job) -> bool:
    return isinstance(job.command, Bind) and prepares(job.command)


def _line_of(command: Command) -> str:
    if isinstance(command, Notice):
        # It changes nothing about the pod, so it must not keep the pod's bind waiting.
        return f"notice {command.id}"
    return command.uid if isinstance(command, PodOrder) else f"{type(command).__name__} {target_of(command)}"
