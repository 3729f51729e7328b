"""Spaces out writes under load, and only then."""

# Work that would take this long at the free rate may come at once.
_BURST_SECONDS = 0.25


class Pace:
    """A write costs much the same whatever it holds, so under load it pays to wait and gather more.

    Up to `per_second` units of work go without a pause. Beyond that the pause grows, up to `longest`.
    """

    def __init__(self, per_second: float, longest: float) -> None:
        self._per_second = per_second
        self._longest = longest
        self._paid_at = float("-inf")

    def pause_after(self, work: float, now: float) -> float:
        owed = max(self._paid_at - now, 0) + work / self._per_second
        # The debt is capped, so that a flood is forgotten as soon as it is over.
        owed = min(owed, _BURST_SECONDS + self._longest)
        self._paid_at = now + owed
        return max(owed - _BURST_SECONDS, 0)
