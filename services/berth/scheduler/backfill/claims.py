"""The standing bookings in their order, each with what it adds up to."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from berth.model.base import Map
from berth.model.bookings import Booking
from berth.model.pods import Pod, PodSpec
from berth.model.quantities import PODS
from berth.placement.cluster import Cluster
from berth.planner.blocked import Reserved
from berth.planner.jobs import Job
from berth.planner.quota import Amounts, Queue, add_to, default_limit_ms, with_pod_slot
from berth.policy.applications import reserves_room
from berth.policy.run_times import stay_ms
from berth.scheduler.entries import Entry
from berth.state.world import World

LARGE = 100


class Claim:
    def __init__(self, booking: Booking, entry: Entry) -> None:
        self.booking = booking
        # That of the booked job.
        self.entry = entry
        self.kept_nodes = {kept.place: kept.amounts for kept in booking.kept_nodes}
        self.kept_quota = {kept.place: kept.amounts for kept in booking.kept_quota}

    def renewed(self, booking: Booking, entry: Entry) -> "Claim":
        if booking is self.booking and entry is self.entry:
            return self
        claim = Claim(booking, entry)
        if booking.pods is self.booking.pods:
            claim.nodes, claim.demand = self.nodes, self.demand
        return claim

    @cached_property
    def nodes(self) -> dict[str, Amounts]:
        """What its pods will take on each of its nodes."""
        nodes: dict[str, Amounts] = {}
        for pods in self.booking.pods:
            for node, count in pods.nodes.items():
                add_to(nodes.setdefault(node, {}), pods.needs, count)
        return nodes

    @cached_property
    def demand(self) -> Amounts:
        demand: Amounts = {}
        for pods in self.booking.pods:
            add_to(demand, with_pod_slot(pods.requests), sum(pods.nodes.values()))
        return demand

    @property
    def held_nodes(self) -> Collection[str]:
        """Those on which others' pods can be in its way."""
        return self.kept_nodes if self.booking.start_ms is None else self.nodes

    def may_be_overtaken_by(self, demand: Mapping[str, int], queue: Queue | None) -> bool:
        """Whether such a job is the larger in something, and yet might fit before this one starts."""
        return exceeds(demand, self.demand) and (
            queue is not self.entry.queue or exceeds(self.demand, demand)
        )

    def reason(self, world: World, queue: Queue | None = None) -> Reserved:
        lone = world.pods.by_uid.get(self.booking.job)
        name = lone.pod.key if lone else self.entry.workload.job_name
        return Reserved(self.booking.job, name, queue.name if queue else "")

    def pods_on(self, node: str, world: World) -> list[Pod]:
        """One pod for each place there. Like pods differ only in their UIDs."""
        likes = ((world.pods.by_uid.get(pods.like), pods.nodes.get(node, 0)) for pods in self.booking.pods)
        pods = (state.pod for state, count in likes if state is not None for _ in range(count))
        return [replace(pod, uid=f"booked/{pod.uid}/{node}/{index}") for index, pod in enumerate(pods)]

    def only_needs_room(self, world: World) -> bool:
        """Whether amounts say all about what its pods take, as they do not of ports or devices."""
        states = filter(None, (world.pods.by_uid.get(pods.like) for pods in self.booking.pods))
        return all(world.fit(state.pod).only_needs_room for state in states)


def is_large(job: Job) -> bool:
    """Whether a look at each of its pods is too much to do for every pod that ends."""
    return job.size > LARGE


def exceeds(demand: Mapping[str, int], other: Mapping[str, int]) -> bool:
    """Whether it is the larger in any resource."""
    return any(amount > other.get(resource, 0) for resource, amount in demand.items())


def stay_of(job: Job) -> int | None:
    """For how long it may take room. There is no telling while a placeholder stands in for a member."""
    default_ms, longest = default_limit_ms(job.queue), 0
    for pod_set in job.pod_sets:
        for pod in pod_set.pods:
            if (stay := stay_ms(pod, default_ms)) is None or (job.gang and reserves_room(pod)):
                return None
            longest = max(longest, stay)
    return longest


def total(parts: Iterable[Mapping[str, int]]) -> Amounts:
    amounts: Amounts = {}
    for part in parts:
        add_to(amounts, part)
    return amounts


def occupy(cluster: Cluster, node: str, amounts: Mapping[str, int]) -> None:
    """Takes this room with pods that nobody may preempt. For use in an overlay."""
    spec = PodSpec(Map({name: amount for name, amount in amounts.items() if amount > 0 and name != PODS}))
    first = len(cluster.occupants)
    for index in range(max(1, amounts.get(PODS, 0))):
        while (uid := f"booked/{first}") in cluster.occupants:
            first += 1
        cluster.place(Pod(uid, "booked", spec=PodSpec() if index else spec), node)
