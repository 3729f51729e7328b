"""Tells a group's waiting members why they are not tried, and writes the group's own status."""

from collections import Counter

from berth.model import groups as phases
from berth.model.applications import WAITING
from berth.model.commands import (
    GROUP_STATUS_FORMAT,
    SCHEDULING_SKIPPED,
    GroupProgress,
    SetGroupStatus,
    Unschedulable,
)
from berth.model.groups import NativeGroup, PodGroup, VolcanoGroup
from berth.model.objects import KINDS
from berth.model.state import PodState, ticket_of
from berth.planner.wording import describe_quota
from berth.policy.command_rules import BY_PREEMPTION
from berth.policy.groups import quorum_of
from berth.policy.membership import GroupRef, group_named, group_of
from berth.scheduler.gangs.progress import waits_for_gang
from berth.scheduler.groups.members import meets
from berth.scheduler.groups.quota import GroupQuotas, is_admitted
from berth.scheduler.timers import Timers
from berth.scheduler.workloads import Changes, Workload, Workloads
from berth.state.decider import Outbox
from berth.state.world import World


class GroupReporter:
    def __init__(self, world: World, workloads: Workloads, quotas: GroupQuotas, changed: Changes) -> None:
        # By workload key, when a status that was refused is written again.
        self.retries = Timers()
        self._world = world
        self._workloads = workloads
        self._quotas = quotas
        self._changed = changed
        self._unwritten: set[GroupRef] = set()
        # How many pods of other schedulers each group has.
        self._foreign: Counter[GroupRef] = Counter()

    def count(self, state: PodState, sign: int) -> None:
        """For a pod of another scheduler."""
        if (ref := group_of(state.pod)) is not None:
            self._foreign[ref] += sign
            if not self._foreign[ref]:
                del self._foreign[ref]
            self._changed.groups.add(ref)

    def report(self, outbox: Outbox) -> None:
        self._unwritten.update(filter(None, map(group_named, self.retries.expired(outbox.now_ms))))
        for ref in _in_order(self._changed.groups):
            if (workload := self._workloads.by_key.get(ref.workload)) is not None:
                self._tell_members(outbox, workload)
            if outbox.full:
                return
            self._changed.groups.discard(ref)
            if isinstance(self._world.group(ref), PodGroup):
                self._unwritten.add(ref)
        if self._world.producers.sink_format >= GROUP_STATUS_FORMAT:
            for ref in _in_order(self._unwritten):
                if outbox.full:
                    return
                self._write(outbox, ref)
                self._unwritten.discard(ref)

    def _tell_members(self, outbox: Outbox, workload: Workload) -> None:
        """No node would help these, so their reason must not make an autoscaler buy one."""
        if (gang := workload.gang) is None:
            return
        message = gang.message or f"gang {workload.name} must start its minimum first"

        def is_untold(state: PodState) -> bool:
            told = (state.reported_reason, state.reported_message) == (SCHEDULING_SKIPPED, message)
            waits = not (state.node or state.pod.spec.gates) and waits_for_gang(workload, state, self._world)
            return waits and bool(state.held_node or not told)

        untold = (state for bunch in workload.present.bunches(is_untold) for state in bunch.states)
        for state in sorted((each for each in untold if each.pod.uid not in workload.planned), key=ticket_of):
            if outbox.full:
                return
            outbox.about(state.pod, Unschedulable, reason=SCHEDULING_SKIPPED, message=message)

    def _write(self, outbox: Outbox, ref: GroupRef) -> None:
        group, written = self._world.group(ref), self._world.groups.written.get(ref.workload)
        self.retries.set(ref.workload, None)
        if not isinstance(group, PodGroup) or ref in self._foreign:
            return
        if (status := self._status(ref, group)) is None:
            return
        if written is not None and written.uid == group.uid:
            if written.retry_ms > outbox.now_ms:
                self.retries.set(ref.workload, written.retry_ms)
                return
            if written.status == status and not written.retry_ms:
                return
        outbox.command(
            SetGroupStatus,
            uid=group.uid,
            namespace=group.namespace,
            name=group.name,
            kind=KINDS[type(group)],
            version=group.version,
            workload=ref.workload,
            status=status,
        )

    def _status(self, ref: GroupRef, group: PodGroup) -> GroupProgress | None:
        """None if there is nothing to say."""
        workload, ended = self._workloads.by_key.get(ref.workload), list(self._world.groups.ended(ref))
        members = workload.present.samples() if workload else []
        pods = [state.pod for state in members]
        bound = workload.present.bunches(lambda state: state.pod.node) if workload else []
        running = sum(len(bunch.states) for bunch in bound if bunch.oldest.pod.phase == "Running")
        succeeded = sum(member.succeeded for member in ended)
        counts, minimum = (running, succeeded, len(ended) - succeeded), max(1, group.minimum)
        quorum = quorum_of(ref, group, pods, ended)
        over = not members and len(ended) >= minimum
        scheduled = over or meets(quorum, bound)
        message = "" if scheduled or workload is None else _obstacle(workload, members)
        if isinstance(group, VolcanoGroup):
            limits = self._quotas.passed.get(ref)
            if limits and not scheduled and not is_admitted(self._world, ref, group):
                message = f"with its minResources, {describe_quota(limits[0])}"
                return GroupProgress(phases.PENDING, *counts, message=message)
            phase = phases.COMPLETED if over else phases.RUNNING if scheduled else phases.INQUEUE
            return GroupProgress(phase, *counts, scheduled, message)
        if isinstance(group, NativeGroup):
            everyone = map(self._world.pods.by_uid.__getitem__, workload.members if workload else ())
            preempted = not scheduled and any(state.pod.disruption == BY_PREEMPTION for state in everyone)
            progress = GroupProgress(
                scheduled=scheduled, message=message * bool(members), preempted=preempted
            )
            return None if progress == GroupProgress() else progress
        if not members and not ended:
            return None
        return GroupProgress(_coscheduling_phase(minimum, workload.live if workload else 0, *counts), *counts)


def _in_order(refs: set[GroupRef]) -> list[GroupRef]:
    return sorted(refs, key=lambda ref: ref.workload)


def _obstacle(workload: Workload, members: list[PodState]) -> str:
    if workload.gang is not None and workload.gang.phase == WAITING:
        return workload.gang.message
    told = any(state.reported_reason and not state.node for state in members)
    return f"gang {workload.name} cannot be placed yet; its pods' conditions say why" if told else ""


def _coscheduling_phase(minimum: int, live: int, running: int, succeeded: int, failed: int) -> str:
    if succeeded >= minimum:
        return "Finished"
    if running + succeeded >= minimum:
        return "Running"
    if live + succeeded >= minimum:
        return "Scheduling"
    return "Failed" if failed and failed + running + succeeded >= minimum else "Pending"
