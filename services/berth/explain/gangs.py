"""How far a gang has come."""

from collections import Counter

from berth.explain.answers import GangStatus, GroupStatus
from berth.model.errors import InputError
from berth.policy.applications import task_group_name
from berth.policy.task_groups import parse_parameters, parse_task_groups
from berth.scheduler.decider import Scheduler
from berth.scheduler.workloads import Workload


def gang_status(scheduler: Scheduler, workload: Workload, now_ms: int) -> GangStatus | None:
    if workload.record is None or (gang := workload.gang) is None:
        return None
    try:
        groups = parse_task_groups(gang.task_groups)
    except InputError:
        groups = ()
    pods = Counter(
        (task_group_name(state.pod), state.pod.uid in workload.placeholders, bool(state.node))
        for state in scheduler.workloads.states({**workload.members, **workload.placeholders})
        if not state.leaving
    )
    errors = sorted({request.error for request in workload.requests.values() if request.error})
    deadline_ms = gang.deadline_ms if workload.placeholders else None
    return GangStatus(
        application=workload.name,
        namespace=workload.record.namespace,
        queue=workload.record.queue,
        phase=gang.phase,
        style="Hard" if parse_parameters(gang.parameters).hard else "Soft",
        message=gang.message or (f"a placeholder could not be created: {errors[0]}" if errors else ""),
        timeout_in=None if deadline_ms is None else max(0, deadline_ms - now_ms) / 1000,
        groups=[
            GroupStatus(
                group.name,
                group.min_member,
                reserved=pods[group.name, True, True],
                unplaced=pods[group.name, True, False],
                running=pods[group.name, False, True],
                waiting=pods[group.name, False, False],
            )
            for group in groups
        ],
    )
