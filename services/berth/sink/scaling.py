"""Sizes node groups through their provider, and taints the nodes that are to go."""

import re
from collections.abc import Awaitable, Callable

import msgspec

from berth.kube import cluster_api, local_groups
from berth.kube.calls import CONFIG_MAPS, NODES, Call, Json, Resource, dig
from berth.model.commands import DRAIN_TAINT, ScaleGroup, TaintNode
from berth.model.events import GONE, OUT_OF_SCOPE, REFUSED, STALE
from berth.model.scaling import LOCAL, SCALE_UP
from berth.model.times import format_time
from berth.sink.attempt import Again, Attempt, Finished, require, unchanged_since

# Holds the time and id of the last command applied to the object. Every write that follows a look at it is
# conditional on the resourceVersion, so no older command can land once a newer one has.
LAST_COMMAND = "berth/last-command"

Provider = Callable[[ScaleGroup, Attempt], Awaitable[None]]


async def scale_group(command: ScaleGroup, attempt: Attempt) -> None:
    provider = PROVIDERS.get(command.provider)
    if provider is None:
        raise Finished(OUT_OF_SCOPE, f"there is no provider {command.provider}", proven=True)
    await provider(command, attempt)


async def taint_node(command: TaintNode, attempt: Attempt) -> None:
    node = await attempt.read(NODES, "", command.node, command.uid)
    if node is None:
        raise Finished(GONE, "the node no longer exists", proven=True)
    taints = [taint for taint in dig(node, "spec", "taints") or () if taint.get("key") != DRAIN_TAINT]
    if command.tainted:
        taints.append({"key": DRAIN_TAINT, "value": str(command.at_ms // 1000), "effect": "NoSchedule"})
    body = {"metadata": _claim(command, node), "spec": {"taints": taints}}
    await attempt.write(Call("patch", NODES, name=command.node, body=body))


async def _scale_local(command: ScaleGroup, attempt: Attempt) -> None:
    group = next((group for group in attempt.config.node_groups if group.name == command.group), None)
    if group is None:
        raise Finished(OUT_OF_SCOPE, "the group is not in nodeGroups", proven=True)
    _check_size(command, group.max)
    namespace, name = local_groups.NAMESPACE, local_groups.config_map_name(group.name)
    found = await attempt.read(CONFIG_MAPS, namespace, name)
    if command.group_uid and dig(found, "metadata", "uid") != command.group_uid:
        raise Finished(GONE, "the group's ConfigMap has been deleted", proven=True)
    metadata = _claim(command, found) if found else {"name": name, "annotations": _stamp(command)}
    metadata["labels"] = {local_groups.GROUP_LABEL: group.name}
    # Nodes named by an earlier command stay named until they are gone, or others might go in their place.
    earlier = (dig(found, "data", local_groups.REMOVE_KEY) or "").split(",")
    lingering = [node for node in earlier if node and await attempt.read(NODES, "", node)]
    data = {
        local_groups.SIZE_KEY: str(command.size),
        local_groups.TEMPLATE_KEY: msgspec.json.encode(group.template).decode(),
        local_groups.REMOVE_KEY: ",".join(sorted({*lingering, *command.remove})),
    }
    body = {"metadata": metadata, "data": data}
    if found:
        await attempt.write(Call("patch", CONFIG_MAPS, namespace, name, body=body))
        return
    reply = await attempt.send(Call("create", CONFIG_MAPS, namespace, body=body))
    if reply.status == 409:
        raise Again(reply.message)
    require(reply)


async def _scale_cluster_api(command: ScaleGroup, attempt: Attempt) -> None:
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
    _check_size(command, limits[1])
    body = {"metadata": _claim(command, found)}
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


def _check_size(command: ScaleGroup, largest: int) -> None:
    # A group whose maximum was lowered can be above it while it shrinks.
    if command.size < 0 or (command.size > largest and command.reason == SCALE_UP):
        raise Finished(OUT_OF_SCOPE, f"size {command.size} is not between 0 and {largest}", proven=True)


def _stamp(command: ScaleGroup | TaintNode) -> dict[str, str]:
    return {LAST_COMMAND: f"{command.at_ms} {command.id}"}


def _claim(command: ScaleGroup | TaintNode, found: Json) -> Json:
    """The metadata of a patch that records the command as the object's latest, unless there is a newer."""
    last = dig(found, "metadata", "annotations", LAST_COMMAND) or ""
    if _age(last) > _age(_stamp(command)[LAST_COMMAND]):
        raise Finished(STALE, f"a newer command has been applied: {last}", proven=True)
    return unchanged_since(found) | {"annotations": _stamp(command)}


def _age(stamp: str) -> list[int]:
    """Time, round and index. Time comes first, since rounds count from 1 again in a log started afresh."""
    return [int(number) for number in re.findall(r"[0-9]{1,19}", stamp)]


PROVIDERS: dict[str, Provider] = {LOCAL: _scale_local, cluster_api.PROVIDER: _scale_cluster_api}
