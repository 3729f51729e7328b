"""The records that the log keeps for its own sake. No decider sees them."""

from typing import get_args

from berth.model.base import Frozen
from berth.model.records import Record, StateRecord
from berth.model.rounds import Configured, Round


class Barrier(Frozen, frozen=True, kw_only=True):
    """A new leader's first record. Once it has read this far, it has seen all that its forerunners did."""

    service: str
    """scheduler, autoscaler or evictor."""
    version: str = ""
    """The new leader's Berth version."""


class DeadLetter(Frozen, frozen=True, kw_only=True):
    """A record of the events topic that deciders pass over."""

    offset: int
    """Its offset in the events topic, where it stays."""
    cause: str
    """What is wrong with it."""


class SnapshotChunk(Frozen, frozen=True, kw_only=True):
    """A part of a decider's state."""

    round: int
    """The number of the last round that the snapshot covers."""
    index: int
    """Counts a snapshot's chunks from 0."""
    data: bytes
    """zlib of state records in single-object encoding, each after its length as 4 big-endian bytes."""


class Snapshot(Frozen, frozen=True, kw_only=True):
    """Says that a decider's whole state has been written, and where."""

    round: Round
    """The last round that it covers, or where a decider that was switched on later began."""
    configured: Configured
    """The configuration in force."""
    commands_offset: int
    """Where the next round begins in the decider's own topic."""
    first_chunk_offset: int
    """The offset of its first chunk."""
    last_chunk_offset: int
    """The offset of its last chunk."""
    checksums: tuple[str, ...]
    """SHA-256 of each chunk's data, in hex."""


class Unreadable(Frozen, frozen=True, kw_only=True):
    """Bytes that are not a record of any known schema."""

    cause: str
    """Why they could not be decoded."""
    data: bytes
    """The bytes."""
    format: int = 0
    """The format that their writer declared, or 0."""


Encodable = Record | StateRecord | Barrier | DeadLetter | SnapshotChunk | Snapshot
Logged = Encodable | Unreadable
RECORD_TYPES: dict[str, type] = {kind.__name__: kind for kind in get_args(Encodable)}
