"""One pass over the waiting pods: what to buy, and a finding for every pod."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.autoscaler.demand import SOONER, Demand, Lot
from berth.autoscaler.groups import Group
from berth.autoscaler.refusals import refusals
from berth.autoscaler.searches import Searches
from berth.autoscaler.sketch import Placement, Sketch
from berth.autoscaler.supply import Supply
from berth.autoscaler.verdicts import Finding
from berth.autoscaler.window import Window
from berth.model.notes import Timer
from berth.model.pods import Pod
from berth.model.scaling import BOUGHT, FITS_EXISTING, UPCOMING
from berth.planner.market import Market, survey
from berth.planner.planner import Planner
from berth.state.world import World

_MAX_DRAFTS = 8
_EXISTING = Finding(FITS_EXISTING, "it needs no new node, since it fits on one that exists")


class Order(NamedTuple):
    group: Group
    nodes: list[str]
    """What the placements call each node to buy."""
    pods: int


class ScaleUpPlan(NamedTuple):
    purchases: list[Order]
    placements: list[Placement]
    findings: list[tuple[Pod, Finding]]
    notes: Sequence[Timer] = ()


def plan_scale_up(
    world: World, demand: Demand, planner: Planner, supply: Supply, window: Window, now_ms: int
) -> ScaleUpPlan:
    """The scheduler will find all the new nodes there at once, and may use them otherwise than they were
    bought. So the turns are played again with them there from the start, until no node is idle or missing.
    """
    turns, findings = demand.turns(now_ms)
    (head, partial), (behind, more) = (demand.lots(part, now_ms) for part in window.choose(turns))
    lots, groups, searches = head + behind, supply.groups, Searches(world.timers, now_ms)
    findings += partial + more
    if not lots:
        return ScaleUpPlan([], [], findings, searches.notes())
    sets = [one for lot in lots for one in lot.sets]
    options = survey(world.packer, supply.offers, sets)
    planned, headroom = Counter[str](), supply.headroom() if options else {}
    with world.cluster.overlay():
        forecast = demand.forecast(now_ms)
        freeing = forecast.let_end()
        upcoming = supply.add_upcoming(sum(len(one.pods) for one in sets))
        for draft in range(1, _MAX_DRAFTS + 1):
            market = Market(supply.offers, options, world.config.autoscaler.expander, headroom)
            with world.cluster.overlay():
                sketch = Sketch(
                    world, planner, market, searches, now_ms, preempt=bool(upcoming or supply.offers)
                )
                sketch.order(planned)
                sketch.serve(head, behind, forecast, upcoming if window.leaves_claims else ())
                used = {placement.node for placement in sketch.placements}
                bought = {name: offer.group for offer, name in sketch.purchases if name in used}
                settled = Counter(bought.values()) == planned
                planned = Counter(bought.values())
                if settled or draft == _MAX_DRAFTS:
                    judged = [lot for lot in lots if lot.key not in searches.cut_short]
                    findings += refusals(world, supply, judged, sketch.nodes_of, planned, now_ms)
                    break
    findings += _successes(groups, lots, sketch.nodes_of, bought, upcoming, freeing)
    return ScaleUpPlan(
        _orders(groups, sketch.placements, bought), sketch.placements, findings, searches.notes()
    )


def _orders(groups: list[Group], placements: list[Placement], bought: Mapping[str, str]) -> list[Order]:
    pods = Counter(bought.get(placement.node) for placement in placements)
    nodes: dict[str, list[str]] = {}
    for node, group in bought.items():
        nodes.setdefault(group, []).append(node)
    return [Order(group, nodes[group.name], pods[group.name]) for group in groups if group.name in nodes]


def _successes(
    groups: list[Group],
    lots: list[Lot],
    nodes_of: Mapping[str, Sequence[str]],
    bought: Mapping[str, str],
    upcoming: Mapping[str, str],
    freeing: set[str],
) -> Iterator[tuple[Pod, Finding]]:
    sizes, counts = {group.name: group.size for group in groups}, Counter(bought.values())

    def finding(nodes: Sequence[str]) -> Finding:
        if names := sorted({bought[node] for node in nodes if node in bought}):
            growths = (f"group {n} grows from {sizes[n]} to {sizes[n] + counts[n]}" for n in names)
            return Finding(BOUGHT, f"{' and '.join(growths)} for it", names[0])
        if name := min((upcoming[node] for node in nodes if node in upcoming), default=""):
            return Finding(UPCOMING, f"it fits on a node of group {name} that is on its way", name)
        return _EXISTING if freeing.isdisjoint(nodes) else SOONER

    for lot in lots:
        served = [pod for pod in lot.pods if pod.uid in nodes_of]
        shared = finding(nodes_of[served[0].uid]) if lot.job and served else None
        yield from ((pod, shared or finding(nodes_of[pod.uid])) for pod in served)
