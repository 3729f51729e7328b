"""Where a live pod stands with the scheduler, in a word and a sentence."""

from berth.explain.wording import duration, sentence
from berth.model import keys
from berth.model.commands import SCHEDULING_SKIPPED, UNSCHEDULABLE
from berth.model.state import PodState
from berth.planner.wording import describe_quota
from berth.policy.ownership import is_ignored
from berth.scheduler.decider import Scheduler
from berth.scheduler.gangs.progress import waits_for_gang
from berth.scheduler.pods import quota_obstacle
from berth.scheduler.topology import has_topology

IGNORED, FOREIGN, BOUND, TERMINATING = "Ignored", "OtherScheduler", "Bound", "Terminating"
GATED, HELD, GANG, QUOTA, NO_NODE, NEW = "Gated", "RoomHeld", "Gang", "Quota", "NoNode", "New"


def standing(scheduler: Scheduler, state: PodState, now_ms: int) -> tuple[str, str]:
    pod, workload = state.pod, scheduler.workloads.of_pod.get(state.pod.uid)
    charged = f" It is on {state.node}, where its requests are counted." if state.node else ""
    if is_ignored(pod):
        return (
            IGNORED,
            f"It is ignored: its annotation {keys.IGNORE} is true, so Berth leaves it alone.{charged}",
        )
    if workload is None:
        return (
            FOREIGN,
            f"It names the scheduler {pod.spec.scheduler_name}, so Berth leaves it alone.{charged}",
        )
    if state.leaving:
        return TERMINATING, f"It is being deleted{f' from {state.node}' if state.node else ''}."
    if state.node:
        unconfirmed = ", and the cluster has yet to confirm that" if state.bind_id else ""
        return BOUND, f"It is bound to {state.node}{unconfirmed}."
    if pod.spec.gates:
        return GATED, f"Waiting for its scheduling gates to be removed: {', '.join(pod.spec.gates)}."
    if state.held_node:
        return HELD, f"Room is held for it on {state.held_node}."
    if workload.group is not None and waits_for_gang(workload, state, scheduler.world):
        message = (workload.gang and workload.gang.message) or state.reported_message
        stand = NO_NODE if state.reported_reason == UNSCHEDULABLE else GANG
        return stand, sentence(message or f"gang {workload.name} is waiting for its turn")
    if pod.uid in workload.members and waits_for_gang(workload, state, scheduler.world):
        message = workload.gang.message if workload.gang else ""
        if not message and has_topology(workload):
            message = state.reported_message.removesuffix(".")
        return (
            GANG,
            f"Waiting for its gang {workload.name}: {message or 'not all placeholders have a node yet'}.",
        )
    if state.retry_ms > now_ms:
        return NEW, f"Its last bind failed, and it is tried again in {duration(state.retry_ms - now_ms)}."
    if obstacle := quota_obstacle(workload, state):
        return QUOTA, f"Waiting for quota: {describe_quota(obstacle)}."
    if state.reported_reason == SCHEDULING_SKIPPED:
        return QUOTA, f"Waiting for quota: counting the pods ahead of it, {state.reported_message}."
    if state.reported_reason:
        return NO_NODE, state.reported_message
    return NEW, "Waiting for its turn."
