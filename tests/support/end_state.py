"""Judges a cluster's end state from the API server alone, without the scheduler's fit function.

It knows resources, node selectors, node affinity, taints and cordons. A pending pod with other hard
rules, or in a gang, is never said to fit; a test that has such pods checks them itself.
"""

from collections import Counter, defaultdict

from berth.kube.decode.nodes import decode_node
from berth.kube.decode.pods import decode_pod
from berth.model.nodes import CORDON


def end_state_faults(api, scheduler="berth"):
    return faults_among(api.list("Node"), api.list("Pod"), scheduler)


def faults_among(node_manifests, pod_manifests, scheduler="berth"):
    """One line for each overcommitted resource, misplaced pod, and pending pod that fits somewhere."""
    nodes = {node.name: node for node in map(decode_node, node_manifests)}
    pods = [pod for pod in map(decode_pod, pod_manifests) if not pod.finished]
    used = defaultdict(Counter)
    for pod in pods:
        used[pod.node].update(_needs(pod.spec))
    faults = [
        f"{node.name} is overcommitted: {resource} {amount} of {node.allocatable.get(resource, 0)}"
        for node in nodes.values()
        for resource, amount in used[node.name].items()
        if amount > node.allocatable.get(resource, 0)
    ]
    homes = {}
    for pod in (pod for pod in pods if pod.spec.scheduler_name == scheduler):
        if pod.node in nodes and not _selects(pod.spec, nodes[pod.node]):
            faults.append(f"{pod.key} is on {pod.node}, which it does not select")
        if pod.node or not _is_plain(pod):
            continue
        if pod.spec not in homes:
            homes[pod.spec] = next(
                (name for name, node in nodes.items() if _fits(pod.spec, node, used[name])), None
            )
        if homes[pod.spec]:
            faults.append(f"{pod.key} is pending but fits on {homes[pod.spec]}")
    return faults


def _needs(spec):
    return {resource: amount for resource, amount in spec.requests.items() if amount} | {"pods": 1}


def _is_plain(pod):
    spec = pod.spec
    rules = (spec.affinity, spec.anti_affinity, spec.spread, spec.host_ports, spec.claims, spec.disks)
    in_gang = any("task-group" in key for key in pod.annotations)
    return not (any(rules) or spec.gates or spec.unsupported or pod.terminating or in_gang)


def _fits(spec, node, used):
    room = all(
        used[resource] + amount <= node.allocatable.get(resource, 0)
        for resource, amount in _needs(spec).items()
    )
    taints = [taint for taint in node.taints if taint.effect != "PreferNoSchedule"] + [
        CORDON
    ] * node.unschedulable
    tolerated = all(any(toleration.tolerates(taint) for toleration in spec.tolerations) for taint in taints)
    return room and tolerated and _selects(spec, node)


def _selects(spec, node):
    def matches(term):
        labels = all(test.accepts(node.labels.get(test.key)) for test in term.expressions)
        return (
            (term.expressions or term.fields)
            and labels
            and all(test.accepts(node.name) for test in term.fields)
        )

    selected = all(node.labels.get(key) == value for key, value in spec.node_selector.items())
    return selected and (spec.node_affinity is None or any(map(matches, spec.node_affinity)))
