"""Shares out a pass's steps, and rests the jobs for which a long search has found nothing."""

from collections.abc import Iterator

from berth.model.notes import Timer
from berth.planner.steps import PLAN_STEPS, SEARCH_PAUSE_MS, SEARCH_STEPS, Steps
from berth.state.journal import Table

_PREFIX = "scale-up/"
_FEW_STEPS = 5_000
_DEAR = SEARCH_STEPS // 8
# A job that came when the pass had no steps left waits this long for its turn.
_DEFERRAL_MS = 1_000


class Searches:
    """For one pass."""

    def __init__(self, timers: Table[Timer], now_ms: int) -> None:
        # The jobs about which it has learnt nothing.
        self.cut_short: set[str] = set()
        self._now_ms = now_ms
        self._rests = {timer.key.removeprefix(_PREFIX): timer.due_ms or 0 for timer in _ours(timers)}
        self._new: dict[str, int] = {}
        self._left = SEARCH_STEPS // 2
        self._grants: dict[str, int] = {}

    def grant(self, job: str) -> Steps:
        if job not in self._grants:
            rests = self._rests.get(job, 0) > self._now_ms
            self._grants[job] = _FEW_STEPS if rests or self._left <= 0 else PLAN_STEPS
        return Steps(self._grants[job])

    def settle(self, job: str, steps: Steps, found: bool) -> None:
        granted = self._grants[job]
        self._left -= granted - steps.left
        self.cut_short.discard(job)
        if found:
            self._new.pop(job, None)
        elif granted - steps.left > _DEAR:
            self._new[job], self._grants[job] = self._now_ms + SEARCH_PAUSE_MS, _FEW_STEPS
        elif steps.left < 0 and self._new.get(job, 0) <= self._now_ms + _DEFERRAL_MS:
            self.cut_short.add(job)
            if self._rests.get(job, 0) <= self._now_ms:
                self._new[job] = self._now_ms + _DEFERRAL_MS

    def notes(self) -> list[Timer]:
        ended = {job: None for job, due_ms in self._rests.items() if due_ms <= self._now_ms}
        return [Timer(_PREFIX + job, due_ms) for job, due_ms in (ended | self._new).items()]


def search_timers(timers: Table[Timer], scanned_ms: int) -> Iterator[int]:
    """The end of a rest calls for a pass only if there was one meanwhile, and so something to search for."""
    dues = (timer.due_ms or 0 for timer in _ours(timers))
    return (due_ms for due_ms in dues if scanned_ms > due_ms - SEARCH_PAUSE_MS)


def _ours(timers: Table[Timer]) -> Iterator[Timer]:
    return (timer for timer in timers if timer.key.startswith(_PREFIX))
