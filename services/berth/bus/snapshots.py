"""A decider's state in the log: checksummed chunks in one topic, then a record in another that lists them."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import cast

from berth.bus.chunks import CHUNK_BYTES, ChunkReader, Span, unpack_chunks, write_chunks
from berth.bus.cursor import Cursor, refuse_newer
from berth.bus.log import DamagedLogError, Entry, Log
from berth.bus.machine import Checkpoint
from berth.bus.notes import part_notes, read_notes, write_notes
from berth.bus.records import Snapshot, SnapshotChunk
from berth.bus.topics import EVENTS, commands_topic, snapshots_topic
from berth.model.records import StateRecord
from berth.model.rounds import Configured, Round

_FIRST_LOOK, _WIDER = 16, 8


async def write_snapshot(
    log: Log, records: Iterable[StateRecord], round: Round, configured: Configured, offset: int
) -> Snapshot:
    """The snapshot counts only once the record that this returns is committed."""
    public, notes = part_notes(records)
    span = await write_chunks(log, round.service, public, round.number)
    return Snapshot(
        round=await write_notes(log, round, notes),
        configured=configured,
        commands_offset=offset,
        first_chunk_offset=span.first,
        last_chunk_offset=span.last,
        checksums=span.checksums,
    )


def with_index(manifest: Snapshot, index: bytes) -> list[SnapshotChunk | Snapshot]:
    """For the snapshots topic. One read there finds every index, and older releases take only manifests."""
    places = enumerate(range(0, len(index), CHUNK_BYTES))
    round = manifest.round.number
    return [
        *(SnapshotChunk(round=round, index=n, data=index[at : at + CHUNK_BYTES]) for n, at in places),
        manifest,
    ]


async def _readable(log: Log, name: str, offset: int, end: int) -> list[Entry]:
    topic, found = snapshots_topic(name), []
    while offset < end:
        async with aclosing(Cursor(log, topic, offset)) as cursor:
            try:
                while cursor.reader.position < end:
                    await cursor.fetch_expected(end)
                offset = end
            except DamagedLogError:
                offset = cursor.reader.position + 1
            found += [entry for entry in cursor.pending if entry.offset < end]
    for entry in found:
        refuse_newer(topic, *entry)
    return found


async def list_snapshots(log: Log, name: str) -> dict[int, Snapshot]:
    """By offset, oldest first. Those that cannot be read are left out."""
    entries = await _readable(log, name, *await log.bounds(snapshots_topic(name)))
    return {offset: record for offset, record in entries if isinstance(record, Snapshot)}


async def list_with_indexes(log: Log, name: str) -> list[tuple[Snapshot, bytes]]:
    """Oldest first, each with the index of the rounds that led up to it, which may be empty."""
    found = []
    pieces: list[SnapshotChunk] = []
    for _, record in await _readable(log, name, *await log.bounds(snapshots_topic(name))):
        if isinstance(record, SnapshotChunk):
            pieces.append(record)
        elif isinstance(record, Snapshot):
            found.append((record, b"".join(it.data for it in pieces if it.round == record.round.number)))
            pieces = []
    return found


async def newest_first(log: Log, name: str) -> AsyncGenerator[Snapshot]:
    """Reads only as far back as it is asked to."""
    start, end = await log.bounds(snapshots_topic(name))
    length = _FIRST_LOOK
    while end > start:
        begin = max(start, end - length)
        for _, record in reversed(await _readable(log, name, begin, end)):
            if isinstance(record, Snapshot):
                yield record
        end, length = begin, length * _WIDER


async def newest(log: Log, name: str) -> Snapshot | None:
    async with aclosing(newest_first(log, name)) as manifests:
        return await anext(manifests, None)


async def read_chunks(log: Log, name: str, manifest: Snapshot) -> list[bytes] | None:
    """None, with a warning, if any is damaged or missing."""
    span = Span(manifest.first_chunk_offset, manifest.last_chunk_offset, manifest.checksums)
    async with aclosing(ChunkReader(log, name)) as reader:
        return await reader.read(span, manifest.round.number)


async def load(log: Log, name: str, manifest: Snapshot) -> Checkpoint | None:
    chunks = await read_chunks(log, name, manifest)
    if chunks is None:
        return None
    records = cast(list[StateRecord], await unpack_chunks(chunks, manifest.round))
    async with aclosing(ChunkReader(log, name)) as reader:
        return Checkpoint(manifest, [*records, *await read_notes(reader, manifest.round)])


async def continuable(log: Log, name: str, manifests: Iterable[Snapshot]) -> list[Snapshot]:
    """Those after which nothing has been trimmed."""
    events, own = await log.bounds(EVENTS), await log.bounds(commands_topic(name))
    return [
        manifest
        for manifest in manifests
        if manifest.round.events_offset >= events.start and manifest.commands_offset >= own.start
    ]
