"""Finds the nodes that the cluster could do without, all of them at once."""

from collections import deque
from collections.abc import Collection
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from berth.autoscaler.blockers import blocker, tenants
from berth.autoscaler.daemons import is_per_node
from berth.autoscaler.demand import Demand
from berth.autoscaler.groups import Group
from berth.autoscaler.packing import first_fit, rows_of
from berth.autoscaler.readiness import with_drain_taint
from berth.config.settings import ScaleDown
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.quantities import CPU, MEMORY
from berth.model.scaling import DRAINING, REMOVING, UNDONE, UNNEEDED, Drain
from berth.placement.columns import Numbers
from berth.placement.hosts import is_accelerator
from berth.state.journal import Table
from berth.state.world import World

# Bounds the work of a pass. Other nodes get their turn as these go.
MAX_OCCUPIED_CANDIDATES = 100


class Candidate(NamedTuple):
    node: Node
    group: Group
    movers: list[Pod]
    """The pods that would need room elsewhere."""


def utilization(world: World, node: Node) -> float:
    """The share of its accelerators that is requested, or without any, the larger of cpu's and memory's."""
    free = world.cluster.nodes.hosts[node.name].free
    offered = {resource: amount for resource, amount in node.allocatable.items() if amount}
    resources = list(filter(is_accelerator, offered)) or [r for r in (CPU, MEMORY) if r in offered]
    return max(((offered[r] - free[r]) / offered[r] for r in resources), default=0.0)


def find_unneeded(
    world: World,
    demand: Demand,
    settings: ScaleDown,
    groups: list[Group],
    drains: Table[Drain],
    nodes: list[str],
    wanted: Collection[str],
) -> dict[str, Candidate]:
    """Draining nodes whose pods still fit elsewhere, then the others that could go, best first.

    `wanted` are the nodes that waiting pods are about to get.
    """
    candidates = _candidates(world, demand, settings, groups, drains, wanted)
    if not any(candidate.movers for candidate in candidates):
        return {candidate.node.name: candidate for candidate in candidates}
    closed = {drain.node for drain in drains if drain.phase in (DRAINING, REMOVING)}
    # Pods move towards the nodes that are least likely to go.
    last = [candidate.node.name for candidate in reversed(candidates)]
    names = [*sorted(set(nodes).difference(last)), *last]
    hosts = world.cluster.nodes
    rows = rows_of(world, [n for n in names if n not in closed and (node := hosts.node(n)) and node.ready])
    found: dict[str, Candidate] = {}
    receivers: set[str] = set()
    occupied = 0
    with ExitStack() as stack:
        for candidate in candidates:
            name = candidate.node.name
            if name in receivers or (candidate.movers and occupied >= MAX_OCCUPIED_CANDIDATES):
                continue
            elsewhere = rows[rows != hosts.hosts[name].row]
            if (targets := _rehouse(world, stack, candidate, elsewhere)) is not None:
                found[name], rows = candidate, elsewhere
                receivers.update(targets)
                occupied += bool(candidate.movers)
    return found


def _candidates(
    world: World,
    demand: Demand,
    settings: ScaleDown,
    groups: list[Group],
    drains: Table[Drain],
    wanted: Collection[str],
) -> list[Candidate]:
    ranked = []
    for group in groups:
        starting = {node.name for node in group.starting}
        can_shrink = len(group.members) > group.spec.min_size
        for node in group.members:
            drain = drains.get(node.name)
            phase = drain.phase if drain else ""
            used = utilization(world, node)
            if phase != DRAINING:
                if phase == UNDONE or not can_shrink or node.name in starting or node.name in wanted:
                    continue
                if used >= settings.utilization and not _is_empty(world, node):
                    continue
            states = tenants(world, node)
            movers = [state.pod for state in states if not state.leaving]
            if blocker(world, demand, node, states) or (phase != DRAINING and _out_of_budget(world, movers)):
                continue
            since_ms = drain.since_ms if drain and phase == UNNEEDED else np.inf
            rank = (phase != DRAINING, bool(movers), since_ms, used, node.name)
            ranked.append((rank, Candidate(node, group, movers)))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def _is_empty(world: World, node: Node) -> bool:
    occupants = world.cluster.nodes.hosts[node.name].occupants
    return all(is_per_node(occupant.pod) for occupant in occupants.values())


def _out_of_budget(world: World, movers: list[Pod]) -> bool:
    return any(world.budgets.violators((pod,)) for pod in movers)


def _rehouse(world: World, stack: ExitStack, candidate: Candidate, rows: Numbers) -> list[str] | None:
    """Moves the pods in an overlay left on the stack, and returns where to; or None, changing nothing."""
    targets = []
    movers = sorted(
        candidate.movers, key=lambda p: (-p.spec.requests.get(CPU, 0), -p.spec.requests.get(MEMORY, 0))
    )
    with ExitStack() as trial:
        trial.enter_context(world.cluster.overlay())
        if any(pod.spec.must_spread for pod in movers):
            # Their replacements will find the node tainted, and that decides whether it is still a domain.
            world.cluster.set_node(candidate.node.name, with_drain_taint(candidate.node))
        for pod in movers:
            world.cluster.remove(pod.uid)
        for pod in movers:
            placed = first_fit(world, deque((pod,)), rows)
            if not placed:
                return None
            targets.append(placed[0].node)
        stack.push(trial.pop_all())
    return targets
