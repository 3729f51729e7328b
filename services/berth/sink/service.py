"""The sink as `berth run` hosts it."""

import asyncio
import math
import secrets
import time
from functools import cache

import structlog
from asyncio_throttle.throttler import Throttler

from berth.hosting.clock import now_ms
from berth.hosting.context import Context
from berth.hosting.racing import first_of
from berth.kube.calls import NO_REPLY, Call, Reply
from berth.kube.client import Client, connect
from berth.model.events import OUT_OF_SCOPE, REFUSED, Outcome
from berth.sink.dispatcher import Limiter
from berth.sink.relay import Relay
from berth.sink.replies import budget_refuses

_WINDOW_SECONDS = 0.1
_RETRY_INTERVAL_SECONDS = 0.005
_WARNING_INTERVAL_SECONDS = 10
_PROBE_SECONDS = 5

log = structlog.get_logger()


async def serve(context: Context) -> None:
    async with connect(context.kubeconfig, context.kube_context) as client:
        await client.check()
        config, term = context.config, secrets.randbelow(2**62) + 1
        limiter, monitor = throttle(config.sink.qps), _Monitor(context)
        relay = Relay(context.log, client, limiter, config, monitor, now_ms, term, unvouched=_warn_unvouched)
        await first_of(relay.run(context.stop), relay.clearance.keep_probing(), _probe(client, context))


def throttle(qps: float) -> Limiter:
    """The throttler lets a whole window through at once, so a short window keeps bursts small."""
    calls = math.ceil(qps * _WINDOW_SECONDS)
    limiter: Limiter = Throttler(calls, period=calls / qps, retry_interval=_RETRY_INTERVAL_SECONDS)
    return limiter


def _warn_unvouched() -> None:
    log.warning("the source has not said whether etcd was restored; going on without its answer")


async def _probe(client: Client, context: Context) -> None:
    """Commands wait out an outage by themselves. This only reports it, even while there are none."""
    reachable = True
    while True:
        await asyncio.sleep(_PROBE_SECONDS)
        reply = await client.get("/version")
        if not reply.ok:
            context.not_ready(f"cannot reach the API server: {reply.message}")
        elif not reachable:
            context.ready()
        reachable = reply.ok


class _Monitor:
    def __init__(self, context: Context) -> None:
        metrics = context.metrics
        self.ready = context.ready
        self._outcomes = cache(
            metrics.counter("sink_outcomes_total", "Finished commands.", ("type", "result")).labels
        )
        self._errors = metrics.counter("sink_errors_total", "Failed calls to the API server.", ("cause",))
        self._dropped = metrics.counter("sink_events_dropped_total", "Kubernetes Events not written.")
        self._open = metrics.gauge("sink_open_commands", "Commands that have no outcome yet.")
        self._deferred = metrics.gauge("sink_deferred_commands", "Open commands that wait aside.")
        self._quiet_until: dict[str, float] = {}

    def published(self, outcome: Outcome) -> None:
        self._outcomes(outcome.command_type, outcome.reason or "Applied").inc()
        if outcome.reason in (REFUSED, OUT_OF_SCOPE):
            command = f"{outcome.command_type} {outcome.command_id}"
            log.warning("command failed", command=command, reason=outcome.reason, cause=outcome.message)

    def backlog(self, open_commands: int, deferred: int) -> None:
        self._open.set(open_commands)
        self._deferred.set(deferred)

    def call_failed(self, call: Call, reply: Reply) -> None:
        cause = _cause(reply)
        if not cause:
            return
        self._errors.labels(cause).inc()
        if time.monotonic() >= self._quiet_until.get(cause, 0):
            self._quiet_until[cause] = time.monotonic() + _WARNING_INTERVAL_SECONDS
            log.warning("call failed", call=f"{call.verb} {call.path}", cause=reply.message)

    def event_dropped(self) -> None:
        self._dropped.inc()


def _cause(reply: Reply) -> str:
    """Nothing for a conflict, a missing object or a budget's refusal: those are answers, not faults."""
    if budget_refuses(reply):
        return ""
    if reply.status <= NO_REPLY:
        return "no_reply"
    return (
        "server_error"
        if reply.status >= 500
        else {429: "throttled", 401: "denied", 403: "denied"}.get(reply.status, "")
    )
