"""Tells a service that is stuck from one that is idle or busy.

Work that must end runs as a `step`. Other threads can see that one is overdue, even while the event loop is
blocked. Outside a hosted service nothing is ever overdue.
"""

import math
import time
import types
from collections.abc import Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

STALL_SECONDS = 30


@dataclass(eq=False, slots=True)
class Step:
    what: str
    since: float

    def advance(self) -> None:
        self.since = time.monotonic()


class Progress:
    """One service's unfinished steps."""

    def __init__(self, limit_seconds: float = STALL_SECONDS) -> None:
        self.limit_seconds = limit_seconds
        # Replaced and never changed, so that any thread may read it.
        self.steps: tuple[Step, ...] = ()

    def stall(self) -> str:
        """What the service is stuck in, or nothing."""
        earliest = time.monotonic() - self.limit_seconds
        overdue = next((step for step in reversed(self.steps) if step.since < earliest), None)
        return f"stuck for over {self.limit_seconds:g} s in {overdue.what}" if overdue else ""


_current: ContextVar[Progress] = ContextVar("progress")


def track(progress: Progress) -> None:
    """Counts the steps of this task, and of those that it starts, towards that service."""
    _current.set(progress)


def current() -> Progress:
    return _current.get(None) or Progress(math.inf)


@contextmanager
def step(what: str, waits_seconds: float = 0) -> Iterator[Step]:
    """The body must end, or advance, within the limit. `waits_seconds` is how long it may idle besides."""
    progress, begun = current(), Step(what, time.monotonic() + waits_seconds)
    progress.steps = (*progress.steps, begun)
    try:
        yield begun
    finally:
        progress.steps = tuple(other for other in progress.steps if other is not begun)


async def advancing(what: str, work: Coroutine[Any, Any, T]) -> T:
    """For work of any length. It advances whenever it wakes, so no single wait may outlast the limit."""
    with step(what) as running:
        return await _relay(work, running)


@types.coroutine
def _relay(work: Coroutine[Any, Any, T], running: Step) -> Generator[Any, None, T]:
    thrown: BaseException | None = None
    while True:
        try:
            awaited = work.send(None) if thrown is None else work.throw(thrown)
        except StopIteration as finished:
            result: T = finished.value
            return result
        running.advance()
        try:
            thrown = yield awaited
        except BaseException as error:
            thrown = error
        else:
            running.advance()
