"""Binds a pod, after its volumes."""

from berth.kube.calls import PODS, Call, Json, dig
from berth.model.commands import Bind
from berth.model.events import BOUND_ELSEWHERE, GONE
from berth.sink.attempt import Attempt, Finished, require
from berth.sink.replies import is_terminating
from berth.sink.volumes import settle_volumes


async def bind(command: Bind, attempt: Attempt) -> None:
    # The usual bind is one call. The pod is read only before a retry, or before volumes are given to it.
    if (attempt.history.attempts or command.volumes) and _is_bound(command, await attempt.read_pod(command)):
        return
    if command.volumes:
        await settle_volumes(command, attempt)
    body = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": command.name, "namespace": command.namespace, "uid": command.uid},
        "target": {"kind": "Node", "name": command.node},
    }
    reply = await attempt.send(Call("create", PODS, command.namespace, command.name, "binding", body))
    # A repeat of a successful bind is a conflict too, so only the pod can say what a refusal means.
    attempt.history.doubtful |= reply.status == 409
    if not reply.ok and not _is_bound(command, await attempt.read_pod(command)):
        require(reply)


def _is_bound(command: Bind, pod: Json) -> bool:
    """Whether the pod is where the command wants it. Ends the command if it never can be."""
    node = dig(pod, "spec", "nodeName")
    if node and node != command.node:
        raise Finished(BOUND_ELSEWHERE, f"the pod is already on {node}", node=node, proven=True)
    if not node and is_terminating(pod):
        raise Finished(GONE, "the pod is being deleted", proven=True)
    return bool(node)
