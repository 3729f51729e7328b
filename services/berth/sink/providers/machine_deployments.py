"""Sizes a Cluster API MachineDeployment."""

from berth.kube import cluster_api
from berth.kube.calls import Call, Resource, dig
from berth.model.commands import ScaleGroup
from berth.model.events import GONE, OUT_OF_SCOPE, REFUSED
from berth.model.times import format_time
from berth.sink.attempt import Attempt, Finished, require
from berth.sink.last_command import claim
from berth.sink.replies import unchanged_since
from berth.sink.scope import check_size


async def scale_machine_deployment(command: ScaleGroup, attempt: Attempt) -> None:
    if not attempt.config.autoscaler.cluster_api:
        raise Finished(OUT_OF_SCOPE, "autoscaler.clusterApi is off", proven=True)
    deployments, machines = cluster_api.resources(require(await attempt.send(cluster_api.DISCOVERY)))
    namespace, _, name = command.group.partition("/")
    found = await attempt.read(deployments, namespace, name, command.group_uid) if name else None
    if found is None:
        raise Finished(GONE, "the MachineDeployment no longer exists", proven=True)
    limits = cluster_api.size_limits(found)
    if limits is None:
        raise Finished(OUT_OF_SCOPE, "the MachineDeployment has no autoscaling annotations", proven=True)
    check_size(command, limits[1])
    body = {"metadata": claim(command, found)}
    claimed = (await attempt.write(Call("patch", deployments, namespace, name, body=body))).json()
    if dig(claimed, "spec", "replicas") == command.size:
        return
    if command.remove:
        await _mark_machines(command, machines, attempt)
    body = {"metadata": unchanged_since(claimed), "spec": {"replicas": command.size}}
    await attempt.write(Call("patch", deployments, namespace, name, "scale", body))


async def _mark_machines(command: ScaleGroup, machines: Resource, attempt: Attempt) -> None:
    namespace, _, name = command.group.partition("/")
    query = (("labelSelector", f"{cluster_api.DEPLOYMENT_LABEL}={name}"),)
    listed = require(await attempt.send(Call("list", machines, namespace, query=query))).json()
    by_node = {cluster_api.node_of(machine): machine["metadata"] for machine in listed["items"]}
    # With no Machine marked, a smaller size would take away one that has not been drained.
    if missing := [node for node in command.remove if node not in by_node]:
        raise Finished(REFUSED, f"no Machine of the group has node {missing[0]}")
    mark = {cluster_api.DELETE_ANNOTATION: format_time(command.at_ms)}
    for machine in (by_node[node] for node in command.remove):
        body = {"metadata": {"uid": machine["uid"], "annotations": mark}}
        await attempt.write(Call("patch", machines, namespace, machine["name"], body=body))
