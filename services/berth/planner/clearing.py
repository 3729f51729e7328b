"""The least that must leave for one more pod to fit one node."""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from typing import NamedTuple

from berth.placement.cluster import Cluster
from berth.placement.fit import Fit
from berth.placement.hosts import Host
from berth.placement.rules.resources import has_room
from berth.planner.counting import attracts
from berth.planner.quota import add_to, with_pod_slot
from berth.planner.residents import Resident
from berth.planner.victims import Cost, Victims


class Clearing(NamedTuple):
    cost: Cost
    node: str
    victims: tuple[Resident, ...]


def clear(cluster: Cluster, host: Host, fit: Fit, victims: Victims, constrained: bool) -> Clearing | None:
    """`constrained` says that guarantees or budgets may keep some candidates from going together."""
    blockers = {} if fit.only_needs_room else {each.pod.uid: None for each in fit.blockers(host.row)}
    uids = dict.fromkeys(host.occupants) | blockers
    cluster.nodes.effort += 100 + 100 * len(uids)
    # Each of these must go, and nothing else about them matters. So none need be tried out.
    certain = blockers.keys() if fit.only_needs_room_and_distance else None
    found = (victims.rules.candidate(uid) for uid in uids)
    candidates = sorted((r for r in found if r and victims.may_take(r)), key=victims.importance)
    if not candidates:
        return None
    for pool in _pools(candidates, fit, victims) if constrained else (candidates[::-1],):
        for kept in _partners(cluster, fit, pool):
            gone = _fewest(cluster, host, fit, certain, [r for r in pool if r is not kept])
            if gone:
                return Clearing(victims.cost_of(gone), host.name, tuple(gone))
    return None


def affordable(candidates: list[Resident], victims: Victims, within_budgets: bool) -> list[Resident]:
    """Those that may all go, taken in this order."""
    chosen, within_budgets = [], within_budgets and victims.within_budgets
    for resident in candidates:
        victims.add((resident,))
        if victims.permitted and (victims.within_budgets or not within_budgets):
            chosen.append(resident)
        else:
            victims.drop((resident,))
    victims.drop(chosen)
    return chosen


def _pools(candidates: list[Resident], fit: Fit, victims: Victims) -> Iterator[list[Resident]]:
    """Sets of pods that may all go, in the order in which to spare them. Those within budget lead."""
    within = affordable(candidates, victims, True)
    yield within[::-1]
    if len(within) == len(candidates):
        return
    largest_first = sorted(
        candidates, key=lambda r: -sum(1000 * r.pod.spec.requests.get(name, 0) // n for name, n in fit.needs)
    )
    yield sorted(affordable(largest_first, victims, True), key=victims.importance, reverse=True)
    spared_last = {resident.pod.uid for resident in within}
    for order in (candidates, largest_first):
        pool = sorted(affordable(order, victims, False), key=victims.importance, reverse=True)
        yield sorted(pool, key=lambda resident: resident.pod.uid in spared_last)


def _partners(cluster: Cluster, fit: Fit, pool: list[Resident]) -> Iterator[Resident | None]:
    """Who to leave in place: nobody, and failing that each pod that the newcomer must be near."""
    yield None
    yield from (resident for resident in pool if attracts(cluster, resident.pod, fit.pod))


def _fewest(
    cluster: Cluster, host: Host, fit: Fit, certain: Set[str] | None, pool: list[Resident]
) -> list[Resident]:
    """Takes the whole pool away, then puts back each pod that the newcomer can live with."""
    if certain and not certain <= {resident.pod.uid for resident in pool}:
        return []
    with _bench(cluster, host, fit, certain is not None) as (set_present, fits):
        for resident in pool:
            set_present(resident, False)
        gone = []
        for resident in pool if fits() else ():
            if certain and resident.pod.uid in certain:
                gone.append(resident)
                continue
            set_present(resident, True)
            if not fits():
                set_present(resident, False)
                gone.append(resident)
        return gone


@contextmanager
def _bench(
    cluster: Cluster, host: Host, fit: Fit, only_room: bool
) -> Iterator[tuple[Callable[[Resident, bool], None], Callable[[], bool]]]:
    """A way to take residents away and put them back, and to ask whether the pod then fits."""
    if only_room:
        free = dict(host.free)

        def recount(resident: Resident, present: bool) -> None:
            if resident.occupant.node == host.name:
                add_to(free, with_pod_slot(resident.occupant.requests), -1 if present else 1)

        yield recount, lambda: has_room(fit.needs, free)
        return

    def move(resident: Resident, present: bool) -> None:
        cluster.set_occupant(resident.pod.uid, resident.occupant if present else None)

    with cluster.overlay():
        yield move, lambda: fit.admits(host.name)
