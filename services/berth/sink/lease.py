"""Keeps a sink that has been replaced, but does not know it yet, from writing."""

import asyncio

from berth.bus.log import Log
from berth.bus.topics import EVENTS
from berth.kube.calls import NOT_SENT, Call, Cluster, Reply
from berth.model.errors import UnavailableError

# The log keeps numbers for services, as offsets. The one under this name is the current sink's term.
REGISTER = "sink-term"
LEASE_SECONDS = 6
_RENEW_SECONDS = 2


class Lease:
    """A `Cluster` that sends nothing unless the log has just said that no later sink has started.

    Kafka's fencing does not reach HTTP calls, and a paused process learns of a new leader only some time
    after it wakes. The loop's clock runs on through a pause, so the lease has lapsed by then.
    """

    def __init__(self, log: Log, cluster: Cluster, term: int) -> None:
        self._log = log
        self._cluster = cluster
        self._term = term
        self._loop = asyncio.get_running_loop()
        self._until = self._taken_at = 0.0
        self._renewed = asyncio.Event()

    async def take(self) -> bool:
        """Returns whether there has been a sink before."""
        before = await self._log.load_offsets(REGISTER)
        asked = self._loop.time()
        await self._log.save_offsets(REGISTER, {EVENTS: self._term})
        self._until, self._taken_at = asked + LEASE_SECONDS, self._loop.time()
        return EVENTS in before

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            await self.renew()

    async def renew(self) -> None:
        asked = self._loop.time()
        term = (await self._log.load_offsets(REGISTER)).get(EVENTS)
        if term is None:
            # Kafka forgets an offset a week after it was saved.
            await self._log.save_offsets(REGISTER, {EVENTS: self._term})
        elif term != self._term:
            raise UnavailableError("another sink has taken over")
        self._until = asked + LEASE_SECONDS
        self._renewed.set()

    @property
    def overlaps(self) -> bool:
        """Whether an earlier sink's lease may not have lapsed yet."""
        return self._loop.time() < self._taken_at + LEASE_SECONDS

    async def held(self) -> None:
        while self._loop.time() >= self._until:
            self._renewed.clear()
            await self._renewed.wait()

    async def send(self, call: Call) -> Reply:
        if self._loop.time() >= self._until:
            return Reply(NOT_SENT, b"the sink is not sure that it still leads")
        return await self._cluster.send(call)
