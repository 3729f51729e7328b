"""What the commands that put a question to a log have in common."""

import gc
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from berth.bus.connect import Location, open_log
from berth.cli.options import MOMENT
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.bus.log import Log
    from berth.bus.span import Span
    from berth.hindsight.playback import Progress

T = TypeVar("T")

at_option = click.option(
    "--at",
    type=MOMENT,
    help="As of this time: 2026-01-31T12:00:00Z, 90s after the log's start, or -10m before its end.",
)


def ask(location: Location, question: "Callable[[Log, Span, Progress], Awaitable[T]]") -> T:
    import asyncio

    from tqdm import tqdm

    from berth.bus.span import span_of
    from berth.hindsight.playback import scheduler_name
    from berth.hosting.logs import configure_logging

    async def answer() -> T:
        async with open_log(location) as log:
            if await scheduler_name(log) is None:
                raise InputError(f"the scheduler has recorded nothing in {location}")
            with tqdm(unit=" records", unit_scale=True, delay=1, leave=False, disable=None) as bar:
                return await question(log, await span_of(log), bar.update)

    configure_logging()
    gc.set_threshold(100_000)
    return asyncio.run(answer())


def echo_json(answer: object) -> None:
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(answer)))
