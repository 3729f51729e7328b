"""What a job may not take because of others' bookings: room and quota that they will need before it ends."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np

from berth.model.commands import Assignment
from berth.model.pods import Pod
from berth.placement.rules.resources import needs_of
from berth.planner.counting import matches
from berth.planner.jobs import Job, Placed, Plan
from berth.planner.quota import Amounts, Queue, add_to, with_pod_slot
from berth.planner.residents import Kind
from berth.scheduler.backfill.claims import Claim, total
from berth.scheduler.backfill.ends import Ends
from berth.scheduler.backfill.keeping import will_end
from berth.scheduler.workloads import Workload, Workloads
from berth.state.world import World


class Holds:
    """`claims` are the standing ones in their order. Each counts on the room of those ahead being taken."""

    def __init__(self, world: World, workloads: Workloads, ends: Ends, claims: Sequence[Claim]) -> None:
        self._world = world
        self._workloads = workloads
        self._ends = ends
        self._claims = claims
        self._ending: dict[tuple[Queue, int], tuple[Amounts, int]] = {}
        self._ending_version = -1

    def spare(
        self, claim: Claim, nodes: Iterable[str], gone: Collection[str]
    ) -> Iterator[tuple[str, Amounts]]:
        """What others may take on these nodes of the claim for good, once those that are `gone` have left."""
        cluster, start_ms = self._world.cluster, claim.booking.start_ms
        taken = [each.kept_nodes if start_ms is None else each.nodes for each in self._up_to(claim)]
        for node in nodes:
            host = cluster.nodes.hosts[node]
            spare = host.free.copy()
            for uid, occupant in host.occupants.items():
                if uid in gone or (start_ms is not None and self._ends.by(uid, start_ms)):
                    add_to(spare, with_pod_slot(cluster.devices.freed_by(occupant)))
            for amounts in taken:
                add_to(spare, amounts.get(node, {}), -1)
            yield node, spare

    def spoiled(self, claim: Claim, placed: Iterable[Placed], gone: Collection[str]) -> list[str]:
        """Nodes on which these pods would be in the claim's way."""
        there: dict[str, list[Placed]] = {}
        nodes: dict[str, None] = {}
        for pod, assignment in placed:
            if assignment.node in claim.held_nodes:
                there.setdefault(assignment.node, []).append((pod, assignment))
            if claim.booking.start_ms is not None and assignment.node not in nodes:
                nodes.update(dict.fromkeys(self._spoiled_from_afar(claim, pod, assignment)))
        return [*nodes, *(node for node, pods in there.items() if self._spoils(claim, node, pods, gone))]

    def _spoiled_from_afar(self, claim: Claim, pod: Pod, assignment: Assignment) -> list[str]:
        """Anti-affinity reaches over a whole domain, and some devices are shared by many nodes."""
        cluster, nodes = self._world.cluster, self._world.cluster.nodes
        for booked in claim.booking.pods:
            if (state := self._world.pods.by_uid.get(booked.like)) is None:
                continue
            for owner, other in ((state.pod, pod), (pod, state.pod)):
                for term in owner.spec.anti_affinity:
                    if matches(cluster, owner, (term,), other):
                        codes = (column := nodes.label(term.topology_key)).codes
                        shut = np.isin(codes, codes[nodes.mask(booked.nodes)]) & column.present()
                        if shut[nodes.hosts[assignment.node].row]:
                            return nodes.names(shut)
            if state.pod.spec.resource_claims and self._takes_pooled_devices(claim, pod, assignment):
                return [assignment.node]
        return []

    def _takes_pooled_devices(self, claim: Claim, pod: Pod, assignment: Assignment) -> bool:
        world, cluster = self._world, self._world.cluster
        offers = (
            offer for each in assignment.devices for offer in cluster.devices.inventory.offers_of(each.id)
        )
        if all(offer.slice.node for offer in offers):
            return False
        with world.once_released(), cluster.overlay():
            for _, uid in takewhile(lambda end: end[0] <= (claim.booking.start_ms or 0), self._ends):
                cluster.remove(uid)
            booked = [(each, node) for node in claim.nodes for each in claim.pods_on(node, world)]
            before = self._admitted(booked)
            cluster.assume(pod, assignment)
            return self._admitted(booked) < before

    def full_queue(self, claim: Claim, job: Job, plan: Plan) -> Queue | None:
        """A queue in which the job would take quota that the claim counts on."""
        theirs = claim.entry.queue
        if job.queue is None or theirs is None:
            return None
        shared = [queue for queue in job.queue.capped() if queue in theirs.lineage]
        return next((queue for queue in shared if self._overdraws(claim, queue, job, plan)), None)

    def _up_to(self, claim: Claim) -> Sequence[Claim]:
        """It and those ahead of it that may have started by its time."""
        ahead, start_ms = self._claims[: self._claims.index(claim) + 1], claim.booking.start_ms
        return (
            ahead
            if start_ms is None
            else [each for each in ahead if (each.booking.start_ms or 0) <= start_ms]
        )

    def _spoils(self, claim: Claim, node: str, placed: list[Placed], gone: Collection[str]) -> bool:
        world, (_, spare) = self._world, next(self.spare(claim, (node,), gone))
        taken = total(dict(needs_of(pod.spec)) for pod, _ in placed)
        if any(amount > max(0, spare.get(resource, 0)) for resource, amount in taken.items()):
            return True
        if claim.only_needs_room(world) and all(world.fit(pod).only_needs_room for pod, _ in placed):
            return False
        cluster, booked = world.cluster, [(pod, node) for pod in claim.pods_on(node, world)]
        with world.once_released(), cluster.overlay():
            for uid in list(cluster.nodes.hosts[node].occupants):
                if uid in gone or self._leaves_first(uid, claim):
                    cluster.remove(uid)
            before = self._admitted(booked)
            for pod, assignment in placed:
                cluster.assume(pod, assignment)
            return self._admitted(booked) < before

    def _leaves_first(self, uid: str, claim: Claim) -> bool:
        booking = claim.booking
        if booking.start_ms is not None:
            return self._ends.by(uid, booking.start_ms)
        return uid in self._ends or will_end(self._world, uid, booking.outlasted_ms)

    def _admitted(self, pods: Sequence[tuple[Pod, str]]) -> int:
        world = self._world
        with world.cluster.overlay():
            for count, (pod, node) in enumerate(pods):
                if not (fit := world.fit(pod)).admits(node):
                    return count
                world.cluster.assume(pod, fit.assignment(node))
        return len(pods)

    def _overdraws(self, claim: Claim, queue: Queue, job: Job, plan: Plan) -> bool:
        start_ms, demand = claim.booking.start_ms, job.demand()
        ahead = [
            each for each in self._up_to(claim) if each.entry.queue and queue in each.entry.queue.lineage
        ]
        booked = (each.kept_quota.get(queue.name, {}) if start_ms is None else each.demand for each in ahead)
        use = total([queue.used, demand, *booked])
        running = queue.running + sum(each.entry.workload.starts for each in ahead)
        crowded = job.starts and start_ms is not None and 0 < queue.spec.max_applications <= running
        if not crowded and not _passes(queue, use, demand):
            return False
        awaited = plan.awaited.get(queue, {})
        victims = (each for each in plan.victims if not (awaited and each.kind is Kind.LEAVING))
        leaving = [victim.pod.uid for victim in victims if victim.queue and queue in victim.queue.lineage]
        add_to(use, awaited if start_ms is None else {}, -1)
        for uid in (*leaving, *(room.uid for room in job.held)):
            if start_ms is None or not self._ends.by(uid, start_ms):
                add_to(use, with_pod_slot(self._world.cluster.occupants[uid].requests), -1)
        freed, ended = ({}, 0) if start_ms is None else self._ending_in(queue, start_ms)
        add_to(use, freed, -1)
        return _passes(queue, use, demand) or (crowded and queue.spec.max_applications <= running - ended)

    def _ending_in(self, queue: Queue, by_ms: int) -> tuple[Amounts, int]:
        """The use that will have ended by then, and how many applications."""
        if self._ending_version != self._world.cluster.version:
            self._ending_version, self._ending = self._world.cluster.version, {}
        if (queue, by_ms) not in self._ending:
            amounts: Amounts = {}
            pods: Counter[Workload] = Counter()
            for at_ms, uid in self._ends:
                if at_ms > by_ms:
                    break
                if (
                    (workload := self._workloads.of_pod.get(uid))
                    and workload.queue
                    and queue in workload.queue.lineage
                ):
                    add_to(amounts, with_pod_slot(workload.charges[uid][0].requests))
                    pods[workload] += 1
            self._ending[queue, by_ms] = amounts, sum(n == len(each.charges) for each, n in pods.items())
        return self._ending[queue, by_ms]


def _passes(queue: Queue, use: Mapping[str, int], demand: Mapping[str, int]) -> bool:
    return any(demand.get(resource) and use[resource] > most for resource, most in queue.spec.max.items())
