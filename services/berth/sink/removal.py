"""Evicts and deletes pods, always on condition of their UID."""

from berth.kube.calls import PODS, Call, Json, Reply
from berth.model.commands import PREEMPTION, DeletePlaceholder, Evict
from berth.model.events import BUDGET_REFUSED
from berth.policy.command_rules import check_fresh, disruption_reason, existing, grace_seconds, has_expired
from berth.policy.refusal import RefusalError
from berth.sink.attempt import Again, Attempt, require
from berth.sink.pod_status import condition, status_patch
from berth.sink.replies import budget_refuses


async def evict(command: Evict, attempt: Attempt) -> None:
    # The Eviction API spends a budget before it tests the UID, so there the pod is read first.
    look_first = command.respect_budgets or attempt.history.attempts or has_expired(command, attempt.now_ms())
    if look_first and not await _is_staying(command, attempt):
        return
    if not command.respect_budgets:
        marked = await attempt.send(_mark_victim(command, attempt.now_ms()))
        if not marked.ok:
            await _explain(command, marked, attempt)
            return
        check_fresh(command, attempt.now_ms())
    reply = await attempt.send(_eviction(command) if command.respect_budgets else _deletion(command))
    if budget_refuses(reply):
        raise RefusalError(BUDGET_REFUSED, reply.message)
    if not reply.ok:
        await _explain(command, reply, attempt)


async def delete_placeholder(command: DeletePlaceholder, attempt: Attempt) -> None:
    if await _is_staying(command, attempt):
        await attempt.write(_deletion(command))


async def _is_staying(command: Evict | DeletePlaceholder, attempt: Attempt) -> bool:
    pod = await attempt.find_pod(command)
    if pod is None and attempt.history.doubtful:
        # An unanswered attempt may be why it is gone.
        return False
    return attempt.needs_write(command, existing(pod, "pod"))


async def _explain(command: Evict, refusal: Reply, attempt: Attempt) -> None:
    """Returns if the pod is leaving all the same."""
    if not await _is_staying(command, attempt):
        return
    if refusal.status == 409:
        raise Again(refusal.message)
    require(refusal)


def _mark_victim(command: Evict, now_ms: int) -> Call:
    """What the Eviction API does by itself."""
    preempted = command.reason == PREEMPTION
    why = (
        "preempting to accommodate a higher priority pod" if preempted else command.message or command.reason
    )
    victim = condition("DisruptionTarget", "True", disruption_reason(command), f"berth: {why}", now_ms)
    return status_patch(command, {"uid": command.uid}, {"conditions": [victim]})


def _options(command: Evict | DeletePlaceholder) -> Json:
    seconds = grace_seconds(command)
    return {"preconditions": {"uid": command.uid}} | (
        {} if seconds is None else {"gracePeriodSeconds": seconds}
    )


def _deletion(command: Evict | DeletePlaceholder) -> Call:
    return Call("delete", PODS, command.namespace, command.name, body=_options(command))


def _eviction(command: Evict) -> Call:
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": command.name, "namespace": command.namespace},
        "deleteOptions": _options(command),
    }
    return Call("create", PODS, command.namespace, command.name, "eviction", body)
