"""A decider's state in the log: checksummed chunks in one topic, then a record in another that lists them."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import cast

from berth.bus.chunks import ChunkReader, Span, unpack_chunks, write_chunks
from berth.bus.cursor import Cursor, refuse_newer
from berth.bus.log import DamagedLogError, Log
from berth.bus.machine import Checkpoint
from berth.bus.notes import part_notes, read_notes, write_notes
from berth.bus.records import Snapshot
from berth.bus.topics import EVENTS, commands_topic, snapshots_topic
from berth.model.records import StateRecord
from berth.model.rounds import Configured, Round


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
