"""Elects one process of a service, through a consumer group that is assigned no partitions.

This gives liveness only: a paused leader does not know that it has been replaced. Fencing gives safety.
The group's heartbeats have a thread of their own, so a long round or restore cannot starve them.
That thread leaves the group for as long as its service is stuck.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from threading import Thread
from typing import Any

from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from berth.bus import progress
from berth.bus.kafka.client import REQUEST_MS, make_consumer, stop_consumer
from berth.bus.kafka.endpoint import Endpoint, close_quietly
from berth.bus.log import Term
from berth.bus.topics import EVENTS

# The first that the broker allows is used. By default it allows nothing under 6 s.
_SESSION_TIMEOUTS_MS = (3000, 6000, 12_000, 30_000)
_HEARTBEAT_MS = 1000
_POLL_MS = 10_000
_WATCH_SECONDS = 0.5
_FOR_EVER_MS = 2**31 - 1


class Ballot:
    """An assignor that names one member, and keeps to it for as long as it stays in the group.

    A member that was dropped comes back under a new id, so its old claim counts for nothing.
    """

    name = "berth-leader"

    def __init__(self, on_result: Callable[[bytes], None]) -> None:
        self._on_result = on_result
        self._leading_as = b""

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), self._leading_as)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        sitting = (member for member, claim in members.items() if claim.user_data == member.encode())
        leader = next(sitting, min(members))
        return {
            member: ConsumerProtocolMemberAssignment(0, [], member.encode() if member == leader else b"")
            for member in members
        }

    def on_assignment(self, assignment: Any) -> None:
        self._leading_as = assignment.user_data or b""
        self._on_result(self._leading_as)


class _Candidacy:
    """Lives on the service's loop. Only `_stand` and what it calls run on the election's thread."""

    def __init__(self, endpoint: Endpoint, name: str, on_standby: Callable[[], None]) -> None:
        self._endpoint = endpoint
        self._on_standby = on_standby
        self._group = endpoint.named(name)
        self._progress = progress.current()
        self._home = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop()
        self._leaving = asyncio.Event()
        self._leading_as = b""
        self._failure: Exception | None = None
        self._settled, self._over, self._left = asyncio.Event(), asyncio.Event(), asyncio.Event()
        Thread(target=self._stand, name=f"election-{name}", daemon=True).start()

    async def elected(self) -> None:
        await self._settled.wait()
        if self._failure is not None:
            raise self._failure

    async def ended(self) -> None:
        await self._over.wait()
        if self._failure is not None:
            raise self._failure

    async def leave(self) -> None:
        with suppress(RuntimeError):  # The loop has already closed.
            self._loop.call_soon_threadsafe(self._leaving.set)
        await close_quietly(self._left.wait())

    def _hear(self, leading_as: bytes) -> None:
        if self._leading_as and leading_as != self._leading_as:
            self._over.set()
        elif leading_as:
            self._leading_as = leading_as
            self._settled.set()
        else:
            self._on_standby()

    def _finish(self, failure: Exception | None) -> None:
        self._failure = failure
        for event in (self._settled, self._over, self._left):
            event.set()

    def _tell(self, listener: Callable[..., None], news: object) -> None:
        with suppress(RuntimeError):  # The service's loop has closed, so nobody is listening.
            self._home.call_soon_threadsafe(listener, news)

    def _stand(self) -> None:
        failure = None
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._belong_until_leaving())
        except Exception as error:
            failure = error
        self._tell(self._finish, failure)

    async def _belong_until_leaving(self) -> None:
        while not self._leaving.is_set():
            membership = asyncio.create_task(self._belong())
            while not (self._progress.stall() or membership.done() or self._leaving.is_set()):
                await self._rest()
            membership.cancel()
            with suppress(asyncio.CancelledError):
                await membership
            # The term ends only with the next ballot, so a round that was merely slow can still commit.
            while self._progress.stall() and not self._leaving.is_set():
                await self._rest()

    async def _rest(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_SECONDS):
                await self._leaving.wait()

    async def _belong(self) -> None:
        async with self._endpoint.attempt(f"join the group {self._group}", None):
            for session_timeout_ms in _SESSION_TIMEOUTS_MS:
                try:
                    await self._join(session_timeout_ms)
                except errors.KafkaError as error:
                    refused = errors.InvalidSessionTimeoutError.__name__ in repr(error)
                    if not refused or session_timeout_ms == _SESSION_TIMEOUTS_MS[-1]:
                        raise

    async def _join(self, session_timeout_ms: int) -> None:
        consumer = make_consumer(
            self._endpoint,
            self._endpoint.named(EVENTS),
            # A new coordinator allows each member one session in which to find it.
            metadata_max_age_ms=_HEARTBEAT_MS,
            # A request to join is answered only when the others have joined too.
            request_timeout_ms=max(REQUEST_MS, 2 * session_timeout_ms),
            group_id=self._group,
            partition_assignment_strategy=[Ballot(lambda result: self._tell(self._hear, result))],
            enable_auto_commit=False,
            session_timeout_ms=session_timeout_ms,
            rebalance_timeout_ms=session_timeout_ms,
            heartbeat_interval_ms=_HEARTBEAT_MS,
            max_poll_interval_ms=_FOR_EVER_MS,
            consumer_timeout_ms=_POLL_MS,
        )
        try:
            await consumer.start()
            while True:
                # Nothing is assigned. Polling is how the group's failures come out.
                await consumer.getmany(timeout_ms=_POLL_MS)
        finally:
            await stop_consumer(consumer)


@asynccontextmanager
async def leadership(endpoint: Endpoint, name: str, on_standby: Callable[[], None]) -> AsyncIterator[Term]:
    candidacy = _Candidacy(endpoint, name, on_standby)
    try:
        await candidacy.elected()
        yield candidacy
    finally:
        await candidacy.leave()
