"""Times as Berth counts them, in milliseconds since 1970, and as others write them."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from berth.model.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# The end of the year 9999. A later time is taken for a mistake, such as nanoseconds given as milliseconds.
LATEST_MS = 253_402_300_799_999
# How far a producer's clock is believed to be ahead, where believing it would hold something up.
MAX_SKEW_MS = 3_600_000


@lru_cache(maxsize=1024)
def parse_time_ms(text: str | None) -> int:
    """Milliseconds since 1970, or 0 for no time."""
    if not text:
        return 0
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a time (write 2026-01-31T12:00:00Z)") from None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND)


def format_time(time_ms: int, precision: str = "seconds") -> str:
    """RFC 3339 in UTC. A log may hold any number, so one past the year 9999 is shown as it is."""
    try:
        moment = _EPOCH + time_ms * _MILLISECOND
    except OverflowError:
        return str(time_ms)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def seconds(milliseconds: int) -> int | float:
    return milliseconds / 1000 if milliseconds % 1000 else milliseconds // 1000
