"""Pods that were placed against a rule. A rule counts as broken only if it refuses at every look."""

from berth.model.pods import Pod
from berth.shadow.recent_past import RecentPast
from berth.state.world import World

NO_SUCH_NODE = "NodeName"


def objections(world: World, pod: Pod) -> dict[str, str]:
    """Why the pod could not be placed on its node now, by rule."""
    with world.judging(pod) as fit:
        if fit.admits(pod.node):
            return {}
        host = world.cluster.nodes.hosts.get(pod.node)
        if host is None or host.node is None:
            return {NO_SUCH_NODE: "the node does not exist"}
        reasons: dict[str, dict[str, None]] = {}
        for rule, rejection in fit.rejections():
            if rejection.nodes[host.row]:
                reasons.setdefault(rule.name, {})[rejection.reason] = None
        return {name: ", ".join(found) for name, found in reasons.items()}


def still_broken(world: World, pod: Pod, rules: tuple[str, ...]) -> tuple[str, ...]:
    found = objections(world, pod)
    # While the node is missing, nothing can be learnt about the other rules.
    return rules if NO_SUCH_NODE in found else tuple(rule for rule in rules if rule in found)


def broken_rules(world: World, recent_past: RecentPast, pod: Pod) -> tuple[str, ...]:
    """The rules that refuse a new placement now, and would have a moment ago."""
    rules = tuple(objections(world, pod))
    for version in recent_past.versions_of(pod.node) if rules else ():
        with world.cluster.overlay():
            world.cluster.set_node(pod.node, version)
            rules = still_broken(world, pod, rules)
    if rules and recent_past.changes:
        with recent_past.rewound(keeping=pod.node):
            rules = still_broken(world, pod, rules)
    return rules
