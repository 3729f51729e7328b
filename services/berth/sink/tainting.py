"""Taints the nodes that are to go, and takes the taint off again."""

from berth.kube.calls import NODES, Call, dig
from berth.model.commands import DRAIN_TAINT, TaintNode
from berth.model.events import GONE
from berth.sink.attempt import Attempt, Finished
from berth.sink.last_command import claim


async def taint_node(command: TaintNode, attempt: Attempt) -> None:
    node = await attempt.read(NODES, "", command.node, command.uid)
    if node is None:
        raise Finished(GONE, "the node no longer exists", proven=True)
    taints = [taint for taint in dig(node, "spec", "taints") or () if taint.get("key") != DRAIN_TAINT]
    if command.tainted:
        taints.append({"key": DRAIN_TAINT, "value": str(command.at_ms // 1000), "effect": "NoSchedule"})
    body = {"metadata": claim(command, node), "spec": {"taints": taints}}
    await attempt.write(Call("patch", NODES, name=command.node, body=body))
