"""The names by which Cluster API marks node groups, shared by the source and the sink."""

from berth.kube.calls import Call, Json, Reply, Resource, dig

GROUP = "cluster.x-k8s.io"
PROVIDER = "clusterapi"
DEPLOYMENT_LABEL = f"{GROUP}/deployment-name"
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
