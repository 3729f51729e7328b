"""Writes a group's status, in its own dialect."""

from berth.kube.calls import Call, Json, dig
from berth.kube.decode.kinds import TABLE
from berth.kube.watched import resource_of
from berth.model import keys
from berth.model.commands import UNSCHEDULABLE, GroupProgress, SetGroupStatus
from berth.model.events import OUT_OF_SCOPE
from berth.model.groups import NativeGroup, VolcanoGroup
from berth.policy.command_rules import BY_PREEMPTION, check_group_is_ours, existing
from berth.policy.refusal import RefusalError
from berth.sink.attempt import Attempt
from berth.sink.pod_status import condition
from berth.sink.replies import unchanged_since

_SCHEDULED, _DISRUPTED = "Scheduled", "DisruptionTarget"


async def set_group_status(command: SetGroupStatus, attempt: Attempt) -> None:
    kind = next(row for row in TABLE if row.name == command.kind)
    if command.version not in kind.versions:
        raise RefusalError(OUT_OF_SCOPE, f"Berth does not speak version {command.version:.40}", proven=True)
    resource, progress = resource_of(kind, command.version), command.status
    group = existing(await attempt.read(resource, command.namespace, command.name, command.uid), "group")
    owner = dig(group, "metadata", "annotations", keys.GROUP_SCHEDULER) or ""
    check_group_is_ours(owner, attempt.config)
    metadata, subresource, now_ms = unchanged_since(group), "status", attempt.now_ms()
    conditions: list[Json] = dig(group, "status", "conditions") or []
    status: Json = {name: getattr(progress, name) for name in ("phase", "running", "succeeded", "failed")}
    if kind.model is NativeGroup:
        status = {"conditions": _native_conditions(command.version, progress, conditions, now_ms)}
    elif kind.model is VolcanoGroup:
        status["conditions"] = _volcano_conditions(progress, conditions, now_ms)
        # By this mark a source that starts afresh knows that no other scheduler admitted the group.
        metadata["annotations"] = {keys.GROUP_SCHEDULER: owner or attempt.config.scheduler_names[0]}
        subresource = ""
    body = {"metadata": metadata, "status": status}
    await attempt.write(Call("patch", resource, command.namespace, command.name, subresource, body))


def _native_conditions(version: str, progress: GroupProgress, present: list[Json], now_ms: int) -> list[Json]:
    """The condition on scheduling is about the first start, so true is final."""
    name = "PodGroupScheduled" if version == "v1alpha2" else "PodGroupInitiallyScheduled"
    if progress.preempted or progress.scheduled:
        disrupted = [condition(_DISRUPTED, "True", BY_PREEMPTION, "", now_ms)] * progress.preempted
        present = _replacing(present, (_DISRUPTED,), disrupted)
    if any(item.get("type") == name and item.get("status") == "True" for item in present):
        return present
    truth, reason = ("True", _SCHEDULED) if progress.scheduled else ("False", UNSCHEDULABLE)
    return _replacing(present, (name,), [condition(name, truth, reason, progress.message, now_ms)])


def _volcano_conditions(progress: GroupProgress, present: list[Json], now_ms: int) -> list[Json]:
    wanted = []
    if progress.scheduled:
        wanted.append(condition(_SCHEDULED, "True", "tasks in gang are ready to be scheduled", "", now_ms))
    elif progress.message:
        wanted.append(condition(UNSCHEDULABLE, "True", "NotEnoughResources", progress.message, now_ms))
    return _replacing(present, (_SCHEDULED, UNSCHEDULABLE), wanted)


def _replacing(present: list[Json], ours: tuple[str, ...], wanted: list[Json]) -> list[Json]:
    """A merge patch replaces the whole list, so others' conditions are written back."""
    for new in wanted:
        for old in present:
            if (old.get("type"), old.get("status")) == (new["type"], new["status"]):
                new["lastTransitionTime"] = old.get("lastTransitionTime") or new["lastTransitionTime"]
    return [item for item in present if item.get("type") not in ours] + wanted
