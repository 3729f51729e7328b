"""Sizes a Cluster API MachineDeployment."""

from itertools import islice

from berth.kube import cluster_api
from berth.kube.calls import NODES, Call, Json, Resource, dig
from berth.model.commands import ScaleGroup
from berth.model.events import OUT_OF_SCOPE, REFUSED
from berth.model.times import format_time
from berth.policy.command_rules import check_size, existing
from berth.policy.refusal import RefusalError
from berth.sink.attempt import Attempt, require
from berth.sink.last_command import claim
from berth.sink.replies import unchanged_since

# Proof takes one node. This many are tried, in case some have just gone.
_MAX_NODES_TRIED = 20


async def scale_machine_deployment(command: ScaleGroup, attempt: Attempt) -> None:
    if not attempt.config.autoscaler.cluster_api:
        raise RefusalError(OUT_OF_SCOPE, "autoscaler.clusterApi is off", proven=True)
    deployments, machines = cluster_api.resources(require(await attempt.send(cluster_api.DISCOVERY)))
    namespace, _, name = command.group.partition("/")
    found = await attempt.read(deployments, namespace, name, command.group_uid) if name else None
    found = existing(found, "MachineDeployment")
    cluster = cluster_api.cluster_of(found)
    await _check_own(cluster, machines, attempt)
    limits = cluster_api.size_limits(found)
    if limits is None:
        raise RefusalError(OUT_OF_SCOPE, "the MachineDeployment has no autoscaling annotations", proven=True)
    body = {"metadata": claim(command, found)}
    check_size(command, *limits, dig(found, "spec", "replicas") or 0)
    claimed = (await attempt.write(Call("patch", deployments, namespace, name, body=body))).json()
    if dig(claimed, "spec", "replicas") == command.size:
        return
    if command.remove:
        await _mark_machines(command, cluster, machines, attempt)
    body = {"metadata": unchanged_since(claimed), "spec": {"replicas": command.size}}
    await attempt.write(Call("patch", deployments, namespace, name, "scale", body))


async def _check_own(cluster: str, machines: Resource, attempt: Attempt) -> None:
    """The command may come from what an older source published, which was every cluster's groups."""
    named = attempt.config.autoscaler.cluster
    if cluster and (cluster == named if named else await _has_node_here(cluster, machines, attempt)):
        return
    why = (
        f"autoscaler.cluster is {named}" if named else "no node here does, and autoscaler.cluster is not set"
    )
    message = f"the MachineDeployment belongs to {cluster or 'no Cluster'}, but {why}"
    raise RefusalError(OUT_OF_SCOPE, message, proven=True)


async def _has_node_here(cluster: str, machines: Resource, attempt: Attempt) -> bool:
    listed = await _machines(cluster, machines, cluster_api.CLUSTER_NAME, cluster.partition("/")[2], attempt)
    listed.sort(key=lambda machine: "deletionTimestamp" in machine["metadata"])
    for link in islice(filter(None, map(cluster_api.machine_link, listed)), _MAX_NODES_TRIED):
        node = await attempt.read(NODES, "", link.node)
        if node is not None and cluster_api.node_link(node) == link:
            return True
    return False


async def _machines(cluster: str, machines: Resource, label: str, value: str, attempt: Attempt) -> list[Json]:
    call = Call("list", machines, cluster.partition("/")[0], query=(("labelSelector", f"{label}={value}"),))
    listed = require(await attempt.send(call)).json()["items"]
    return [machine for machine in listed if cluster_api.cluster_of(machine) == cluster]


async def _mark_machines(command: ScaleGroup, cluster: str, machines: Resource, attempt: Attempt) -> None:
    namespace, _, name = command.group.partition("/")
    listed = await _machines(cluster, machines, cluster_api.DEPLOYMENT_LABEL, name, attempt)
    by_node = {cluster_api.node_of(machine): machine["metadata"] for machine in listed}
    # With no Machine marked, a smaller size would take away one that has not been drained.
    if missing := [node for node in command.remove if node not in by_node]:
        raise RefusalError(REFUSED, f"no Machine of the group has node {missing[0]}")
    mark = {cluster_api.DELETE_ANNOTATION: format_time(command.at_ms)}
    for machine in (by_node[node] for node in command.remove):
        body = {"metadata": {"uid": machine["uid"], "annotations": mark}}
        await attempt.write(Call("patch", machines, namespace, machine["name"], body=body))
