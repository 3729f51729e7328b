"""Follows a node's signals from sample to sample: grace periods and minimum reclaim."""

from msgspec.structs import replace

from berth.config.eviction import SIGNALS, thresholds
from berth.config.settings import Eviction
from berth.model.base import Map
from berth.model.eviction import Alarm, PressureHistory
from berth.model.usage import Usage
from berth.policy.thresholds import signals_under

# After this many stale periods with no sample, beyond its grace, a signal cannot be said to have stayed low.
_BLIND_PERIODS = 10


def observe(
    history: PressureHistory, usage: Usage, eviction: Eviction
) -> tuple[PressureHistory, Alarm | None]:
    """Only a sample can end a grace period: time alone does not show that the pressure has lasted."""
    levels, now_ms = thresholds(eviction), usage.taken_ms
    hard = signals_under(levels.hard, levels.reclaim, usage, history.hard)
    low = signals_under(levels.soft, levels.reclaim, usage, history.soft)
    unseen_ms = now_ms - history.taken_ms - _BLIND_PERIODS * eviction.stale_seconds * 1000
    since_ms = {
        signal: history.soft_since_ms.get(signal, now_ms) if unseen_ms <= levels.grace_ms[signal] else now_ms
        for signal in low
    }
    soft = {signal: low[signal] for signal in low if now_ms - since_ms[signal] >= levels.grace_ms[signal]}
    history = replace(
        history, taken_ms=now_ms, hard=tuple(hard), soft=tuple(soft), soft_since_ms=Map(since_ms)
    )
    fired = soft | hard
    if not fired:
        return replace(history, refused=()), None
    signal = min(fired, key=SIGNALS.index)
    return history, Alarm(usage=usage, signal=signal, hard=signal in hard, needed=fired[signal])
