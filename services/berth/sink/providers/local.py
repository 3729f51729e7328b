"""Sizes a group of `nodeGroups` through its ConfigMap, which the local stack's kubelets obey."""

import msgspec

from berth.kube import local_groups
from berth.kube.calls import CONFIG_MAPS, NODES, Call, dig
from berth.model.commands import ScaleGroup
from berth.model.events import GONE, OUT_OF_SCOPE
from berth.sink.attempt import Again, Attempt, Finished, require
from berth.sink.last_command import claim, stamp_of
from berth.sink.scope import check_size


async def scale_local(command: ScaleGroup, attempt: Attempt) -> None:
    group = next((group for group in attempt.config.node_groups if group.name == command.group), None)
    if group is None:
        raise Finished(OUT_OF_SCOPE, "the group is not in nodeGroups", proven=True)
    check_size(command, group.max)
    namespace, name = local_groups.NAMESPACE, local_groups.config_map_name(group.name)
    found = await attempt.read(CONFIG_MAPS, namespace, name)
    if command.group_uid and dig(found, "metadata", "uid") != command.group_uid:
        raise Finished(GONE, "the group's ConfigMap has been deleted", proven=True)
    metadata = claim(command, found) if found else {"name": name, "annotations": stamp_of(command)}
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
