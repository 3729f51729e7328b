"""The log port over a store in this process. Nothing here needs an event loop unless asked to wait."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

from berth.bus.log import Bounds, Committer, Entry, FencedError, Reader, Term, missing
from berth.bus.records import Logged

T = TypeVar("T")

# How often a waiting reader looks for what another process has written.
_POLL_SECONDS = 0.25


class Store(Protocol):
    """What `Log` is, without waiting. One `append` is all or nothing."""

    def append(self, topic: str, records: Sequence[Logged]) -> int: ...

    def bounds(self, topic: str) -> Bounds: ...

    def read(self, topic: str, offset: int) -> list[Entry]:
        """A page of records from the offset on. It is empty only at the end."""

    def trim(self, topic: str, offset: int) -> None: ...

    def load_offsets(self, service: str) -> dict[str, int]: ...

    def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None: ...

    def reset(self) -> None: ...

    def has_other_writer(self) -> bool: ...


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs, with no event loop, a coroutine that awaits only a `LocalLog`."""
    try:
        # A bare yield only offers other tasks a turn.
        while coroutine.send(None) is None:
            pass
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("the coroutine has to wait, so it needs an event loop")


class LocalLog:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.generations: Counter[str] = Counter()
        self._changes: dict[str, asyncio.Event] = {}
        self._seats: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        first = self.store.append(topic, records)
        if changed := self._changes.pop(topic, None):
            changed.set()
        return first

    async def bounds(self, topic: str) -> Bounds:
        return self.store.bounds(topic)

    def reader(self, topic: str, offset: int, only: tuple[type, ...] = ()) -> Reader:
        return _LocalReader(self, topic, offset, only)

    async def fence(self, name: str) -> Committer:
        self.generations[name] += 1
        return _LocalCommitter(self, name, self.generations[name])

    @asynccontextmanager
    async def leadership(self, name: str, on_standby: Callable[[], None]) -> AsyncIterator[Term]:
        if self._seats[name].locked():
            on_standby()
        async with self._seats[name]:
            yield _EndlessTerm()

    async def is_led(self, name: str) -> bool | None:
        return self._seats[name].locked() or self.store.has_other_writer()

    async def load_offsets(self, service: str) -> dict[str, int]:
        return self.store.load_offsets(service)

    async def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None:
        self.store.save_offsets(service, offsets)

    async def trim(self, topic: str, offset: int) -> None:
        self.store.trim(topic, offset)

    async def reset(self) -> None:
        self.store.reset()

    async def wait_beyond(self, topic: str, offset: int, seconds: float) -> None:
        # A reader that always finds records must still let other services run.
        await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.store.bounds(topic).end == offset and (left := deadline - loop.time()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _POLL_SECONDS)):
                    await self._changes.setdefault(topic, asyncio.Event()).wait()


class _LocalReader:
    def __init__(self, log: LocalLog, topic: str, offset: int, only: tuple[type, ...]) -> None:
        self._log = log
        self._topic = topic
        self._only = only
        self.position = self.end = offset

    async def read(self, wait_seconds: float = 0) -> list[Entry]:
        if wait_seconds > 0:
            await self._log.wait_beyond(self._topic, self.position, wait_seconds)
        bounds = self._log.store.bounds(self._topic)
        if bounds.end < self.end:
            raise missing(self._topic, self.end - 1, bounds)
        self.end = bounds.end
        if self.position == self.end:
            return []
        entries = self._log.store.read(self._topic, self.position)
        self.position += len(entries)
        return [entry for entry in entries if isinstance(entry.record, self._only)] if self._only else entries

    async def close(self) -> None:
        """It holds nothing."""


class _LocalCommitter:
    """Writes topic by topic, in the order given, so a crash can repeat a dead letter but lose none."""

    def __init__(self, log: LocalLog, name: str, generation: int) -> None:
        self._log = log
        self._name = name
        self._generation = generation

    async def commit(self, records: Mapping[str, Sequence[Logged]]) -> dict[str, int]:
        if self._log.generations[self._name] != self._generation:
            raise FencedError(f"another {self._name} has taken over")
        return {topic: await self._log.append(topic, batch) + len(batch) for topic, batch in records.items()}

    async def close(self) -> None:
        """It holds nothing."""


class _EndlessTerm:
    async def ended(self) -> None:
        await asyncio.Event().wait()
