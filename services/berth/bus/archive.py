"""Moves a whole log through one Avro container file.

Such a file has no footer, and one that is cut between blocks looks whole. So the last record counts the rest.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from itertools import groupby, islice
from typing import IO, Any

import fastavro
from fastavro.write import Writer
from msgspec.structs import replace

from berth.bus.codec import format_of
from berth.bus.convert import struct_from_datum, struct_to_datum
from berth.bus.cursor import Cursor, refuse_newer
from berth.bus.log import Bounds, Entry, Log, NewerFormatError, OnProgress, epoch_of
from berth.bus.notes import notes_span, pointing_at
from berth.bus.records import Barrier, DeadLetter, Logged, Snapshot
from berth.bus.schemagen import fingerprint_of, schema_of
from berth.bus.schemas import schema_index
from berth.bus.topics import EVENTS, SINK, TOPICS, chunks_topic, commands_topic
from berth.model.base import EMPTY, Frozen, Map
from berth.model.errors import InputError
from berth.model.events import ProducerClaimed
from berth.model.rounds import SCHEDULER, Round

FORMAT_KEY = "berth.format"
_PAGE_RECORDS = 500


class ExportEnd(Frozen, frozen=True, kw_only=True):
    """The last record of an export. A file without it was cut short."""

    records: int
    """How many records come before it."""
    starts: Map[int]
    """Each topic's first offset, which is above 0 if it had been trimmed."""
    sink_offsets: Map[int] = EMPTY
    """How far the sink had come, so that it does not apply old commands again."""


class Exported(Frozen, frozen=True, kw_only=True):
    """One record of a Berth log."""

    topic: str
    """Its topic, without the prefix."""
    offset: int
    """Its offset there."""
    record: Logged | ExportEnd
    """The record."""


async def export_log(log: Log, file: IO[bytes], progress: OnProgress) -> int:
    sink_offsets = Map(await log.load_offsets(SINK))
    # Topics refer only to those listed before them, so ends taken from the last agree even on a live log.
    bounds = {topic: await log.bounds(topic) for topic in reversed(TOPICS)}
    # An older release can import the file, unless it holds a record that needs a newer one.
    newest = 1
    async for _, page in _pages(log, bounds):
        newest = max([newest, *(format_of(entry.record) for entry in page)])
        progress(len(page))
    metadata = {FORMAT_KEY: str(min(newest, schema_index().format))}
    writer = Writer(file, fastavro.parse_schema(schema_of(Exported)), codec="deflate", metadata=metadata)
    to_datum, count = struct_to_datum(Exported), 0
    async for topic, page in _pages(log, bounds):
        for offset, record in page:
            # An event is kept as its bytes. Any other record may name offsets, which an import must move.
            if topic != EVENTS:
                refuse_newer(topic, offset, record)
            writer.write(to_datum(Exported(topic=topic, offset=offset, record=record)))
        count += len(page)
        progress(len(page))
    starts = Map({topic: bounds[topic].start for topic in TOPICS})
    end = ExportEnd(records=count, starts=starts, sink_offsets=sink_offsets)
    writer.write(to_datum(Exported(topic="", offset=0, record=end)))
    writer.flush()
    return count


async def _pages(log: Log, bounds: dict[str, Bounds]) -> AsyncIterator[tuple[str, list[Entry]]]:
    for topic in TOPICS:
        async with aclosing(Cursor(log, topic, bounds[topic].start)) as cursor:
            async for page in cursor.pages_before(bounds[topic].end):
                yield topic, page


def _read(file: IO[bytes], source: str) -> Iterator[Exported]:
    wanted, from_datum = schema_of(Exported), struct_from_datum(Exported)
    try:
        file.seek(0)
        header: Any = fastavro.reader(file)
        declared = int(header.metadata[FORMAT_KEY])
        same = fingerprint_of(header.writer_schema) == fingerprint_of(wanted)
    except Exception:  # fastavro's failures have no common base.
        raise InputError(f"{source} is not a file from `berth log export`, or is truncated") from None
    if declared > schema_index().format:
        raise NewerFormatError(f"{source} was exported by a newer Berth, in format {declared}. Upgrade it")
    try:
        file.seek(0)
        yield from map(from_datum, fastavro.reader(file, None if same else wanted, return_record_name=True))
    except Exception as error:
        raise InputError(f"{source} is truncated or damaged ({type(error).__name__})") from None


def verify(file: IO[bytes], source: str) -> ExportEnd:
    """Reads the whole file, so that nothing is imported from one that is not sound."""
    place = (0, -1)
    records = _read(file, source)
    for count, exported in enumerate(records):
        if isinstance(exported.record, ExportEnd):
            if exported.record.records != count or next(records, None) is not None:
                raise InputError(f"{source} is damaged: its last record does not count the others")
            return exported.record
        if exported.topic not in TOPICS or (TOPICS.index(exported.topic), exported.offset) <= place:
            raise InputError(f"{source} is damaged: record {count + 1} is out of place")
        place = TOPICS.index(exported.topic), exported.offset
    raise InputError(f"{source} is truncated: its last record is missing")


class _Renumbering:
    """Kafka's offsets have holes and an import has none, so every offset that a record names is moved."""

    def __init__(self, starts: Map[int], records: Iterator[Exported]) -> None:
        self._starts = starts
        self._olds: dict[str, array[int]] = defaultdict(lambda: array("q"))
        for exported in records:
            self._olds[exported.topic].append(exported.offset)

    def offset(self, topic: str, old: int) -> int:
        start = self._starts.get(topic, 0)
        return 0 if old < start else bool(start) + bisect_left(self._olds[topic], old)

    def record(self, exported: Exported) -> Any:
        record, name = exported.record, exported.topic.partition(".")[2]
        if exported.topic == EVENTS:
            moved = self.offset(EVENTS, exported.offset) != exported.offset
            if moved and isinstance(record, ProducerClaimed) and not record.epoch:
                return replace(record, epoch=epoch_of(exported.offset))
        elif isinstance(record, Round):
            return self._round(record)
        elif isinstance(record, DeadLetter):
            return replace(record, offset=self.offset(EVENTS, record.offset))
        elif isinstance(record, Snapshot):
            return replace(
                record,
                round=self._round(record.round),
                commands_offset=self.offset(commands_topic(name), record.commands_offset),
                first_chunk_offset=self.offset(chunks_topic(name), record.first_chunk_offset),
                last_chunk_offset=self.offset(chunks_topic(name), record.last_chunk_offset),
            )
        return record

    def _round(self, round: Round) -> Round:
        if span := notes_span(round):
            first, last = (self.offset(chunks_topic(round.service), old) for old in span[:2])
            round = pointing_at(round, span._replace(first=first, last=last))
        return replace(
            round,
            events_offset=self.offset(EVENTS, round.events_offset),
            scheduler_offset=self.offset(commands_topic(SCHEDULER), round.scheduler_offset),
        )


async def import_log(log: Log, file: IO[bytes], source: str, end: ExportEnd, progress: OnProgress) -> None:
    """`end` comes from `verify`."""
    for topic in TOPICS:
        if (await log.bounds(topic)).end:
            raise InputError("the target already holds a log. Name another, or run `berth log reset` on it")
    for topic in TOPICS:
        if end.starts.get(topic):
            # A topic that starts at 0 would pass for one that still has its beginning.
            await log.append(topic, [Barrier(service="")])
            await log.trim(topic, 1)
    # A round names its notes, which come later in the file, so every offset is gathered first.
    renumbering = _Renumbering(end.starts, islice(_read(file, source), end.records))
    for topic, group in groupby(islice(_read(file, source), end.records), lambda exported: exported.topic):
        while page := list(islice(group, _PAGE_RECORDS)):
            first = await log.append(topic, [*map(renumbering.record, page)])
            if first != renumbering.offset(topic, page[0].offset):
                raise InputError("something else is writing to the target. Stop it, reset the log and retry")
            progress(len(page))
    if end.sink_offsets:
        await log.save_offsets(
            SINK, {topic: renumbering.offset(topic, old) for topic, old in end.sink_offsets.items()}
        )
