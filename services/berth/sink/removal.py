"""Evicts and deletes pods, always on condition of their UID."""

from berth.kube.calls import PODS, Call, Json, Reply
from berth.model.commands import PREEMPTION, DeletePlaceholder, Evict, PodOrder
from berth.model.events import BUDGET_REFUSED, GONE, OUT_OF_SCOPE, STALE
from berth.policy.ownership import marks_placeholder
from berth.sink.attempt import Again, Attempt, Finished, require
from berth.sink.pod_status import condition, status_patch
from berth.sink.replies import budget_refuses, is_terminating


async def evict(command: Evict, attempt: Attempt) -> None:
    # The Eviction API spends a budget before it tests the UID, so there the pod is read first.
    look_first = command.respect_budgets or attempt.history.attempts or _expired(command, attempt)
    if look_first and await _find_staying(command, attempt) is None:
        return
    if not command.respect_budgets:
        _check_fresh(command, attempt)
        marked = await attempt.send(_mark_victim(command, attempt.now_ms()))
        if not marked.ok:
            await _explain(command, marked, attempt)
            return
    _check_fresh(command, attempt)
    call = _eviction(command) if command.respect_budgets else _deletion(command, command.grace_seconds)
    reply = await attempt.send(call)
    if budget_refuses(reply):
        raise Finished(BUDGET_REFUSED, reply.message)
    if not reply.ok:
        await _explain(command, reply, attempt)


async def delete_placeholder(command: DeletePlaceholder, attempt: Attempt) -> None:
    pod = await _find(command, attempt)
    if pod is None:
        return
    metadata = pod["metadata"]
    if not marks_placeholder(metadata.get("annotations") or {}, metadata.get("labels") or {}):
        raise Finished(OUT_OF_SCOPE, "the pod is not a placeholder", proven=True)
    await attempt.write(_deletion(command, 0))


async def _find(command: PodOrder, attempt: Attempt) -> Json | None:
    """The pod, or None if an unanswered attempt may be why it is gone."""
    pod = await attempt.find_pod(command)
    if pod is None and not attempt.history.doubtful:
        raise Finished(GONE, "the pod no longer exists", proven=True)
    return pod


async def _find_staying(command: Evict, attempt: Attempt) -> Json | None:
    pod = await _find(command, attempt)
    return None if pod is None or is_terminating(pod) else pod


async def _explain(command: Evict, refusal: Reply, attempt: Attempt) -> None:
    """Returns if the pod is leaving all the same."""
    if await _find_staying(command, attempt) is None:
        return
    if refusal.status == 409:
        raise Again(refusal.message)
    require(refusal)


def _expired(command: Evict, attempt: Attempt) -> bool:
    return 0 < command.expires_ms < attempt.now_ms()


def _check_fresh(command: Evict, attempt: Attempt) -> None:
    if _expired(command, attempt):
        raise Finished(STALE, "the eviction expired before it could be applied")


def _mark_victim(command: Evict, now_ms: int) -> Call:
    """What the Eviction API does by itself. Jobs' failure policies go by this condition."""
    if command.reason == PREEMPTION:
        reason, message = "PreemptionByScheduler", "berth: preempting to accommodate a higher priority pod"
    else:
        reason, message = "DeletionByBerth", f"berth: {command.message or command.reason}"
    victim = condition("DisruptionTarget", "True", reason, message, now_ms)
    return status_patch(command, {"uid": command.uid}, {"conditions": [victim]})


def _options(command: PodOrder, grace_seconds: int | None) -> Json:
    grace = {} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds}
    return {"preconditions": {"uid": command.uid}, **grace}


def _deletion(command: PodOrder, grace_seconds: int | None) -> Call:
    return Call("delete", PODS, command.namespace, command.name, body=_options(command, grace_seconds))


def _eviction(command: Evict) -> Call:
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": command.name, "namespace": command.namespace},
        "deleteOptions": _options(command, command.grace_seconds),
    }
    return Call("create", PODS, command.namespace, command.name, "eviction", body)
