"""Ends a round once it has done so much work, counted in steps of about a microsecond.

How much work a round takes depends on what is cached, and what it decides does not. So a round that is
ended here records as its limit the number of decisions that it had made, and a replay stops there too.
"""

from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from berth.placement.cluster import Cluster
from berth.planner.steps import Steps
from berth.state.decider import Outbox

T = TypeVar("T")

_BATCH = 500
ROUND_STEPS = 200_000
# A round with so many decisions has not merely done the last one's work again.
_FRUITFUL = 100
# A change to the cluster, or to an overlay on it.
_STEPS_A_CHANGE = 15


class Budget:
    def __init__(self, cluster: Cluster, searches: Steps) -> None:
        self._cluster = cluster
        self._searches = searches
        self._spent = 0
        self._until: int | None = None
        self._scale = 1
        # The least work that has been owed after a round, since one last came to its own end.
        self._owed: int | None = None

    def begin(self, outbox: Outbox) -> None:
        self._until = self.used() + ROUND_STEPS * self._scale if outbox.may_stop_early else None

    def spend(self, steps: int, passes_over_nodes: int = 0) -> None:
        self._spent += steps + passes_over_nodes * self._cluster.nodes.count // 200

    def ends(self, outbox: Outbox) -> bool:
        """Whether the round is over. If so, the caller must decide nothing more."""
        if self._until is not None and self.used() > self._until:
            outbox.stop_early()
        return outbox.full

    def work_off(self, outbox: Outbox, work: Callable[[int], int], steps_each: int) -> bool:
        """Returns whether all is done. `work` does up to so many things, and says how many it did."""
        while not outbox.full:
            self.spend(steps_each * (done := work(_BATCH)))
            if done < _BATCH:
                return True
            self.pauses(outbox)
        return False

    def pauses(self, outbox: Outbox) -> bool:
        """As `ends`, amid work that the next round need not begin again."""
        if ended := self.ends(outbox):
            self._owed = None
        return ended

    def end(self, owed: int | None, decisions: int) -> None:
        """Work that every round begins again could keep those behind it waiting for ever, so it gets more."""
        if owed is None or self._owed is None:
            self._scale, self._owed = 1, owed
        elif owed < self._owed or decisions >= _FRUITFUL:
            self._scale, self._owed = max(1, self._scale // 2), owed
        else:
            self._scale *= 2

    def used(self) -> int:
        cluster = self._cluster
        return self._spent - self._searches.left + _STEPS_A_CHANGE * cluster.clock + cluster.nodes.effort


def take(pending: dict[T, None], most: int | None) -> list[T]:
    """Removes the first so many."""
    if most is None or len(pending) <= most:
        taken = list(pending)
        pending.clear()
        return taken
    taken = list(islice(pending, most))
    for each in taken:
        del pending[each]
    return taken
