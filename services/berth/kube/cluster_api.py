"""The names by which Cluster API marks node groups, shared by the source and the sink."""

from collections.abc import Iterable
from typing import NamedTuple

from berth.kube.calls import Call, Json, Reply, Resource, dig

GROUP = "cluster.x-k8s.io"
PROVIDER = "clusterapi"
DEPLOYMENT_LABEL = f"{GROUP}/deployment-name"
# A label of Machines, and with the next an annotation of their nodes.
CLUSTER_NAME = f"{GROUP}/cluster-name"
CLUSTER_NAMESPACE = f"{GROUP}/cluster-namespace"
DELETE_ANNOTATION = f"{GROUP}/delete-machine"
MIN_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-max-size"

DISCOVERY = Call("get", Resource(GROUP, "", ""))


def resources(discovery: Reply) -> tuple[Resource, Resource]:
    """MachineDeployments and Machines, at the version that the cluster prefers."""
    version = str(dig(discovery.json(), "preferredVersion", "version"))
    return (
        Resource(GROUP, version, "machinedeployments", "MachineDeployment"),
        Resource(GROUP, version, "machines", "Machine"),
    )


def size_limits(deployment: Json) -> tuple[int, int] | None:
    """The smallest and largest size, or None unless the MachineDeployment has opted in to autoscaling."""
    low, high = (str(dig(deployment, "metadata", "annotations", key)) for key in (MIN_SIZE, MAX_SIZE))
    if not all(text.isdecimal() and len(text) < 10 for text in (low, high)) or int(low) > int(high):
        return None
    return int(low), int(high)


def node_of(machine: Json) -> str:
    return str(dig(machine, "status", "nodeRef", "name") or "")


def cluster_of(found: Json) -> str:
    """namespace/name of the Cluster that a MachineDeployment or a Machine belongs to, or nothing."""
    name = dig(found, "spec", "clusterName") or dig(found, "metadata", "labels", CLUSTER_NAME)
    return f"{found['metadata']['namespace']}/{name}" if name else ""


class Link(NamedTuple):
    """What a Machine and its node both record. Node names repeat across clusters, so a name proves nothing.

    A Cluster is this very cluster if one of its Machines and a node here have equal links.
    """

    cluster: str
    node: str
    provider_id: str


def machine_link(machine: Json) -> Link | None:
    link = Link(cluster_of(machine), node_of(machine), dig(machine, "spec", "providerID") or "")
    return link if link.cluster and link.node else None


def node_link(node: Json) -> Link | None:
    namespace, name = (dig(node, "metadata", "annotations", key) for key in (CLUSTER_NAMESPACE, CLUSTER_NAME))
    if not namespace or not name:
        return None
    return Link(f"{namespace}/{name}", node["metadata"]["name"], dig(node, "spec", "providerID") or "")


def own_cluster(named: str, machines: Iterable[Link | None], nodes: Iterable[Link | None]) -> tuple[str, str]:
    """This cluster's Cluster, or else why that is not known."""
    proven = sorted({link.cluster for link in set(machines).intersection(nodes) if link})
    if named and proven and named not in proven:
        return "", f"autoscaler.cluster is {named}, but this cluster's nodes belong to {', '.join(proven)}"
    if named or len(proven) == 1:
        return named or proven[0], ""
    evidence = f"its nodes belong to {' and '.join(proven)}" if proven else "no node here proves it"
    return "", f"autoscaler.cluster does not say which Cluster this cluster is, and {evidence}"
