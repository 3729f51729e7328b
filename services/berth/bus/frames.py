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
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import structlog

from berth.bus.log import Bounds, DamagedLogError, missing
from berth.bus.marks import Mark, add_mark, drop_marks, read_marks

_MAGIC = b"BRTH"
_FIELDS = struct.Struct(">4sHQIII")
_CHECKSUM = _LENGTH = struct.Struct(">I")
_HEADER_BYTES = _FIELDS.size + _CHECKSUM.size
_MARK_EVERY_BYTES = 64 * 1024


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
        # Frames' first offsets, and their places in the file. Those between two marks come in on demand.
        self._firsts, self._places = array("q"), array("q")
        self._size = self._end = self._marked = 0
        self._skip_to_last_mark()
        self._scan()
        if self._writable and (torn := os.fstat(self._file.fileno()).st_size - self._size):
            structlog.get_logger().warning("cutting off a torn write", file=str(self._path), bytes=torn)
            self._file.truncate(self._size)
            if self._size == self._marked:
                drop_marks(self._path)

    def _skip_to_last_mark(self) -> None:
        marks = read_marks(self._path)
        header = _header(self._bytes(marks[-1].place, _HEADER_BYTES)) if marks else None
        if header is None or marks[-1] != Mark(header.first, marks[-1].place, header.checksum):
            if self._writable:
                drop_marks(self._path)
            return
        self._add(*next(self._headers(0)))
        self._firsts.extend(mark.first for mark in marks[:-1])
        self._places.extend(mark.place for mark in marks[:-1])
        # That frame is scanned like any other, since it may be a torn one.
        self._end, self._size = header.first, marks[-1].place
        self._marked = self._size

    def _scan(self) -> None:
        last = None
        for found in self._headers(self._size):
            if last is not None:
                self._add(*last)
            last = found
        if last is not None and self._payload(*last) is not None:
            self._add(*last)

    def _headers(self, place: int) -> Iterator[tuple[int, Header]]:
        """Those from a frame on, by place. Payloads are not read."""
        size = os.fstat(self._file.fileno()).st_size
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
        if self._writable and place >= self._marked + _MARK_EVERY_BYTES:
            add_mark(self._path, Mark(header.first, place, header.checksum))
            self._marked = place

    def _frame_of(self, offset: int) -> tuple[int, Header | None]:
        after = bisect_right(self._firsts, offset)
        place = self._places[after - 1]
        header = _header(self._bytes(place, _HEADER_BYTES))
        if header is not None and offset < header.first + header.records:
            return place, header
        end = self._places[after] if after < len(self._places) else self._size
        between = list(takewhile(lambda found: found[0] < end, self._headers(place)))[header is not None :]
        self._firsts[after:after] = array("q", (header.first for _, header in between))
        self._places[after:after] = array("q", (place for place, _ in between))
        return self._frame_of(offset) if between else (place, header)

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
        place, header = self._frame_of(offset)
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
        following = self._frame_of(offset)[0] + _HEADER_BYTES + header.length if header else self._size
        draft = self._path.with_suffix(".trimming")
        try:
            with draft.open("wb") as copy:
                # Even with no records left, a frame keeps the next offset.
                copy.write(_frame(header.format if header else 0, offset, values))
                self._file.seek(following)
                shutil.copyfileobj(self._file, copy)
                copy.flush()
                os.fsync(copy.fileno())
            drop_marks(self._path)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        self.refresh()

    def close(self) -> None:
        self._file.close()
