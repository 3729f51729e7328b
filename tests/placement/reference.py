"""The hard rules written plainly, with no index, cache or array: what the engine must agree with."""

from collections import Counter

from berth.model.nodes import Taint


def fits(pod, node, nodes, placed, namespaces):
    """`nodes` maps names to nodes, and `placed` lists bound pods."""
    here = [other for other in placed if other.node == node.name]
    known = [other for other in placed if other.node in nodes]
    cordon = [Taint("node.kubernetes.io/unschedulable")] * node.unschedulable
    return (
        tolerates(pod, [*node.taints, *cordon])
        and selects(pod, node)
        and has_room(pod, node, here)
        and not any(clash(a, b) for a in pod.spec.host_ports for other in here for b in other.spec.host_ports)
        and spreads(pod, node, nodes, known)
        and has_partners(pod, node, nodes, known, namespaces)
        and not any(
            means(term, owner, target, namespaces) and same_domain(term, node, nodes[other.node])
            for other in known
            for owner, target in ((pod, other), (other, pod))
            for term in owner.spec.anti_affinity
        )
    )


def holds(requirement, labels):
    value, values = labels.get(requirement.key), requirement.values
    return {
        "In": lambda: value in values,
        "NotIn": lambda: value not in values,
        "Exists": lambda: value is not None,
        "DoesNotExist": lambda: value is None,
        "Gt": lambda: value is not None and int(value) > int(values[0]),
        "Lt": lambda: value is not None and int(value) < int(values[0]),
    }[requirement.operator]()


def matches(selector, labels):
    return selector is not None and all(holds(requirement, labels) for requirement in selector.requirements)


def tolerates(pod, taints):
    return all(
        any(
            t.key in ("", taint.key) and (t.operator == "Exists" or t.value == taint.value)
            for t in pod.spec.tolerations
        )
        for taint in taints
        if taint.effect != "PreferNoSchedule"
    )


def selects(pod, node):
    def term_holds(term):
        return all(holds(test, node.labels) for test in term.expressions) and all(
            holds(test, {"metadata.name": node.name}) for test in term.fields
        )

    required = pod.spec.node_affinity
    return pod.spec.node_selector.items() <= node.labels.items() and (
        required is None or any(map(term_holds, required))
    )


def has_room(pod, node, here):
    return len(here) < node.allocatable["pods"] and all(
        amount + sum(other.spec.requests.get(name, 0) for other in here) <= node.allocatable.get(name, 0)
        for name, amount in pod.spec.requests.items()
        if amount
    )


def clash(a, b):
    return (a.port, a.protocol) == (b.port, b.protocol) and (a.ip == b.ip or "0.0.0.0" in (a.ip, b.ip))


def means(term, owner, target, namespaces):
    listed = term.namespaces or ([owner.namespace] if term.namespace_selector is None else [])
    inside = target.namespace in listed or matches(
        term.namespace_selector, namespaces.get(target.namespace, {})
    )
    return inside and matches(term.selector, target.labels)


def same_domain(term, a, b):
    return term.topology_key in a.labels and a.labels[term.topology_key] == b.labels.get(term.topology_key)


def has_partners(pod, node, nodes, placed, namespaces):
    terms = pod.spec.affinity
    homes = [nodes[other.node] for other in placed if all(means(t, pod, other, namespaces) for t in terms)]
    if all(any(same_domain(term, node, home) for home in homes) for term in terms):
        return True
    first = not any(term.topology_key in home.labels for term in terms for home in homes)
    return first and all(t.topology_key in node.labels and means(t, pod, pod, namespaces) for t in terms)


def spreads(pod, node, nodes, placed):
    hard = [constraint for constraint in pod.spec.spread if constraint.hard]
    if any(constraint.topology_key not in node.labels for constraint in hard):
        return False
    for constraint in hard:
        key, selector, counts = constraint.topology_key, constraint.selector, Counter()
        for candidate in nodes.values():
            if (
                all(other.topology_key in candidate.labels for other in hard)
                and (not constraint.honor_node_affinity or selects(pod, candidate))
                and (not constraint.honor_node_taints or tolerates(pod, candidate.taints))
            ):
                counts[candidate.labels[key]] += sum(
                    matches(selector, other.labels) and bool(selector.requirements)
                    for other in placed
                    if (other.node, other.namespace, other.terminating)
                    == (candidate.name, pod.namespace, False)
                )
        least = min(counts.values()) if len(counts) >= constraint.min_domains else 0
        if counts[node.labels[key]] + matches(selector, pod.labels) - least > constraint.max_skew:
            return False
    return True
