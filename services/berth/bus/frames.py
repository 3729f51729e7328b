"""One topic in one file: a sequence of checksummed frames, each the records of one append.

A frame that is not whole at the file's end is a torn write. Readers pass over it and the writer cuts it
off. Anywhere else it is damage, which is reported when its records are asked for.
"""

import mmap
import os
import shutil
import struct
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from berth.bus.log import Bounds, DamagedLogError, missing

_MAGIC = b"BRTH"
_FIELDS = struct.Struct(">4sHQIII")
_CHECKSUM = _LENGTH = struct.Struct(">I")
_HEADER_BYTES = _FIELDS.size + _CHECKSUM.size


class Header(NamedTuple):
    format: int
    first: int
    records: int
    length: int
    checksum: int


def pack(values: Iterable[bytes]) -> bytes:
    return b"".join([_LENGTH.pack(len(value)) + value for value in values])


def unpack(payload: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(payload):
        start = position + _LENGTH.size
        position = start + int.from_bytes(payload[position:start])
        yield payload[start:position]


def _frame(declared_format: int, first: int, values: list[bytes]) -> bytes:
    payload = pack(values)
    fields = _FIELDS.pack(_MAGIC, declared_format, first, len(values), len(payload), zlib.crc32(payload))
    return fields + _CHECKSUM.pack(zlib.crc32(fields)) + payload


def _header(data: bytes) -> Header | None:
    fields = data[: _FIELDS.size]
    if not data.startswith(_MAGIC) or data[_FIELDS.size :] != _CHECKSUM.pack(zlib.crc32(fields)):
        return None
    return Header(*_FIELDS.unpack(fields)[1:])


class TopicFile:
    def __init__(self, path: Path, *, writable: bool) -> None:
        self._path = path
        self._writable = writable
        self._open()

    def _open(self) -> None:
        self._file = self._path.open("r+b" if self._writable else "rb", buffering=0)
        # Each frame's first offset, and its place in the file.
        self._firsts, self._places = array("q"), array("q")
        self._size = self._end = 0
        self._scan()
        if self._writable and (torn := os.fstat(self._file.fileno()).st_size - self._size):
            structlog.get_logger().warning("cutting off a torn write", file=str(self._path), bytes=torn)
            self._file.truncate(self._size)

    def _scan(self) -> None:
        last = None
        for found in self._headers():
            if last is not None:
                self._add(*last)
            last = found
        if last is not None and self._payload(*last) is not None:
            self._add(*last)

    def _headers(self) -> Iterator[tuple[int, Header]]:
        """Those beyond what is indexed, by place. Payloads are not read."""
        size = os.fstat(self._file.fileno()).st_size
        place = self._size
        while 0 <= place <= size - _HEADER_BYTES:
            header = _header(self._bytes(place, _HEADER_BYTES))
            if header is None:
                place = self._next_magic(place + 1)
            else:
                yield place, header
                place += _HEADER_BYTES + header.length

    def _next_magic(self, place: int) -> int:
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            return view.find(_MAGIC, place)

    def _add(self, place: int, header: Header) -> None:
        self._firsts.append(header.first)
        self._places.append(place)
        self._end, self._size = header.first + header.records, place + _HEADER_BYTES + header.length

    def _bytes(self, place: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, place)

    def _payload(self, place: int, header: Header) -> bytes | None:
        payload = self._bytes(place + _HEADER_BYTES, header.length)
        return payload if zlib.crc32(payload) == header.checksum else None

    def refresh(self) -> None:
        """Takes in what another process has appended or trimmed."""
        if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
            self._scan()
        else:
            self.close()
            self._open()

    def bounds(self) -> Bounds:
        return Bounds(self._firsts[0] if self._firsts else 0, self._end)

    def read(self, offset: int) -> tuple[Header, list[bytes]]:
        """The frame that holds the offset, and its records from there on."""
        start, end = self.bounds()
        if not start <= offset < end:
            raise missing(self._path.stem, offset, self.bounds())
        place = self._places[bisect_right(self._firsts, offset) - 1]
        header = _header(self._bytes(place, _HEADER_BYTES))
        payload = None if header is None else self._payload(place, header)
        if header is None or payload is None or offset >= header.first + header.records:
            raise DamagedLogError(f"{self._path} is damaged at offset {offset}")
        return header, list(unpack(payload))[offset - header.first :]

    def append(self, values: list[bytes], declared_format: int, *, durable: bool) -> int:
        first, place = self._end, self._size
        frame = _frame(declared_format, first, values)
        try:
            written = 0
            while written < len(frame):
                written += os.pwrite(self._file.fileno(), frame[written:], place + written)
            if durable:
                os.fsync(self._file.fileno())
        except OSError:
            with suppress(OSError):
                self._file.truncate(place)
            raise
        self._add(place, Header(*_FIELDS.unpack_from(frame)[1:]))
        return first

    def trim(self, offset: int) -> None:
        """Copies what stays to a new file, so a crash leaves either the old file or the new."""
        start, end = self.bounds()
        offset = min(offset, end)
        if offset <= start:
            return
        header, values = self.read(offset) if offset < end else (None, [])
        following = bisect_right(self._firsts, offset)
        draft = self._path.with_suffix(".trimming")
        try:
            with draft.open("wb") as copy:
                # Even with no records left, a frame keeps the next offset.
                copy.write(_frame(header.format if header else 0, offset, values))
                self._file.seek(self._places[following] if following < len(self._places) else self._size)
                shutil.copyfileobj(self._file, copy)
                copy.flush()
                os.fsync(copy.fileno())
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        self.refresh()

    def close(self) -> None:
        self._file.close()
