"""Opens a log."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

from berth.bus.location import Location, Security

if TYPE_CHECKING:
    from berth.bus.log import Log

__all__ = ["Location", "Security", "open_log"]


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
