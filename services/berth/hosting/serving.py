"""Starts and stops the HTTP servers: health checks, the webhook and the console."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ssl import SSLContext

from aiohttp import web

from berth.hosting.context import Listen
from berth.model.errors import InputError

# As in Go, each of these means every address of both families, since a pod may have only one of them.
_EVERYWHERE = ("0.0.0.0", "::")


@asynccontextmanager
async def serving(
    name: str,
    application: web.Application,
    listen: Listen,
    drain_seconds: float,
    tls: SSLContext | None = None,
) -> AsyncIterator[str]:
    """Yields the server's URL."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=drain_seconds)
    await runner.setup()
    try:
        try:
            host = None if listen.host in _EVERYWHERE else listen.host
            await web.TCPSite(runner, host, listen.port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(
                f"{name} cannot listen on {listen.host}:{listen.port}: {error.strerror}"
            ) from None
        # Given port 0, each family gets a port of its own.
        ports = {address[0]: address[1] for address in runner.addresses}
        name = f"[{listen.host}]" if ":" in listen.host else listen.host
        yield f"{'https' if tls else 'http'}://{name}:{ports.get(listen.host, runner.addresses[0][1])}/"
    finally:
        await runner.cleanup()
