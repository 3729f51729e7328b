"""The log in a directory: one file a topic, one writing process, and any number of readers."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from berth.bus.codec import decode_or_keep, encode, format_of
from berth.bus.frames import TopicFile
from berth.bus.log import Bounds, DamagedLogError, Entry, LogUnavailableError, missing
from berth.bus.marks import drop_marks
from berth.bus.records import Logged
from berth.bus.topics import EVENTS, TOPICS
from berth.model.errors import InputError

_PAGE_RECORDS, _PAGE_BYTES = 250, 64 * 1024
_PROBE_SECONDS = 0.2


def _locks(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class FileStore:
    def __init__(self, directory: Path | str, *, writable: bool = False, durable: bool = True) -> None:
        """`durable` makes each append wait for the disk."""
        self._directory = Path(directory)
        self._writable = writable
        self._durable = durable
        self._files: dict[str, TopicFile] = {}
        self._lock: int | None = None
        if writable:
            self._claim()
        elif not self._path(EVENTS).is_file():
            raise InputError(f"{directory} holds no Berth log (it has no {self._path(EVENTS).name})")

    def _claim(self) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._directory, os.O_RDONLY)
            # The system lets go of this lock when its holder dies, however it dies.
            if not _locks(self._lock, fcntl.LOCK_EX):
                # A reader that looks for a writer holds it for an instant.
                time.sleep(_PROBE_SECONDS)
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._create(EVENTS)
        except BlockingIOError:
            self.close()
            raise InputError(
                f"another process is writing the log in {self._directory}. A directory takes one writer: "
                "run all services in one process, or use Kafka"
            ) from None
        except OSError as error:
            self.close()
            raise InputError(f"cannot keep a log in {self._directory}: {error.strerror}") from None

    def has_other_writer(self) -> bool:
        with self._reporting("read"):
            descriptor = os.open(self._directory, os.O_RDONLY)
            try:
                return not (self._writable or _locks(descriptor, fcntl.LOCK_SH))
            finally:
                os.close(descriptor)

    def _path(self, topic: str) -> Path:
        return self._directory / f"{topic}.log"

    def _create(self, topic: str) -> TopicFile:
        if topic not in self._files:
            self._path(topic).touch()
            if self._durable and self._lock is not None:
                os.fsync(self._lock)
            self._files[topic] = TopicFile(self._path(topic), writable=True)
        return self._files[topic]

    def _find(self, topic: str) -> TopicFile | None:
        file = self._files.get(topic)
        if file is not None and self._writable:
            return file
        with self._reporting("read"):
            if file is not None:
                file.refresh()
            elif self._path(topic).exists():
                file = self._files[topic] = TopicFile(self._path(topic), writable=self._writable)
        return file

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        if verb != "read" and not self._writable:
            raise RuntimeError("the log was opened for reading")
        try:
            yield
        except OSError as error:
            raise LogUnavailableError(
                f"cannot {verb} the log in {self._directory}: {error.strerror}"
            ) from None

    def append(self, topic: str, records: Sequence[Logged]) -> int:
        if not records:
            return self.bounds(topic).end
        values = [encode(record) for record in records]
        with self._reporting("write"):
            return self._create(topic).append(values, max(map(format_of, records)), durable=self._durable)

    def bounds(self, topic: str) -> Bounds:
        file = self._find(topic)
        return Bounds(0, 0) if file is None else file.bounds()

    def read(self, topic: str, offset: int) -> list[Entry]:
        file = self._find(topic)
        bounds = Bounds(0, 0) if file is None else file.bounds()
        if not bounds.start <= offset <= bounds.end:
            raise missing(topic, offset, bounds)
        entries: list[Entry] = []
        size = 0
        with self._reporting("read"):
            while (
                file is not None
                and offset < bounds.end
                and len(entries) < _PAGE_RECORDS
                and size < _PAGE_BYTES
            ):
                try:
                    header, values = file.read(offset)
                except DamagedLogError:
                    # What comes before the damage may be all that the reader needs.
                    if entries:
                        break
                    raise
                size += header.length
                for value in values:
                    entries.append(Entry(offset, decode_or_keep(value, header.format)))
                    offset += 1
        return entries

    def trim(self, topic: str, offset: int) -> None:
        with self._reporting("trim"):
            if file := self._find(topic):
                file.trim(offset)

    def load_offsets(self, service: str) -> dict[str, int]:
        path = self._directory / f"{service}.offsets"
        with self._reporting("read"):
            try:
                return msgspec.json.decode(path.read_bytes(), type=dict[str, int])
            except (FileNotFoundError, msgspec.DecodeError):
                # Saved offsets only spare work: from the start, the sink passes over what has an outcome.
                return {}

    def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None:
        draft = self._directory / f"{service}.saving"
        with self._reporting("write"):
            draft.write_bytes(msgspec.json.encode({**self.load_offsets(service), **offsets}))
            draft.replace(draft.with_suffix(".offsets"))

    def reset(self) -> None:
        self._close_files()
        with self._reporting("reset"):
            for path in (*map(self._path, reversed(TOPICS)), *self._directory.glob("*.offsets")):
                drop_marks(path)
                path.unlink(missing_ok=True)
            self._create(EVENTS)

    def _close_files(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def close(self) -> None:
        self._close_files()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
