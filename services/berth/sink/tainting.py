"""Taints the nodes that are to go, and takes the taint off again."""

from msgspec.structs import asdict

from berth.kube.calls import NODES, Call, dig
from berth.model.commands import DRAIN_TAINT, TaintNode
from berth.policy.command_rules import drain_taints, existing
from berth.sink.attempt import Attempt
from berth.sink.last_command import claim


async def taint_node(command: TaintNode, attempt: Attempt) -> None:
    node = existing(await attempt.read(NODES, "", command.node, command.uid), "node")
    taints = [taint for taint in dig(node, "spec", "taints") or () if taint.get("key") != DRAIN_TAINT]
    taints += map(asdict, drain_taints(command))
    body = {"metadata": claim(command, node), "spec": {"taints": taints}}
    await attempt.write(Call("patch", NODES, name=command.node, body=body))
