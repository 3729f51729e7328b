"""The cluster as it will be once the nodes have come: the scheduler's turns, played on an overlay."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from berth.autoscaler.demand import Lot
from berth.autoscaler.forecast import Forecast
from berth.autoscaler.searches import Searches
from berth.model.commands import VolumeBinding
from berth.model.pods import Pod
from berth.placement.labels import Labelled
from berth.placement.queries import pod_traits, term_query
from berth.planner.counting import attracts
from berth.planner.jobs import Job, Means, Plan, PodSet
from berth.planner.market import Market, Purchase
from berth.planner.planner import Planner
from berth.planner.shopping import shop
from berth.state.world import World


class Placement(NamedTuple):
    pod: Pod
    node: str
    volumes: tuple[VolumeBinding, ...]


class Sketch:
    """It changes the cluster, so it lives inside an overlay."""

    def __init__(
        self, world: World, planner: Planner, market: Market, searches: Searches, now_ms: int, preempt: bool
    ) -> None:
        self.placements: list[Placement] = []
        self.purchases: list[Purchase] = []
        # By the UID of a waiting pod, the nodes on which it counts: its own, or those of its job.
        self.nodes_of: dict[str, Sequence[str]] = {}
        self._world = world
        self._planner = planner
        self._market = market
        self._searches = searches
        self._means = Means(now_ms, world.packer, preempt=preempt, market=market)

    def order(self, planned: Mapping[str, int]) -> None:
        """Buys so many nodes of each group before anybody asks."""
        for group, count in planned.items():
            self._carry_out(Plan([], purchases=tuple(islice(self._market.purchases(group), count))))

    def serve(self, head: list[Lot], behind: list[Lot], forecast: Forecast, claimed: Iterable[str]) -> None:
        """`claimed` are the nodes on which pods between the two count."""
        lots, cluster = head + behind, self._world.cluster
        forecast.hold_all_but({lot.key for lot in lots})
        self._market.expect(one for lot in lots for one in lot.sets)
        for at, lot in enumerate(lots):
            for node in filter(None, map(cluster.nodes.node, claimed)) if at == len(head) else ():
                cluster.set_node(node.name, replace(node, unschedulable=True))
            self._market.expect(lot.sets, -1)
            if lot.job is None:
                self._serve_pods(lot)
            elif plan := self._serve_job(lot.job, self._means):
                nodes = sorted({assignment.node for _, assignment in plan.assignments})
                self.nodes_of.update((pod.uid, nodes) for pod in lot.pods)
            if lot.pods[0].uid not in self.nodes_of:
                forecast.hold(lot.key)

    def _serve_job(self, job: Job, means: Means) -> Plan | None:
        steps = self._searches.grant(job.key)
        plan = self._planner.plan(job.rebounded(self._world.packer), replace(means, steps=steps))
        self._searches.settle(job.key, steps, isinstance(plan, Plan))
        if not isinstance(plan, Plan):
            return None
        for room in job.held:
            self._world.cluster.remove(room.uid)
        self._carry_out(plan)
        return plan

    def _serve_pods(self, lot: Lot) -> None:
        self._schedule(lot)
        for sets in _tied(self._world, self._waiting(lot)):
            first = sets[0].pods[0]
            job = Job(first.uid, tuple(sets), first.spec.priority, may_evict=False)
            # The scheduler will not search the nodes that are there for lone pods.
            self._serve_job(job, replace(self._means, search=False))
        if any(map(self._market.options, sets := self._waiting(lot))):
            basket = shop(self._world.packer, sets, self._market)
            self._carry_out(Plan(list(basket.placed), purchases=tuple(basket.purchases)))

    def _schedule(self, lot: Lot) -> None:
        """One by one, as the scheduler will. Once a pod has found no room, its like need not try."""
        fitter, pods = self._world.packer, lot.pods
        leaders = {pod.uid: one.pods[0] for one in lot.sets for pod in one.pods}
        while pods:
            blocked, before = set[str](), len(self.placements)
            for pod in pods:
                if (leader := leaders[pod.uid]).uid not in blocked:
                    if (node := (fit := fitter(leader)).best()) is None:
                        blocked.add(leader.uid)
                    else:
                        self._carry_out(Plan([(pod, fit.assignment(node))]))
            retried = pods if len(self.placements) > before else ()
            pods = [
                p for p in retried if p.uid not in self.nodes_of and (p.spec.affinity or p.spec.must_spread)
            ]

    def _waiting(self, lot: Lot) -> list[PodSet]:
        left = (tuple(pod for pod in one.pods if pod.uid not in self.nodes_of) for one in lot.sets)
        return [PodSet(pods) for pods in left if pods]

    def _carry_out(self, plan: Plan) -> None:
        cluster = self._world.cluster
        for purchase in plan.purchases:
            self._market.take(purchase)
        self.purchases += plan.purchases
        for victim in plan.victims:
            cluster.remove(victim.pod.uid)
        for pod, assignment in plan.assignments:
            cluster.assume(pod, assignment)
            self.placements.append(Placement(pod, assignment.node, assignment.volumes))
            self.nodes_of[pod.uid] = (assignment.node,)


def _tied(world: World, sets: list[PodSet]) -> Iterator[list[PodSet]]:
    """The lone pods that required affinity joins. A node bought for one of them alone may be too small."""
    circles = {index: [index] for index in range(len(sets))}
    labelled, namespaces = Labelled[int](), world.cluster.census.namespaces
    for index, one in enumerate(sets if any(one.pods[0].spec.affinity for one in sets) else ()):
        labelled.add(index, pod_traits(one.pods[0].namespace, one.pods[0].labels, namespaces))
    for index, one in enumerate(sets):
        pod = one.pods[0]
        anchors = term_query(pod.namespace, *pod.spec.affinity).anchors()
        for at in sorted(labelled.anchored(anchors)) if pod.spec.affinity else ():
            if circles[at] is not circles[index] and attracts(world.cluster, sets[at].pods[0], pod):
                circles[index] += (joined := circles[at])
                circles.update(dict.fromkeys(joined, circles[index]))
    for index, members in circles.items():
        tied = [sets[at] for at in sorted(members)] if index == members[0] else []
        if any(one.pods[0].spec.affinity for one in tied) and sum(len(one.pods) for one in tied) > 1:
            yield tied
