"""A gang's turn: all its room if there is a plan, and part of it only if no rival is ahead."""

from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.applications import RESERVING
from berth.model.commands import GANG_PLAN, Assignment, Bind, DeletePlaceholder
from berth.model.notes import Reservation, Timer
from berth.model.pods import Pod
from berth.model.state import PodState
from berth.placement import changes
from berth.placement.fit import Fitter
from berth.planner.blocked import AwaitingVictims, Blocked, NeverFits, NoRoom
from berth.planner.ceiling import could_ever_run, domains_can_grow
from berth.planner.jobs import Job, Means, Plan
from berth.planner.steps import SEARCH_PAUSE_MS
from berth.planner.topology.placing import place_some
from berth.planner.wording import describe
from berth.scheduler.actions import clear_way, end_nomination, nominate
from berth.scheduler.backfill.planner import BackfillPlanner
from berth.scheduler.claims import kept_for, untie
from berth.scheduler.gangs.batches import awaits_batch, waits_until
from berth.scheduler.gangs.jobs import ByRole, GangJobs, by_role
from berth.scheduler.gangs.lifecycle import Trigger
from berth.scheduler.gangs.progress import (
    end_reservations,
    every_place,
    is_suspect,
    phase_of,
    places_left,
    plans_members,
    refusal_of,
    update,
)
from berth.scheduler.gangs.rivals import Rivals
from berth.scheduler.moves import move_pods, next_search_ms
from berth.scheduler.pods import quota_obstacle
from berth.scheduler.workloads import Workload, Workloads
from berth.state.decider import Outbox
from berth.state.world import World


class Seat(NamedTuple):
    """One place in a plan, with the pod that takes it if that exists."""

    state: PodState | None
    like: Pod
    role: str
    assignment: Assignment


class GangTurns:
    def __init__(
        self, world: World, workloads: Workloads, planner: BackfillPlanner, jobs: GangJobs, rivals: Rivals
    ) -> None:
        self._world = world
        self._workloads = workloads
        self._planner = planner
        self._jobs = jobs
        self._rivals = rivals

    def take_turn(self, outbox: Outbox, workload: Workload) -> Blocked | None:
        """None if it has decided something, and so is worth another turn."""
        decided, job = len(outbox.decisions), self._jobs.whole(workload, outbox.now_ms)
        if job is not None and awaits_batch(self._world, self._planner, workload, job, outbox.now_ms):
            return Blocked(NoRoom(job.size), changes.ANY)
        if job is None:
            # Its own pods wake it as they change.
            blocked = Blocked(NoRoom(0), 0)
        elif isinstance(plan := self._plan(outbox, workload, job), Plan):
            self._carry_out(outbox, workload, job, plan)
            blocked = Blocked(AwaitingVictims(), changes.ANY)
        else:
            blocked = plan
            if not isinstance(plan.reason, AwaitingVictims):
                if job.held:
                    self._give_up_plan(outbox, workload)
                untie(outbox, self._world, map(self._world.pods.by_uid.__getitem__, workload.unplaced), plan)
                blocked = self._try_other_members(outbox, workload, blocked)
        if (job is not None or phase_of(workload) != RESERVING) and not isinstance(
            blocked.reason, AwaitingVictims
        ):
            blocked = self._hold_part(outbox, workload, blocked)
        return blocked if len(outbox.decisions) == decided else None

    def _try_other_members(self, outbox: Outbox, workload: Workload, blocked: Blocked) -> Blocked:
        if (job := self._jobs.of_smallest(workload, outbox.now_ms)) is None:
            return blocked
        plan = self._planner.plan(job, Means(outbox.now_ms, self._world.fit, preempt=False, search=False))
        if isinstance(plan, Plan):
            self._carry_out(outbox, workload, job, plan)
        return blocked._replace(wake_on=changes.ANY)

    def fits_now(self, workload: Workload, now_ms: int) -> bool:
        """False while any job has a booking, which might keep the room from it for long."""
        if any(booking.pods for booking in self._world.bookings):
            return False
        job = self._jobs.whole(workload, now_ms)
        means = Means(now_ms, self._world.fit, preempt=False)
        return job is not None and isinstance(self._planner.plan(job, means), Plan)

    def waiting_job(self, workload: Workload, now_ms: int) -> Job | None:
        """The gang as a job, if it has yet to start and is all there."""
        if phase_of(workload) != RESERVING:
            return None
        if workload.gang and workload.gang.quorum and not workload.planned:
            return self._jobs.of_oldest(workload, workload.gang.quorum, now_ms)
        return self._jobs.whole(workload, now_ms)

    def awaits_its_turn(self, workload: Workload, now_ms: int) -> bool:
        """Whether all that keeps it waiting is bookings, pods' time limits, or its time to preempt."""
        job = self.waiting_job(workload, now_ms)
        if job is None:
            return False
        if waits_until(workload, job, self._planner.sure_start_ms(job, now_ms)):
            return True
        return self._planner.later_preemption(job, now_ms) is not None

    def is_next_in_line(self, workload: Workload, now_ms: int) -> bool:
        job = self.waiting_job(workload, now_ms)
        return job is not None and self._planner.is_next_in_line(job, now_ms)

    def is_forming(self, workload: Workload) -> bool:
        """Whether placeholders are still to come, so that it is too early to say that it does not fit."""
        return len(self._workloads.live(workload.placeholders)) < sum(places_left(workload).values())

    def why_waiting(self, workload: Workload, now_ms: int) -> str:
        """For a pod of the gang that would fit alone."""
        fitter, name = self._world.fit, workload.name
        job = self._jobs.whole(workload, now_ms)
        if job is not None and job.has_cohorts:
            return describe(self._planner.why_no_room(job), fitter, name)
        if workload.group is not None:
            hopeless = not could_ever_run(self._jobs.of_members(workload, now_ms), self._world)
        else:
            hopeless = phase_of(workload) == RESERVING and workload.key not in self._rivals.contenders
        if hopeless:
            return describe(NeverFits(sum(every_place(workload).values())), fitter, name)
        if workload.key in self._rivals.outranked and not plans_members(workload):
            return f"gang {name} does not fit as a whole, and a gang ahead of it has first claim on the room."
        if job is None:
            return f"gang {name} is waiting for its other placeholders."
        return describe(self._planner.why_no_room(job), fitter, name)

    def _plan(self, outbox: Outbox, workload: Workload, job: Job) -> Plan | Blocked:
        timer = self._world.timers.get(job.key)
        paused_until = timer.due_ms if timer is not None and (timer.due_ms or 0) > outbox.now_ms else None
        waiting = map(self._world.pods.by_uid.__getitem__, workload.unplaced)
        moves = self._world.config.defragment is not None
        move_ms = next_search_ms(outbox, self._world, job, list(waiting)) if moves else None
        means = Means(
            outbox.now_ms,
            self._fitter(self._workloads.by_key[job.key]),
            search=paused_until is None,
            move_ms=move_ms,
        )
        plan = self._planner.plan(job, means)
        if isinstance(plan, Plan) or not isinstance(plan.reason, NoRoom) or plan.reason.proven:
            return plan
        if paused_until is None:
            outbox.add(Timer(job.key, paused_until := outbox.now_ms + SEARCH_PAUSE_MS))
        return plan._replace(retry_ms=min(paused_until, plan.retry_ms or paused_until))

    def _fitter(self, workload: Workload) -> Fitter:
        """A gang that nodes may have been bought for is packed onto them, as a lone pod is."""
        world = self._world
        fitters = (world.fitter_for(world.pods.by_uid[uid]) for uid in workload.unplaced)
        return world.packer if world.buys_nodes and world.packer in fitters else world.fit

    def _carry_out(self, outbox: Outbox, workload: Workload, job: Job, plan: Plan) -> None:
        roles = {pod.uid: pod_set.role for pod_set in job.pod_sets for pod in pod_set.pods}
        pods = self._world.pods.by_uid
        seats = [
            Seat(pods.get(pod.uid), pod, roles[pod.uid], assignment) for pod, assignment in plan.assignments
        ]
        in_the_way: list[PodState] = []
        if not plans_members(workload):
            placeholders = by_role(self._workloads.live(workload.placeholders))
            seats, in_the_way = _seat_placeholders(seats, placeholders)
        first = next((seat.state.pod for seat in seats if seat.state), seats[0].like)
        preemptors = {"": first} | {seat.assignment.node: seat.state.pod for seat in seats if seat.state}
        clear_way(outbox, self._world, job, plan.victims, preemptors)
        move_pods(
            outbox, plan.moves, {node: pod for node, pod in preemptors.items() if not pod.node} or preemptors
        )
        for placeholder in in_the_way:
            outbox.about(placeholder.pod, DeletePlaceholder, reason="Displaced")
        self._give_up_plan(outbox, workload, keeping={seat.state.pod.uid for seat in seats if seat.state})
        waits = plan.waits or bool(in_the_way)
        if workload.group is not None and not waits:
            _start_group(outbox, workload, seats)
            return
        for index, (state, like, role, assignment) in enumerate(seats):
            if state is None:
                pod = replace(like, uid=f"absent/{workload.key}/{index}")
                until_ms = outbox.now_ms + workload.spec.timeout_ms
                outbox.add(
                    Reservation(
                        pod=pod,
                        workload=workload.key,
                        role=role,
                        node=assignment.node,
                        until_ms=until_ms,
                        devices=assignment.devices,
                    )
                )
            elif state.node or (
                waits and (state.held_node, state.devices) == (assignment.node, assignment.devices)
            ):
                continue
            elif waits:
                nominate(
                    outbox, state.pod, assignment, f"gang {workload.name} does not fit as a whole.", plan
                )
            elif plans_members(workload):
                outbox.bind(state.pod, assignment, GANG_PLAN)
            else:
                _bind_placeholder(outbox, workload, state.pod, kept_for(like, assignment))
        if plans_members(workload) and not waits:
            update(outbox, workload, Trigger.RESERVED, taken=every_place(workload), deadline_ms=None)

    def _give_up_plan(self, outbox: Outbox, workload: Workload, keeping: set[str] | None = None) -> None:
        """Ends the nominations and reservations of an earlier plan."""
        for state in self._workloads.live(workload.unplaced):
            planned = state.pod.uid in workload.placeholders or plans_members(workload)
            if planned and state.held_node and state.pod.uid not in (keeping or ()):
                end_nomination(
                    outbox, state.pod, f"the room held for gang {workload.name} no longer suits it"
                )
        if phase_of(workload) == RESERVING:
            end_reservations(outbox, workload)

    def _hold_part(self, outbox: Outbox, workload: Workload, blocked: Blocked) -> Blocked:
        """Binds the placeholders that fit. Returns what is worth waiting for, with the rest in mind."""
        reserving, rivals = phase_of(workload) == RESERVING, self._rivals
        if not workload.placeholders or plans_members(workload):
            return blocked
        if reserving and (workload.key not in rivals.contenders or workload.key in rivals.outranked):
            return blocked
        waiting = [
            state
            for state in self._workloads.live(workload.unplaced)
            if state.pod.uid in workload.placeholders
            and not state.held_node
            and state.retry_ms <= outbox.now_ms
        ]
        if not waiting:
            return blocked
        pods = {role: [state.pod for state in states] for role, states in by_role(waiting).items()}
        sets = self._jobs.of_some(workload, pods)
        # Holding part of one domain would keep the autoscaler from choosing another.
        if reserving and domains_can_grow(sets, self._world):
            return blocked
        # Its booking will keep the room, and lets shorter jobs use it meanwhile, as placeholders would not.
        if self.awaits_its_turn(workload, outbox.now_ms):
            return blocked._replace(wake_on=changes.ANY)
        placed = place_some(self._fitter(workload), sets)
        may_start = self._world.buys_nodes and not any(pod_set.cohorts for pod_set in sets)
        # Its last placeholder would start the gang while a member has no node. That helps only to buy one.
        if reserving and len(placed) == len(waiting) and not may_start:
            placed.pop()
        if placed and (job := self.waiting_job(workload, outbox.now_ms)) is not None:
            placed = self._planner.unreserved(job, placed, outbox.now_ms)
        for pod, assignment in placed:
            if quota_obstacle(workload, self._world.pods.by_uid[pod.uid]):
                break
            _bind_placeholder(outbox, workload, pod, kept_for(pod, assignment))
        return blocked._replace(wake_on=changes.ANY)


def _start_group(outbox: Outbox, workload: Workload, seats: list[Seat]) -> None:
    """Binds all its members, unless some keep being refused. Those go first, lest others start in vain."""
    members = [(seat.state, seat.assignment) for seat in seats if seat.state]
    suspects = [(state, assignment) for state, assignment in members if is_suspect(state)]
    if not any(workload.running.values()):
        update(outbox, workload, deadline_ms=outbox.now_ms + workload.spec.timeout_ms)
    for state, assignment in suspects or members:
        outbox.bind(state.pod, assignment, GANG_PLAN)
    workload.plan_for(())
    if 0 < len(suspects) < len(members):
        update(outbox, workload, Trigger.INCOMPLETE, message=refusal_of(workload, suspects[0][0]))
    else:
        update(outbox, workload, Trigger.RESERVED)


def _seat_placeholders(seats: list[Seat], placeholders: ByRole) -> tuple[list[Seat], list[PodState]]:
    """Gives each place a placeholder, if possible one that is there. Also returns those bound elsewhere."""
    there: dict[tuple[str, str], deque[PodState]] = {}
    for role, states in placeholders.items():
        for state in sorted(states, key=lambda state: not state.node):
            there.setdefault((role, state.node or state.held_node), deque()).append(state)
    found = [there.get((seat.role, seat.assignment.node)) or None for seat in seats]
    staying = [waiting.popleft() if waiting else None for waiting in found]
    unbound: dict[str, deque[PodState]] = {role: deque() for role in placeholders}
    for (role, _), rest in there.items():
        unbound[role].extend(state for state in rest if not state.node)
    seated = [
        seat._replace(state=state or (unbound[seat.role].popleft() if unbound[seat.role] else None))
        for seat, state in zip(seats, staying, strict=True)
    ]
    return seated, [state for rest in there.values() for state in rest if state.node]


def _bind_placeholder(outbox: Outbox, workload: Workload, pod: Pod, assignment: Assignment) -> None:
    if workload.gang is not None and workload.gang.deadline_ms is None:
        update(outbox, workload, deadline_ms=outbox.now_ms + workload.spec.timeout_ms)
    outbox.about(
        pod, Bind, node=assignment.node, placeholder=True, reason=GANG_PLAN, devices=assignment.devices
    )
