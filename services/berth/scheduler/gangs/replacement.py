"""Gives each member of a running gang a placeholder's place."""

from berth.model.base import Map
from berth.model.commands import UNSCHEDULABLE, DeletePlaceholder, Unschedulable
from berth.model.state import PodState
from berth.placement.fit import shape_of
from berth.placement.verdicts import summary
from berth.policy.applications import task_group_name
from berth.scheduler.gangs.members import groups_of
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox


def replace_placeholders(roster: Roster, outbox: Outbox, app: App, held: dict[str, list[PodState]]) -> None:
    """Takes the placeholders that it uses up out of `held`."""
    stuck: dict[object, str] = {}
    for member in roster.states(app.unplaced):
        pod = member.pod
        placeholders = held.get(group := task_group_name(pod), [])
        ready = not (member.leaving or member.partner_uid or member.held_node or pod.spec.gates)
        if not placeholders or pod.uid not in app.members or not ready or member.retry_ms > outbox.now_ms:
            continue
        usable = [p for p in placeholders if p.retry_ms <= outbox.now_ms and not _is_larger(member, p)]
        if all(_is_larger(member, placeholder) for placeholder in placeholders):
            _give_up(outbox, app, group, placeholders)
        elif usable and (shape := (shape_of(pod), group)) not in stuck:
            placeholder, node = _choose(roster, member, usable)
            if placeholder is None:
                stuck[shape] = summary(roster.world.fit(pod), roster.world.cluster.nodes)
            else:
                placeholders.remove(placeholder)
                outbox.about(
                    placeholder.pod,
                    DeletePlaceholder,
                    reason="Replaced",
                    member_uid=pod.uid,
                    member_node=node,
                )
                continue
        if usable and member.reported_reason != UNSCHEDULABLE:
            outbox.about(pod, Unschedulable, reason=UNSCHEDULABLE, message=stuck[shape_of(pod), group])


def _is_larger(member: PodState, placeholder: PodState) -> bool:
    reserved = placeholder.pod.spec.requests
    return any(amount > reserved.get(resource, 0) for resource, amount in member.pod.spec.requests.items())


def _give_up(outbox: Outbox, app: App, group: str, placeholders: list[PodState]) -> None:
    """The group was sized wrongly, so its placeholders only stand in its members' way."""
    size = next(g.min_member for g in groups_of(app.gang) if g.name == group)
    outbox.add(app.with_gang(taken=Map({**(app.gang.taken if app.gang else {}), group: size})))
    for placeholder in placeholders:
        outbox.about(placeholder.pod, DeletePlaceholder, reason="MemberTooLarge")
    placeholders.clear()


def _choose(roster: Roster, member: PodState, placeholders: list[PodState]) -> tuple[PodState | None, str]:
    """The placeholder to release, and the node to hold for the member."""
    world, cluster = roster.world, roster.world.cluster
    fit = world.fit(member.pod)
    tried = set()
    for placeholder in placeholders:
        if not placeholder.node or placeholder.node in tried:
            continue
        tried.add(placeholder.node)
        with cluster.overlay():
            cluster.remove(placeholder.pod.uid)
            if fit.admits(placeholder.node):
                return placeholder, placeholder.node
    spare = placeholders[-1]
    if not spare.node:
        return spare, ""
    node = fit.best()
    return (None, "") if node is None else (spare, node)
