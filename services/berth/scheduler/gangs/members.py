"""What a gang still wants, and which of its pods must wait for it."""

from berth.model import applications
from berth.model.applications import Gang
from berth.model.state import PodState
from berth.policy.applications import task_group_name
from berth.policy.task_groups import TaskGroup, parse_task_groups
from berth.scheduler.roster import App, Roster

# How long later pods wait for a gang's placeholders to appear. It bounds the harm of a stuck creation.
FORMING_MS = 10_000


def forming_until(app: App) -> int:
    """Until when a reserving gang keeps its place in the order without its placeholders."""
    return max((r.asked_ms + FORMING_MS for r in app.requests.values() if not r.error), default=0)


def groups_of(gang: Gang | None) -> tuple[TaskGroup, ...]:
    """Empty unless the gang reserves room, or could."""
    if gang is None or not gang.is_live:
        return ()
    return parse_task_groups(gang.task_groups)


def places_left(gang: Gang | None) -> dict[str, int]:
    taken = gang.taken if gang else {}
    return {group.name: max(0, group.min_member - taken.get(group.name, 0)) for group in groups_of(gang)}


def placeholders_wanted(gang: Gang | None) -> int:
    return sum(places_left(gang).values())


def waits_for_gang(roster: Roster, app: App, state: PodState) -> bool:
    """Whether a member may not yet be scheduled as an ordinary pod."""
    gang = app.gang
    if gang is None:
        return bool(app.declarers) and state.pod.uid in app.declarers
    if gang.phase in (applications.RESERVING, applications.FAILED, applications.INVALID):
        return True
    if state.partner_uid:
        return False
    group = task_group_name(state.pod)
    if places_left(gang).get(group):
        return not any(request.error for request in app.requests.values())
    # Room that its own gang is giving up is about to be free, and no node should be bought meanwhile.
    placeholders = (roster.world.pods.by_uid[uid] for uid in app.placeholders)
    return any(
        p.node
        and p.ending_id
        and not p.partner_uid
        and not p.pod.terminating
        and task_group_name(p.pod) == group
        for p in placeholders
    )
