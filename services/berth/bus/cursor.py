"""Takes records from a topic up to an offset, whatever pages the log hands out."""

from collections import deque
from collections.abc import AsyncIterator
from typing import TypeGuard

from berth.bus.codec import HEADER_BYTES, MARKER
from berth.bus.log import DamagedLogError, Entry, Log, NewerFormatError
from berth.bus.records import Logged, Unreadable
from berth.bus.schemas import schema_index
from berth.bus.topics import EVENTS


def may_be_newer(record: Logged) -> TypeGuard[Unreadable]:
    """Every release frames its records alike, and reads a schema that it knows. All else is rubbish."""
    if not isinstance(record, Unreadable) or record.format <= schema_index().format:
        return False
    framed = len(record.data) >= HEADER_BYTES and record.data.startswith(MARKER)
    return framed and record.data[len(MARKER) : HEADER_BYTES] not in schema_index().files


def refuse_newer(topic: str, offset: int, record: Logged) -> None:
    if may_be_newer(record):
        way_out = ", or set such events aside with `berth log skip`" if topic == EVENTS else ""
        raise NewerFormatError(
            f"the record at offset {offset} of {topic} was written by a newer Berth, in format "
            f"{record.format}, and this version reads up to format {schema_index().format}. "
            f"Upgrade it{way_out}"
        )


def out_of_place(topic: str, offset: int, record: Logged, expected: str) -> DamagedLogError:
    refuse_newer(topic, offset, record)
    found = record.cause if isinstance(record, Unreadable) else f"it is a {type(record).__name__}"
    return DamagedLogError(f"offset {offset} of {topic} should hold {expected}: {found}")


class Cursor:
    def __init__(self, log: Log, topic: str, offset: int) -> None:
        self.topic = topic
        self.reader = log.reader(topic, offset)
        self.pending: deque[Entry] = deque()

    async def fetch(self, wait_seconds: float = 0) -> bool:
        entries = await self.reader.read(wait_seconds)
        self.pending.extend(entries)
        return bool(entries)

    async def fetch_expected(self, offset: int) -> None:
        """Fetches once on the way to an offset that is known to have been written."""
        self.reader.end = max(self.reader.end, offset)
        await self.fetch()

    async def take_before(self, offset: int) -> list[Entry]:
        while self.reader.position < offset:
            await self.fetch_expected(offset)
        pending, taken = self.pending, []
        while pending and pending[0][0] < offset:
            taken.append(pending.popleft())
        return taken

    async def pages_before(self, offset: int) -> AsyncIterator[list[Entry]]:
        while self.reader.position < offset:
            await self.fetch_expected(offset)
            yield await self.take_before(min(offset, self.reader.position))

    async def aclose(self) -> None:
        await self.reader.close()
