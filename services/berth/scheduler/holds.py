"""Whether room held for pods will really be theirs once the pods that are leaving have left."""

from berth.model.state import PodState
from berth.scheduler.ledger import Amounts, Queue, add_to, demand_of
from berth.scheduler.roster import App, Roster


def holds_are_sound(roster: Roster, app: App, nominees: list[PodState], priority: int) -> bool:
    if app.queue is not None and app.queue.over_max(_demand(nominees), _relief(app, nominees)):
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
        return app.obstacle(_demand(states))
    return app.queue.over_max(_demand(states), dict.fromkeys(app.queue.lineage, _demand(held)))


def _demand(states: list[PodState]) -> Amounts:
    return demand_of(state.pod.spec.requests for state in states)


def _relief(app: App, nominees: list[PodState]) -> dict[Queue, Amounts]:
    relief = {queue: dict(queue.leaving) for queue in (app.queue.lineage if app.queue else ())}
    for amounts in relief.values():
        add_to(amounts, _demand(nominees))
    return relief
