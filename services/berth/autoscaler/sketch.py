"""The cluster as it will be: an overlay that holds the upcoming nodes, and those that a pass would buy."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

import numpy as np

from berth.autoscaler.daemons import add_copy, per_node_pods, role_of, with_daemons
from berth.autoscaler.estimator import Estimate, copy_name, estimate
from berth.autoscaler.expanders import choose
from berth.autoscaler.groups import Group
from berth.autoscaler.packing import Placement, Run, rows_of, runs_of, settle
from berth.autoscaler.readiness import once_started
from berth.autoscaler.templates import Template, copy_template
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.quantities import CPU, MEMORY
from berth.placement.columns import Numbers
from berth.state.world import World


class Sketch:
    """It enters its overlays on the stack, so closing the stack takes everything back."""

    def __init__(
        self, world: World, stack: ExitStack, groups: list[Group], nodes: list[str], now_ms: int
    ) -> None:
        self.groups = groups
        self.placements: list[Placement] = []
        # Groups by the name of a node. '#' is in no real name, so copies collide with nothing.
        self.upcoming: dict[str, str] = {}
        self.bought: dict[str, str] = {}
        self._world = world
        self._stack = stack
        self._open = [group for group in groups if not group.obstacle(now_ms)]
        self._templates: dict[str, Template] = {}
        self._upcoming_rows: dict[str, Numbers] = {}
        self._rows = rows_of(world, nodes)
        # Sizes are compared as shares of the largest node on offer.
        offers = [group.template.allocatable for group in groups if group.template]
        self._largest = {r: max((offer.get(r, 0) for offer in offers), default=0) or 1 for r in (CPU, MEMORY)}
        stack.enter_context(world.cluster.overlay())

    def template(self, group: Group) -> Template | None:
        if group.template is not None and group.name not in self._templates:
            self._templates[group.name] = with_daemons(self._world, group, group.template)
        return self._templates.get(group.name)

    def add_upcoming(self, most: int, planned: Mapping[str, int]) -> None:
        """Adds the nodes that are on their way; of those that have not joined, at most `most` a group.

        `planned` says how many more of each group to take as bought from the start.
        """
        for group in self.groups:
            bought = [copy_name(group, index) for index in range(planned.get(group.name, 0))]
            template = self.template(group) if group.coming or group.starting or bought else None
            names = [node.name for node in group.starting]
            for node in group.starting:
                self._finish_starting(node, template)
            if template is not None:
                copies = [f"{group.name}#upcoming-{index}" for index in range(min(group.coming, most))]
                self._add_nodes(template, copies + bought)
                names += copies
            self.upcoming.update(dict.fromkeys(names, group.name))
            self.bought.update(dict.fromkeys(bought, group.name))
            self._upcoming_rows[group.name] = rows_of(self._world, names + bought)

    def group_of(self, node: str) -> str:
        """Empty for a node that is usable already."""
        return self.bought.get(node) or self.upcoming.get(node, "")

    def drop_idle(self) -> None:
        used = {placement.node for placement in self.placements}
        self.bought = {node: group for node, group in self.bought.items() if node in used}

    def accommodate(
        self, pods: list[Pod], counted_for: Callable[[Pod], str], last: bool = False
    ) -> list[Pod]:
        """Finds room for as many as it can, buying nodes where it must. Returns the rest."""
        runs = sorted(runs_of(pods), key=self._largest_first)
        self._return_to_groups(runs, counted_for)
        self._fill(runs)
        while (runs := [run for run in runs if run.pods]) and (options := self._options(runs)):
            option = choose(options, self._world.config.autoscaler.expander)
            self._buy(option)
            if last and not any(run.pods for run in runs):
                # No pod is left to see these nodes, so they need not be built a second time.
                break
            self._build(option)
            self._fill(run for run in runs if run.follows_others)
        return [pod for run in runs for pod in run.pods]

    def accommodate_all(self, pods: list[Pod], counted_for: Callable[[Pod], str]) -> list[Pod]:
        """The same, but if any pod is left over, nothing has changed."""
        before = (len(self.placements), dict(self.bought), self._rows)
        with ExitStack() as trial:
            trial.enter_context(self._world.cluster.overlay())
            left = self.accommodate(pods, counted_for)
            if left:
                count, self.bought, self._rows = before
                del self.placements[count:]
            else:
                self._stack.push(trial.pop_all())
        return left

    def _largest_first(self, run: Run) -> tuple[int, int]:
        requests, largest = run.spec.requests, self._largest
        size = requests.get(CPU, 0) * largest[MEMORY] + requests.get(MEMORY, 0) * largest[CPU]
        return -run.spec.priority, -size

    def _finish_starting(self, node: Node, template: Template | None) -> None:
        cluster = self._world.cluster
        cluster.set_node(node.name, once_started(node, template and template.node))
        if template is not None:
            running = per_node_pods(self._world, (node,))
            absent = tuple(pod for pod in template.daemons if role_of(pod) not in running)
            for pod in copy_template(Template(node, absent), node.name, f"{node.name}#starting").daemons:
                cluster.place(pod, node.name)

    def _add_nodes(self, template: Template, names: list[str]) -> None:
        rows = np.array([add_copy(self._world, template, name) for name in names], np.intp)
        self._rows = np.append(self._rows, rows)

    def _return_to_groups(self, runs: list[Run], counted_for: Callable[[Pod], str]) -> None:
        """Pods first try the group that grew for them, lest one take the only room that suits another."""
        work = []
        for run in runs if self.upcoming or self.bought else ():
            queues: dict[str, deque[Pod]] = {}
            for pod in run.pods:
                if (group := counted_for(pod)) in self._upcoming_rows:
                    queues.setdefault(group, deque()).append(pod)
            work.append((run, [(pods, self._upcoming_rows[group]) for group, pods in queues.items()]))
        if placed := settle(self._world, work):
            self.placements += placed
            uids = {placement.pod.uid for placement in placed}
            for run in runs:
                run.pods = deque(pod for pod in run.pods if pod.uid not in uids)

    def _fill(self, runs: Iterable[Run]) -> None:
        self.placements += settle(self._world, [(run, [(run.pods, self._rows)]) for run in runs])

    def _options(self, runs: list[Run]) -> list[Estimate]:
        options = []
        bought = Counter(self.bought.values())
        for group in self._open:
            room = group.spec.max_size - group.size - bought[group.name]
            suited = [run for run in runs if group.name not in run.unsuited]
            if room > 0 and suited and (template := self.template(group)):
                options.append(estimate(self._world, group, template, suited, bought[group.name], room))
        return [option for option in options if option.nodes]

    def _buy(self, option: Estimate) -> None:
        self.bought.update(dict.fromkeys(option.nodes, option.group.name))
        self.placements += option.placements
        for run, count in option.taken:
            for _ in range(count):
                run.pods.popleft()

    def _build(self, option: Estimate) -> None:
        self._add_nodes(option.template, option.nodes)
        for placement in option.placements:
            self._world.cluster.place(*placement)
