"""Many records as a few checksummed chunks in a decider's chunks topic, for snapshots and notes."""

import asyncio
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import structlog

from berth.bus.codec import HEADER_BYTES, decode, decode_tombstones, encode, tombstone_header
from berth.bus.cursor import Cursor
from berth.bus.frames import pack, unpack
from berth.bus.log import DamagedLogError, Log, NewerFormatError
from berth.bus.records import Encodable, SnapshotChunk
from berth.bus.topics import chunks_topic
from berth.model.errors import InputError
from berth.model.records import StateRecord
from berth.model.rounds import Round
from berth.model.state import Tombstone
from berth.state.pods import MAX_TOMBSTONES

# Before compression. Encoding this much takes about as long as a busy round, which may be waiting.
CHUNK_BYTES = 256 * 1024
# A reader that is further behind starts afresh, rather than read through whole snapshots.
_NEAR_OFFSETS = 100
# A small cluster's state is mostly tombstones, and each is in many snapshots.
_encode_tombstone = lru_cache(maxsize=2 * MAX_TOMBSTONES)(encode)


class Span(NamedTuple):
    first: int
    last: int
    checksums: tuple[str, ...]


def _compressed(records: Iterable[StateRecord]) -> Iterator[bytes]:
    values: list[bytes] = []
    size = 0
    for record in records:
        values.append(_encode_tombstone(record) if type(record) is Tombstone else encode(record))
        size += len(values[-1])
        if size >= CHUNK_BYTES:
            yield zlib.compress(pack(values), 1)
            values, size = [], 0
    yield zlib.compress(pack(values), 1)


async def write_chunks(log: Log, name: str, records: Iterable[StateRecord], round: int) -> Span:
    offsets, checksums = [], []
    for index, data in enumerate(_compressed(records)):
        chunk = SnapshotChunk(round=round, index=index, data=data)
        offsets.append(await log.append(chunks_topic(name), [chunk]))
        checksums.append(hashlib.sha256(data).hexdigest())
        await asyncio.sleep(0)
    return Span(offsets[0], offsets[-1], tuple(checksums))


class ChunkReader:
    """Keeps its connection while spans follow one another."""

    def __init__(self, log: Log, name: str) -> None:
        self._log = log
        self._name = name
        self._cursor: Cursor | None = None
        self._next = 0

    async def read(self, span: Span, round: int) -> list[bytes] | None:
        """None, with a warning, if any chunk is damaged or missing."""
        if self._cursor is None or not 0 <= span.first - self._next < _NEAR_OFFSETS:
            await self.aclose()
            self._cursor = Cursor(self._log, chunks_topic(self._name), span.first)
        self._next = span.last + 1
        try:
            entries = await self._cursor.take_before(self._next)
            # Others' chunks may lie in between, so they are picked by checksum.
            chunks = [record.data for _, record in entries if isinstance(record, SnapshotChunk)]
            by_checksum = {hashlib.sha256(data).hexdigest(): data for data in chunks}
            return [by_checksum[checksum] for checksum in span.checksums]
        except (DamagedLogError, KeyError):
            structlog.get_logger().warning("passing over damaged chunks", of=self._name, round=round)
            await self.aclose()
            return None

    async def aclose(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            await cursor.aclose()


async def unpack_chunks(chunks: Iterable[bytes], round: Round, *, lenient: bool = False) -> list[Encodable]:
    """`lenient` leaves out the records of a newer release, where otherwise they are refused."""
    records: list[Encodable] = []
    tombstone = tombstone_header()
    for data in chunks:
        for header, run in groupby(unpack(zlib.decompress(data)), lambda value: value[:HEADER_BYTES]):
            values = list(run)
            records += decode_tombstones(values) if header == tombstone else _decoded(values, round, lenient)
        await asyncio.sleep(0)
    return records


def _decoded(values: Iterable[bytes], round: Round, lenient: bool) -> Iterator[Encodable]:
    for value in values:
        try:
            yield decode(value)
        except InputError as error:
            # The checksums hold, so these are the very bytes that were written.
            if not lenient:
                raise NewerFormatError(
                    f"the snapshot of {round.service} was written by Berth {round.version}, "
                    f"and this version cannot read it ({error}). Upgrade it"
                ) from None
