"""What every client of one Kafka shares: its addresses, its login, a deadline, and how failures are told."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts

from berth.bus.kafka.login import Login
from berth.bus.location import Location
from berth.bus.log import FencedError, LogUnavailableError
from berth.model.errors import BerthError, InputError

FORMAT_HEADER = "berth-format"
# aiokafka retries most requests for ever, so each call gets a deadline from outside. It outlasts the time
# that Kafka takes to replace a silent broker, and one request on a connection that has died unnoticed.
DEADLINE_SECONDS = 25
_CLOSE_SECONDS = 2
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*\.?)(:([0-9]{1,5}))?")
_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,200}")
_DENIED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)

# It logs every retry, and at debug level whole requests. Berth reports each failure once, itself.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class DeniedError(BerthError):
    """The broker's ACLs refuse a request."""


class Endpoint:
    def __init__(self, location: Location) -> None:
        self.address = location.kafka
        servers = [server.strip() for server in location.kafka.split(",")]
        for server in servers:
            match = _ADDRESS.fullmatch(server)
            if match is None or int(match[4] or 0) > 65535:
                # What was given is not repeated: a URL may hold a password.
                raise InputError("Kafka's address must be HOST:PORT, or several of them separated by commas")
        if not _PREFIX.fullmatch(location.prefix):
            raise InputError("the topic prefix must be 1 to 200 letters, digits, '.', '_' or '-'")
        self._prefix = location.prefix
        self.servers: list[tuple[str, int]] = [(host, port) for host, port, _ in collect_hosts(servers)]
        # The brokers that the cluster last listed as alive. A new client tries them first.
        self.brokers: frozenset[tuple[str, int]] = frozenset()
        # How to close each reader and producer. A service that is cancelled while it cleans up leaves some.
        self.unclosed: set[Callable[[], Awaitable[None]]] = set()
        self.login = Login(location.security)

    def named(self, name: str) -> str:
        """A topic's, group's or transaction's name on the broker."""
        return f"{self._prefix}.{name}"

    @asynccontextmanager
    async def attempt(self, doing: str, seconds: float | None = DEADLINE_SECONDS) -> AsyncIterator[None]:
        with self.explaining(doing):
            async with asyncio.timeout(seconds):
                yield

    @contextmanager
    def explaining(self, doing: str) -> Iterator[None]:
        try:
            yield
        # A transaction whose sender has died fails with a bare AssertionError or IllegalOperation.
        except (errors.KafkaError, errors.IllegalOperation, AssertionError, OSError, EOFError) as error:
            raise self._explain(doing, error) from error

    def _explain(self, doing: str, error: BaseException) -> BerthError:
        while isinstance(error.__cause__, errors.KafkaError):
            error = error.__cause__
        if isinstance(error, errors.ProducerFenced | errors.InvalidProducerEpoch):
            return FencedError(f"cannot {doing}: another process has taken over")
        if isinstance(error, _DENIED):
            return DeniedError(
                f"Kafka at {self.address} does not allow this user to {doing} ({type(error).__name__}). "
                "docs/kafka.md lists the ACLs that each service needs"
            )
        return LogUnavailableError(f"cannot {doing} (Kafka at {self.address}): {self.cause_of(error)}")

    def cause_of(self, error: BaseException) -> str:
        """A client retries a refused login, so its caller sees only that time has run out."""
        if isinstance(error, TimeoutError):
            return self.login.refusal or "no answer in time"
        if isinstance(error, errors.KafkaConnectionError | errors.NodeNotReadyError):
            return self.login.refusal or str(next(iter(error.args), "no connection"))
        return str(error) or type(error).__name__


async def close_quietly(closing: Awaitable[Any]) -> None:
    """A client that has failed, or whose broker is gone, may fail or hang on closing too."""
    task = asyncio.ensure_future(closing)
    await asyncio.wait([task], timeout=_CLOSE_SECONDS)
    if not task.cancel():
        with suppress(asyncio.CancelledError):
            task.exception()


def raise_for(error_code: int, message: str | None = None) -> None:
    if error_code:
        raise errors.for_code(error_code)(*filter(None, [message]))
