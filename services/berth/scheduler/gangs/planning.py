"""Finds nodes for all of a gang's placeholders at once, on an overlay."""

from collections.abc import Iterator
from itertools import islice, permutations

from berth.model.state import PodState
from berth.placement.fit import Fitter
from berth.policy.applications import task_group_name
from berth.scheduler.ledger import Amounts, add_to, demand_of
from berth.scheduler.preemption import Preemptor
from berth.scheduler.roster import App
from berth.scheduler.victims import Plan
from berth.state.world import World

_MAX_ORDERS = 6

Seats = list[tuple[PodState, str]]


def hardest_first(world: World, placeholders: list[PodState]) -> list[list[PodState]]:
    """The groups, starting with the one for which the empty cluster has the fewest places."""
    groups: dict[str, list[PodState]] = {}
    for state in placeholders:
        groups.setdefault(task_group_name(state.pod), []).append(state)
    return sorted(groups.values(), key=lambda group: _places(world, group[0], 2**31, empty=True))


def plan_whole(world: World, groups: list[list[PodState]]) -> Seats | None:
    """Greedy placement can miss a fit that exists, so it also tries packing and other orders."""
    with world.cluster.overlay():
        for group in groups:
            for state in group:
                world.cluster.remove(state.pod.uid)
        if any(_places(world, group[0], len(group), empty=False) < len(group) for group in groups):
            return None
        for fitter, order in _attempts(world, groups):
            if (seats := _seat(world, fitter, order)) is not None:
                return seats
    return None


def plan_preemption(
    world: World, preemptor: Preemptor, app: App, placeholders: list[PodState], now_ms: int
) -> list[tuple[PodState, Plan]] | None:
    """A plan for every placeholder, or none."""
    if app.record is None or app.gang is None:
        return None
    demand = demand_of(placeholders)
    fit = world.fit(placeholders[0].pod)
    asker = preemptor.asker(fit, app, app.gang.priority, demand, app.record.created_ms, now_ms)
    if asker is None:
        return None
    originator = world.pods.by_uid.get(app.gang.originator_uid)
    asker = asker._replace(
        may_evict=asker.may_evict and (originator is None or originator.pod.spec.may_preempt)
    )
    plans: list[tuple[PodState, Plan]] = []
    so_far: Amounts = {}
    with world.cluster.overlay():
        for state in placeholders:
            add_to(so_far, demand_of([state]))
            asker = asker._replace(fit=world.fit(state.pod), demand=dict(so_far) if app.queue else demand)
            node = asker.fit.best() if preemptor.within_quota(asker) else None
            plan = Plan((), node, ()) if node is not None else preemptor.plan(asker)
            if plan is None:
                return None
            for gone in plan.gone:
                world.cluster.remove(gone.pod.uid)
            world.cluster.place(state.pod, plan.node)
            asker = asker._replace(taken=(*asker.taken, *plan.gone))
            plans.append((state, plan))
    return plans


def _places(world: World, state: PodState, most: int, *, empty: bool) -> int:
    """How many such pods the nodes have room for, counting at most `most` on each."""
    fit, nodes = world.fit(state.pod), world.cluster.nodes
    places = fit.suited * most
    for resource, amount in fit.needs:
        room = nodes.allocatable(resource) if empty else nodes.free(resource)
        places = places.clip(None, (room // amount).clip(0))
    return int(places.sum())


def _attempts(world: World, groups: list[list[PodState]]) -> Iterator[tuple[Fitter, list[PodState]]]:
    fitters = [world.fit] if world.fit.strategy == world.packer.strategy else [world.fit, world.packer]
    for order in islice(permutations(groups), _MAX_ORDERS):
        for fitter in fitters:
            yield fitter, [state for group in order for state in group]


def _seat(world: World, fitter: Fitter, placeholders: list[PodState]) -> Seats | None:
    seats = []
    with world.cluster.overlay():
        for state in placeholders:
            fit = fitter(state.pod)
            node = state.held_node if state.held_node and fit.admits(state.held_node) else fit.best()
            if node is None:
                return None
            world.cluster.place(state.pod, node)
            seats.append((state, node))
    return seats
