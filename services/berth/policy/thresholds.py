"""When a usage sample means pressure."""

from collections.abc import Collection, Mapping

from berth.config.eviction import SIGNALS, Level, thresholds
from berth.config.settings import Eviction
from berth.model.quantities import MAX_QUANTITY
from berth.model.usage import Usage


def pressed_signals(eviction: Eviction, usage: Usage, before: tuple[str, ...]) -> tuple[str, ...]:
    """The signals under a hard or soft threshold. Those in `before` must also regain the minimum reclaim."""
    levels = thresholds(eviction)
    hard = signals_under(levels.hard, levels.reclaim, usage, before)
    soft = signals_under(levels.soft, levels.reclaim, usage, before)
    return tuple(signal for signal in SIGNALS if signal in hard or signal in soft)


def signals_under(
    levels: Mapping[str, Level], reclaim: Mapping[str, Level], usage: Usage, fired: Collection[str]
) -> dict[str, int]:
    """Each signal that is strictly below its level, and the amount that it has to regain."""
    under = {}
    for reading in usage.readings:
        if reading.signal not in levels:
            continue
        needed = levels[reading.signal].of(reading.capacity)
        if reading.signal in fired and reading.signal in reclaim:
            needed += reclaim[reading.signal].of(reading.capacity)
        if reading.available < needed:
            under[reading.signal] = min(needed, MAX_QUANTITY)
    return under
