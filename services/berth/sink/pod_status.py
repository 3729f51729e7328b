"""Writes to a pod's status: why it waits, that it is a victim, or that it has failed."""

from berth.kube.calls import JSON_PATCH, PODS, STRATEGIC_PATCH, Call, Json, dig
from berth.model.commands import FailPod, PodOrder, Unschedulable
from berth.model.times import format_time
from berth.sink.attempt import Attempt
from berth.sink.replies import unchanged_since

_SCHEDULED = "PodScheduled"


def condition(kind: str, status: str, reason: str, message: str, at_ms: int) -> Json:
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": format_time(at_ms),
    }


def status_patch(command: PodOrder, metadata: Json, status: Json) -> Call:
    """A strategic patch, which merges conditions by their type where a merge patch would replace them all."""
    body = {"metadata": metadata, "status": status}
    return Call("patch", PODS, command.namespace, command.name, "status", body, patch_type=STRATEGIC_PATCH)


async def mark_unschedulable(command: Unschedulable, attempt: Attempt) -> None:
    """Never lands on a bound pod, however late it comes."""
    wanted = condition(_SCHEDULED, "False", command.reason, command.message, attempt.now_ms())
    if not attempt.history.attempts and (await attempt.send(_first_mark(command, wanted))).ok:
        return
    pod = await attempt.read_pod(command)
    if not attempt.needs_write(command, pod):
        return
    conditions = dig(pod, "status", "conditions") or ()
    current: Json = next((item for item in conditions if item.get("type") == _SCHEDULED), {})
    if current.get("status") == "False" and current.get("lastTransitionTime"):
        wanted["lastTransitionTime"] = current["lastTransitionTime"]
    nominated = dig(pod, "status", "nominatedNodeName") or ""
    if nominated != command.nominated_node or any(current.get(key, "") != wanted[key] for key in wanted):
        status = {"conditions": [wanted], "nominatedNodeName": command.nominated_node or None}
        await attempt.write(status_patch(command, unchanged_since(pod), status))


def _first_mark(command: Unschedulable, wanted: Json) -> Call:
    """Marks a fresh pod without reading it: the server tests that it is unbound and has no conditions."""
    steps: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": command.uid},
        {"op": "test", "path": "/spec/nodeName", "value": None},
        {"op": "test", "path": "/status/conditions", "value": None},
        {"op": "add", "path": "/status/conditions", "value": [wanted]},
        {"op": "add", "path": "/status/nominatedNodeName", "value": command.nominated_node},
    ]
    return Call("patch", PODS, command.namespace, command.name, "status", steps, patch_type=JSON_PATCH)


async def fail_pod(command: FailPod, attempt: Attempt) -> None:
    pod = await attempt.read_pod(command)
    if attempt.needs_write(command, pod):
        status = {"phase": "Failed", "reason": command.reason, "message": command.message}
        await attempt.write(status_patch(command, unchanged_since(pod), status))
