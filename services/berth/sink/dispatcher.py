"""Decides whose call goes to the API server next."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from enum import IntEnum
from typing import Protocol

from berth.kube.calls import Call, Cluster, Reply

SLOTS = 48
# A call unanswered for this long gives up its slot, so that a few stuck ones hold up no others.
_PATIENCE_SECONDS = 2
_MAX_UNANSWERED = 512
# While urgent calls wait, one call in so many is a background one. Under the rate limit that share is
# generous; when the API server is what is slow, it only keeps the background from starving.
_SHARE_WHEN_LIMITED = 5
_SHARE_WHEN_SATURATED = 100
_LIMITED_MEMORY_SECONDS = 1
_NOTICEABLE_WAIT_SECONDS = 0.001


class Lane(IntEnum):
    URGENT = 0
    CONDITIONS = 1
    ASIDE = 2
    EVENTS = 3


_BACKGROUND = (Lane.CONDITIONS, Lane.ASIDE, Lane.EVENTS)


class Limiter(Protocol):
    async def acquire(self) -> None: ...


# Is called when its turn has come. It then owes the dispatcher one `send` or one `forfeit`.
Ticket = Callable[[], None]


class Dispatcher:
    """The limiter's only caller, since its waiters poll and overtake each other."""

    def __init__(self, cluster: Cluster, limiter: Limiter) -> None:
        self._cluster = cluster
        self._limiter = limiter
        self._loop = asyncio.get_running_loop()
        self._lanes: list[OrderedDict[Ticket, None]] = [OrderedDict() for _ in Lane]
        self._changed = asyncio.Event()
        self._unanswered = 0
        self._stuck = 0
        self._urgent_streak = 0
        self._rotation = 0
        self._limited_until = 0.0

    def ask(self, lane: Lane, ticket: Ticket, first: bool = False) -> None:
        self._lanes[lane][ticket] = None
        if first:
            self._lanes[lane].move_to_end(ticket, last=False)
        self._changed.set()

    def withdraw(self, ticket: Ticket) -> None:
        for lane in self._lanes:
            lane.pop(ticket, None)

    async def next_turn(self) -> None:
        """Waits for the turn of a further call by work that is already under way."""
        turn = asyncio.Event()
        self.ask(Lane.URGENT, turn.set, first=True)
        await turn.wait()

    async def send(self, call: Call) -> Reply:
        stuck = False

        def lose_patience() -> None:
            nonlocal stuck
            stuck = True
            self._stuck += 1
            self._changed.set()

        timer = self._loop.call_later(_PATIENCE_SECONDS, lose_patience)
        try:
            return await self._cluster.send(call)
        finally:
            timer.cancel()
            self._stuck -= stuck
            self.forfeit()

    def forfeit(self) -> None:
        self._unanswered -= 1
        self._changed.set()

    async def run(self) -> None:
        while True:
            while not (self._urgent_ready() or self._background_ready()):
                self._changed.clear()
                await self._changed.wait()
            before = self._loop.time()
            await self._limiter.acquire()
            if self._loop.time() - before > _NOTICEABLE_WAIT_SECONDS:
                self._limited_until = before + _LIMITED_MEMORY_SECONDS
            lane = self._choose()
            if lane is not None:
                self._unanswered += 1
                ticket, _ = self._lanes[lane].popitem(last=False)
                ticket()

    def _urgent_ready(self) -> bool:
        free = self._unanswered - self._stuck < SLOTS and self._unanswered < _MAX_UNANSWERED
        return free and bool(self._lanes[Lane.URGENT])

    def _background_ready(self) -> bool:
        # Background work alone never takes every slot, so a new bind starts at once.
        free = self._unanswered - self._stuck < SLOTS * 2 // 3 and self._unanswered < _MAX_UNANSWERED // 2
        return free and any(self._lanes[lane] for lane in _BACKGROUND)

    def _choose(self) -> Lane | None:
        if not self._urgent_ready():
            return self._next_background() if self._background_ready() else None
        share = _SHARE_WHEN_LIMITED if self._loop.time() < self._limited_until else _SHARE_WHEN_SATURATED
        self._urgent_streak += 1
        if self._urgent_streak >= share and self._unanswered < _MAX_UNANSWERED // 2:
            self._urgent_streak = 0
            return self._next_background() or Lane.URGENT
        return Lane.URGENT

    def _next_background(self) -> Lane | None:
        for _ in _BACKGROUND:
            self._rotation += 1
            lane = _BACKGROUND[self._rotation % len(_BACKGROUND)]
            if self._lanes[lane]:
                return lane
        return None
