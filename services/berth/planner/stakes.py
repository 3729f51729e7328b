"""What is at stake on each node for a preemptor, as columns. All of it is cache, and always exact."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.model.objects import Budget, key_of, object_key
from berth.model.quantities import CPU, MEMORY, PODS
from berth.placement.columns import Mask, Numbers
from berth.placement.hosts import Host
from berth.placement.lru import Lru
from berth.planner.residents import Kind, Occupancy, Resident, RunningGang
from berth.policy.applications import allows_preemption
from berth.state.world import World

# Floats cannot overflow, and these only say where to look first and where not at all.
Floats = NDArray[np.float64]
Vector = tuple[int, ...]
NOBODY = 2**63 - 1
# So many of a node's latest starts are kept.
STARTS = 4
_BASIC = (PODS, CPU, MEMORY)
_MAX_RESOURCES = 12
_STALE = -1


class Amounts(NamedTuple):
    """Of the residents that a job might take. Each is an array by resource and then by node."""

    total: Floats
    # Of those that do no work, of gangs' members beyond the minimum, and of pods of no gang.
    idle: Floats
    surplus: Floats
    lone: Floats
    # Of those that ask to be spared, and of those for which a budget has nothing left.
    asking: Floats
    barred: Floats
    # The most that one resident takes, and one gang.
    largest: Floats
    largest_gang: Floats


class Stake(NamedTuple):
    """The same residents. Each is an array by node."""

    amounts: Amounts
    # The lowest priority of those that work, and the size of their smallest gang.
    lowest: Floats
    smallest_gang: Floats
    # When those that work started, by place from the latest and then by node.
    starts: Floats


class _Table:
    def __init__(self, resources: tuple[str, ...], capacity: int) -> None:
        self.resources = resources
        self.amounts = np.zeros((len(Amounts._fields), len(resources), capacity))
        self.traits = np.zeros((2 + STARTS, capacity))
        # A row holds for this stamp, for priorities in one range and for times in another.
        self.terms = np.full((5, capacity), _STALE, np.int64)

    def copy(self) -> "_Table":
        other = _Table(self.resources, 0)
        other.amounts, other.traits, other.terms = self.amounts.copy(), self.traits.copy(), self.terms.copy()
        return other


class Stakes:
    def __init__(self, world: World, occupancy: Occupancy) -> None:
        self._world = world
        self._nodes = world.cluster.nodes
        self._occupancy = occupancy
        self._start(_BASIC)

    def of(self, among: Mask, resources: Sequence[str], below: int, now_ms: int) -> Stake:
        """For these nodes in order of row, of the residents with a priority below this."""
        table, rows = self._table(resources, below), np.flatnonzero(among)
        stamps = self._nodes.stamps
        stamp, over, up_to, since, until = table.terms
        holds = (stamp == stamps) & (over < below) & (below <= up_to) & (since <= now_ms) & (now_ms < until)
        if len(stale := np.flatnonzero(among & ~holds)):
            self._fill(table, stale, below, now_ms)
        amounts = table.amounts.take(rows, 2).take([table.resources.index(name) for name in resources], 1)
        traits = table.traits.take(rows, 1)
        return Stake(Amounts(*amounts), traits[0], traits[1], traits[2:])

    def _start(self, resources: tuple[str, ...]) -> None:
        self._latest = _Table(resources, self._nodes.capacity)
        self._tables: dict[int, _Table] = {}
        self._coverage = self._world.budgets.coverage
        # By budget: what it had left, and for each row the most of its pods that were counted there.
        self._covered: dict[str, tuple[int, dict[int, int]]] = {}
        # The same budgets, with the pods that they counted as disrupted already.
        self._stated: dict[str, Budget] = {}
        self._vectors: Lru[object, Vector] = Lru(1024)

    def _table(self, resources: Sequence[str], below: int) -> _Table:
        latest, budgets = self._latest, self._world.budgets
        wanted = tuple(dict.fromkeys((*latest.resources, *resources)))
        if (wanted, self._nodes.capacity, budgets.coverage) != (
            latest.resources,
            latest.terms.shape[1],
            self._coverage,
        ):
            self._start(
                wanted if len(wanted) <= _MAX_RESOURCES else tuple(dict.fromkeys((*_BASIC, *resources)))
            )
        if rows := [*self._rebudgeted(), *self._regrouped()]:
            for table in self._tables.values():
                table.terms[0, rows] = _STALE
        # Most rows hold for a priority near that of the last job, so its table is the one to begin with.
        table = self._tables.pop(below) if below in self._tables else self._latest.copy()
        self._latest = self._tables[below] = table
        if len(self._tables) > 8:
            del self._tables[next(iter(self._tables))]
        return self._latest

    def _rebudgeted(self) -> Iterable[int]:
        budgets = self._world.budgets
        for key in filter(self._covered.__contains__, budgets.take_changes()):
            yield from self._relisted(key)
            before, counts = self._covered[key]
            if (left := max(0, budgets.remaining_of(key))) != before:
                self._covered[key], least = (left, counts), min(left, before)
                yield from (row for row, count in counts.items() if count > least)

    def _relisted(self, key: str) -> Iterable[int]:
        """The rows of the pods that a budget has begun or ceased to list as disrupted."""
        old = self._stated[key]
        new = self._stated[key] = self._world.get(Budget, key) or old
        for name in set(old.disrupted).symmetric_difference(new.disrupted):
            state = self._world.pods.named(object_key(new.namespace, name))
            if state is not None and (host := self._nodes.hosts.get(state.node)):
                yield host.row

    def _regrouped(self) -> Iterable[int]:
        hosts = self._nodes.hosts
        return (hosts[name].row for name in self._occupancy.regrouped_nodes() if name in hosts)

    def _fill(self, table: _Table, rows: Numbers, below: int, now_ms: int) -> None:
        amounts, traits, terms = [], [], []
        for host in map(self._nodes.at, rows.tolist()):
            residents, valid = self._residents(host, below, now_ms)
            working = [r for r in residents if r.kind is Kind.WORKING]
            starts = sorted((r.started_ms for r in working), reverse=True)[:STARTS] or [0]
            amounts.append(self._amounts(table.resources, host, residents))
            traits.append(
                (
                    min((r.pod.spec.priority for r in working), default=0),
                    min((len(r.gang.members) for r in working if r.gang), default=0),
                    *starts,
                    *starts[-1:] * (STARTS - len(starts)),
                )
            )
            terms.append(valid)
        table.amounts[:, :, rows] = np.array(amounts, np.float64).transpose(1, 2, 0)
        table.traits[:, rows] = np.array(traits, np.float64).T
        table.terms[:, rows] = np.array(terms, np.int64).T

    def _residents(self, host: Host, below: int, now_ms: int) -> tuple[list[Resident], Vector]:
        """Also returns the terms under which they are the same."""
        over, up_to, since, until, found = -NOBODY, NOBODY, -NOBODY, NOBODY, []
        for uid, occupant in host.occupants.items():
            if (priority := occupant.pod.spec.priority) >= below:
                up_to = min(up_to, priority)
                continue
            over = max(over, priority)
            if (resident := self._occupancy.resident(uid, None)) is None:
                continue
            if resident.safe_until_ms > now_ms:
                until = min(until, resident.safe_until_ms)
            else:
                since = max(since, resident.safe_until_ms)
                found.append(resident)
        return found, (host.stamp, over, up_to, since, until)

    def _amounts(self, resources: tuple[str, ...], host: Host, residents: list[Resident]) -> list[Vector]:
        """In the order of `Amounts`."""
        budgets, freed_by = self._world.budgets, self._world.cluster.devices.freed_by
        every, idle, lone, asking = (list[Vector]() for _ in range(4))
        gangs: dict[RunningGang, list[Vector]] = {}
        covered: dict[str, list[Vector]] = {}
        for resident in residents:
            pod, occupant = resident.pod, resident.occupant
            if host.supply or (vector := self._vectors.peek(occupant.requests)) is None:
                freed = freed_by(occupant)
                vector = (1, *(freed.get(name, 0) for name in resources[1:]))
                if not host.supply:
                    self._vectors.put(occupant.requests, vector)
            every.append(vector)
            if resident.kind is not Kind.WORKING:
                idle.append(vector)
                continue
            (gangs.setdefault(resident.gang, []) if resident.gang else lone).append(vector)
            if pod.annotations and not allows_preemption(pod):
                asking.append(vector)
            for budget in budgets.covering(pod)[:1]:
                self._stated.setdefault(key := key_of(budget), budget)
                covered.setdefault(key, []).extend(() if pod.name in budget.disrupted else (vector,))
        surplus = [_most_of(vectors, sum(gang.surplus.values())) for gang, vectors in gangs.items()]
        barred = []
        for key, vectors in covered.items():
            left, counts = self._covered.get(key) or self._covered.setdefault(
                key, (max(0, budgets.remaining_of(key)), {})
            )
            counts[host.row] = max(len(vectors), counts.get(host.row, 0))
            if len(vectors) > left:
                barred.append(tuple(map(int.__sub__, _sum(vectors), _most_of(vectors, left))))
        sums = map(_sum, (every, idle, surplus, lone, asking, barred))
        largest = map(_largest, (every, list(map(_sum, gangs.values()))))
        return [vector or (0,) * len(resources) for vector in (*sums, *largest)]


def _sum(vectors: list[Vector]) -> Vector:
    return tuple(map(sum, zip(*vectors, strict=True))) if vectors else ()


def _largest(vectors: list[Vector]) -> Vector:
    return tuple(map(max, zip(*vectors, strict=True))) if vectors else ()


def _most_of(vectors: list[Vector], count: int) -> Vector:
    """No less than any so many of them come to."""
    return tuple(min(sum(column), count * max(column)) for column in zip(*vectors, strict=True))
