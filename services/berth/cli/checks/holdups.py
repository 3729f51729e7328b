"""Checks that nothing in the log keeps the deciders from deciding."""

import shlex
from collections.abc import AsyncIterator

from berth.bus.connect import open_log
from berth.cli.checks.finding import FAILED, OK, WARNING, Finding
from berth.cli.options import LogChoice
from berth.cli.unblocking import holdups
from berth.config.settings import Config
from berth.hosting.clock import now_ms
from berth.model.errors import BerthError
from berth.state.producers import LAPSE_MS, describe_awaited

_CHECK = "producers"


async def check_holdups(where: LogChoice, config: Config) -> AsyncIterator[Finding]:
    location = where.locate(config)
    if location.directory is not None and not (
        location.directory.is_dir() and any(location.directory.iterdir())
    ):
        return
    try:
        async with open_log(location) as log:
            producers, newer = await holdups(log)
    except BerthError as error:
        yield Finding(_CHECK, WARNING, f"not checked: {error}")
        return
    if newer:
        detail = f"deciders stop at offset {newer[0].offset} of events, which a newer Berth may have written"
        yield Finding(
            _CHECK, FAILED, detail, "Upgrade Berth, or set such events aside with `berth log skip`."
        )
    for producer, kinds in (awaited := producers.awaited_kinds()).items():
        silent = now_ms() - (producers.silent_since_ms(producer) or now_ms()) >= LAPSE_MS
        fix = f"Mend that producer, or go on without the lists: berth log release {shlex.quote(producer)}"
        detail = f"nothing is decided until {describe_awaited({producer: kinds})}"
        yield Finding(_CHECK, FAILED if silent else WARNING, detail, fix)
    if not (newer or awaited):
        yield Finding(_CHECK, OK, "no list is awaited, and the scheduler can read every event")
