"""Batches a producer's events on their way to the log."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from berth.bus import progress
from berth.bus.pace import Pace
from berth.model.events import Event

_MAX_BATCH = 2000
_URGENT_PER_SECOND = 100
_LONGEST_PAUSE_SECONDS = 0.1
_PATIENCE_SECONDS = 0.25
# So many in that time are a flood, which is gathered for longer. The sink has two seconds of binds queued.
_FLOOD, _FLOOD_SECONDS = 100, 0.75


class Batcher:
    """Keeps events in order. Every write costs each decider a round, so only urgent ones go at once."""

    def __init__(self, write: Callable[[Sequence[Event]], Awaitable[None]]) -> None:
        self._write = write
        self._events: list[Event] = []
        self._urgent = 0
        self._pace = Pace(_URGENT_PER_SECOND, _LONGEST_PAUSE_SECONDS)
        self._filled = asyncio.Event()
        self._pressing = asyncio.Event()
        self._progressed = asyncio.Event()

    def put(self, event: Event, urgent: bool = True) -> None:
        """An event that is not urgent goes with the next that is, or within a second."""
        self._events.append(event)
        self._urgent += urgent
        self._filled.set()
        if urgent or len(self._events) >= _MAX_BATCH:
            self._pressing.set()

    async def drain(self, down_to: int = 2 * _MAX_BATCH) -> None:
        """Waits until no more than so many events are unwritten. A producer calls it to stay bounded."""
        while len(self._events) > down_to:
            self._pressing.set()
            self._progressed.clear()
            await self._progressed.wait()

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            await self._gather(_PATIENCE_SECONDS)
            if len(self._events) >= _FLOOD:
                await self._gather(_FLOOD_SECONDS)
            batch, urgent, self._urgent = self._events[:_MAX_BATCH], self._urgent, 0
            if len(batch) == len(self._events):
                self._pressing.clear()
            with progress.step("a write of events"):
                await self._write(batch)
            del self._events[: len(batch)]
            self._progressed.set()
            if not self._events:
                self._filled.clear()
            pause = self._pace.pause_after(urgent, asyncio.get_running_loop().time())
            if pause and len(self._events) < _MAX_BATCH:
                await asyncio.sleep(pause)

    async def _gather(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._pressing.wait()
