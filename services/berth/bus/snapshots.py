"""A decider's state in the log: checksummed chunks in one topic, then a record in another that lists them."""

import asyncio
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from typing import cast

import structlog

from berth.bus.codec import decode, encode
from berth.bus.cursor import Cursor, refuse_newer
from berth.bus.frames import pack, unpack
from berth.bus.log import DamagedLogError, Log
from berth.bus.machine import Checkpoint
from berth.bus.records import Encodable, Snapshot, SnapshotChunk
from berth.bus.topics import EVENTS, chunks_topic, commands_topic, snapshots_topic
from berth.model.errors import InputError
from berth.model.records import StateRecord
from berth.model.rounds import Configured, Round

# Before compression. Encoding this much takes about as long as a busy round, which may be waiting.
CHUNK_BYTES = 256 * 1024


def _chunks(records: Iterable[StateRecord]) -> Iterator[bytes]:
    values: list[bytes] = []
    size = 0
    for record in records:
        values.append(encode(record))
        size += len(values[-1])
        if size >= CHUNK_BYTES:
            yield zlib.compress(pack(values), 1)
            values, size = [], 0
    yield zlib.compress(pack(values), 1)


async def write_chunks(
    log: Log, name: str, records: Iterable[StateRecord], round: Round, configured: Configured, offset: int
) -> Snapshot:
    """The snapshot counts only once the record that this returns is committed."""
    offsets, checksums = [], []
    for index, data in enumerate(_chunks(records)):
        chunk = SnapshotChunk(round=round.number, index=index, data=data)
        offsets.append(await log.append(chunks_topic(name), [chunk]))
        checksums.append(hashlib.sha256(data).hexdigest())
        await asyncio.sleep(0)
    return Snapshot(
        round=round,
        configured=configured,
        commands_offset=offset,
        first_chunk_offset=offsets[0],
        last_chunk_offset=offsets[-1],
        checksums=tuple(checksums),
    )


async def list_snapshots(log: Log, name: str) -> dict[int, Snapshot]:
    """By offset, oldest first. Those that cannot be read are left out."""
    topic = snapshots_topic(name)
    offset, end = await log.bounds(topic)
    found = {}
    while offset < end:
        async with aclosing(Cursor(log, topic, offset)) as cursor:
            try:
                while cursor.reader.position < end:
                    await cursor.fetch_expected(end)
                offset = end
            except DamagedLogError:
                offset = cursor.reader.position + 1
            for entry in cursor.pending:
                refuse_newer(topic, *entry)
                if isinstance(entry.record, Snapshot):
                    found[entry.offset] = entry.record
    return found


async def read_chunks(log: Log, name: str, manifest: Snapshot) -> list[bytes] | None:
    """None, with a warning, if any is damaged or missing."""
    try:
        async with aclosing(Cursor(log, chunks_topic(name), manifest.first_chunk_offset)) as cursor:
            entries = await cursor.take_before(manifest.last_chunk_offset + 1)
        # A deposed leader may have written chunks in between, so they are picked by checksum.
        chunks = [record.data for _, record in entries if isinstance(record, SnapshotChunk)]
        by_checksum = {hashlib.sha256(data).hexdigest(): data for data in chunks}
        return [by_checksum[checksum] for checksum in manifest.checksums]
    except (DamagedLogError, KeyError):
        structlog.get_logger().warning(
            "passing over a damaged snapshot", of=name, round=manifest.round.number
        )
        return None


async def load(log: Log, name: str, manifest: Snapshot) -> Checkpoint | None:
    chunks = await read_chunks(log, name, manifest)
    if chunks is None:
        return None
    records: list[Encodable] = []
    try:
        for data in chunks:
            records += map(decode, unpack(zlib.decompress(data)))
            await asyncio.sleep(0)
    except InputError as error:
        # The checksums hold, so these are the very bytes that were written.
        raise InputError(
            f"the snapshot of {name} was written by Berth {manifest.round.version}, "
            f"and this version cannot read it ({error}). Upgrade it"
        ) from None
    return Checkpoint(manifest, cast(list[StateRecord], records))


async def continuable(log: Log, name: str, manifests: Iterable[Snapshot]) -> list[Snapshot]:
    """Those after which nothing has been trimmed."""
    events, own = await log.bounds(EVENTS), await log.bounds(commands_topic(name))
    return [
        manifest
        for manifest in manifests
        if manifest.round.events_offset >= events.start and manifest.commands_offset >= own.start
    ]
