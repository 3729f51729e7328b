"""Writes to a pod's status: why it waits, that it is a victim, or that it has failed."""

from berth.config.settings import ANY_SCHEDULER
from berth.kube.calls import JSON_PATCH, PODS, STRATEGIC_PATCH, Call, Json, dig
from berth.model.commands import FailPod, PodOrder, Unschedulable
from berth.model.events import BOUND_ELSEWHERE, OUT_OF_SCOPE
from berth.model.times import format_time
from berth.sink.attempt import Attempt, Finished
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
    pod = await _read_unbound(command, attempt)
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
    pod = await _read_unbound(command, attempt)
    names = attempt.config.scheduler_names
    if ANY_SCHEDULER not in names and dig(pod, "spec", "schedulerName") not in names:
        raise Finished(OUT_OF_SCOPE, "the pod belongs to another scheduler", proven=True)
    if dig(pod, "status", "phase") != "Failed":
        status = {"phase": "Failed", "reason": command.reason, "message": command.message}
        await attempt.write(status_patch(command, unchanged_since(pod), status))


async def _read_unbound(command: PodOrder, attempt: Attempt) -> Json:
    pod = await attempt.read_pod(command)
    if node := dig(pod, "spec", "nodeName"):
        raise Finished(BOUND_ELSEWHERE, f"the pod is already on {node}", node=node, proven=True)
    return pod
