"""What the API server's replies, and the objects in them, mean for a command."""

from berth.kube.calls import Json, Reply, dig
from berth.policy.command_rules import SEVERAL_BUDGETS


def is_transient(reply: Reply) -> bool:
    if reply.status == 404:
        return not reply.absent
    return (
        reply.status < 200 or reply.status in (401, 408, 429) or reply.status >= 500
    ) and not budget_refuses(reply)


def is_outage(reply: Reply) -> bool:
    """Whether the API server or its etcd may be away. A webhook that is down gives a 500 too."""
    if reply.status == 500 and (budget_refuses(reply) or "failed calling webhook" in reply.message):
        return False
    return is_transient(reply) and reply.status not in (401, 429)


def budget_refuses(reply: Reply) -> bool:
    """Throttling answers 429 too. A pod under two budgets gets a 500 that no retry will change."""
    if reply.status == 429:
        causes = dig(reply.fields, "details", "causes") or ()
        return any(dig(cause, "reason") == "DisruptionBudget" for cause in causes)
    return reply.status == 500 and SEVERAL_BUDGETS in reply.message


def unchanged_since(found: Json) -> Json:
    """The metadata that makes a patch fail if the object has been changed or replaced since it was read."""
    return {"uid": found["metadata"]["uid"], "resourceVersion": found["metadata"]["resourceVersion"]}
