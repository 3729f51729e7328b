"""The console's server. It reads every topic and writes none."""

from collections.abc import Callable
from pathlib import Path

import structlog

from berth.console.access import require_token_off_loopback
from berth.console.api import application
from berth.console.lookout import Lookout
from berth.hosting.certificate import ReloadingCertificate
from berth.hosting.context import Context, Listen
from berth.hosting.racing import first_of
from berth.hosting.serving import serving
from berth.model.errors import InputError

_DRAIN_SECONDS = 2


def _log_address(url: str) -> None:
    structlog.get_logger().info("listening", url=url)


async def serve(context: Context, announce: Callable[[str], None] = _log_address) -> None:
    listen = context.listen
    require_token_off_loopback(listen)
    certificate, lookout = _certificate(listen), Lookout(context.log)
    tls = certificate.context if certificate else None
    async with serving("the console", application(lookout, listen.token), listen, _DRAIN_SECONDS, tls) as url:
        announce(url)
        await first_of(
            context.stop.wait(), lookout.follow(context), *([certificate.follow()] if certificate else [])
        )


def _certificate(listen: Listen) -> ReloadingCertificate | None:
    if listen.cert_file and listen.key_file:
        return ReloadingCertificate(Path(listen.cert_file), Path(listen.key_file))
    if listen.cert_file or listen.key_file:
        raise InputError("pass both --console-cert-file and --console-key-file")
    return None
