"""A lone pod's turn: it is a job of one, which is bound, nominated or blocked."""

from berth.model.commands import BEST_SCORE, NOMINATED, REPLACES_PLACEHOLDER
from berth.model.state import PodState
from berth.placement import changes
from berth.planner.blocked import AwaitingVictims, Blocked, QuotaReason
from berth.planner.jobs import Held, Job, Means
from berth.planner.planner import Planner
from berth.planner.quota import demand_of
from berth.planner.residents import Kind
from berth.planner.wording import describe_quota
from berth.scheduler.actions import clear_way, end_nomination, nominate
from berth.scheduler.claims import untie
from berth.scheduler.moves import move_pods, next_search_ms
from berth.scheduler.topology import lone_sets, why_alone
from berth.scheduler.workloads import Workload
from berth.state.decider import Outbox
from berth.state.world import World


def take_turn(
    outbox: Outbox, world: World, planner: Planner, workload: Workload, state: PodState, may_move: bool
) -> Blocked | None:
    """None if the pod has moved on."""
    pod, held_node = state.pod, state.held_node
    replaces = bool(state.partner_uid)
    job = lone_job(world, workload, state)
    may_move = may_move and not replaces and world.config.defragment is not None
    move_ms = next_search_ms(outbox, world, job, (state,)) if may_move else None
    means = Means(outbox.now_ms, world.fitter_for(state), not replaces, move_ms=move_ms)
    plan = planner.plan(job, means)
    if isinstance(plan, Blocked):
        if not (held_node or replaces) or isinstance(plan.reason, AwaitingVictims):
            untie(outbox, world, (state,), plan)
            return plan
        stale = f"the room held on {held_node} no longer suits the pod"
        end_nomination(outbox, pod, stale if held_node else "its placeholder had no room to pass on")
        return None
    assignment = plan.assignments[0][1]
    if plan.victims or plan.waits:
        only_waits = not plan.moves and all(victim.kind is Kind.LEAVING for victim in plan.victims)
        if assignment.node == held_node and only_waits:
            return Blocked(AwaitingVictims(), changes.ANY)
        why = _why_not_now(world, workload, state)
        clear_way(outbox, world, job, plan.victims, {assignment.node: pod})
        move_pods(outbox, plan.moves, {assignment.node: pod})
        if plan.waits:
            nominate(outbox, pod, assignment, why, plan)
            return None
    reason = BEST_SCORE if assignment.node != held_node else REPLACES_PLACEHOLDER if replaces else NOMINATED
    outbox.bind(pod, assignment, reason)
    return None


def lone_job(world: World, workload: Workload, state: PodState) -> Job:
    pod, held_node = state.pod, state.held_node
    # A member that takes its placeholder's place takes its quota too, and nothing else. Its claims are extra.
    replaces = bool(state.partner_uid) and not pod.spec.resource_claims
    return Job(
        pod.uid,
        tuple(lone_sets(world, workload, state)),
        pod.spec.priority,
        pod.created_ms,
        None if replaces and held_node else workload.queue,
        workload.starts,
        pod.spec.may_preempt,
        workload.key if workload.gang else "",
        (Held(pod.uid, "", held_node),) if held_node else (),
    )


def quota_obstacle(workload: Workload, state: PodState) -> QuotaReason | None:
    """Which limit keeps the pod from being bound now. Room that is held for it does not count twice."""
    if workload.queue is None:
        return None
    demand = demand_of((state,))
    relief = dict.fromkeys(workload.queue.lineage, demand) if state.held_node else None
    return workload.queue.obstacle(demand, workload.starts, relief)


def _why_not_now(world: World, workload: Workload, state: PodState) -> str:
    if obstacle := quota_obstacle(workload, state):
        return f"{describe_quota(obstacle)}."
    return why_alone(world, workload, state.pod)
