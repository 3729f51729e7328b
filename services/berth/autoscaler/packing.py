"""First fit, decreasing. Every function here changes the cluster, so call it inside an overlay."""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from berth.model.commands import VolumeBinding
from berth.model.nodes import HOSTNAME_LABEL
from berth.model.pods import Pod
from berth.placement.columns import Numbers
from berth.state.world import World

# Controllers give each replica its own value of these.
_PER_REPLICA_LABELS = frozenset(
    (
        "statefulset.kubernetes.io/pod-name",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
    )
)


class Placement(NamedTuple):
    pod: Pod
    node: str
    volumes: tuple[VolumeBinding, ...]


class Run:
    """Pods so alike that once one has found no room, the rest need not try."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self.pods = deque(pods)
        self.spec = self.pods[0].spec
        spread = [constraint for constraint in self.spec.spread if constraint.hard]
        # The hosts that its spreading calls for, or 0 if it does not spread over hosts.
        self.min_hosts = max(
            (max(1, one.min_domains) for one in spread if one.topology_key == HOSTNAME_LABEL), default=0
        )
        # Whether placing other pods can open a node to these.
        self.follows_others = bool(spread or self.spec.affinity)
        # The groups whose nodes could not take these pods even when empty.
        self.unsuited: set[str] = set()


def likeness(pod: Pod) -> Hashable:
    if _PER_REPLICA_LABELS.isdisjoint(pod.labels):
        return pod.spec, pod.namespace, pod.labels
    return (
        pod.spec,
        pod.namespace,
        tuple(item for item in pod.labels.items() if item[0] not in _PER_REPLICA_LABELS),
    )


def runs_of(pods: Iterable[Pod]) -> list[Run]:
    """In order of first appearance."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(likeness(pod), []).append(pod)
    return [Run(members) for members in alike.values()]


def rows_of(world: World, names: Sequence[str]) -> Numbers:
    hosts = world.cluster.nodes.hosts
    return np.array([hosts[name].row for name in names], np.intp)


def first_fit(world: World, pods: deque[Pod], rows: Numbers) -> list[Placement]:
    """Takes pods from the front, each to the first of the rows that admits it, until one finds none."""
    placed: list[Placement] = []
    node = ""
    while pods and len(rows):
        fit = world.fit(pods[0])
        # Where room alone decides, the nodes before the last one used are still full.
        if not (node and fit.only_needs_room and fit.admits(node)):
            feasible = fit.feasible().take(rows)
            first = feasible.argmax()
            if not feasible[first]:
                break
            node = world.cluster.nodes.at(rows.item(first)).name
        placed.append(Placement(pods.popleft(), node, fit.volumes(node)))
        world.cluster.place(*placed[-1])
    return placed


def settle(world: World, work: Sequence[tuple[Run, Sequence[tuple[deque[Pod], Numbers]]]]) -> list[Placement]:
    """Places each queue of a run's pods on its rows, going round again while that could help."""
    placed: list[Placement] = []
    while work:
        before = len(placed)
        for run, queues in work:
            while turn := [p for pods, rows in queues for p in first_fit(world, pods, rows)]:
                placed += turn
                if not run.follows_others or len(queues) == 1:
                    break
        progress = len(placed) > before
        work = [(run, queues) for run, queues in work if progress and run.follows_others]
    return placed
