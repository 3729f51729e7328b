"""Gives an application its queue and, if a pod declares task groups, its gang."""

from collections import Counter

from msgspec.structs import replace

from berth.model import applications
from berth.model.applications import Application, Gang
from berth.model.base import Map
from berth.model.commands import FailPod, Notice
from berth.model.errors import InputError
from berth.model.objects import Namespace
from berth.model.state import PodState
from berth.policy.applications import parameters_text, task_group_name, task_groups_text
from berth.policy.queues import RECOVERY_QUEUE
from berth.policy.task_groups import TaskGroup, parse_parameters, parse_task_groups
from berth.scheduler.ledger import Amounts, add_to, with_pod_slot
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox

REJECTED = "ApplicationRejected"


def register(roster: Roster, outbox: Outbox, app: App) -> None:
    tree, record = roster.ledger.tree, app.record
    if not app.members:
        return
    placed = record is not None and (record.queue == RECOVERY_QUEUE or (tree and tree.accepts(record.queue)))
    if tree is not None and not placed:
        _place(roster, outbox, app)
        if app.queue is None or app.record is record:
            return
    if app.gang is None and (declarer := _declarer(roster, app)) is not None:
        gang = _gang(roster, outbox, app, declarer)
        outbox.add(replace(app.record or _record(roster, app, ""), gang=gang))


def fail_waiting(roster: Roster, outbox: Outbox, app: App, reason: str, message: str) -> None:
    for state in roster.states(app.unplaced):
        if state.pod.uid in app.members and not state.leaving and state.retry_ms <= outbox.now_ms:
            outbox.about(state.pod, FailPod, reason=reason, message=message)


def _record(roster: Roster, app: App, queue: str) -> Application:
    first = roster.states(app.members)[0]
    pod = first.pod
    return Application(
        key=app.key, namespace=pod.namespace, queue=queue, created_ms=pod.created_ms, arrival=first.arrival
    )


def _place(roster: Roster, outbox: Outbox, app: App) -> None:
    tree, members = roster.ledger.tree, roster.states(app.members)
    # A gated pod may still be relabelled by whoever gated it.
    first = next((s.pod for s in members if s.node or not (s.leaving or s.pod.spec.gates)), None)
    if tree is None or first is None:
        return
    placement = tree.place(first, roster.world.get(Namespace, first.namespace))
    if placement.queue or any(state.node for state in members):
        queue = placement.queue or RECOVERY_QUEUE
        outbox.add(replace(app.record, queue=queue) if app.record else _record(roster, app, queue))
    else:
        fail_waiting(roster, outbox, app, REJECTED, placement.rejection)


def _declarer(roster: Roster, app: App) -> PodState | None:
    """The pod whose task groups count. Placeholders speak for an originator that has gone."""
    if not (app.declarers or app.placeholders) or roster.is_deserted(app):
        return None
    placeholders = roster.live(app.placeholders)
    owners = {state.pod.owner.uid for state in placeholders if state.pod.owner}
    declarers = [s for s in roster.states(app.declarers) if not s.leaving and not s.pod.spec.gates]
    declarers.sort(key=lambda state: state.pod.uid not in owners)
    return next((state for state in (*declarers, *placeholders) if task_groups_text(state.pod)), None)


def _gang(roster: Roster, outbox: Outbox, app: App, declarer: PodState) -> Gang:
    pod = declarer.pod
    gang = Gang(
        phase=applications.RESERVING,
        task_groups=task_groups_text(pod),
        parameters=parameters_text(pod),
        originator_uid=pod.uid,
        priority=pod.spec.priority,
    )
    try:
        groups = parse_task_groups(gang.task_groups)
    except InputError as error:
        message = f"invalid task groups: {error}"
        if parse_parameters(gang.parameters).hard:
            return replace(gang, phase=applications.INVALID, message=message)
        outbox.about(pod, Notice, reason="TaskGroupsError", message=f"{message}; it runs without a gang")
        return replace(gang, phase=applications.RELEASED, message=message)
    if _has_started(roster, app):
        gang = _found_running(roster, app, gang, groups)
    elif rejection := _rejection(app, groups):
        return replace(gang, phase=applications.FAILED, reason=REJECTED, message=rejection)
    bound_ms = [state.bound_ms for state in roster.states(app.placeholders) if state.pod.node]
    if bound_ms:
        since_ms = min(min(bound_ms) or outbox.now_ms, outbox.now_ms)
        gang = replace(gang, deadline_ms=since_ms + parse_parameters(gang.parameters).timeout_ms)
    return gang


def _has_started(roster: Roster, app: App) -> bool:
    """Whether a pod of the gang itself is bound. A pod that merely shares the id proves nothing."""
    members = roster.states(app.members)
    return any(
        s.pod.node and not s.leaving and (s.pod.uid in app.declarers or task_group_name(s.pod))
        for s in members
    )


def _found_running(roster: Roster, app: App, gang: Gang, groups: tuple[TaskGroup, ...]) -> Gang:
    """Reserving is over, so the placeholders that exist are all that it gets."""
    left = Counter(
        task_group_name(state.pod) for state in roster.states(app.placeholders) if not state.leaving
    )
    taken = Map({group.name: max(0, group.min_member - left[group.name]) for group in groups})
    return replace(gang, phase=applications.RUNNING, taken=taken)


def _rejection(app: App, groups: tuple[TaskGroup, ...]) -> str:
    if app.queue is None or not groups or app.queue.spec.unreadable_limit:
        return ""
    if app.queue.spec.fair:
        return f"queue {app.queue.spec.path} sorts applications fairly, and a gang needs fifo"
    total: Amounts = {}
    for group in groups:
        add_to(total, with_pod_slot(group.requests), group.min_member)
    over = app.queue.over_max(total, {queue: queue.used for queue in app.queue.lineage})
    return f"the gang can never run: {over}" if over else ""
