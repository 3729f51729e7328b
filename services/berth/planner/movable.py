"""Which pods may be moved for one job, and what moving them costs."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.pods import CRITICAL_PRIORITY, Pod
from berth.model.quantities import PODS
from berth.placement.hosts import Host
from berth.placement.rules.resources import Needs
from berth.planner.eligibility import Eligibility
from berth.planner.quota import with_pod_slot
from berth.planner.residents import Kind, Resident
from berth.planner.steps import Steps
from berth.policy.applications import allows_preemption, role_of
from berth.policy.disruption import has_controller, why_pinned
from berth.policy.moves import rests_until_ms
from berth.state.world import World

_LOOK_STEPS = 12


class Mover(NamedTuple):
    resident: Resident
    # Stands for the pod that its controller will make.
    successor: Pod
    # Its requests as parts of the cluster's resources, added up, in billionths.
    size: int


class MoveCost(NamedTuple):
    pods: int
    size: int


def cost_of(movers: Iterable[Mover]) -> MoveCost:
    sizes = [mover.size for mover in movers]
    return MoveCost(len(sizes), sum(sizes))


class Movable:
    """It keeps what it finds, so it must be asked about a node before any pod is taken off that."""

    def __init__(self, rules: Eligibility, world: World, now_ms: int, steps: Steps) -> None:
        # When the first pod that it passed over for having moved lately may move again.
        self.rested_ms: int | None = None
        self._rules = rules
        self._world = world
        self._now_ms = now_ms
        self._steps = steps
        self._on: dict[str, list[Mover]] = {}
        self._total = cache(lambda resource: sum(world.cluster.nodes.allocatable(resource).tolist()))
        self._size = cache(
            lambda requests: sum(10**9 * n // max(1, self._total(name)) for name, n in requests.items())
        )

    def on(self, host: Host) -> list[Mover]:
        """Largest first, and of like pods the youngest."""
        if host.name not in self._on:
            self._steps.spend(_LOOK_STEPS * (1 + len(host.occupants)))
            residents = filter(None, map(self._rules.resident, host.occupants))
            movers = [self._mover(resident) for resident in residents if self._may_move(resident)]
            movers.sort(key=lambda m: (-m.size, -m.resident.started_ms, -m.resident.arrival))
            self._on[host.name] = movers
        return self._on[host.name]

    def within_budgets(self, movers: Iterable[Mover]) -> bool:
        if not self._world.budgets:
            return True
        pods = [mover.resident.pod for mover in movers]
        self._steps.spend(len(pods))
        return not self._world.budgets.violators(pods)

    def could_beat(self, host: Host, needs: Needs, bound: MoveCost) -> bool:
        """False only if making room here would cost no less. It goes by requests alone."""
        if bound.pods > 1 or host.supply:
            return True
        lacks = [(name, lack) for name, amount in needs if (lack := amount - host.free.get(name, 0)) > 0]
        return any(
            all(requests.get(name, name == PODS) >= lack for name, lack in lacks)
            and self._size(requests) < bound.size
            for requests in {occupant.requests for occupant in host.occupants.values()}
        )

    def _may_move(self, resident: Resident) -> bool:
        pod, queue, budgets = resident.pod, resident.queue, self._world.budgets
        # Another scheduler would not give the replacement the place that is held for it.
        if resident.kind is not Kind.WORKING or not resident.workload or not pod.node:
            return False
        if resident.gang or role_of(pod) or pod.daemon or not has_controller(pod):
            return False
        if pod.spec.priority >= CRITICAL_PRIORITY or self._rules.relative_priority(resident) > 0:
            return False
        if not self._rules.within_reach(resident) or not allows_preemption(pod):
            return False
        if why_pinned(pod, len(budgets.covering(pod))) or budgets.violators((pod,)):
            return False
        use = with_pod_slot(resident.occupant.requests)
        if queue is not None and queue.over_max(use, dict.fromkeys(queue.lineage, use)):
            return False
        if (until_ms := rests_until_ms(self._world.pods.by_uid[pod.uid])) > self._now_ms:
            self.rested_ms = min(until_ms, self.rested_ms or until_ms)
            return False
        return True

    def _mover(self, resident: Resident) -> Mover:
        pod = resident.pod
        successor = replace(pod, uid=f"moved/{pod.uid}", node="", phase="Pending", started_ms=0)
        return Mover(resident, successor, self._size(resident.occupant.requests))
