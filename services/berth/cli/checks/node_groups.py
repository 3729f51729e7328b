"""Checks what the providers of node groups need."""

from collections.abc import AsyncIterator, Sequence

from berth.cli.checks.finding import FAILED, OK, WARNING, Finding
from berth.config.settings import Config
from berth.kube import cluster_api, local_groups
from berth.kube.calls import NAMESPACES, NODES, Call, Json, Reply, Resource
from berth.kube.client import Client
from berth.model.errors import UnavailableError

_CHECK = "node groups"


async def check_node_groups(
    client: Client, services: Sequence[str], config: Config
) -> AsyncIterator[Finding]:
    namespace = local_groups.NAMESPACE
    if config.node_groups and (await client.send(Call("get", NAMESPACES, name=namespace))).absent:
        fix = f"kubectl create namespace {namespace}"
        yield Finding(_CHECK, FAILED, f"nodeGroups needs the namespace {namespace}", fix)
    if not config.autoscaler.cluster_api:
        return
    discovery = await client.send(cluster_api.DISCOVERY)
    if not discovery.ok:
        fix = "Install Cluster API, or turn autoscaler.clusterApi off."
        yield Finding(_CHECK, FAILED, f"the cluster does not serve {cluster_api.GROUP}", fix)
    elif "source" in services:
        # Only the source's account may list all that this takes.
        yield await _check_own_cluster(client, discovery, config.autoscaler.cluster)


async def _check_own_cluster(client: Client, discovery: Reply, named: str) -> Finding:
    deployments, machines = [await _list(client, resource) for resource in cluster_api.resources(discovery)]
    cluster, doubt = cluster_api.own_cluster(
        named, map(cluster_api.machine_link, machines), map(cluster_api.node_link, await _list(client, NODES))
    )
    if doubt:
        fix = "Set autoscaler.cluster to this cluster's namespace/name; `kubectl get clusters -A` lists them."
        return Finding(_CHECK, FAILED, f"no MachineDeployment is scaled: {doubt}", fix)
    own = [found for found in deployments if cluster_api.cluster_of(found) == cluster]
    count = sum(cluster_api.size_limits(found) is not None for found in own)
    detail = f"the Cluster {cluster} has {count} MachineDeployment(s) to scale"
    if count:
        return Finding(_CHECK, OK, detail)
    return Finding(_CHECK, WARNING, detail, "Check the Cluster's name, and the groups' size annotations.")


async def _list(client: Client, resource: Resource) -> list[Json]:
    reply = await client.send(Call("list", resource))
    if not reply.ok:
        raise UnavailableError(f"cannot list {resource.plural}: {reply.message}")
    return reply.json()["items"] or []
