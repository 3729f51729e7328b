"""Room held for pods while others leave it, and whether it will really be theirs."""

from berth.model.commands import UNSCHEDULABLE, Unschedulable
from berth.model.state import PodState
from berth.scheduler.ledger import Amounts, Queue, add_to, demand_of
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox


def holds_are_sound(roster: Roster, app: App, nominees: list[PodState], priority: int) -> bool:
    if app.queue is not None:
        demand = demand_of(nominees)
        if app.queue.over_max(demand, _relief(app.queue, demand)):
            return False
    world, cluster = roster.world, roster.world.cluster
    held_nodes = dict.fromkeys(state.held_node for state in nominees)
    leaving = [state.pod for node in held_nodes for state in world.pods_on(node) if state.leaving]
    # Affinity can rest on a leaving pod, so those that were never victims go only if they must.
    for highest in (priority - 1, priority, 2**62):
        with cluster.overlay():
            for pod in (*(s.pod for s in nominees), *(p for p in leaving if p.spec.priority <= highest)):
                cluster.remove(pod.uid)
            for state in nominees:
                if not world.fit(state.pod).admits(state.held_node):
                    break
                cluster.place(state.pod, state.held_node)
            else:
                return True
    return False


def quota_obstacle(app: App, states: list[PodState]) -> str:
    """Which queue limit keeps these pods from being bound now. Their own holds do not count twice."""
    if app.queue is None:
        return ""
    held = [state for state in states if state.held_node]
    if not held:
        return app.obstacle(demand_of(states))
    return app.queue.over_max(demand_of(states), dict.fromkeys(app.queue.lineage, demand_of(held)))


def _relief(leaf: Queue, held: Amounts) -> dict[Queue, Amounts]:
    relief = {queue: dict(queue.leaving) for queue in leaf.lineage}
    for amounts in relief.values():
        add_to(amounts, held)
    return relief


def hold(outbox: Outbox, state: PodState, node: str, message: str) -> None:
    message = f"{message} preemption: room is held on {node} while other pods leave."
    outbox.about(state.pod, Unschedulable, reason=UNSCHEDULABLE, message=message, nominated_node=node)


def release_hold(outbox: Outbox, state: PodState, message: str) -> None:
    outbox.about(state.pod, Unschedulable, reason=UNSCHEDULABLE, message=message)
