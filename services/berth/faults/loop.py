"""An event loop on a virtual clock. Each process has its own, so one that is not run is paused."""

import asyncio
import math
import selectors
from collections.abc import Callable

_ROUNDING_MS = 1e-6


class _NeverWaits(selectors.SelectSelector):
    def __init__(self, would_wait: Callable[[float | None], None]) -> None:
        super().__init__()
        self._would_wait = would_wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None or 1000 * timeout > _ROUNDING_MS:
            self._would_wait(timeout)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """`run_forever` returns as soon as the loop would have to wait."""

    def __init__(self, now_ms: Callable[[], int]) -> None:
        self._now_ms = now_ms
        # When its next timer is due, as of the last run.
        self.due_ms: int | None = None
        super().__init__(_NeverWaits(self._rest))

    def time(self) -> float:
        return self._now_ms() / 1000

    def _rest(self, seconds: float | None) -> None:
        self.due_ms = None if seconds is None else self._now_ms() + math.ceil(1000 * seconds - _ROUNDING_MS)
        self.stop()
