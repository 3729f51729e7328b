"""Reconciles a group's gang: finds the members that must start together, or why there are none."""

from msgspec.structs import replace

from berth.model.applications import RUNNING, WAITING, Application, Gang, Quorum
from berth.model.base import Map
from berth.model.commands import GANG_INCOMPLETE, Evict, Notice
from berth.model.errors import InputError
from berth.model.groups import Job, PodGroup
from berth.model.state import PodState, ticket_of
from berth.planner.quota import demand_of
from berth.planner.wording import describe_quota
from berth.policy.gangs import disruption_warnings
from berth.policy.groups import START_MS, core_of, core_size, declared_group, quorum_of
from berth.policy.membership import GroupRef, role_in_group, sizing_job
from berth.scheduler.gangs.handover import Handover
from berth.scheduler.gangs.lifecycle import Trigger, after
from berth.scheduler.gangs.progress import end_reservations, is_suspect, phase_of, refusal_of
from berth.scheduler.groups.members import Bunch, meets, roles_in
from berth.scheduler.groups.quota import GroupQuotas
from berth.scheduler.workloads import Workload, Workloads
from berth.state.decider import Outbox
from berth.state.world import World

_UNDONE = "its gang could not start whole, and starts again"


class GroupController:
    """A second visit in the same state decides nothing."""

    def __init__(self, world: World, workloads: Workloads, handover: Handover, quotas: GroupQuotas) -> None:
        self._world = world
        self._workloads = workloads
        self._handover = handover
        self._quotas = quotas

    def visit(self, outbox: Outbox, workload: Workload, ref: GroupRef) -> int | None:
        """Returns when time alone calls for the next visit."""
        workload.plan_for(())
        if not any(workload.running.values()):
            end_reservations(outbox, workload)
        self._handover.tend_reservations(outbox, workload)
        if not workload.members:
            return None
        members = workload.present.samples()
        placement = self._quotas.placement(ref, workload)
        record = workload.record or self._record(outbox, workload, ref)
        gang = _waiting(record.gang)
        try:
            group = self._group(ref, members, placement.rejection)
        except InputError as error:
            gang = replace(gang, message=f"gang {workload.name} is waiting: {error}")
        else:
            gang = self._muster(workload, ref, group, gang, members, outbox.now_ms)
        overdue = gang.deadline_ms is not None and gang.deadline_ms <= outbox.now_ms
        if overdue and gang.quorum and not meets(gang.quorum, workload.present.bunches(lambda s: s.node)):
            self._undo_half_start(outbox, workload)
            gang = replace(_waiting(gang), message=gang.message or _UNDONE)
            workload.plan_for(())
        if not any(state.node for state in members):
            gang = replace(gang, deadline_ms=None)
        if (new := replace(record, queue=placement.queue, gang=gang)) != workload.record:
            outbox.add(new)
        times = [gang.deadline_ms or 0, *(room.until_ms for room in workload.reservations.values())]
        return min((time for time in times if time > outbox.now_ms), default=None)

    def _record(self, outbox: Outbox, workload: Workload, ref: GroupRef) -> Application:
        first = (workload.present.samples() or self._workloads.states(workload.members))[0]
        if not first.noticed and (typos := disruption_warnings(first.pod, "what it does when left out")):
            outbox.about(first.pod, Notice, reason="GangParameters", message="; ".join(typos))
        return Application(
            key=workload.name, namespace=ref.namespace, created_ms=first.pod.created_ms, arrival=first.arrival
        )

    def _group(self, ref: GroupRef, members: list[PodState], rejection: str) -> PodGroup:
        if not members:
            raise InputError("all its pods are leaving")
        pods = [state.pod for state in members]
        jobs = [job for key in set(map(sizing_job, pods)) if (job := self._world.get(Job, key))]
        group = declared_group(ref, self._world.group(ref), pods, jobs)
        if group.priority_class and self._world.priority_of(group) is None:
            raise InputError(
                f"PriorityClass {group.priority_class} does not exist, or the source may not read it"
            )
        if rejection:
            raise InputError(rejection)
        return group

    def _muster(
        self,
        workload: Workload,
        ref: GroupRef,
        group: PodGroup,
        gang: Gang,
        members: list[PodState],
        now_ms: int,
    ) -> Gang:
        if not group.minimum and not group.required_level:
            return _moved(replace(gang, quorum=None, deadline_ms=None), Trigger.NO_GANG)
        pods = [state.pod for state in members]
        quorum = quorum_of(ref, group, pods, self._world.groups.ended(ref))
        ready = workload.present.bunches(lambda s: s.node or not (s.pod.spec.gates or s.retry_ms > now_ms))
        chosen = self._core(quorum, ready)
        core, filled = [bunch.oldest for bunch in chosen], roles_in(chosen)
        complete, all_placed = sum(filled.values()) == quorum.minimum, all(state.node for state in core)
        # While it is short, the places that it last filled say whose room is worth keeping.
        places = gang.quorum.places if gang.quorum and not complete and any(s.node for s in core) else filled
        gang = replace(
            gang,
            quorum=replace(quorum, places=Map(dict.fromkeys(map(role_in_group, pods), 0) | places)),
            priority=min(state.pod.spec.priority for state in core or members),
            deadline_ms=None if complete and all(state.pod.node for state in core) else gang.deadline_ms,
        )
        if (complete and all_placed) or (phase_of(workload) == RUNNING and workload.reservations):
            return _moved(gang, Trigger.FOUND_RUNNING)
        if not complete:
            return replace(gang, message=_shortage(workload, quorum, members, now_ms))
        if probe := next((state for state in core if state.bind_id and is_suspect(state)), None):
            return replace(gang, message=refusal_of(workload, probe))
        # What its members ask for themselves is the planner's to judge, since it may preempt for them.
        unplaced = [state for bunch in chosen if not bunch.oldest.node for state in bunch.states]
        asked = demand_of(unplaced)
        for limit in self._quotas.passed.get(ref, ()):
            if group.min_resources[limit.resource] > asked.get(limit.resource, 0):
                cause = f"with its minResources, {describe_quota(limit)}"
                return replace(gang, message=f"gang {workload.name} is waiting for quota: {cause}")
        workload.plan_for(state.pod.uid for state in sorted(unplaced, key=ticket_of))
        return _moved(gang, Trigger.GATHERED)

    def _core(self, quorum: Quorum, ready: list[Bunch]) -> list[Bunch]:
        """The members that make up the minimum, or as much of it as there is."""
        if core_size(quorum, roles := roles_in(ready)) == sum(roles.values()):
            return ready
        states = sorted((state for bunch in ready for state in bunch.states[: quorum.minimum]), key=ticket_of)
        states.sort(key=lambda state: (not state.node, not state.held_node, -state.pod.spec.priority))
        uids = (pod.uid for pod in core_of(quorum, (state.pod for state in states)))
        return [Bunch([state]) for state in self._workloads.states(uids)]

    def _undo_half_start(self, outbox: Outbox, workload: Workload) -> None:
        """The members that were bound can do no work without the rest, and keep room from those who could."""
        message = f"gang {workload.name} could not bind all its members within {START_MS // 1000} s"
        for state in self._workloads.live(workload.members):
            if state.node and state.retry_ms <= outbox.now_ms:
                outbox.about(
                    state.pod,
                    Evict,
                    node=state.node,
                    reason=GANG_INCOMPLETE,
                    message=message,
                    respect_budgets=self._world.config.preemption.never_break_budgets,
                )
        end_reservations(outbox, workload)


def _waiting(gang: Gang | None) -> Gang:
    """Each visit starts from here, so that the phase follows from the members and not from history."""
    if gang is None:
        return _moved(Gang(phase="", task_groups=""), Trigger.JOINED)
    return replace(gang if gang.phase == WAITING else _moved(gang, Trigger.INCOMPLETE), message="")


def _moved(gang: Gang, trigger: Trigger) -> Gang:
    return after(gang, trigger) or gang


def _shortage(workload: Workload, quorum: Quorum, members: list[PodState], now_ms: int) -> str:
    """It has no count of those present, which would have every member's condition rewritten as each came."""
    if refused := next((state for state in members if not state.node and state.retry_ms > now_ms), None):
        return refusal_of(workload, refused)
    roles = ", ".join(f"{count} {role}" for role, count in quorum.role_minimums.items())
    among = f", among them {roles}" if roles else ""
    return f"gang {workload.name} is waiting for its members: it needs {quorum.minimum} without gates{among}"
