"""Reconciles one gang: moves it from phase to phase, and keeps the room that it holds to what it wants."""

from berth.model.applications import FAILED, INVALID, PLACEHOLDERS_REFUSED, RESERVING, RUNNING, Gang
from berth.model.commands import SCHEDULING_SKIPPED, Unschedulable
from berth.planner.ceiling import could_ever_run, nodes_to_spare
from berth.planner.jobs import Job
from berth.planner.topology.domains import problem_of
from berth.planner.wording import describe_quota
from berth.policy.yunikorn import declares_the_same
from berth.scheduler.admission import fail_waiting
from berth.scheduler.gangs.handover import Handover
from berth.scheduler.gangs.jobs import GangJobs
from berth.scheduler.gangs.lifecycle import Trigger
from berth.scheduler.gangs.placeholders import Kept, Placeholders, creation_error, forming_until
from berth.scheduler.gangs.progress import (
    every_place,
    phase_of,
    places_left,
    plans_members,
    update,
)
from berth.scheduler.gangs.rivals import Contender, Rivals
from berth.scheduler.gangs.turn import GangTurns
from berth.scheduler.topology import has_topology
from berth.scheduler.workloads import Workload, Workloads
from berth.state.decider import Outbox
from berth.state.world import World

# Placeholders outlive a running gang's last pod by this long, for the next run to take over.
IDLE_MS = 30_000
# A gang that cannot run keeps a placeholder this long after its bind, in case a node is only restarting.
STEADY_MS = 30_000
LAST_CHANCE_MS = 1_000
TIMED_OUT = "ResourceReservationTimeout"


class GangController:
    """A second visit in the same state decides nothing."""

    def __init__(
        self,
        world: World,
        workloads: Workloads,
        jobs: GangJobs,
        placeholders: Placeholders,
        handover: Handover,
        rivals: Rivals,
        turns: GangTurns,
    ) -> None:
        self._world = world
        self._workloads = workloads
        self._jobs = jobs
        self._placeholders = placeholders
        self._handover = handover
        self._rivals = rivals
        self._turns = turns

    def visit(self, outbox: Outbox, workload: Workload) -> int | None:
        """Returns when time alone calls for the next visit."""
        self._follow_members(outbox, workload)
        timed_out = self._check_deadline(outbox, workload)
        if (
            phase_of(workload) == RESERVING
            and not plans_members(workload)
            and (error := creation_error(workload))
        ):
            update(
                outbox, workload, reason=PLACEHOLDERS_REFUSED, message=f"placeholders were refused: {error}"
            )
        kept = self._placeholders.prune(outbox, workload, "Timeout" if timed_out else "Unwanted")
        self._follow_room(outbox, workload, kept)
        self._handover.tend_reservations(outbox, workload)
        if phase_of(workload) == RUNNING:
            self._handover.replace_placeholders(outbox, workload, kept)
        outline = self._jobs.outline(workload) if phase_of(workload) == RESERVING else None
        spare = 0 if outline is None else nodes_to_spare(outline, self._world)
        hopeless = "" if outline is None else self._why_never(outline, spare)
        if hopeless:
            self._rivals.let_go(
                outbox, workload, f"gang {workload.name} can never run", outbox.now_ms - STEADY_MS
            )
        self._placeholders.top_up(outbox, workload, kept)
        self._set_deadline(outbox, workload, kept, bool(hopeless))
        self._tell_members(outbox, workload, kept, hopeless)
        if outline is not None and not hopeless and not problem_of(outline.pod_sets):
            self._contend(workload, spare)
        return self._next_visit_ms(workload, kept if hopeless else {}, outbox.now_ms)

    def _why_never(self, job: Job, spare_nodes: int) -> str:
        if over := job.queue and job.queue.never_admits(job.demand()):
            return describe_quota(over)
        could_run = spare_nodes or could_ever_run(job, self._world)
        return "" if could_run else "it would not fit even if its nodes were empty"

    def _follow_members(self, outbox: Outbox, workload: Workload) -> None:
        gang = workload.gang
        if gang is None:
            return
        if gang.phase == INVALID:
            declared = (state.pod for state in self._workloads.live(workload.declarers))
            if not any(declares_the_same(pod, gang) for pod in declared):
                update(outbox, workload, Trigger.MENDED)
        elif gang.phase == RESERVING and not workload.live:
            update(outbox, workload, Trigger.RUN_ENDED)
        elif workload.members or gang.phase != RUNNING:
            update(outbox, workload, idle_ms=None)
        elif gang.idle_ms is None:
            update(outbox, workload, idle_ms=outbox.now_ms)
        elif outbox.now_ms >= gang.idle_ms + IDLE_MS:
            update(outbox, workload, Trigger.RUN_ENDED)

    def _check_deadline(self, outbox: Outbox, workload: Workload) -> bool:
        """Returns whether the gang has just timed out."""
        gang, spec, now_ms = workload.gang, workload.spec, outbox.now_ms
        if gang is None or not gang.is_live or gang.deadline_ms is None or now_ms < gang.deadline_ms:
            return False
        message = f"gang {workload.name} did not get all its room within {spec.timeout_ms // 1000} s"
        if gang.phase == RUNNING:
            update(outbox, workload, deadline_ms=None, taken=every_place(workload))
        elif reprieve_ms := self._reprieve(workload, now_ms):
            update(outbox, workload, deadline_ms=now_ms + reprieve_ms)
            return False
        elif spec.hard:
            update(
                outbox, workload, Trigger.TIMED_OUT_HARD, deadline_ms=None, reason=TIMED_OUT, message=message
            )
        else:
            update(outbox, workload, Trigger.TIMED_OUT_SOFT, deadline_ms=None, reason="", message=message)
        return True

    def _reprieve(self, workload: Workload, now_ms: int) -> int:
        """How much longer a gang at its deadline gets, because it has its room or is sure to get it."""
        if self._room_held(workload) >= sum(every_place(workload).values()):
            return workload.spec.timeout_ms
        if self._turns.awaits_its_turn(workload, now_ms):
            return workload.spec.timeout_ms
        if workload.spec.hard and self._turns.is_next_in_line(workload, now_ms):
            return workload.spec.timeout_ms
        return LAST_CHANCE_MS if self._turns.fits_now(workload, now_ms) else 0

    def _room_held(self, workload: Workload) -> int:
        holders = self._workloads.live(workload.placeholders | workload.unplaced)
        return sum(bool(state.node or state.held_node) for state in holders) + len(workload.reservations)

    def _follow_room(self, outbox: Outbox, workload: Workload, kept: Kept) -> None:
        gang, left = workload.gang, places_left(workload)
        if gang is None or plans_members(workload):
            return
        reserved = all(sum(bool(state.pod.node) for state in kept[role]) >= left[role] for role in left)
        if gang.phase == RESERVING and reserved:
            update(outbox, workload, Trigger.RESERVED)
        elif gang.phase == RUNNING and not (
            reserved or gang.taken or workload.members.keys() - workload.unplaced
        ):
            update(outbox, workload, Trigger.ROOM_LOST)

    def _set_deadline(self, outbox: Outbox, workload: Workload, kept: Kept, hopeless: bool) -> None:
        """The timer runs while the gang holds a placeholder, or is too large for the nodes that suit it."""
        gang, wanting = workload.gang, any(places_left(workload).values())
        if gang is None or not gang.is_live:
            return
        # With no such node at all, as in a pool that is scaled to zero, there is no telling.
        too_large = hopeless and any(
            self._world.fit(role.template).suited.any() for role in workload.spec.roles
        )
        holds = any(state.node for states in kept.values() for state in states)
        if too_large or holds or (wanting and creation_error(workload)):
            if gang.deadline_ms is None:
                update(outbox, workload, deadline_ms=outbox.now_ms + workload.spec.timeout_ms)
        elif gang.phase == RESERVING or not wanting:
            update(outbox, workload, deadline_ms=None)

    def _tell_members(self, outbox: Outbox, workload: Workload, kept: Kept, hopeless: str) -> None:
        gang = workload.gang
        if gang is None:
            return
        if gang.phase == FAILED:
            fail_waiting(outbox, self._workloads, workload, gang.reason, gang.message)
            return
        if gang.phase == INVALID:
            message = gang.message
        elif gang.phase != RESERVING or not any(
            state.reported_reason and not state.node for states in kept.values() for state in states
        ):
            return
        elif has_topology(workload):
            waiting = (state for states in kept.values() for state in states if not state.node)
            message = next(state.reported_message for state in waiting if state.reported_reason)
        elif hopeless:
            message = f"gang {workload.name} can never run: {hopeless}"
        else:
            message = f"gang {workload.name} is waiting for room for all its placeholders"
        for state in self._workloads.live(workload.unplaced):
            if (
                state.pod.uid in workload.members
                and not state.pod.spec.gates
                and state.reported_message != message
            ):
                outbox.about(state.pod, Unschedulable, reason=SCHEDULING_SKIPPED, message=message)

    def _contend(self, workload: Workload, spare_nodes: int) -> None:
        record, held = workload.record, self._room_held(workload)
        if record is not None and workload.spec.roles:
            position = (
                self._world.fit.plugins.rank(workload.spec.roles[0].template),
                record.created_ms,
                record.arrival,
            )
            # One that plans its members never holds a part, so it is in no rival's way.
            whole = plans_members(workload) or held >= sum(every_place(workload).values())
            self._rivals.enter(
                Contender(
                    workload,
                    position,
                    held > 0,
                    whole,
                    0 if plans_members(workload) else forming_until(workload),
                    # The node that goes may be one on which it holds room.
                    0 if held else spare_nodes,
                )
            )

    def _next_visit_ms(self, workload: Workload, to_let_go: Kept, now_ms: int) -> int | None:
        gang: Gang | None = workload.gang
        times = [reservation.until_ms for reservation in workload.reservations.values()]
        if gang is not None:
            times += [gang.deadline_ms or 0, 0 if gang.idle_ms is None else gang.idle_ms + IDLE_MS]
            times += [
                forming_until(workload),
                *(request.expires_ms or 0 for request in workload.requests.values()),
            ]
            times += [
                state.bound_ms + STEADY_MS for states in to_let_go.values() for state in states if state.node
            ]
        return min((time for time in times if time > now_ms), default=None)
