"""How long a waiting pod's lists may be. Up to these limits, a try of the pod leaves the round short."""

from berth.model.pods import PodSpec

MAX_ITEMS = 10_000
MAX_SPREAD_CONSTRAINTS = 1_000
MAX_RESOURCES = 2_000
# Each is matched against what the others would take, on every node.
MAX_UNBOUND_CLAIMS = 128


def excess(spec: PodSpec) -> str:
    """Why the pod is too large to be placed, or nothing."""
    for what, count, limit in (
        ("pod affinity terms", len(spec.affinity + spec.anti_affinity + spec.preferred_pods), MAX_ITEMS),
        ("node affinity terms", len(spec.node_affinity or ()) + len(spec.preferred_nodes), MAX_ITEMS),
        ("topology spread constraints", len(spec.spread), MAX_SPREAD_CONSTRAINTS),
        ("volumes", len(spec.claims) + len(spec.disks), MAX_ITEMS),
        ("resources in its requests", len(spec.requests), MAX_RESOURCES),
    ):
        if count > limit:
            return too_many(what, count, limit)
    return ""


def length_of(spec: PodSpec) -> int:
    """How many items a try of the pod may have to go through."""
    lists = (
        spec.affinity,
        spec.anti_affinity,
        spec.preferred_pods,
        spec.spread,
        spec.host_ports,
        spec.claims,
    )
    return sum(map(len, lists))


def too_many(what: str, count: int, limit: int) -> str:
    return f"pod has {count} {what}; the limit is {limit}"
