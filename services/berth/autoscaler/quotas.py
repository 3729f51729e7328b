"""What queues still allow. Pods that each fit their quota may not fit it together."""

from collections import Counter

from berth.autoscaler.demand import Demand
from berth.model.objects import Namespace
from berth.model.pods import Pod
from berth.placement.rules.resources import needs_of
from berth.policy.applications import application_key
from berth.policy.ownership import is_ours
from berth.policy.queue_specs import QueueSpec
from berth.policy.queues import queue_tree
from berth.state.world import World


class Quotas:
    """One pass's account: it starts from the pods that have room, and is charged those that will."""

    def __init__(self, world: World, demand: Demand) -> None:
        self._world = world
        self._demand = demand
        self._tree = queue_tree(world.config)
        self._limits: dict[str, list[QueueSpec]] = {}
        self._used: Counter[tuple[str, str]] = Counter()
        self._pods: Counter[str] = Counter()
        self._applications: Counter[str] = Counter()
        for uid, occupant in world.cluster.occupants.items() if self._tree else ():
            if uid in world.pods.by_uid and is_ours(occupant.pod, world.config):
                self._charge(occupant.pod, 1)

    def admit(self, pod: Pod) -> str:
        """Charges the pod, or else returns the queue that has no room for it."""
        if self._tree is None:
            return ""
        key = application_key(pod)
        for spec in self._limits_of(key, pod):
            if not self._pods[key] and 0 < spec.max_applications <= self._applications[spec.path]:
                return spec.path
            for resource, amount in needs_of(pod.spec.requests):
                if resource in spec.max and self._used[spec.path, resource] + amount > spec.max[resource]:
                    return spec.path
        self._charge(pod, 1)
        return ""

    def refund(self, pods: list[Pod]) -> None:
        for pod in pods if self._tree else ():
            self._charge(pod, -1)

    def _charge(self, pod: Pod, sign: int) -> None:
        key = application_key(pod)
        running = self._pods[key] > 0
        self._pods[key] += sign
        for spec in self._limits_of(key, pod):
            self._applications[spec.path] += (self._pods[key] > 0) - running
            for resource, amount in needs_of(pod.spec.requests):
                self._used[spec.path, resource] += sign * amount

    def _limits_of(self, key: str, pod: Pod) -> list[QueueSpec]:
        if key not in self._limits:
            application, specs = self._demand.application(pod), list[QueueSpec]()
            if self._tree and application and application.queue:
                specs += self._tree.specs(
                    application.queue, self._world.get(Namespace, application.namespace)
                )
            self._limits[key] = [spec for spec in specs if spec.max or spec.max_applications]
        return self._limits[key]
