"""Batches a producer's events on their way to the log."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from berth.model.events import Event

_MAX_BATCH = 2000


class Outbox:
    """An event after a quiet spell goes at once. Under load, writes are `interval_seconds` apart."""

    def __init__(self, write: Callable[[Sequence[Event]], Awaitable[None]], interval_seconds: float) -> None:
        self._write = write
        self._interval_seconds = interval_seconds
        self._events: list[Event] = []
        self._filled = asyncio.Event()
        self._progressed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._events)

    def put(self, event: Event) -> None:
        self._events.append(event)
        self._filled.set()

    async def drain(self, down_to: int = 2 * _MAX_BATCH) -> None:
        """Waits until no more than so many events are unwritten. A producer calls it to stay bounded."""
        while len(self._events) > down_to:
            self._progressed.clear()
            await self._progressed.wait()

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            batch = self._events[:_MAX_BATCH]
            await self._write(batch)
            del self._events[: len(batch)]
            self._progressed.set()
            if not self._events:
                self._filled.clear()
            if len(self._events) < _MAX_BATCH:
                await asyncio.sleep(self._interval_seconds)
