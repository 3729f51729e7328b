"""Finds the nodes that the cluster could do without, all of them at once."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from berth.autoscaler.blockers import blocker, tenants
from berth.autoscaler.demand import Demand, is_expendable, like_pods
from berth.autoscaler.groups import Group
from berth.autoscaler.utilization import utilization
from berth.autoscaler.window import rotated
from berth.config.settings import ScaleDown
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.quantities import CPU, MEMORY
from berth.model.scaling import DRAINING, REMOVING, UNDONE, UNNEEDED, Drain
from berth.placement.columns import Mask
from berth.planner.draft import Draft
from berth.policy.ownership import is_ours
from berth.policy.queues import queue_tree
from berth.policy.readiness import with_drain_taint
from berth.state.daemons import is_per_node
from berth.state.journal import Table
from berth.state.world import World

# Bounds the work of a pass, in pods to move. Other nodes get their turn as these go.
_MOST_MOVES = 3_000
# What a node costs besides.
_NODE = 2


class Candidate(NamedTuple):
    node: Node
    group: Group
    movers: list[Pod]
    """The pods that a drain would evict."""


def find_unneeded(
    world: World,
    demand: Demand,
    settings: ScaleDown,
    groups: list[Group],
    drains: Table[Drain],
    wanted: Collection[str],
    now_ms: int,
    round: int,
) -> dict[str, Candidate]:
    """Draining nodes whose pods still fit elsewhere, then the others that could go, best first.

    `wanted` are the nodes that waiting pods are about to get.
    """
    candidates = _candidates(world, demand, settings, groups, drains, wanted, now_ms)
    movers = [pod for candidate in candidates for pod in candidate.movers if not is_expendable(pod)]
    if not movers:
        return {candidate.node.name: candidate for candidate in candidates}
    nodes = world.cluster.nodes
    closed = [drain.node for drain in drains if drain.phase in (DRAINING, REMOVING)]
    usable = nodes.mask(name for name, host in nodes.hosts.items() if host.node and host.node.ready)
    usable &= ~nodes.mask(closed)
    # Pods move towards the nodes that are least likely to go.
    staying, untimed = ~nodes.mask(each.node.name for each in candidates), ~nodes.mask(drains.keys())
    found: dict[str, Candidate] = {}
    left = _MOST_MOVES
    with ExitStack() as stack:
        stack.enter_context(world.cluster.overlay())
        for uid in _displaceable(world, movers):
            world.cluster.remove(uid)
        for candidate in _in_turn(candidates, drains, round):
            row = nodes.hosts[candidate.node.name].row
            if staying[row] or (candidate.movers and left <= 0):
                continue
            elsewhere = usable.copy()
            elsewhere[row] = False
            movers = _largest_first(candidate)
            if looks := _looks_to_rule_out(world, movers, elsewhere):
                left -= looks + _NODE
                continue
            left -= _work(candidate)
            tiers = (elsewhere & staying, elsewhere & (staying | untimed), elsewhere)
            if (targets := _rehouse(world, stack, candidate, movers, tiers)) is not None:
                found[candidate.node.name], usable = candidate, elsewhere
                staying |= nodes.mask(targets)
    return found


def _work(candidate: Candidate) -> int:
    return len(candidate.movers) + _NODE if candidate.movers else 0


def _looks_to_rule_out(world: World, movers: list[Pod], elsewhere: Mask) -> int:
    """How many kinds of its pods it took to find one with no room elsewhere. Zero if each has some."""
    kinds = {pod.spec: pod for pod in movers}.values()
    stranded = (not (world.packer(pod).roomy() & elsewhere).any() for pod in kinds)
    return next(compress(count(1), stranded), 0)


def _largest_first(candidate: Candidate) -> list[Pod]:
    """The pods that need another place."""
    return sorted(
        (pod for pod in candidate.movers if not is_expendable(pod)),
        key=lambda pod: (-pod.spec.requests.get(CPU, 0), -pod.spec.requests.get(MEMORY, 0)),
    )


def _in_turn(candidates: list[Candidate], drains: Table[Drain], round: int) -> list[Candidate]:
    """The best first. But where a pass cannot try all, those that always fail must not keep out the rest."""
    first = [each for each in candidates if not each.movers or each.node.name in drains]
    rest = [each for each in candidates if each.movers and each.node.name not in drains]
    if sum(map(_work, candidates)) <= _MOST_MOVES:
        return candidates
    return first + (rotated(rest, round) if round % 2 else rest)


def _displaceable(world: World, movers: Iterable[Pod]) -> list[str]:
    """The expendable pods whose room the movers' replacements would take by preemption."""
    config, tree = world.config, queue_tree(world.config)
    preempts = config.preemption.enabled and (tree is None or tree.preemption_enabled)
    if not preempts or not all(pod.spec.may_preempt for pod in movers):
        return []
    pods = (each.pod for each in world.cluster.occupants.values() if is_expendable(each.pod))
    takeable = (pod for pod in pods if is_ours(pod, config) and not is_per_node(pod))
    safe = config.sink.protected_namespaces
    return [pod.uid for pod in takeable if pod.namespace not in safe and not world.budgets.covering(pod)]


def _candidates(
    world: World,
    demand: Demand,
    settings: ScaleDown,
    groups: list[Group],
    drains: Table[Drain],
    wanted: Collection[str],
    now_ms: int,
) -> list[Candidate]:
    ranked = []
    for group in groups:
        starting = {node.name for node in group.starting}
        can_shrink = len(group.members) > group.spec.min_size
        for node in group.members:
            drain = drains.get(node.name)
            phase = drain.phase if drain else ""
            occupants = world.cluster.nodes.hosts[node.name].occupants.values()
            pods = [each.pod for each in occupants if not (each.pod.terminating or is_expendable(each.pod))]
            used = utilization(world, node, pods)
            if phase != DRAINING:
                if phase == UNDONE or not can_shrink or node.name in starting or node.name in wanted:
                    continue
                if used >= settings.utilization and not all(map(is_per_node, pods)):
                    continue
            states = tenants(world, node, now_ms)
            movers = [state.pod for state in states if not state.leaving]
            if blocker(world, demand.in_live_gang, node, states) or (
                phase != DRAINING and _out_of_budget(world, movers)
            ):
                continue
            since_ms = drain.since_ms if drain and phase == UNNEEDED else np.inf
            rank = (phase != DRAINING, bool(movers), since_ms, used, node.name)
            ranked.append((rank, Candidate(node, group, movers)))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def _out_of_budget(world: World, movers: list[Pod]) -> bool:
    return any(world.budgets.violators((pod,)) for pod in movers)


def _rehouse(
    world: World, stack: ExitStack, candidate: Candidate, movers: list[Pod], tiers: Sequence[Mask]
) -> list[str] | None:
    """Moves the pods in an overlay left on the stack, and returns where to; or None, changing nothing."""
    if not movers:
        return []
    with ExitStack() as trial:
        trial.enter_context(world.cluster.overlay())
        if any(pod.spec.must_spread for pod in movers):
            # Their replacements will find the node tainted, and that decides whether it is still a domain.
            world.cluster.set_node(candidate.node.name, with_drain_taint(candidate.node))
        for pod in candidate.movers:
            world.cluster.remove(pod.uid)
        # The scheduler places a pod with no thought for those that must follow, so its own choice counts.
        tied = any(pod.spec.affinity for pod in movers)
        sets = like_pods(world, movers)
        draft = Draft(world.fit if tied else world.packer, sets)
        for among in tiers[-1:] if tied else tiers:
            draft.sets = [one._replace(within=among) for one in sets]
            if draft.fill(range(len(sets))):
                stack.push(trial.pop_all())
                return [assignment.node for _, assignment in draft.placed]
    return None
