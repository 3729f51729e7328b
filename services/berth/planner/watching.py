"""Narrows what wakes a lone pod, from kinds of change to the pods, nodes and objects in its way."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from berth.model.pods import PodSpec
from berth.model.selectors import NodeTerm, Requirement
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask
from berth.placement.fit import Fit
from berth.placement.queries import Query
from berth.placement.reach import NodeSelector
from berth.placement.rules.base import Concerns
from berth.placement.sizes import excess
from berth.placement.watches import ANY_NAMESPACE, ANY_NODE, Watch
from berth.planner.blocked import Blocked
from berth.planner.jobs import Job

_FEW_NODES = 16
# So many of a node selector's labels are repeated in each term.
_TESTS = 4
_VICTIMS_CHANGE = changes.VICTIMS | changes.BUDGETS


class _Obstacle(NamedTuple):
    """One rule's refusal."""

    concerns: Concerns
    nodes: Mask
    # Those of them from which no eviction that is open to the pod would lift it.
    firm: Mask


def narrowed(blocked: Blocked, job: Job, fit: Fit, cluster: Cluster, asked: int, by_rank: bool) -> Blocked:
    """`asked` is what a search has asked to be woken by. `by_rank`: only a lower priority makes a victim."""
    if not (big := fit.big_enough()).any():
        return blocked._replace(wake_on=0, watch=Watch(nodes=(_selector_of(fit.pod.spec),)))
    partners = fit.attractions()
    obstacles = _obstacles(job, fit, cluster, big, by_rank)
    known = [each for each in obstacles if each is not None]
    if sole := next((each for each in known if not (big & ~each.firm).any()), None):
        wake_on, watch = sole.concerns.changes, _watch([sole], partners)
        return Blocked(blocked.reason, wake_on, watch=watch, shelf=sole.concerns.shelf)
    if blocked.needs or not (obstacles or partners):
        return blocked
    if len(known) < len(obstacles) or asked & changes.POD_PLACED:
        return blocked._replace(watch=Watch(arriving=partners)) if partners else blocked
    wake_on, open_ = _VICTIMS_CHANGE if asked else 0, big.copy()
    for each in known:
        wake_on |= each.concerns.changes
        open_ &= ~(each.firm if asked else each.nodes)
    if asked or np.count_nonzero(open_) <= _FEW_NODES:
        return blocked._replace(wake_on=wake_on, watch=_watch(known, partners, open_))
    # It waits for room on those nodes, in a pool with the others that do.
    return blocked._replace(
        wake_on=wake_on,
        watch=_watch(known, partners),
        needs=fit.needs,
        priority=job.priority,
        among=open_.tobytes(),
    )


def _obstacles(job: Job, fit: Fit, cluster: Cluster, big: Mask, by_rank: bool) -> list[_Obstacle | None]:
    """None stands for a rule that cannot say what concerns it."""
    obstacles: list[_Obstacle | None] = []
    for rule in fit.beyond_resources:
        nodes, firm = cluster.nodes.nowhere(), cluster.nodes.nowhere()
        for rejection in rule.rejections():
            nodes |= rejection.nodes
            if not rejection.eviction_helps:
                firm |= rejection.nodes
        if not (nodes & big).any():
            continue
        if (concerns := rule.concerns()) is None:
            obstacles.append(None)
            continue
        untouchable = by_rank and not cluster.census.any_below(job.priority, concerns.pods, concerns.topics)
        obstacles.append(_Obstacle(concerns, nodes, nodes if untouchable else firm))
    return obstacles


def _watch(obstacles: list[_Obstacle], partners: tuple[Query, ...], open_: Mask | None = None) -> Watch:
    leaving = tuple(
        dict.fromkeys([*partners, *(query for each in obstacles for query in each.concerns.pods)])
    )
    topics: set[Hashable] = {topic for each in obstacles for topic in each.concerns.topics}
    if any(isinstance(each, Query) and each.selects_namespaces for each in (*leaving, *topics)):
        topics.add(ANY_NAMESPACE)
    if not any(each.concerns.on_any_node for each in obstacles):
        topics.add(ANY_NODE)
    if open_ is not None and np.count_nonzero(open_) > _FEW_NODES:
        return Watch(leaving, partners, frozenset(topics), open_.tobytes())
    return Watch(
        leaving, partners, frozenset(topics).union(() if open_ is None else np.flatnonzero(open_).tolist())
    )


def _selector_of(spec: PodSpec) -> NodeSelector:
    """It selects at least the nodes that suit the pod."""
    if excess(spec):
        return ()
    tests = tuple(Requirement(key, "In", (value,)) for key, value in spec.node_selector.items())
    if spec.node_affinity is None:
        return (NodeTerm(tests),) if tests else None
    return tuple(NodeTerm(term.expressions + tests[:_TESTS], term.fields) for term in spec.node_affinity)
