"""Keeps one service going: waits for its election, and starts it again after an outage or a stall."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog

from berth.bus import progress
from berth.bus.log import LogUnavailableError, Term
from berth.hosting.context import Context
from berth.hosting.racing import first_of, pause
from berth.model.errors import UnavailableError

Serve = Callable[[Context], Coroutine[Any, Any, None]]

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 5
# If the cluster fails a service this soon, before it has ever worked, a setting is likely to be wrong.
_START_UP_SECONDS = 60
_WATCH_SECONDS = 1


async def supervise(context: Context, serve: Serve) -> None:
    structlog.contextvars.bind_contextvars(service=context.service)
    progress.track(context.progress)
    loop = asyncio.get_running_loop()
    born, backoff = loop.time(), FIRST_BACKOFF_SECONDS
    while not context.stop.is_set():
        began = loop.time()
        try:
            await first_of(serve(context), _until_stuck(context))
        except UnavailableError as error:
            starting = not context.has_worked and loop.time() - born < _START_UP_SECONDS
            if starting and not isinstance(error, LogUnavailableError):
                raise
            context.not_ready(str(error))
        if loop.time() - began > 2 * MAX_BACKOFF_SECONDS:
            backoff = FIRST_BACKOFF_SECONDS
        await pause(context.stop, backoff)
        backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)


async def _until_stuck(context: Context) -> None:
    """Ends a wait that never would. Work that has blocked the loop gets a moment in which to finish."""
    watched = context.progress
    if math.isinf(watched.limit_seconds):
        await asyncio.Event().wait()
    with progress.step("work that blocks the event loop") as turning:
        suspected = False
        while True:
            await asyncio.sleep(min(_WATCH_SECONDS, watched.limit_seconds / 4))
            turning.advance()
            if (stall := watched.stall()) and suspected:
                raise LogUnavailableError(f"{stall}, so it starts again")
            suspected = bool(stall)


async def when_elected(context: Context, name: str, serve: Serve) -> None:
    """Serves for one term. Whatever ends it, the process leaves the group and so rejoins as a standby."""
    leading = context.metrics.gauge("leader", "1 while this process leads the service.", ["service"])
    terms: list[Term] = []
    leading.labels(context.service).set_function(lambda: bool(terms) and not context.progress.stall())

    def stand_by() -> None:
        # A standby counts as ready, or a rolling upgrade would wait for it for ever.
        if context.trouble:
            structlog.get_logger().info("standing by", service=context.service)
        context.trouble = ""

    async with AsyncExitStack() as stack:

        async def stand() -> None:
            terms.append(await stack.enter_async_context(context.log.leadership(name, stand_by)))
            stack.callback(terms.clear)

        await first_of(stand(), context.stop.wait())
        if context.stop.is_set():
            return
        structlog.get_logger().info("elected")
        context.trouble = context.trouble or "taking over"
        if await first_of(serve(context), terms[0].ended()):
            context.not_ready("another process has been elected")
