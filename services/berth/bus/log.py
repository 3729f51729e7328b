"""The port through which every service reaches the log. Each topic is one ordered sequence."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from berth.bus.records import Logged
from berth.model.errors import BerthError, UnavailableError

# Is told how many more records have been dealt with.
OnProgress = Callable[[int], object]
_START_AFRESH = "To start afresh from the cluster, stop Berth and run `berth log reset`"


def epoch_of(claim_offset: int) -> int:
    """Counted from 1, as 0 stands for a producer that makes no claim."""
    return claim_offset + 1


class LogUnavailableError(UnavailableError):
    """The log could be opened, but does not work just now. A write may or may not have been made."""


class FencedError(LogUnavailableError):
    """Another process has taken over as this decider."""


class DeletedTopicError(BerthError):
    """A topic is gone, or is not the one that the rest of the log refers to. No reader may go on."""

    def __init__(self, topic: str) -> None:
        super().__init__(
            f"the topic {topic} has been deleted, so the log has a gap: the other topics refer to records "
            f"that it held, and a new topic of that name cannot stand in for it. {_START_AFRESH}"
        )


class DamagedLogError(BerthError):
    """Records cannot be read, so no state can be trusted past them."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. {_START_AFRESH}")


class GapError(DamagedLogError):
    """Records that are needed are missing."""


class NewerFormatError(BerthError):
    """A later version of Berth wrote a record that this one cannot read."""


class Entry(NamedTuple):
    offset: int
    record: Logged


class Bounds(NamedTuple):
    start: int
    end: int


class Reader(Protocol):
    position: int
    """The next offset. It steps over offsets that hold no record, so loop while it is below a bound."""
    end: int
    """The topic's end when last heard of. Raise it to an offset that must exist: `read` then allows the
    records a moment to come, and reports a gap if the topic is shorter."""

    async def read(self, wait_seconds: float = 0) -> list[Entry]:
        """The next committed records, as soon as there are any, or none when the wait is over."""

    async def close(self) -> None: ...


class Committer(Protocol):
    async def commit(self, records: Mapping[str, Sequence[Logged]]) -> dict[str, int]:
        """Writes all or nothing, and returns the offset after each topic's last record.

        After any failure only the log can say what was written, and the committer is of no more use.
        """

    async def close(self) -> None: ...


class Term(Protocol):
    async def ended(self) -> None:
        """Returns when another process has been elected."""


class Log(Protocol):
    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        """Writes durably and in order, and returns the first record's offset."""

    async def bounds(self, topic: str) -> Bounds:
        """A topic that does not exist is empty."""

    def reader(self, topic: str, offset: int, only: tuple[type, ...] = ()) -> Reader:
        """Given `only`, it passes over records of other types, and spares itself decoding them."""

    async def fence(self, name: str) -> Committer:
        """Makes every earlier committer of this name fail, and undoes what it had not committed."""

    def leadership(self, name: str, on_standby: Callable[[], None]) -> AbstractAsyncContextManager[Term]:
        """Entering waits until this process is elected, and leaving hands over.

        `on_standby` is called if meanwhile another process turns out to lead.
        """

    async def is_led(self, name: str) -> bool | None:
        """Whether a process stands for this service. None if this user may not ask."""

    async def load_offsets(self, service: str) -> dict[str, int]: ...

    async def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None: ...

    async def trim(self, topic: str, offset: int) -> None:
        """Removes the records before the offset."""

    async def reset(self) -> None:
        """Removes every topic and saved offset."""


def missing(topic: str, offset: int, bounds: Bounds) -> GapError:
    return GapError(
        f"the log has a gap: offset {offset} of {topic} is needed, "
        f"but the topic runs from {bounds.start} to {bounds.end}"
    )
