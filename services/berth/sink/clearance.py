"""Keeps commands that were decided before a restore of etcd from being applied after it.

A restore takes the API server away. So a sink that has lost it, or has only just started, asks the source
through the log whether the cluster is still the one that it has published. The source answers after it has
published whatever it found, and the events up to that answer show which decisions were overtaken.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from math import inf

from berth.bus.cursor import Cursor
from berth.bus.log import GapError, Log
from berth.bus.topics import EVENTS
from berth.hosting.racing import first_of
from berth.kube.calls import PODS, Call, Cluster, Reply
from berth.model import markers
from berth.model.commands import Bind, Command, Evict, ScaleGroup
from berth.model.rounds import Round
from berth.sink.hindsight import Hindsight
from berth.sink.replies import is_outage

# How long the source may leave a question unanswered while the API server answers the sink.
PATIENCE_SECONDS = 30
# No restore is done in this time, so an answer so prompt also covers the calls that failed meanwhile.
_PROMPT_SECONDS = 2
# How many events before a decision are read: at first, and if pods have been listed since.
_GLANCE = 200
_LOOK_BACK = 20_000
_PROBE_SECONDS = 0.5
_IDLE_PROBE_SECONDS = 1
_READ_SECONDS = 5
# Any name will do, as even its absence is read from etcd.
_PROBE = Call("get", PODS, "default", "berth-probe")


def needs_clearance(command: Command) -> bool:
    """Whether it could harm a pod that has come back."""
    return isinstance(command, Bind | Evict) or (isinstance(command, ScaleGroup) and bool(command.remove))


class Clearance:
    """A command's `basis` is the events offset up to which its decider had read."""

    def __init__(self, log: Log, cluster: Cluster, gave_up: Callable[[], None]) -> None:
        self._log = log
        self._cluster = cluster
        self._gave_up = gave_up
        self._loop = asyncio.get_running_loop()
        self._went_back_at = -1
        # The oldest basis that has been looked into since the API server was last lost.
        self._cleared_from = inf
        self._lost_at = self._answered_at = -inf
        self._deadline = inf
        self._waiting: list[tuple[int, Callable[[], None]]] = []
        self._wanted = asyncio.Event()

    def _doubt(self) -> None:
        self._cleared_from, self._lost_at = inf, self._loop.time()

    def note(self, reply: Reply) -> None:
        if is_outage(reply):
            self._doubt()
        else:
            self._answered_at = self._loop.time()

    async def keep_probing(self) -> None:
        """Notices an outage while there is nothing to send, and one in which calls hang and do not fail."""
        while True:
            await asyncio.sleep(_IDLE_PROBE_SECONDS)
            await first_of(self._probe(), self._doubt_silence())

    async def _probe(self) -> None:
        self.note(await self._cluster.send(_PROBE))

    async def _doubt_silence(self) -> None:
        while True:
            since = self._loop.time()
            await asyncio.sleep(_PROMPT_SECONDS)
            # A server that is only slow must not void every answer of the source.
            if self._answered_at < since and not self._waiting:
                self._doubt()

    def overtaken(self, basis: int) -> bool:
        return basis <= self._went_back_at

    def cleared(self, basis: int) -> bool:
        return basis >= self._cleared_from

    def wait(self, basis: int, resume: Callable[[], None]) -> None:
        self._waiting.append((basis, resume))
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            # A trim may take the events from under the reader.
            with suppress(GapError):
                oldest = min(basis for basis, _ in self._waiting)
                known_at = await self._look_into(oldest)
                if self._lost_at < known_at + _PROMPT_SECONDS:
                    self._cleared_from = oldest
                waiting, self._waiting = self._waiting, []
                self._wanted.clear()
                for _, resume in waiting:
                    resume()

    async def _look_into(self, basis: int) -> float:
        """Returns the time that its findings date from."""
        seen, position = await self._review(basis - _GLANCE)
        if seen.epoch is None:
            seen, position = await self._review(basis - _LOOK_BACK)
        if seen.epoch is not None and markers.vouches(seen.epoch):
            while is_outage(await self._cluster.send(_PROBE)):
                await asyncio.sleep(_PROBE_SECONDS)
            self._deadline = self._loop.time() + PATIENCE_SECONDS
            await first_of(self._ask(seen, position), self._run_out_of_patience())
        known_at = self._loop.time()
        if seen.listed_at >= basis > seen.went_back_at:
            # A source that was down cannot mark a restore. Only its list shows it, against older events.
            seen, _ = await self._review(basis - _LOOK_BACK)
        self._went_back_at = max(self._went_back_at, seen.went_back_at)
        return known_at

    async def _review(self, start: int) -> tuple[Hindsight, int]:
        seen, bounds = Hindsight(), await self._log.bounds(EVENTS)
        async with aclosing(Cursor(self._log, EVENTS, min(max(start, bounds.start), bounds.end))) as cursor:
            async for page in cursor.pages_before(bounds.end):
                for offset, record in page:
                    seen.take(offset, record)
        return seen, bounds.end

    async def _ask(self, seen: Hindsight, position: int) -> None:
        """Returns when the source has answered, or one that does not answer has taken its place."""
        reader = self._log.reader(EVENTS, position)
        try:
            while markers.vouches(seen.epoch or 0):
                asked_at = self._loop.time()
                asked = await self._log.append(EVENTS, [markers.question()])
                answered = False
                # A source reads only what follows its claim.
                while not answered and seen.claimed_at < asked:
                    for offset, record in await reader.read(_READ_SECONDS):
                        seen.take(offset, record)
                        answered |= record == markers.answer(asked)
                        if seen.listing and seen.heard_at == offset:
                            self._deadline = self._loop.time() + PATIENCE_SECONDS
                if answered and (self._lost_at < asked_at or self._loop.time() < asked_at + _PROMPT_SECONDS):
                    return
        finally:
            await reader.close()

    async def _run_out_of_patience(self) -> None:
        while self._loop.time() < self._deadline:
            await asyncio.sleep(_PROBE_SECONDS)
            if is_outage(await self._cluster.send(_PROBE)):
                self._doubt()
                self._deadline = self._loop.time() + PATIENCE_SECONDS
        self._gave_up()


async def basis_at(log: Log, topic: str, offset: int) -> int | None:
    """That of the round that a saved offset cuts into, unless its Round has been trimmed."""
    first, span = (await log.bounds(topic)).start, _GLANCE
    while offset > first:
        start = max(first, offset - span)
        async with aclosing(Cursor(log, topic, start)) as cursor:
            bases = [
                record.events_offset
                async for page in cursor.pages_before(offset)
                for _, record in page
                if isinstance(record, Round)
            ]
        if bases:
            return bases[-1]
        offset, span = start, 2 * span
    return None
