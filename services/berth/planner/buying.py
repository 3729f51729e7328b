"""The nodes that a job needs bought, if it is to run whole: by themselves, or together with victims."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from msgspec.structs import replace

from berth.model.nodes import HOSTNAME_LABEL
from berth.placement.fit import Fitter
from berth.planner import counting
from berth.planner.expanders import Basket, choose, price_of, size_of_node
from berth.planner.jobs import Job, Means, Placed, Plan, PodSet
from berth.planner.market import Market, Purchase
from berth.planner.shopping import shop
from berth.planner.steps import SEARCH_STEPS, OutOfSteps, Steps
from berth.planner.topology.domains import confined, required_in
from berth.planner.topology.placing import place

# By group, the nodes that a plan may use.
Stock = dict[str, list[Purchase]]
# Asks the planner for victims, with the nodes that are there.
Preempt = Callable[[Job], Plan | None]


def buy(job: Job, means: Means, market: Market, preempt: Preempt | None) -> Plan | None:
    """None if no purchase helps. The room that the job holds must be vacant."""
    fitter = means.fitter
    stock = _stock(job, fitter, market)
    if not stock or not _could_be_enough(job, fitter, market, stock, preempt is not None):
        return None
    if not job.has_cohorts and len((basket := shop(fitter, job.pod_sets, market)).placed) == job.size:
        return Plan(list(basket.placed), purchases=tuple(basket.purchases))
    with fitter.cluster.overlay():
        for offer, name in (purchase for purchases in stock.values() for purchase in purchases):
            offer.add(name)
        return _Search(job, means, market, stock).plan(preempt)


def _stock(job: Job, fitter: Fitter, market: Market) -> Stock:
    """Of each group, as many nodes as the job could use."""
    levels, useful = _shared_levels(job.pod_sets), Counter[str]()
    for one in job.pod_sets:
        pod = one.pods[0]
        packs = fitter(pod).only_needs_room and not any(cohort.slice_size for cohort in one.cohorts)
        for group, places in market.options(one).items():
            useful[group] += -(-len(one.pods) // (places if packs else 1))
    usable = (group for group in useful if market.left(group) and market.offers[group].lands_in_one(levels))
    return {group: list(islice(market.purchases(group), useful[group])) for group in usable}


def _shared_levels(sets: Sequence[PodSet]) -> list[str]:
    cohorts = (cohort for cohort in required_in(sets) if cohort.level in cohort.levels)
    return list(dict.fromkeys(key for c in cohorts for key in c.levels[: c.levels.index(c.level) + 1]))


def _could_be_enough(job: Job, fitter: Fitter, market: Market, stock: Stock, emptied: bool) -> bool:
    nodes = fitter.cluster.nodes
    for one in job.pod_sets:
        fit, count = fitter(one.pods[0]), len(one.pods)
        here = counting.places(fit, fit.suited, nodes.allocatable if emptied else nodes.free, count)
        new = (places * len(stock.get(group, ())) for group, places in market.options(one).items())
        if int(here.sum()) + sum(new) < count:
            return False
    return True


class _Search:
    """With the whole stock in the cluster, it has the job placed on less and less of it."""

    def __init__(self, job: Job, means: Means, market: Market, stock: Stock) -> None:
        fitter = means.fitter
        self._job = job.rebounded(fitter)
        self._fitter = fitter
        self._market = market
        self._stock = stock
        # Where the means allow no search, only the new nodes are searched, which are few and alike.
        self._old = ~fitter.cluster.nodes.mask(_names(stock)) & means.search
        self._steps = means.steps or Steps()
        # Once there is a plan, this pays for the tries at a cheaper one.
        self._tries = Steps()

    def plan(self, preempt: Preempt | None) -> Plan | None:
        if (placed := self._place(self._stock, self._steps.part())) is not None:
            basket = self._best(placed)
            return Plan(list(basket.placed), purchases=tuple(basket.purchases))
        if preempt is None or (plan := preempt(self._job)) is None:
            return None
        for victim in plan.victims:
            self._fitter.cluster.remove(victim.pod.uid)
        basket = self._best(plan.assignments)
        return replace(plan, assignments=list(basket.placed), purchases=tuple(basket.purchases))

    def _best(self, anywhere: list[Placed]) -> Basket:
        """Out of steps, it settles for the best so far."""
        baskets = [self._basket(anywhere)]
        with suppress(OutOfSteps):
            baskets = [self._fewest(self._stock, anywhere)]
            for stock in self._parts():
                if (placed := self._try(stock)) is not None:
                    baskets.append(self._fewest(stock, placed))
        least = min(map(_has_accelerators, baskets))
        return choose([b for b in baskets if _has_accelerators(b) == least], self._market)

    def _parts(self) -> Iterator[Stock]:
        """Each domain that the pods might share, and then each group alone."""
        sets = self._job.pod_sets
        keys = {*_shared_levels(sets), *(term.topology_key for s in sets for term in s.pods[0].spec.affinity)}
        domains: dict[object, list[str]] = {}
        for group in self._stock:
            labels = self._market.offers[group].node.labels
            domains.setdefault(tuple(map(labels.get, sorted(keys - {HOSTNAME_LABEL}))), []).append(group)
        parts = dict.fromkeys((*map(tuple, domains.values()), *((group,) for group in self._stock)))
        return ({group: self._stock[group] for group in p} for p in parts if len(p) < len(self._stock))

    def _fewest(self, stock: Stock, placed: list[Placed]) -> Basket:
        """Takes away what it can of each group in turn, the dearest first."""
        for group in sorted(stock, key=self._dearness, reverse=True):
            used = {assignment.node for _, assignment in placed}
            nodes = stock[group]
            too_few, enough = (
                -1,
                max((at + 1 for at, (_, name) in enumerate(nodes) if name in used), default=0),
            )
            # Mostly one node less is too few, which ends it at once.
            count = enough - 1
            while too_few < count < enough:
                if (fewer := self._try(stock | {group: nodes[:count]})) is None:
                    too_few = count
                else:
                    placed, enough = fewer, count
                count = (too_few + enough) // 2
            stock = stock | {group: nodes[:enough]}
        return self._basket(placed)

    def _dearness(self, group: str) -> tuple[object, ...]:
        offer, expander = self._market.offers[group], self._market.expander
        first = {"priority": -offer.priority, "price": price_of(self._stock[group][:1])}.get(expander, 0)
        return (
            bool(offer.accelerators),
            bool(self._market.wanted(group, len(self._stock))),
            first,
            size_of_node(offer),
            group,
        )

    def _try(self, stock: Stock) -> list[Placed] | None:
        self._tries.spend(400 + self._fitter.cluster.nodes.count // 4)
        placed = self._place(stock, self._tries.part(SEARCH_STEPS // 8))
        # Counting refuses most stocks that are too small, at no cost for each pod.
        self._tries.left -= 40 * len(placed or ())
        return placed

    def _place(self, stock: Stock, steps: Steps) -> list[Placed] | None:
        fitter = self._fitter
        # Full nodes are left out, lest a search by domain spend its steps on them.
        roomy = np.logical_or.reduce([fitter(one.pods[0]).roomy() for one in self._job.pod_sets])
        among = roomy & self._old | fitter.cluster.nodes.mask(_names(stock))
        try:
            return place(self._fitter, confined(self._job.pod_sets, None, among), self._job.held, steps)
        except OutOfSteps:
            return None

    def _basket(self, placed: list[Placed]) -> Basket:
        used = {assignment.node for _, assignment in placed}
        return Basket([each for nodes in self._stock.values() for each in nodes if each.name in used], placed)


def _names(stock: Stock) -> Iterator[str]:
    return (name for purchases in stock.values() for _, name in purchases)


def _has_accelerators(basket: Basket) -> bool:
    return any(offer.accelerators for offer, _ in basket.purchases)
