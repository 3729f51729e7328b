"""Nodes in the order in which to look for victims: by the least that clearing each could cost."""

from collections.abc import Mapping

import numpy as np

from berth.placement.columns import Mask, Numbers
from berth.placement.fit import Fit
from berth.placement.nodes import NodeTable
from berth.planner.stakes import STARTS, Amounts, Floats, Stake
from berth.planner.victims import Cost, Victims

# A few rounding errors of a float.
SLACK = 2.0**-48


class Leads:
    """Each field of a floor holds provided that the fields before it are met exactly."""

    def __init__(self, rows: Numbers, floors: Floats, keys: list[Floats]) -> None:
        telling = floors[floors.min(axis=1, initial=np.inf) != floors.max(axis=1, initial=-np.inf)]
        self._order = np.lexsort([*keys[::-1], *telling[::-1]])
        self._rows = rows
        self._floors = floors
        self._taken = 0

    def peek(self) -> Cost | None:
        """None of the nodes that are left costs less."""
        if self._taken == len(self._order):
            return None
        return Cost(*map(int, self._floors[:, self._order[self._taken]].tolist()))

    def keep(self, among: Mask) -> None:
        left = self._order[self._taken :]
        self._order, self._taken = left[among[self._rows[left]]], 0

    def take(self) -> int:
        self._taken += 1
        return int(self._rows[self._order[self._taken - 1]])


def leads(
    nodes: NodeTable, stake: Stake, among: Mask, fit: Fit, victims: Victims, doubtful: Mask
) -> tuple[Leads, Leads]:
    """Those that are not doubtful, and those that are. Nodes with too little to free are left out."""
    rows, local = np.flatnonzero(among), fit.is_local
    need = np.array([amount for _, amount in fit.needs], np.float64)[:, None]
    free = np.array([nodes.free(resource)[rows] for resource, _ in fit.needs], np.float64)
    lack = need - free - SLACK * (need + np.abs(free) + stake.amounts.total)
    if local:
        # Whatever is in the way, it is a pod on this node.
        lack[0] = np.maximum(lack[0], 1)
    floors = _floors(stake, lack, victims)
    # A gang that is broken already costs less than its nodes' stakes say.
    if broken := list(victims.broken_nodes()):
        floors[:, nodes.mask(broken)[rows]] = np.array(_LEAST, np.float64)[:, None]
    possible, keys = (lack <= stake.amounts.total).all(axis=0), [stake.lowest, nodes.ranks()[rows]]
    sure, unsure = (
        Leads(rows[kept], floors[:, kept], [key[kept] for key in keys])
        for kept in (possible & ~doubtful[rows], possible & doubtful[rows])
    )
    return sure, unsure


def floor_of_all(
    nodes: NodeTable, stake: Stake, among: Mask, needs: Mapping[str, int], victims: Victims
) -> Cost:
    """The least that finding so much room on these nodes could cost, were they one node."""
    need = np.array(list(needs.values()), np.float64)[:, None]
    free, each = np.array([nodes.free(resource)[among] for resource in needs], np.float64), stake.amounts
    # What is leaving an overcommitted node is spoken for.
    idle = np.maximum(free + each.idle, 0) - np.maximum(free, 0)
    sums = Amounts(*(part.sum(axis=1, keepdims=True) for part in each._replace(idle=idle)))
    amounts = sums._replace(
        largest=each.largest.max(axis=1, keepdims=True, initial=0),
        # One gang may have all the members.
        largest_gang=(each.total - each.idle - each.lone).sum(axis=1, keepdims=True),
    )
    gangs = stake.smallest_gang[stake.smallest_gang > 0]
    whole = Stake(
        amounts,
        stake.lowest.min(keepdims=True, initial=np.inf).clip(max=2**62),
        gangs.min(keepdims=True) if len(gangs) else np.zeros(1),
        np.full((STARTS, 1), stake.starts.max(initial=0)),
    )
    room = np.maximum(free, 0).sum(axis=1, keepdims=True)
    floors = _floors(whole, need - room - 2**8 * SLACK * (need + room + amounts.total), victims)
    return Cost(*map(int, floors[:, 0].tolist()))


_LEAST = Cost(priority_sum=Cost().top_priority, other_priority_sum=Cost().top_priority)


def _floors(stake: Stake, lack: Floats, victims: Victims) -> Floats:
    """A row for each field of `Cost`."""
    amounts, none = stake.amounts, np.zeros(lack.shape[1])
    largest, priority = np.maximum(amounts.largest, 1), stake.lowest - victims.rules.job.priority

    def fewest(amount: Floats, each: Floats = largest) -> Floats:
        counts: Floats = np.ceil(np.maximum((amount / each).max(axis=0), 0) * (1 - SLACK))
        return counts

    rest = lack - amounts.idle - amounts.surplus
    needed = lone = fewest(rest)
    gangs = members = none
    if stake.smallest_gang.any():
        gangs = fewest(rest - amounts.lone, np.maximum(amounts.largest_gang, 1))
        lone = fewest(rest - gangs * amounts.largest_gang)
        members = fewest(lack - amounts.idle - lone * largest)
    working = lone + members
    place = np.minimum(np.where(needed > 0, needed, working), STARTS).astype(np.intp) - 1
    floors = {
        "broken_budgets": fewest(lack - amounts.total + amounts.barred) if amounts.barred.any() else none,
        "asked_to_be_spared": fewest(lack - amounts.total + amounts.asking) if amounts.asking.any() else none,
        "top_priority": np.where(
            needed > 0, np.maximum(priority, float(victims.top)), float(_LEAST.top_priority)
        ),
        "broken_gangs": gangs,
        "stopped_members": gangs * stake.smallest_gang,
        "lone_pods": lone,
        "priority_sum": lone * priority,
        "members": members,
        "other_priority_sum": members * priority,
        "waits": fewest(lack - working * largest),
        "longest_run": np.where(working > 0, -stake.starts[place, np.arange(len(place))], 0),
    }
    return np.array([floors.get(field, none) for field in Cost._fields])
