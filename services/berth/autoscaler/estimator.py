"""How many new nodes of one group the waiting pods would use, and which group to prefer."""

from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import count, islice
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


def copy_name(group: Group, index: int) -> str:
    return f"{group.name}#estimate-{index}"


def estimate(
    world: World, group: Group, template: Template, runs: list[Run], first: int, most: int
) -> Estimate:
    """Packs the runs onto at most `most` copies, numbered from `first`. The cluster is left as it was."""
    copies = _Copies(world, template, (copy_name(group, index) for index in count(first)), most, runs)
    taken = []
    with world.cluster.overlay():
        for run in runs:
            if packed := copies.pack(run):
                taken.append((run, packed))
            elif not world.fit(run.pods[0]).big_enough()[copies.rows[0]]:
                run.unsuited.add(group.name)
    return Estimate(group, template, list(copies.used), copies.placements, taken)


class _Copies:
    """The nodes of one estimate. Adding a node empties the fit caches, so they come in doubling batches."""

    def __init__(
        self, world: World, template: Template, names: Iterator[str], most: int, runs: list[Run]
    ) -> None:
        self.rows = np.zeros(0, np.intp)
        self.used: dict[str, None] = {}
        self.placements: list[Placement] = []
        self._world = world
        self._template = template
        self._names = names
        self._most = min(most, sum(len(run.pods) for run in runs))
        # A spare copy is an empty host, which would make such pods ask for nodes that they do not need.
        self._no_spares = any(run.min_hosts for run in runs)

    def pack(self, run: Run) -> int:
        """Places pods of the run, adding copies until one stays empty. Returns how many."""
        pods, added, one_each = deque(run.pods), 0, 0
        while True:
            placed = first_fit(self._world, pods, self.rows)
            self.placements += placed
            self.used.update((placement.node, None) for placement in placed)
            if not pods or len(self.used) < len(self.rows) or len(self.rows) == self._most:
                return len(run.pods) - len(pods)
            # While each copy takes a single pod, a copy for each remaining pod leaves none spare.
            one_each = one_each + added if len(placed) == added else 0
            batch = min(one_each, len(pods)) if self._no_spares else len(self.rows)
            if self._no_spares and len(self.rows) < run.min_hosts:
                # The host that completes minDomains lets every host take more.
                batch = 1
            added = min(max(1, batch), self._most - len(self.rows))
            rows = [add_copy(self._world, self._template, name) for name in islice(self._names, added)]
            self.rows = np.append(self.rows, rows)


def choose(estimates: list[Estimate], expander: str) -> Estimate:
    """The expander's choice. Ties go to the least waste, the fewest idle devices, the most pods, the name."""
    prefer = _EXPANDERS[expander]
    return min(
        estimates, key=lambda e: (prefer(e), _waste(e), _idle_devices(e), -len(e.placements), e.group.name)
    )


def _unused(option: Estimate, resource: str) -> Fraction:
    offered = option.template.node.allocatable.get(resource, 0) * len(option.nodes)
    asked = sum(run.spec.requests.get(resource, 0) * pods for run, pods in option.taken)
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
