"""Gives a running gang's waiting members the room that is held for them."""

from contextlib import suppress

from msgspec.structs import replace

from berth.model.applications import RUNNING
from berth.model.base import Map
from berth.model.commands import GANG_PLAN, UNSCHEDULABLE, DeletePlaceholder, Unschedulable
from berth.model.notes import Reservation
from berth.model.state import PodState
from berth.planner.draft import slots_of
from berth.planner.jobs import Held, Placed
from berth.planner.quota import with_pod_slot
from berth.planner.steps import OutOfSteps, Steps
from berth.planner.topology.placing import place, place_some
from berth.policy.applications import role_of
from berth.scheduler.gangs.jobs import ByRole, GangJobs, is_larger
from berth.scheduler.gangs.placeholders import Kept
from berth.scheduler.gangs.progress import end_reservations, every_place, phase_of, places_left, update
from berth.scheduler.topology import best_node, has_topology, why_alone
from berth.scheduler.workloads import Workload
from berth.state.decider import Outbox
from berth.state.reservations import ended
from berth.state.world import World

# How long a running gang keeps a lost member's room for its replacement.
REPLACEMENT_MS = 30_000
# The match is made again in each round in which a member is left over, so its search is short.
_MATCH_STEPS = 50_000
_CHOICES = 8


class Handover:
    def __init__(self, world: World, jobs: GangJobs) -> None:
        self._world = world
        self._jobs = jobs

    def replace_placeholders(self, outbox: Outbox, workload: Workload, kept: Kept) -> None:
        """Takes the placeholders that it uses up out of `kept`."""
        members = self._claimants(workload, outbox.now_ms, [role for role in kept if kept[role]])
        for role in list(members):
            sizes = {state.pod.spec.requests: state.pod for state in kept[role]}.values()
            if any(all(is_larger(member.pod, size) for size in sizes) for member in members[role]):
                self._give_up(outbox, workload, role, kept[role])
                del members[role]
        usable = {
            role: [state for state in kept[role] if state.retry_ms <= outbox.now_ms] for role in members
        }
        on_node: dict[tuple[str, str], list[PodState]] = {}
        for role, states in usable.items():
            for state in states:
                on_node.setdefault((role, state.node), []).append(state)
        held = [
            Held(state.pod.uid, role, state.node) for role in usable for state in usable[role] if state.node
        ]
        used = set()
        for pod, assignment in self._match_few(workload, members, held) or self._match(
            workload, members, held
        ):
            there = on_node[role_of(pod), assignment.node]
            placeholder = next((state for state in there if not is_larger(pod, state.pod)), None)
            if placeholder is not None:
                there.remove(placeholder)
                used |= {pod.uid, placeholder.pod.uid}
                _replace(outbox, placeholder, pod.uid, assignment.node)
        for role, states in members.items():
            spares = [state for state in usable[role] if state.pod.uid not in used]
            for member in states:
                if (
                    spares
                    and member.pod.uid not in used
                    and self._go_elsewhere(outbox, workload, member, spares[-1])
                ):
                    used.add(spares.pop().pod.uid)
            kept[role] = [state for state in kept[role] if state.pod.uid not in used]

    def tend_reservations(self, outbox: Outbox, workload: Workload) -> None:
        if not workload.reservations:
            return
        if not workload.live or not workload.spec.roles:
            end_reservations(outbox, workload)
        for _, reservation in sorted(workload.reservations.items()):
            if 0 < reservation.until_ms <= outbox.now_ms or not self._world.cluster.nodes.node(
                reservation.node
            ):
                outbox.add(ended(reservation))
        if phase_of(workload) == RUNNING:
            self._claim_reservations(outbox, workload)

    def _claim_reservations(self, outbox: Outbox, workload: Workload) -> None:
        """Binds members into reserved room, and ends the reservations that nobody can use or needs."""
        reserved: dict[str, list[Reservation]] = {}
        for _, reservation in sorted(workload.reservations.items()):
            reserved.setdefault(reservation.role, []).append(reservation)
        members = self._claimants(workload, outbox.now_ms, list(reserved))
        held = [Held(room.pod.uid, role, room.node) for role in members for room in reserved[role]]
        for pod, assignment in self._match(workload, members, held):
            rooms = reserved[role_of(pod)]
            room = next(room for room in rooms if room.node == assignment.node)
            rooms.remove(room)
            outbox.add(ended(room))
            # The member may be larger than the pod that the room was kept for.
            within_quota = not (workload.queue and workload.queue.over_max(with_pod_slot(pod.spec.requests)))
            if within_quota and (fit := self._world.fit(pod)).admits(room.node):
                outbox.bind(pod, fit.assignment(room.node), GANG_PLAN)
        for role, rooms in reserved.items():
            unsuited = sum(state.pod.uid in workload.unplaced for state in members.get(role, ()))
            wanted = max(0, shortfall(workload, role) - unsuited)
            for room in rooms[wanted:]:
                outbox.add(ended(room))
            for room in rooms[:wanted]:
                if not room.until_ms:
                    outbox.add(replace(room, until_ms=outbox.now_ms + REPLACEMENT_MS))

    def keep_room_of(self, workload: Workload, lost: PodState) -> None:
        """Called as the log is folded, for a member that had a node and is losing it."""
        pod, role = lost.pod, role_of(lost.pod)
        counted = pod.uid in workload.running.get(role, ())
        reserved = sum(reservation.role == role for reservation in workload.reservations.values())
        others_live = workload.live > (not lost.leaving)
        if (
            others_live
            and shortfall(workload, role) + counted > reserved
            and self._world.cluster.nodes.node(lost.node)
        ):
            like = replace(pod, uid=f"absent/{pod.uid}", node="", terminating=False)
            devices = self._world.cluster.devices.held_for(pod.uid)
            self._world.reservations.put(
                Reservation(pod=like, workload=workload.key, role=role, node=lost.node, devices=devices)
            )

    def _claimants(self, workload: Workload, now_ms: int, roles: list[str]) -> ByRole:
        waiting = self._jobs.waiting_members(workload, now_ms) if roles else {}
        unheld = {role: [state for state in waiting.get(role, ()) if not state.held_node] for role in roles}
        return {role: states for role, states in unheld.items() if states}

    def _match_few(self, workload: Workload, members: ByRole, held: list[Held]) -> list[Placed]:
        """Members that come one by one to a large gang mostly suit any place, so a few are tried first."""
        waiting = sum(map(len, members.values()))
        if len(held) <= 2 * (waiting + _CHOICES) or has_topology(workload):
            return []
        rooms = (
            [room for room in held if room.role == role][: len(members[role]) + _CHOICES] for role in members
        )
        placed = self._match(workload, members, [room for some in rooms for room in some])
        return placed if len(placed) == waiting else []

    def _match(self, workload: Workload, members: ByRole, held: list[Held]) -> list[Placed]:
        """Which member takes which of the held places: the oldest all at once, or else as many as can."""
        if not held:
            return []
        cluster, fitter = self._world.cluster, self._world.fit
        slots = slots_of(held, cluster.nodes, members)
        pods = {role: [state.pod for state in states] for role, states in members.items()}
        with cluster.overlay():
            for room in held:
                cluster.remove(room.uid)
            oldest = {role: pods[role][: slots[role].sum()] for role in pods}
            sets = self._jobs.with_latecomers(workload, oldest, held)
            with suppress(OutOfSteps):
                if placed := place(fitter, sets, held, Steps(_MATCH_STEPS), only_held=True):
                    return [each for each in placed if each[0].uid in workload.members]
            return place_some(fitter, self._jobs.of_some(workload, pods, held), slots)

    def _go_elsewhere(self, outbox: Outbox, workload: Workload, member: PodState, spare: PodState) -> bool:
        """For a member that no placeholder's node suits. The placeholder goes if any other node does."""
        node = best_node(self._world, workload, member.pod) if spare.node else ""
        if node is not None and not is_larger(member.pod, spare.pod):
            _replace(outbox, spare, member.pod.uid, node)
            return True
        if node is None and member.reported_reason != UNSCHEDULABLE:
            message = why_alone(self._world, workload, member.pod)
            outbox.about(member.pod, Unschedulable, reason=UNSCHEDULABLE, message=message)
        return False

    def _give_up(self, outbox: Outbox, workload: Workload, role: str, placeholders: list[PodState]) -> None:
        """The role was sized wrongly, so its placeholders only stand in its members' way."""
        taken = workload.gang.taken if workload.gang else {}
        update(outbox, workload, taken=Map({**taken, role: every_place(workload)[role]}))
        for placeholder in placeholders:
            outbox.about(placeholder.pod, DeletePlaceholder, reason="MemberTooLarge")
        placeholders.clear()


def shortfall(workload: Workload, role: str) -> int:
    """How far the role is below its minimum, with its placeholders counted as members."""
    present = len(workload.running.get(role, ())) + places_left(workload).get(role, 0)
    return every_place(workload).get(role, 0) - present


def _replace(outbox: Outbox, placeholder: PodState, member_uid: str, node: str) -> None:
    outbox.about(
        placeholder.pod, DeletePlaceholder, reason="Replaced", member_uid=member_uid, member_node=node
    )
