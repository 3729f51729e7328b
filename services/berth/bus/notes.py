"""Keeps notes in a decider's chunks topic, where a reader looks only for the chunks that it was told of.

The version of a round, or of a snapshot's round, says where its notes are: 0.2.0+notes.FIRST.LAST.CHECKSUM...
They are written before it, and count only once it is committed.
"""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

from msgspec.structs import replace

from berth.bus.chunks import ChunkReader, Span, unpack_chunks, write_chunks
from berth.bus.log import Log
from berth.model.notes import Note
from berth.model.rounds import Round

T = TypeVar("T")
_MARK = "+notes."
_POINTER = re.compile(r"([0-9]{1,19})\.([0-9]{1,19})\.([0-9a-f.]+)")


def part_notes(records: Iterable[T]) -> tuple[list[T], list[Note]]:
    """The records that every release can read, and the notes."""
    public: list[T] = []
    notes: list[Note] = []
    for record in records:
        if isinstance(record, Note):
            notes.append(record)
        else:
            public.append(record)
    return public, notes


def release_of(round: Round) -> str:
    return round.version.partition(_MARK)[0]


def notes_span(round: Round) -> Span | None:
    match = _POINTER.fullmatch(round.version.partition(_MARK)[2])
    return Span(int(match[1]), int(match[2]), tuple(match[3].split("."))) if match else None


def pointing_at(round: Round, span: Span) -> Round:
    pointer = ".".join((str(span.first), str(span.last), *span.checksums))
    return replace(round, version=f"{release_of(round)}{_MARK}{pointer}")


async def write_notes(log: Log, round: Round, notes: Sequence[Note]) -> Round:
    """Returns the round as it is to be committed."""
    round = replace(round, version=release_of(round))
    return pointing_at(round, await write_chunks(log, round.service, notes, round.number)) if notes else round


async def read_notes(reader: ChunkReader, round: Round) -> list[Note]:
    """Leaves out a newer release's, and those that an older one has trimmed or moved."""
    span = notes_span(round)
    chunks = None if span is None else await reader.read(span, round.number)
    return cast(list[Note], await unpack_chunks(chunks, round, lenient=True)) if chunks else []
