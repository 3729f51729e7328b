"""What queues and their users have used, as an average over time in which the past fades.

It is folded from the rounds, and never logged: the pods that take room at the end of one round are taken
to do so until the next. Time only orders entries and frees nothing, so it calls for no round of its own.
"""

from collections.abc import Iterator, Mapping

from berth.config.settings import FairShare
from berth.model.base import Map
from berth.model.notes import PastUse
from berth.planner.quota import Ledger, Queue
from berth.scheduler.timers import Timers

# What is held now counts as if kept a little longer, or room that comes free at once would all go to one.
_AHEAD_MS = 60_000
# By then a millionth is left.
_FORGOTTEN_AFTER_HALF_LIVES = 20
# Shares are rounded, so that equal use is a tie in whatever steps it was summed, and on any processor.
_DIGITS = 12


class UseHistory:
    def __init__(self, ledger: Ledger, settings: FairShare | None) -> None:
        self.enabled = settings is not None
        self._ledger = ledger
        self._half_life_ms = 1000 * settings.half_life_seconds if settings else 0
        self._ahead_ms = max(1, min(_AHEAD_MS, int(self._half_life_ms / 100)))
        self._by_account: dict[str, PastUse] = {}
        self._idle = Timers()

    def share(self, account: Queue, now_ms: int) -> float:
        """The largest fraction that it has used of any resource. The lowest goes first."""
        if not self.enabled:
            return self._ledger.share(account.used, account)
        past, horizon_ms = self._by_account.get(account.name), self.horizon_ms(now_ms)
        if _held_by(account) == (past.held if past else {}):
            soon = self.average(account.name, horizon_ms)
        else:
            soon = self._blend(self.average(account.name, now_ms), account.used, horizon_ms - now_ms)
        return round(self._ledger.share(soon, account.ancestry[0]), _DIGITS)

    def horizon_ms(self, now_ms: int) -> int:
        """The time at which shares are compared. It moves in steps, so that few rounds need sort them all."""
        return (now_ms // self._ahead_ms + 2) * self._ahead_ms

    def remembers(self, account: Queue) -> bool:
        return account.name in self._by_account

    def average(self, account: str, now_ms: int) -> dict[str, float]:
        past = self._by_account.get(account)
        return self._blend(past.average, past.held, max(0, now_ms - past.at_ms)) if past else {}

    def round_ended(self, now_ms: int) -> None:
        changed, self._ledger.charged = self._ledger.charged, set()
        for name in changed if self.enabled else ():
            account, past = self._ledger.account(name), self._by_account.get(name)
            held = _held_by(account) if account else {}
            if held != (past.held if past else {}):
                self._put(PastUse(name, now_ms, Map(self.average(name, now_ms)), Map(held)))
        for name in self._idle.expired(now_ms):
            del self._by_account[name]
            self._shift(name)

    def records(self) -> Iterator[PastUse]:
        return (self._by_account[name] for name in sorted(self._by_account))

    def restore(self, past: PastUse) -> None:
        if self.enabled:
            self._put(past)
            self._ledger.charged.add(past.account)

    def _put(self, past: PastUse) -> None:
        self._shift(past.account)
        self._by_account[past.account] = past
        forgotten_ms = past.at_ms + int(_FORGOTTEN_AFTER_HALF_LIVES * self._half_life_ms)
        self._idle.set(past.account, None if past.held else forgotten_ms)

    def _shift(self, name: str) -> None:
        if (account := self._ledger.account(name)) is not None:
            self._ledger.shifted[account] = None

    def _blend(self, average: Mapping[str, float], held: Mapping[str, float], ms: float) -> dict[str, float]:
        """The average after holding so much for so long."""
        kept = 0.5 ** (ms / self._half_life_ms)
        names = sorted({*average, *held})
        return {name: average.get(name, 0) * kept + held.get(name, 0) * (1 - kept) for name in names}


def _held_by(account: Queue) -> dict[str, float]:
    return {resource: float(amount) for resource, amount in sorted(account.used.items()) if amount}
