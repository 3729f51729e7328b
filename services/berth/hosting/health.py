"""/healthz, /readyz and /metrics, on a thread of their own so that they answer while a service is stuck."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from threading import Thread
from typing import Any, TypeVar

from aiohttp import web

from berth.hosting.context import Listen
from berth.hosting.metrics import Metrics
from berth.hosting.serving import serving

T = TypeVar("T")

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_GAUGES_SECONDS = 5


def _verdict(found: list[str]) -> web.Response:
    return web.Response(text="\n".join(found or ["ok"]) + "\n", status=503 if found else 200)


@asynccontextmanager
async def health_server(
    listen: Listen, stalls: Callable[[], list[str]], troubles: Callable[[], list[str]], metrics: Metrics
) -> AsyncIterator[None]:
    home = asyncio.get_running_loop()

    async def alive(_: web.Request) -> web.Response:
        return _verdict(stalls())

    async def ready(_: web.Request) -> web.Response:
        return _verdict(troubles())

    async def gather() -> bytes:
        return metrics.exposition()

    async def figures(_: web.Request) -> web.Response:
        body = None
        if not stalls():
            with suppress(TimeoutError):
                body = await asyncio.wait_for(_run_on(home, gather()), _GAUGES_SECONDS)
        body = body or metrics.exposition(of_state=False)
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", figures)]
    )
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = Thread(target=loop.run_forever, name="health", daemon=True)
    thread.start()
    try:
        server = serving("the health server", application, listen, drain_seconds=1)
        await _run_on(loop, stack.enter_async_context(server))
        yield
    finally:
        await _run_on(loop, stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
