"""Avro single-object encoding: C3 01, the schema's 8-byte fingerprint, then the record.

A record is written with the oldest released schema that holds it, so that older readers can follow.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from io import BytesIO
from operator import attrgetter
from typing import Any, get_args

from fastavro import parse_schema, schemaless_reader, schemaless_writer

from berth.bus.convert import struct_from_datum, struct_to_datum
from berth.bus.formats import version_of, versions
from berth.bus.records import RECORD_TYPES, Encodable, Logged, SnapshotChunk, Unreadable
from berth.bus.schemas import Schema, check_in_step, read_schema, schema_index
from berth.model.errors import InputError
from berth.model.events import PodSeen
from berth.model.pods import PodSpec
from berth.model.records import StateRecord
from berth.model.state import PodState, Tombstone

MARKER = b"\xc3\x01"
HEADER_BYTES = 10
# Above what etcd stores of any object, so that nothing from a cluster is too large.
MAX_RECORD_BYTES = 2 * 1024 * 1024
# State holds an event's object and more, so the largest event must leave it room.
_MAX_STATE_BYTES = 3 * 1024 * 1024
_STATE_TYPES = (*get_args(StateRecord), SnapshotChunk)

# These end in a pod's spec, which is most of the work and which replicas share.
_END_IN_SPEC = (PodSeen, PodState)
_SPEC_PATH = ("pod", "spec")
_SHARED_SPECS = 4096
_MAX_SHARED_SPEC_BYTES = 16 * 1024


def encode(record: Logged) -> bytes:
    if isinstance(record, Unreadable):
        return record.data
    encoder = _encoder(type(record), version_of(record).file)
    try:
        data = encoder(record)
    except (ValueError, TypeError, OverflowError, KeyError, AttributeError) as error:
        raise InputError(f"a {type(record).__name__} record cannot be encoded: {error}") from error
    if len(data) > MAX_RECORD_BYTES:
        _check_size(data, type(record))
    return data


def decode(data: bytes) -> Encodable:
    if len(data) < HEADER_BYTES or not data.startswith(MARKER):
        raise InputError("not in Avro single-object encoding, which begins with C3 01 and a fingerprint")
    key = data[len(MARKER) : HEADER_BYTES]
    file = schema_index().files.get(key)
    if file is None:
        raise InputError(f"no schema has the fingerprint {key.hex()}")
    if len(data) > MAX_RECORD_BYTES:
        _check_size(data, RECORD_TYPES[read_schema(file)["name"]])
    decoder = _decoder(file)
    stream = BytesIO(data)
    stream.seek(HEADER_BYTES)
    try:
        record = decoder(stream)
    except Exception as error:  # fastavro's failures have no common base.
        raise InputError(f"the body does not follow {file} ({type(error).__name__})") from error
    if stream.tell() != len(data):
        raise InputError(f"bytes are left over after the body of {file}")
    return record


def decode_tombstones(values: Sequence[bytes]) -> list[Tombstone]:
    """Read as one Avro array, they take a third of the time. Each must begin with `tombstone_header`."""
    stream = BytesIO()
    schemaless_writer(stream, "long", len(values))
    stream.write(b"".join([value[HEADER_BYTES:] for value in values]) + b"\0")
    stream.seek(0)
    schema = {"type": "array", "items": read_schema(schema_index().files[tombstone_header()[len(MARKER) :]])}
    data: Any = schemaless_reader(stream, schema, None)
    return [Tombstone(**datum) for datum in data]


@cache
def tombstone_header() -> bytes:
    return encode(Tombstone("", 0))[:HEADER_BYTES]


def decode_or_keep(data: bytes, declared_format: int) -> Logged:
    try:
        return decode(data)
    except InputError as error:
        return Unreadable(cause=str(error), data=data, format=declared_format)


@cache
def headers_of(structs: tuple[type, ...]) -> tuple[bytes, ...]:
    """How a record of one of these types may begin, in any of its schemas."""
    files = {version.file for struct in structs for version in versions(struct)}
    return tuple(MARKER + key for key, file in schema_index().files.items() if file in files)


def format_of(record: Logged) -> int:
    """The format to declare beside a record's bytes."""
    return record.format if isinstance(record, Unreadable) else version_of(record).format


def _check_size(data: bytes, struct: type) -> None:
    limit = _MAX_STATE_BYTES if struct in _STATE_TYPES else MAX_RECORD_BYTES
    if len(data) > limit:
        raise InputError(f"a {struct.__name__} record is too large: {len(data):,} bytes, over {limit:,}")


@cache
def _encoder(struct: type, file: str) -> Callable[[Any], bytes]:
    check_in_step(struct)
    schema = read_schema(file)
    header = MARKER + next(key for key, known in schema_index().files.items() if known == file)
    if struct not in _END_IN_SPEC:
        return _writer(schema, struct_to_datum(struct), header)
    head, tail = _split_spec(schema)
    write_head = _writer(head, struct_to_datum(struct, _SPEC_PATH), header)
    write_spec = lru_cache(maxsize=_SHARED_SPECS)(_writer(tail, struct_to_datum(PodSpec), b""))
    spec_of = attrgetter(".".join(_SPEC_PATH))
    return lambda record: write_head(record) + write_spec(spec_of(record))


def _writer(schema: Schema, to_datum: Callable[[Any], Any], header: bytes) -> Callable[[Any], bytes]:
    parsed = parse_schema(schema)

    def write(value: Any) -> bytes:
        stream = BytesIO()
        stream.write(header)
        schemaless_writer(stream, parsed, to_datum(value))
        return stream.getvalue()

    return write


@cache
def _decoder(file: str) -> Callable[[BytesIO], Encodable]:
    written = read_schema(file)
    struct = RECORD_TYPES[written["name"]]
    if struct not in _END_IN_SPEC:
        return _reader(written, struct_from_datum(struct))
    head_schema, spec_schema = _split_spec(written)
    head, read_spec = parse_schema(head_schema), _reader(spec_schema, struct_from_datum(PodSpec))
    from_datum = struct_from_datum(struct, _SPEC_PATH)

    def spec(data: bytes) -> Any:
        stream = BytesIO(data)
        found = read_spec(stream)
        if stream.tell() != len(data):
            raise ValueError("bytes are left over")
        return found

    shared_spec = lru_cache(maxsize=_SHARED_SPECS)(spec)

    def read_with_spec(stream: BytesIO) -> Any:
        datum: Any = schemaless_reader(stream, head, None, True)
        tail = stream.read()
        datum["pod"]["spec"] = shared_spec(tail) if len(tail) <= _MAX_SHARED_SPEC_BYTES else spec(tail)
        return from_datum(datum)

    return read_with_spec


def _reader(schema: Schema, from_datum: Callable[[Any], Any]) -> Callable[[BytesIO], Any]:
    parsed = parse_schema(schema)
    return lambda stream: from_datum(schemaless_reader(stream, parsed, None, True))


def _split_spec(schema: Schema) -> tuple[Schema, Schema]:
    """A record's bytes are those of the first schema followed by those of the second."""
    spec = schema["fields"][-1]["type"]["fields"].pop()
    # The spec may name types that the head defines.
    named: dict[str, Any] = {}
    head: Any = parse_schema(schema, named)
    tail: Any = parse_schema(spec["type"], named)
    return head, tail
