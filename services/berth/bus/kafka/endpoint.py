"""What every client of one broker shares: its settings, a deadline, and how failures are told."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import errors
from aiokafka.helpers import create_ssl_context

from berth.bus.connect import Location, Security
from berth.bus.log import FencedError, LogUnavailableError
from berth.model.errors import BerthError, InputError

FORMAT_HEADER = "berth-format"
# aiokafka retries most requests for ever, so each call gets a deadline from outside.
DEADLINE_SECONDS = 20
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
        self.servers = [server.strip() for server in location.kafka.split(",")]
        for server in self.servers:
            match = _ADDRESS.fullmatch(server)
            if match is None or int(match[4] or 0) > 65535:
                # What was given is not repeated: a URL may hold a password.
                raise InputError("Kafka's address must be HOST:PORT, or several of them separated by commas")
        if not _PREFIX.fullmatch(location.prefix):
            raise InputError("the topic prefix must be 1 to 200 letters, digits, '.', '_' or '-'")
        self._prefix = location.prefix
        self.security = _security_options(location.security)

    @property
    def options(self) -> dict[str, Any]:
        return {"bootstrap_servers": self.servers, "client_id": "berth", **self.security}

    def named(self, name: str) -> str:
        """A topic's, group's or transaction's name on the broker."""
        return f"{self._prefix}.{name}"

    @asynccontextmanager
    async def attempt(self, doing: str, seconds: float | None = DEADLINE_SECONDS) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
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
        cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        if isinstance(error, errors.KafkaConnectionError):
            cause = "no connection"
        return LogUnavailableError(f"cannot {doing} (Kafka at {self.address}): {cause}")


def _security_options(security: Security) -> dict[str, Any]:
    tls = security.tls or security.ca_file or security.cert_file
    protocol = "SSL" if tls else "PLAINTEXT"
    options: dict[str, Any] = {"security_protocol": protocol}
    if tls:
        try:
            options["ssl_context"] = create_ssl_context(
                cafile=security.ca_file, certfile=security.cert_file, keyfile=security.key_file
            )
        except (OSError, ssl.SSLError) as error:
            files = ", ".join(filter(None, (security.ca_file, security.cert_file, security.key_file)))
            raise InputError(f"cannot load Kafka's TLS files ({files}): {error}") from None
    if security.username is not None:
        if security.password is None:
            raise InputError(
                "a Kafka user needs a password: set BERTH_KAFKA_PASSWORD or --kafka-password-file"
            )
        options |= {
            "security_protocol": f"SASL_{protocol}",
            "sasl_mechanism": security.sasl_mechanism,
            "sasl_plain_username": security.username,
            "sasl_plain_password": security.password,
        }
    return options


async def close_quietly(closing: Awaitable[Any]) -> None:
    """A client that has failed, or whose broker is gone, may fail or hang on closing too."""
    task = asyncio.ensure_future(closing)
    await asyncio.wait([task], timeout=_CLOSE_SECONDS)
    if not task.cancel():
        with suppress(asyncio.CancelledError):
            task.exception()


def hang_up(client: Any) -> None:
    """Closing TLS politely waits for the broker, which is silent while it holds a fetch open."""
    for connection in client._conns.values():
        if connection.connected():
            connection._writer.transport.abort()


def raise_for(error_code: int) -> None:
    if error_code:
        raise errors.for_code(error_code)()
