"""Moves a whole log through one Avro container file.

Such a file has no footer, and one that is cut between blocks looks whole. So the last record counts the rest.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import aclosing
from itertools import groupby, islice
from typing import IO, Any

import fastavro
from fastavro.write import Writer
from msgspec.structs import replace

from berth.bus.convert import struct_from_datum, struct_to_datum
from berth.bus.cursor import Cursor, refuse_newer
from berth.bus.log import Log, NewerFormatError, OnProgress, epoch_of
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
    metadata = {FORMAT_KEY: str(schema_index().format)}
    writer = Writer(file, fastavro.parse_schema(schema_of(Exported)), codec="deflate", metadata=metadata)
    to_datum, count = struct_to_datum(Exported), 0
    for topic in TOPICS:
        async with aclosing(Cursor(log, topic, bounds[topic].start)) as cursor:
            async for page in cursor.pages_before(bounds[topic].end):
                for offset, record in page:
                    refuse_newer(topic, offset, record)
                    writer.write(to_datum(Exported(topic=topic, offset=offset, record=record)))
                count += len(page)
                progress(len(page))
    starts = Map({topic: bounds[topic].start for topic in TOPICS})
    end = ExportEnd(records=count, starts=starts, sink_offsets=sink_offsets)
    writer.write(to_datum(Exported(topic="", offset=0, record=end)))
    writer.flush()
    return count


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

    def __init__(self, starts: Map[int]) -> None:
        self._starts = starts
        self.olds: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def offset(self, topic: str, old: int) -> int:
        start = self._starts.get(topic, 0)
        return 0 if old < start else bool(start) + bisect_left(self.olds[topic], old)

    def record(self, exported: Exported) -> Any:
        record, name = exported.record, exported.topic.partition(".")[2]
        self.olds[exported.topic].append(exported.offset)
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
    renumbering = _Renumbering(end.starts)
    for topic, group in groupby(islice(_read(file, source), end.records), lambda exported: exported.topic):
        records = map(renumbering.record, group)
        while page := list(islice(records, _PAGE_RECORDS)):
            if await log.append(topic, page) != renumbering.offset(
                topic, renumbering.olds[topic][-len(page)]
            ):
                raise InputError("something else is writing to the target. Stop it, reset the log and retry")
            progress(len(page))
    if end.sink_offsets:
        await log.save_offsets(
            SINK, {topic: renumbering.offset(topic, old) for topic, old in end.sink_offsets.items()}
        )
