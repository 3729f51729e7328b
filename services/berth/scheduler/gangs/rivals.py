"""Which of the reserving gangs may hold part of their room. One among rivals does, so none can deadlock."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from sortedcontainers import SortedDict

from berth.model.commands import DeletePlaceholder
from berth.model.pods import PodSpec
from berth.placement.columns import Mask
from berth.planner.quota import Ledger, Queue
from berth.scheduler.actions import end_nomination
from berth.scheduler.entries import Position
from berth.scheduler.gangs.progress import end_reservations
from berth.scheduler.workloads import Workload, Workloads
from berth.state.decider import Outbox
from berth.state.world import World


@dataclass(slots=True)
class Contender:
    """A reserving gang that could run, as it was at the last visit."""

    workload: Workload
    position: Position
    # Whether it holds any room, and whether all.
    holds_some: bool
    holds_all: bool
    forming_until_ms: int
    # So many nodes may change or go before it need be asked again whether it could run.
    spare_nodes: int


Standing = tuple[Position, str]
# Gangs with the same specs can use the same nodes.
Specs = tuple[PodSpec, ...]


@dataclass(slots=True, eq=False)
class _Field:
    """The contenders for the same nodes and the same capped queues."""

    nodes: Mask
    queues: tuple[Queue, ...]
    all: "SortedDict[Standing, Contender]" = field(default_factory=SortedDict)
    alike: dict[Specs, dict[str, Contender]] = field(default_factory=dict)
    # Those that stand in the way of the ones behind them.
    claimants: "SortedDict[Standing, Contender]" = field(default_factory=SortedDict)
    # The first claimant, here or in a field that overlaps this one. All behind it are outranked.
    first: Standing | None = None


class Rivals:
    def __init__(self, world: World, workloads: Workloads, ledger: Ledger) -> None:
        self.contenders: dict[str, Contender] = {}
        # Those that share a node or a capped queue with a waiting gang ahead of them.
        self.outranked: set[str] = set()
        # Those whose placeholders were on their way at their last visit.
        self._forming: dict[str, Contender] = {}
        self._visited: dict[str, None] = {}
        self._fields: dict[tuple[bytes, tuple[Queue, ...]], _Field] = {}
        self._filed: dict[str, tuple[_Field, Standing, Specs]] = {}
        # Those whose standing turns on how many applications run.
        self._counted: dict[str, None] = {}
        # What the fields rest on, and the first claimant of each at the last ranking.
        self._layout = self._limits_version = self._starts_version = -1
        self._leaders: dict[_Field, Standing | None] = {}
        self._world = world
        self._workloads = workloads
        self._ledger = ledger

    def enter(self, contender: Contender) -> None:
        key = contender.workload.key
        self.contenders[key], self._visited[key] = contender, None
        if contender.forming_until_ms:
            self._forming[key] = contender

    def withdraw(self, key: str) -> None:
        if self.contenders.pop(key, None):
            self._forming.pop(key, None)
            self._visited[key] = None

    def first_forming(self, now_ms: int) -> Position | None:
        """The position of the first gang whose placeholders are on their way."""
        forming = (each.position for each in self._forming.values() if each.forming_until_ms > now_ms)
        return min(forming, default=None)

    def rank(self, outbox: Outbox) -> list[Workload]:
        """Makes each outranked holder let go. Returns the gangs whose standing has changed."""
        doubted, self._visited = self._visited, {}
        if self._limits_version != self._ledger.limits_version:
            self._limits_version = self._ledger.limits_version
            doubted |= dict.fromkeys(self.contenders)
        if self._starts_version != self._ledger.starts_version:
            self._starts_version, doubted = self._ledger.starts_version, doubted | self._counted
        if not doubted and self._layout == self._world.cluster.nodes.layout:
            return []
        for key in doubted:
            self._unfile(key)
        doubted |= self._follow_nodes()
        for key in filter(self.contenders.__contains__, doubted):
            self._file(self.contenders[key])
        doubted |= self._find_firsts()
        self.outranked -= {key for key in doubted if key not in self._filed}
        changed = []
        for its, standing, _ in sorted(
            filter(None, map(self._filed.get, doubted)), key=lambda filed: filed[1]
        ):
            contender, outranked = its.all[standing], its.first is not None and its.first < standing
            workload = contender.workload
            if outranked != (workload.key in self.outranked):
                self.outranked ^= {workload.key}
                changed.append(workload)
            if outranked and contender.holds_some and standing in its.claimants:
                self.let_go(outbox, workload, f"a gang ahead of {workload.name} has first claim on the room")
        return changed

    def _follow_nodes(self) -> dict[str, None]:
        """Gives each field its nodes as they are now. Unfiles and returns the gangs that belong elsewhere."""
        if self._layout == self._world.cluster.nodes.layout:
            return {}
        fields, strays = list(self._fields.values()), dict[str, None]()
        self._layout, self._leaders = self._world.cluster.nodes.layout, {}
        renewed: dict[tuple[bytes, tuple[Queue, ...]], tuple[_Field, Mask]] = {}
        for its in fields:
            placed = False
            for gangs in its.alike.values():
                nodes = self._nodes_of(next(iter(gangs.values())))
                key = nodes.tobytes(), its.queues
                if not placed and key not in renewed:
                    renewed[key], placed = (its, nodes), True
                elif key not in renewed or renewed[key][0] is not its:
                    strays |= dict.fromkeys(gangs)
        for stray in strays:
            self._unfile(stray)
        self._fields = {key: its for key, (its, _) in renewed.items()}
        for its, nodes in renewed.values():
            its.nodes = nodes
        return strays

    def _file(self, contender: Contender) -> None:
        workload, nodes = contender.workload, self._nodes_of(contender)
        queue, standing = workload.queue, (contender.position, workload.key)
        queues = tuple(queue.capped()) if queue else ()
        key = nodes.tobytes(), queues
        its = self._fields.get(key) or self._fields.setdefault(key, _Field(nodes, queues))
        specs = tuple(role.template.spec for role in workload.spec.roles)
        its.all[standing], self._filed[workload.key] = contender, (its, standing, specs)
        its.alike.setdefault(specs, {})[workload.key] = contender
        # A gang that may not even start blocks nobody, nor does one that has room held for the whole.
        if not contender.holds_all and not (queue and workload.starts and queue.over_max_applications()):
            its.claimants[standing] = contender
        if queue and queue.counts_applications and not contender.holds_all:
            self._counted[workload.key] = None

    def _unfile(self, key: str) -> None:
        if key not in self._filed:
            return
        its, standing, specs = self._filed.pop(key)
        del its.all[standing], its.alike[specs][key]
        if not its.alike[specs]:
            del its.alike[specs]
        its.claimants.pop(standing, None)
        self._counted.pop(key, None)
        if not its.all:
            del self._fields[its.nodes.tobytes(), its.queues]

    def _find_firsts(self) -> dict[str, None]:
        """Returns the gangs that a field's first claimant has passed, one way or the other."""
        leaders = {its: next(iter(its.claimants), None) for its in self._fields.values()}
        if leaders == self._leaders:
            return {}
        self._leaders, passed = leaders, dict[str, None]()
        led = sorted(((first, its) for its, first in leaders.items() if first), key=lambda pair: pair[0])
        claimed = list(accumulate((its.nodes for _, its in led), np.logical_or))
        in_queue = {queue: at for at, (_, its) in reversed(list(enumerate(led))) for queue in its.queues}
        for its in leaders:
            on_nodes = bisect_left(claimed, True, key=lambda nodes: bool((nodes & its.nodes).any()))
            at = min([on_nodes, *(in_queue.get(queue, len(led)) for queue in its.queues)])
            old, its.first = its.first, led[at][0] if at < len(led) else None
            if old != its.first:
                low, *high = sorted(filter(None, (old, its.first)))
                passed |= {key: None for _, key in its.all.irange(low, high[0] if high else None)}
        return passed

    def let_go(self, outbox: Outbox, workload: Workload, why: str, bound_by_ms: int | None = None) -> None:
        for state in self._workloads.live(workload.placeholders | workload.unplaced):
            old_enough = bound_by_ms is None or state.bound_ms <= bound_by_ms
            if state.held_node:
                end_nomination(outbox, state.pod, why)
            elif state.node and state.retry_ms <= outbox.now_ms and old_enough:
                outbox.about(state.pod, DeletePlaceholder, reason="Displaced")
        end_reservations(outbox, workload)

    def _nodes_of(self, contender: Contender) -> Mask:
        nodes = self._world.cluster.nodes.nowhere()
        for role in contender.workload.spec.roles:
            nodes |= self._world.fit(role.template).big_enough()
        return nodes
