"""Which new nodes could help pods that must share a domain. It goes by labels, before the nodes exist."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.autoscaler.groups import Group
from berth.model.errors import InputError
from berth.model.groups import NativeGroup
from berth.model.nodes import HOSTNAME_LABEL, Node
from berth.model.pods import Pod
from berth.model.selectors import NodeTerm, Requirement
from berth.model.state import PodState
from berth.planner import counting
from berth.policy.applications import reserves_room, role_of, workload_key
from berth.policy.membership import NATIVE, group_of
from berth.policy.topology import GROUP, Request, asks_for_topology, family_of, levels_for, request_of
from berth.state.topology import hierarchies, levels_around
from berth.state.world import World

Path = tuple[tuple[str, str | None], ...]


class Need(NamedTuple):
    """What a pod's node must have."""

    labels: tuple[str, ...]
    # The levels, from the widest, in which it must agree with its fellows' nodes.
    shared: tuple[str, ...]


class DomainChooser:
    """All of a lot's pods that must share any domain are given one, of the narrowest level that any names.

    That asks more than the scheduler does, so whatever is bought is of use.
    """

    def __init__(self, world: World, groups: list[Group]) -> None:
        self._world = world
        self._groups = groups
        self._hierarchies = hierarchies(world)
        self._asking: dict[str, list[PodState]] = {}
        self._examples: dict[tuple[str, str], Pod] = {}
        for state in world.pods.by_uid.values():
            if not state.leaving and (asks_for_topology(state.pod) or self._native_level(state.pod)):
                self._asking.setdefault(workload_key(state.pod), []).append(state)
        for key, states in self._asking.items():
            for state in sorted(states, key=lambda state: (state.pod.created_ms, state.arrival)):
                self._examples.setdefault((key, role_of(state.pod)), state.pod)

    def circle(self, pod: Pod) -> tuple[str, str] | None:
        """Equal for pods that may have to share a domain. None for one that topology says nothing of."""
        if not self._asking or not (asks_for_topology(self._speaker(pod)) or self._native_level(pod)):
            return None
        return workload_key(pod), "" if role_of(pod) else family_of(pod)

    def choices(self, pods: list[Pod]) -> Iterator[list[Pod]]:
        """The pods, tied to each domain that a group can add to, the roomiest first."""
        try:
            needs = [self._need(pod) for pod in pods]
        except InputError:
            return
        bound = [pod for pod, need in zip(pods, needs, strict=True) if need.shared]
        shared = tuple(dict.fromkeys(level for need in needs for level in need.shared))
        for path in self._paths(bound, shared) if bound else [()]:
            yield [_tied(pod, need, path) for pod, need in zip(pods, needs, strict=True)]

    def _paths(self, pods: list[Pod], shared: tuple[str, ...]) -> list[Path]:
        nodes, circle = self._world.cluster.nodes, self.circle(pods[0])
        roles = {role_of(pod) for pod in pods}
        across_roles = GROUP in self._speaker(pods[0]).annotations or self._native_level(pods[0])
        fellows = (
            nodes.node(state.node or state.held_node)
            for state in self._asking.get(workload_key(pods[0]), ())
            if self.circle(state.pod) == circle and (across_roles or role_of(state.pod) in roles)
        )
        anchors = Counter(_path(node, shared) for node in fellows if node)
        if HOSTNAME_LABEL in shared and (anchors or len(pods) > 1):
            return []
        shared = tuple(level for level in shared if level != HOSTNAME_LABEL)
        # A group whose nodes land in several domains cannot be asked for a node in one.
        offered = {
            _path(group.template, shared)
            for group in self._groups
            if group.template and len({_path(node, shared) for node in (group.template, *group.members)}) == 1
        }
        fit, most = self._world.fit(pods[0]), max(anchors.values(), default=0)
        places = counting.places(fit, fit.suited, nodes.free, len(pods))
        usable = (path for path in offered if all(value for _, value in path) and anchors[path] == most)
        return sorted(usable, key=lambda path: (-int(places[nodes.satisfying(_in(path))].sum()), path))

    def _need(self, pod: Pod) -> Need:
        request = request_of(self._speaker(pod)) or Request()
        levels = levels_for(request, self._hierarchies)
        wanted = [(levels, request.required), (levels, request.slice_level if request.slice_size > 1 else "")]
        if native := self._native_level(pod):
            wanted.append((levels_around(native, self._hierarchies), native))
        labels = (label for each, _ in wanted for label in each)
        shared = (label for each, level in wanted if level for label in each[: each.index(level) + 1])
        return Need(tuple(dict.fromkeys(labels)), tuple(dict.fromkeys(shared)))

    def _speaker(self, pod: Pod) -> Pod:
        if asks_for_topology(pod) or not reserves_room(pod):
            return pod
        return self._examples.get((workload_key(pod), role_of(pod)), pod)

    def _native_level(self, pod: Pod) -> str:
        joins = group_of(pod) if pod.annotations else None
        group = self._world.get(NativeGroup, joins.object_key) if joins and joins.dialect is NATIVE else None
        return group.required_level if group else ""


def _path(node: Node, levels: tuple[str, ...]) -> Path:
    return tuple((level, node.labels.get(level)) for level in levels)


def _in(path: Path) -> tuple[Requirement, ...]:
    return tuple(Requirement(level, "In", (value or "",)) for level, value in path)


def _tied(pod: Pod, need: Need, path: Path) -> Pod:
    more = (*(Requirement(label, "Exists") for label in need.labels), *_in(path if need.shared else ()))
    if not more:
        return pod
    terms = (NodeTerm(),) if pod.spec.node_affinity is None else pod.spec.node_affinity
    affinity = tuple(replace(term, expressions=term.expressions + more) for term in terms)
    return replace(pod, spec=replace(pod.spec, node_affinity=affinity))
