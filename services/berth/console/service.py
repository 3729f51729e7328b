"""The console's server. It reads every topic and writes none."""

from collections.abc import Callable

import structlog
from aiohttp import web

from berth.console.access import require_token_off_loopback, tls_context
from berth.console.api import application
from berth.console.lookout import Lookout
from berth.hosting.context import Context
from berth.hosting.racing import first_of
from berth.model.errors import InputError

_DRAIN_SECONDS = 2


def _log_address(url: str) -> None:
    structlog.get_logger().info("listening", url=url)


async def serve(context: Context, announce: Callable[[str], None] = _log_address) -> None:
    listen = context.listen
    require_token_off_loopback(listen)
    tls, lookout = tls_context(listen), Lookout(context.log)
    runner = web.AppRunner(
        application(lookout, listen.token), access_log=None, shutdown_timeout=_DRAIN_SECONDS
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listen.host, listen.port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(
                f"the console cannot listen on {listen.host}:{listen.port}: {error.strerror}"
            ) from None
        host = f"[{listen.host}]" if ":" in listen.host else listen.host
        announce(f"{'https' if tls else 'http'}://{host}:{runner.addresses[0][1]}/")
        await first_of(context.stop.wait(), lookout.follow(context))
    finally:
        await runner.cleanup()
