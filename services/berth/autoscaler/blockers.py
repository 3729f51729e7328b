"""The pods that a drain would have to move, and those that keep their node."""

from berth.autoscaler.daemons import is_per_node
from berth.autoscaler.demand import Demand
from berth.autoscaler.readiness import ANNOTATION_PREFIX
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.state import PodState
from berth.policy.ownership import is_ours
from berth.policy.topology import asks_for_topology
from berth.state.world import World

DISABLED = f"{ANNOTATION_PREFIX}scale-down-disabled"
SAFE_TO_EVICT = f"{ANNOTATION_PREFIX}safe-to-evict"
SAFE_VOLUMES = f"{ANNOTATION_PREFIX}safe-to-evict-local-volumes"


def tenants(world: World, node: Node) -> list[PodState]:
    """The pods that must be gone before the node is. A dead kubelet never ends its terminating pods."""
    return [
        state
        for state in world.pods_on(node.name)
        if not is_per_node(state.pod) and (node.ready or not state.pod.terminating)
    ]


def blocker(world: World, demand: Demand, node: Node, states: list[PodState]) -> str:
    """Why the node with these tenants must stay, or nothing. A spent budget is no such reason: it refills."""
    if node.annotations.get(DISABLED) == "true":
        return f"the node has {DISABLED}"
    for state in states:
        if not state.leaving and (cause := _why_pinned(world, demand, state)):
            return f"pod {state.pod.key} {cause}"
    return ""


def _why_pinned(world: World, demand: Demand, state: PodState) -> str:
    pod = state.pod
    safe = pod.annotations.get(SAFE_TO_EVICT)
    if not is_ours(pod, world.config):
        return "is not Berth's"
    if not state.node:
        return "has room held there"
    if pod.namespace in world.config.sink.protected_namespaces:
        return "is in a protected namespace"
    if demand.in_live_gang(pod):
        return "belongs to a gang"
    if asks_for_topology(pod):
        return "asks for a place in the topology"
    if safe in ("false", "on-completion"):
        return f"has {SAFE_TO_EVICT}: {safe}"
    budgets = len(world.budgets.covering(pod))
    if budgets > 1:
        return "has several disruption budgets, so the Eviction API would refuse it"
    return "" if safe == "true" else _why_unsafe(pod, budgets)


def _why_unsafe(pod: Pod, budgets: int) -> str:
    if pod.owner is None or not pod.owner.controller:
        return "has no controller to replace it"
    expendable = {name.strip() for name in pod.annotations.get(SAFE_VOLUMES, "").split(",")}
    if not expendable.issuperset(pod.spec.local_volumes):
        return "keeps data on the node"
    if pod.namespace == "kube-system" and not budgets:
        return "is in kube-system and has no disruption budget"
    return ""
