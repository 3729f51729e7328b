"""How far a gang has come: what it still wants, and which of its pods must wait for it."""

from msgspec.structs import replace

from berth.model.applications import FAILED, INVALID, PLACEHOLDERS_REFUSED, RESERVING, WAITING, Gang
from berth.model.base import Map
from berth.model.state import PodState
from berth.policy.applications import role_of
from berth.scheduler.gangs.lifecycle import Trigger, after
from berth.scheduler.workloads import Workload
from berth.state.decider import Outbox
from berth.state.reservations import ended
from berth.state.world import World

_SUSPECT_FAILURES = 3


def phase_of(workload: Workload) -> str:
    return workload.gang.phase if workload.gang else ""


def plans_members(workload: Workload) -> bool:
    """Whether it waits without placeholders, so that its members are planned and bound together."""
    gang = workload.gang
    if gang is None or gang.phase != RESERVING:
        return False
    return workload.group is not None or gang.reason == PLACEHOLDERS_REFUSED


def places_left(workload: Workload) -> dict[str, int]:
    """For each role, how many placeholders it wants."""
    if workload.gang is None or workload.group is not None or plans_members(workload):
        return {}
    taken = workload.gang.taken
    return {role.name: max(0, role.minimum - taken.get(role.name, 0)) for role in workload.spec.roles}


def every_place(workload: Workload) -> Map[int]:
    return Map({role.name: role.minimum for role in workload.spec.roles})


def waits_for_gang(workload: Workload, state: PodState, world: World) -> bool:
    """Whether a member may not yet be scheduled as an ordinary pod."""
    gang = workload.gang
    if gang is None:
        return workload.group is not None or state.pod.uid in workload.declarers
    if gang.phase in (WAITING, RESERVING, FAILED, INVALID):
        return True
    if state.partner_uid:
        return False
    role = role_of(state.pod)
    if places_left(workload).get(role):
        return not any(request.error for request in workload.requests.values())
    # Room that its own gang is giving up is about to be free, and no node should be bought meanwhile.
    placeholders = (world.pods.by_uid[uid] for uid in workload.placeholders)
    return any(
        p.node and p.ending_id and not p.partner_uid and not p.pod.terminating and role_of(p.pod) == role
        for p in placeholders
    )


def is_suspect(member: PodState) -> bool:
    """Whether its binds fail so often that the rest of its gang should not start until it has."""
    return member.failures >= _SUSPECT_FAILURES


def refusal_of(workload: Workload, member: PodState) -> str:
    return f"gang {workload.name} is waiting for its member {member.pod.name}, whose bind was refused"


def update(outbox: Outbox, workload: Workload, trigger: Trigger | None = None, **changes: object) -> None:
    """Logs the gang as the trigger and the changes leave it, unless that is as it was."""
    record = workload.record
    if record is None or record.gang is None:
        raise LookupError(f"{workload.key} has no gang")
    gang: Gang | None = after(record.gang, trigger, **changes) if trigger else replace(record.gang, **changes)
    if gang != record.gang:
        outbox.add(replace(record, gang=gang))


def end_reservations(outbox: Outbox, workload: Workload) -> None:
    for _, reservation in sorted(workload.reservations.items()):
        outbox.add(ended(reservation))
