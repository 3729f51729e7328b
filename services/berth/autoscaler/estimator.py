"""How many new nodes of one group the waiting pods would use."""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from berth.autoscaler.daemons import add_copy
from berth.autoscaler.groups import Group
from berth.autoscaler.packing import Placement, Run, first_fit
from berth.autoscaler.templates import Template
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
