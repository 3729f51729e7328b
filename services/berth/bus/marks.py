"""Where some of a topic file's frames lie, in a file beside it, so that opening it reads only its end.

Marks only spare work. A release that knows none may have trimmed or replaced the topic's file since.
"""

import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SUFFIX = ".marks"
_FIELDS = struct.Struct(">QQI")
_MARK = struct.Struct(f">{_FIELDS.size}sI")


class Mark(NamedTuple):
    first: int
    place: int
    checksum: int
    """Of the frame's payload."""


def read_marks(topic_path: Path) -> list[Mark]:
    """None at all, unless every one is sound."""
    try:
        found = list(_MARK.iter_unpack(topic_path.with_suffix(SUFFIX).read_bytes()))
    except (OSError, struct.error):
        return []
    if any(zlib.crc32(fields) != checksum for fields, checksum in found):
        return []
    return [Mark(*_FIELDS.unpack(fields)) for fields, _ in found]


def add_mark(topic_path: Path, mark: Mark) -> None:
    fields = _FIELDS.pack(*mark)
    with suppress(OSError), topic_path.with_suffix(SUFFIX).open("ab") as file:
        file.write(_MARK.pack(fields, zlib.crc32(fields)))


def drop_marks(topic_path: Path) -> None:
    topic_path.with_suffix(SUFFIX).unlink(missing_ok=True)
