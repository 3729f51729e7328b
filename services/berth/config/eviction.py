"""The thresholds of the eviction block."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from berth.config.hints import choices_hint
from berth.config.settings import Eviction, Quantity
from berth.config.values import parse_duration
from berth.model.base import Frozen, Map
from berth.model.errors import InputError, located
from berth.model.quantities import parse_quantity

# In the order that they are acted on: memory cannot wait.
SIGNALS = (
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "imagefs.available",
    "containerfs.available",
    "nodefs.inodesFree",
    "imagefs.inodesFree",
    "containerfs.inodesFree",
    "pid.available",
)
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,20})?) ?%")

_Entries = tuple[tuple[str, str], ...]


class Level(Frozen, frozen=True):
    """An amount, or a share of a signal's capacity."""

    amount: int = 0
    share: Fraction = Fraction(0)

    def of(self, capacity: int) -> int:
        return self.amount + int(self.share * capacity)


class Thresholds(Frozen, frozen=True):
    """Each map is by signal. A disabled threshold is left out."""

    hard: Map[Level]
    soft: Map[Level]
    grace_ms: Map[int]
    reclaim: Map[Level]


def thresholds(eviction: Eviction) -> Thresholds:
    blocks = (eviction.hard, eviction.soft, eviction.soft_grace_period, eviction.minimum_reclaim)
    return _thresholds(*map(_entries, blocks))


def _entries(block: Mapping[str, Quantity]) -> _Entries:
    return tuple((signal, str(value).strip()) for signal, value in block.items())


@lru_cache(maxsize=16)
def _thresholds(hard: _Entries, soft: _Entries, grace: _Entries, reclaim: _Entries) -> Thresholds:
    grace_ms = {}
    for signal, text in grace:
        with located(f"eviction.softGracePeriod.{signal}"):
            grace_ms[_known(signal)] = parse_duration(text)
    found = Thresholds(
        _enabled(_levels("hard", hard)),
        _enabled(_levels("soft", soft)),
        Map(grace_ms),
        _levels("minimumReclaim", reclaim),
    )
    for signal in found.soft:
        if signal not in grace_ms:
            raise InputError(f"eviction.softGracePeriod.{signal} is missing; a soft threshold needs one")
    return found


def _levels(block: str, entries: _Entries) -> Map[Level]:
    levels = {}
    for signal, text in entries:
        with located(f"eviction.{block}.{signal}"):
            levels[_known(signal)] = _level(text)
    return Map(levels)


def _enabled(levels: Map[Level]) -> Map[Level]:
    """As for the kubelet, 0% and 100% switch a threshold off."""
    return Map({signal: level for signal, level in levels.items() if level.amount or 0 < level.share < 1})


def _known(signal: str) -> str:
    if signal not in SIGNALS:
        raise InputError(f"unknown signal; {choices_hint(signal, SIGNALS)}")
    return signal


def _level(text: str) -> Level:
    if not text.endswith("%"):
        return Level(amount=parse_quantity(text))
    match = _PERCENTAGE.fullmatch(text)
    if match is None or Fraction(match[1]) > 100:
        raise InputError(f"{text[:40]!r} is not a percentage from 0% to 100%")
    return Level(share=Fraction(match[1]) / 100)
