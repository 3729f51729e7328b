"""How many new nodes of one group the waiting pods would use, and which group to prefer."""

from collections import deque
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from berth.autoscaler.daemons import add_copy
from berth.autoscaler.groups import Group
from berth.autoscaler.packing import Placement, Run, first_fit
from berth.autoscaler.templates import Template
from berth.model.quantities import CPU, MEMORY, is_extended
from berth.state.world import World


class Estimate(NamedTuple):
    group: Group
    template: Template
    nodes: list[str]
    """The copies that received a pod."""
    placements: list[Placement]
    taken: list[tuple[Run, int]]
    """How many pods it takes from the front of each run."""


def estimate(
    world: World, group: Group, template: Template, runs: list[Run], first: int, most: int
) -> Estimate:
    """Packs the runs onto at most `most` copies, numbered from `first`. The cluster is left as it was."""
    placements: list[Placement] = []
    taken = []
    used: dict[str, None] = {}
    rows = np.zeros(0, np.intp)
    most = min(most, sum(len(run.pods) for run in runs))
    # Adding a node empties the fit caches, so copies come in doubling batches. But a spare copy is
    # an empty domain, and would make pods that must spread ask for nodes that they do not need.
    singly = any(run.spreads for run in runs)
    with world.cluster.overlay():
        for run in runs:
            pods = deque(run.pods)
            while True:
                placed = first_fit(world, pods, rows)
                placements += placed
                used.update((placement.node, None) for placement in placed)
                if not pods or len(used) < len(rows) or len(rows) == most:
                    break
                end = min(most, len(rows) + (1 if singly else max(1, len(rows))))
                names = (f"{group.name}#estimate-{first + index}" for index in range(len(rows), end))
                rows = np.append(rows, [add_copy(world, template, name) for name in names])
            if len(pods) < len(run.pods):
                taken.append((run, len(run.pods) - len(pods)))
            elif not world.fit(pods[0]).big_enough()[rows[0]]:
                run.unsuited.add(group.name)
    return Estimate(group, template, list(used), placements, taken)


def choose(estimates: list[Estimate], expander: str) -> Estimate:
    """The expander's choice. Ties go to the least waste, the fewest idle devices, the most pods, the name."""
    prefer = _EXPANDERS[expander]
    return min(
        estimates, key=lambda e: (prefer(e), _waste(e), _idle_devices(e), -len(e.placements), e.group.name)
    )


def _unused(option: Estimate, resource: str) -> Fraction:
    offered = option.template.node.allocatable.get(resource, 0) * len(option.nodes)
    asked = sum(run.spec.requests.get(resource, 0) * count for run, count in option.taken)
    return Fraction(offered - asked, offered) if offered else Fraction(0)


def _waste(option: Estimate) -> Fraction:
    return _unused(option, CPU) + _unused(option, MEMORY)


def _idle_devices(option: Estimate) -> Fraction:
    devices = filter(is_extended, option.template.node.allocatable)
    return sum((_unused(option, resource) for resource in devices), Fraction(0))


_EXPANDERS: dict[str, Callable[[Estimate], Fraction | int]] = {
    "least-waste": _waste,
    "most-pods": lambda option: -len(option.placements),
    "priority": lambda option: -option.group.spec.priority,
}
