"""Decides whose call goes to the API server next."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

from berth.kube.calls import Call, Cluster, Reply
from berth.sink.lanes import ROUTINE, WEIGHTS, Flow, Lane

SLOTS = 48
# A call unanswered for this long gives up its slot, so that a few stuck ones hold up no others.
_PATIENCE_SECONDS = 2
_MAX_UNANSWERED = 512
# When the API server, and not the rate limit, is what is slow, routine calls are only kept from starving.
_ROUTINE_COST_WHEN_SATURATED = 20
_LIMITED_MEMORY_SECONDS = 1


class Limiter(Protocol):
    async def acquire(self) -> None: ...


# Is called when its turn has come. It then owes the dispatcher one `send` or one `forfeit`, in its lane.
Ticket = Callable[[Lane], None]


class Dispatcher:
    """Weighted fair queuing. It is the limiter's only caller, since its waiters poll and overtake."""

    def __init__(self, cluster: Cluster, limiter: Limiter) -> None:
        self._cluster = cluster
        self._limiter = limiter
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[Lane, OrderedDict[Flow, OrderedDict[Ticket, None]]] = {
            lane: OrderedDict() for lane in Lane
        }
        self._flows: dict[Ticket, Flow] = {}
        self._changed = asyncio.Event()
        self._unanswered = [0] * len(Lane)
        self._holding_slots = [0] * len(Lane)
        # A turn puts the lane's next one off by 1/weight, on a clock that only turns move.
        self._due = dict.fromkeys(Lane, 0.0)
        self._clock = 0.0
        self._limited_until = 0.0
        self._noting: asyncio.Handle | None = None
        # The calls that hold a slot, oldest first, each with the time at which it gives that up.
        self._patient: dict[int, tuple[float, Lane]] = {}
        self._patience: asyncio.TimerHandle | None = None
        self._calls = 0

    def ask(self, flow: Flow, ticket: Ticket, first: bool = False) -> None:
        """A ticket that goes first passes only those of its own flow."""
        self._flows[ticket] = flow
        tickets = self._lanes[flow.lane].setdefault(flow, OrderedDict())
        tickets[ticket] = None
        if first:
            tickets.move_to_end(ticket, last=False)
        self._changed.set()

    def withdraw(self, ticket: Ticket) -> None:
        if (flow := self._flows.pop(ticket, None)) is not None:
            flows = self._lanes[flow.lane]
            del flows[flow][ticket]
            if not flows[flow]:
                del flows[flow]

    async def send(self, lane: Lane, call: Call) -> Reply:
        self._calls += 1
        self._patient[number := self._calls] = self._loop.time() + _PATIENCE_SECONDS, lane
        if self._patience is None:
            self._lose_patience()
        try:
            return await self._cluster.send(call)
        finally:
            self._holding_slots[lane] += self._patient.pop(number, None) is None
            self.forfeit(lane)

    def _lose_patience(self, now: float = 0) -> None:
        """One timer serves all calls, as one for each is a large part of a call's cost."""
        self._patience = None
        for number, (until, lane) in list(self._patient.items()):
            if until > now:
                self._patience = self._loop.call_at(until, self._lose_patience, until)
                return
            del self._patient[number]
            self._holding_slots[lane] -= 1
            self._changed.set()

    def forfeit(self, lane: Lane) -> None:
        self._unanswered[lane] -= 1
        self._holding_slots[lane] -= 1
        self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            while self._ready():
                # This runs only if the limiter makes us wait. A clock would also count a busy processor.
                self._noting = self._noting or self._loop.call_soon(self._note_limit)
                await self._limiter.acquire()
                if ready := self._ready():
                    self._give_turn(ready)
            if self._noting is not None:
                self._noting.cancel()
                self._noting = None
            self._changed.clear()

    def _note_limit(self) -> None:
        self._limited_until, self._noting = self._loop.time() + _LIMITED_MEMORY_SECONDS, None

    def _ready(self) -> list[Lane]:
        holding, unanswered = sum(self._holding_slots), sum(self._unanswered)
        if holding >= SLOTS or unanswered >= _MAX_UNANSWERED:
            return []
        # Other work never takes every slot, so however slow it is, a new bind starts at once.
        others_may = (
            holding - self._holding_slots[Lane.BINDS] < SLOTS * 2 // 3
            and unanswered - self._unanswered[Lane.BINDS] < _MAX_UNANSWERED // 2
        )
        return [lane for lane, flows in self._lanes.items() if flows and (others_may or lane is Lane.BINDS)]

    def _give_turn(self, ready: list[Lane]) -> None:
        lane = min(ready, key=lambda lane: max(self._due[lane], self._clock))
        saturated = self._loop.time() >= self._limited_until
        cost = _ROUTINE_COST_WHEN_SATURATED if saturated and lane in ROUTINE else 1
        self._clock = max(self._due[lane], self._clock)
        self._due[lane] = self._clock + cost / WEIGHTS[lane]
        flows = self._lanes[lane]
        flow = next(iter(flows))
        flows.move_to_end(flow)
        ticket = next(iter(flows[flow]))
        self.withdraw(ticket)
        self._unanswered[lane] += 1
        self._holding_slots[lane] += 1
        ticket(lane)
