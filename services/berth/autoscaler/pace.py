"""When to look at the cluster, and when to let pods gather first. All of it follows from the log."""

from msgspec.structs import replace

from berth.model.rounds import Round
from berth.model.scaling import ScanState

# A pass costs time in proportion to the cluster, so passes are a millisecond apart for each pod and node.
_STEP_MS = 200
_MAX_INTERVAL_MS = 10_000
_MIN_BURST_LIMIT_MS = 10_000


class Pace:
    def __init__(self) -> None:
        self.state = ScanState()

    def note_change(self) -> None:
        if not self.state.changed:
            self.state = replace(self.state, changed=True)

    def note_arrival(self, at_ms: int, batch_ms: int) -> None:
        """A pod has become unschedulable, and its siblings may be close behind."""
        self.state = replace(self.state, burst_ms=self._burst_ms(at_ms), quiet_ms=at_ms + batch_ms)

    def note_scheduler(self, round: Round) -> None:
        if round.limit and round.decisions >= round.limit:
            self.state = replace(self.state, burst_ms=self._burst_ms(round.now_ms), cut_short=True)
        elif round.limit and self.state.cut_short:
            self.state = replace(self.state, cut_short=False)

    def note_scan(self, now_ms: int, decided: bool, batch_ms: int) -> None:
        """A pass that decided anything is followed by another."""
        burst_ms = self.state.burst_ms if now_ms < self.gathering_until_ms(batch_ms) else None
        self.state = replace(self.state, changed=decided, scanned_ms=now_ms, burst_ms=burst_ms)

    def next_scan_ms(self, objects: int) -> int:
        """The earliest time for a pass over a cluster of that many pods and nodes."""
        if self.state.scanned_ms is None:
            return 0
        return self.state.scanned_ms + min(objects - objects % _STEP_MS, _MAX_INTERVAL_MS)

    def gathering_until_ms(self, batch_ms: int) -> int:
        state = self.state
        if state.burst_ms is None:
            return 0
        latest_ms = state.burst_ms + max(batch_ms, _MIN_BURST_LIMIT_MS)
        return latest_ms if state.cut_short else min(state.quiet_ms, latest_ms)

    def _burst_ms(self, at_ms: int) -> int:
        return at_ms if self.state.burst_ms is None else self.state.burst_ms
