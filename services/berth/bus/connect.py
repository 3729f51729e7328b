"""Says where a log is, and opens it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.bus.log import Log

SASL_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")


@dataclass(frozen=True)
class Security:
    """How to reach a broker. Naming any file turns TLS on, and naming a user turns SASL on."""

    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    sasl_mechanism: str = SASL_MECHANISMS[0]
    username: str | None = None
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Location:
    """A directory, or else Kafka's bootstrap addresses, separated by commas."""

    directory: Path | None = None
    kafka: str = ""
    prefix: str = "berth"
    security: Security = Security()

    def __str__(self) -> str:
        return (
            str(self.directory) if self.directory else f"Kafka at {self.kafka} under the prefix {self.prefix}"
        )


@asynccontextmanager
async def open_log(location: Location, *, writes: bool = False) -> AsyncIterator["Log"]:
    """Without `writes` it creates nothing and joins no group. Only the client that is needed is loaded."""
    if location.directory is not None:
        from berth.bus.files import FileStore
        from berth.bus.local import LocalLog

        with closing(FileStore(location.directory, writable=writes)) as store:
            yield LocalLog(store)
        return
    from berth.bus.kafka.log import KafkaLog

    log = KafkaLog(location, writes=writes)
    try:
        await log.open()
        yield log
    finally:
        await log.close()
