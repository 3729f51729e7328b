"""Running a command against a log."""

import gc
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from berth.bus.connect import Location, open_log
from berth.cli.output import record_progress
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.bus.log import Log, OnProgress
    from berth.bus.span import Span

T = TypeVar("T")


def collect_rarely() -> None:
    """Nearly all that a pass over a log builds lives to its end, so frequent collections only cost time."""
    gc.set_threshold(100_000)


def on_log(location: Location, work: Callable[["Log"], Awaitable[T]], *, writes: bool = False) -> T:
    import asyncio

    from berth.hosting.logs import configure_logging

    async def main() -> T:
        async with open_log(location, writes=writes) as log:
            return await work(log)

    configure_logging()
    collect_rarely()
    return asyncio.run(main())


def ask(location: Location, question: "Callable[[Log, Span, OnProgress], Awaitable[T]]") -> T:
    """Puts a question to a log in which the scheduler, or its shadow, has recorded something."""
    from berth.bus.span import span_of
    from berth.hindsight.playback import scheduler_name

    async def answer(log: "Log") -> T:
        if await scheduler_name(log) is None:
            raise InputError(f"the scheduler has recorded nothing in {location}")
        with record_progress() as progress:
            return await question(log, await span_of(log), progress)

    return on_log(location, answer)
