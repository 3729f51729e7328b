"""One pass over the waiting pods: what to buy, and a finding for every pod."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from berth.autoscaler.daemons import add_copy
from berth.autoscaler.demand import Demand, Lot
from berth.autoscaler.domains import DomainChooser
from berth.autoscaler.groups import Group
from berth.autoscaler.packing import Placement, runs_of
from berth.autoscaler.sketch import Sketch
from berth.autoscaler.verdicts import Finding, Verdicts
from berth.model.pods import Pod
from berth.model.scaling import BOUGHT, FITS_EXISTING, GANG_INCOMPLETE, NO_GROUP, UPCOMING
from berth.policy.membership import group_of
from berth.policy.ownership import is_placeholder
from berth.state.world import World

_GROUPS_NAMED = 8
_MAX_DRAFTS = 6
_GANG_SHORT = "its gang gets all its nodes or none, and one of its pods finds no room"
_NO_DOMAIN = Finding(
    NO_GROUP, "no node group can help: none can grow one domain of the topology to hold it with its fellows"
)


class Purchase(NamedTuple):
    group: Group
    nodes: list[str]
    """The copies of the estimate, one for each node to buy."""
    pods: int


class ScaleUpPlan(NamedTuple):
    purchases: list[Purchase]
    placements: list[Placement]
    findings: list[tuple[Pod, Finding]]


class _ShortGang(NamedTuple):
    placeholders: list[Pod]
    homeless: Pod


def plan_scale_up(
    world: World, demand: Demand, verdicts: Verdicts, groups: list[Group], nodes: list[str], now_ms: int
) -> ScaleUpPlan:
    lots, findings = demand.lots(now_ms)
    if not lots:
        return ScaleUpPlan([], [], findings)
    # A new zone or host changes where the pods counted before it may go. So a plan for pods that must
    # spread is made again with its own nodes there from the start, as the scheduler will find them.
    spreading = any(pod.spec.must_spread for lot in lots for pod in lot.pods)
    planned: Counter[str] = Counter()
    counted_for = {pod.uid: verdicts.counted_for(pod) for lot in lots for pod in lot.pods}
    for _ in range(_MAX_DRAFTS if spreading else 1):
        with ExitStack() as stack:
            sketch = Sketch(world, stack, groups, nodes, now_ms)
            sketch.add_upcoming(len(counted_for), planned)
            refusals = _serve(world, sketch, lots, lambda pod: counted_for[pod.uid], now_ms)
        sketch.drop_idle()
        if (bought := Counter(sketch.bought.values())) == planned:
            break
        planned = bought
        counted_for.update((pod.uid, sketch.group_of(node)) for pod, node, _ in sketch.placements)
    return ScaleUpPlan(_purchases(sketch), sketch.placements, [*findings, *refusals, *_successes(sketch)])


def _serve(
    world: World, sketch: Sketch, lots: list[Lot], counted_for: Callable[[Pod], str], now_ms: int
) -> list[tuple[Pod, Finding]]:
    """Finds room for the lots in turn. Returns the pods that get none, with the reason."""
    unplaced: list[Pod] = []
    short_gangs: list[_ShortGang] = []
    chooser, homeless = DomainChooser(world, sketch.groups), []
    for pods, gang in _by_circle(lots, chooser):
        if any(map(chooser.circle, pods)):
            if all(sketch.accommodate_all(tied, counted_for) for tied in chooser.choices(pods)):
                homeless += [(pod, _NO_DOMAIN) for pod in pods]
        elif not gang:
            unplaced += sketch.accommodate(pods, counted_for, last=pods is lots[-1].pods)
        elif left := sketch.accommodate_all(pods, counted_for):
            short_gangs.append(_ShortGang(pods, left[0]))
    return [*homeless, *_refusals(world, sketch, unplaced, short_gangs, now_ms)]


def _by_circle(lots: list[Lot], chooser: DomainChooser) -> Iterator[Lot]:
    """Pods of no gang that may have to share a domain are a lot of their own, ahead of the rest."""
    for lot in lots:
        circles: dict[object, list[Pod]] = {}
        for pod in () if lot.gang else lot.pods:
            circles.setdefault(chooser.circle(pod), []).append(pod)
        rest = circles.pop(None, [])
        yield from (Lot(pods, True) for pods in circles.values())
        if rest or not circles:
            yield Lot(rest, False) if circles else lot


def _purchases(sketch: Sketch) -> list[Purchase]:
    pods = Counter(sketch.bought.get(placement.node) for placement in sketch.placements)
    return [
        Purchase(
            group, [node for node, name in sketch.bought.items() if name == group.name], pods[group.name]
        )
        for group in sketch.groups
        if pods[group.name]
    ]


def _successes(sketch: Sketch) -> Iterator[tuple[Pod, Finding]]:
    existing = Finding(FITS_EXISTING, "it needs no new node, since it fits on one that exists")
    counts = Counter(sketch.bought.values())
    bought, upcoming = {}, {}
    for group in sketch.groups:
        name, size = group.name, group.size
        bought[name] = Finding(
            BOUGHT, f"group {name} grows from {size} to {size + counts[name]} for it", name
        )
        upcoming[name] = Finding(UPCOMING, f"it fits on a node of group {name} that is on its way", name)
    for pod, node, _ in sketch.placements:
        if node in sketch.bought:
            yield pod, bought[sketch.bought[node]]
        else:
            yield pod, upcoming[sketch.upcoming[node]] if node in sketch.upcoming else existing


def _refusals(
    world: World, sketch: Sketch, unplaced: list[Pod], short_gangs: list[_ShortGang], now_ms: int
) -> list[tuple[Pod, Finding]]:
    runs = runs_of(unplaced)
    examples = [run.pods[0] for run in runs] + [pod for _, pod in short_gangs]
    causes = _causes(world, sketch, examples, now_ms) if examples else []
    findings = []
    for run, cause in zip(runs, causes, strict=False):
        finding = Finding(NO_GROUP, f"no node group can help: {cause}")
        findings += [(pod, finding) for pod in run.pods]
    for (pods, _), cause in zip(short_gangs, causes[len(runs) :], strict=True):
        findings += [(pod, Finding(GANG_INCOMPLETE, f"{_GANG_SHORT}: {cause}")) for pod in pods]
    return findings


def _causes(world: World, sketch: Sketch, pods: list[Pod], now_ms: int) -> list[str]:
    """For each pod, what stands between it and a new node of each group."""
    groups, bought = sketch.groups[:_GROUPS_NAMED], Counter(sketch.bought.values())
    rows = {
        group.name: add_copy(world, template, f"{group.name}#probe")
        for group in groups
        if (template := sketch.template(group))
    }
    more = [f"and {len(sketch.groups) - len(groups)} more"] if len(groups) < len(sketch.groups) else []
    causes = []
    for pod in pods:
        rejections = [rejection for _, rejection in world.fit(pod).rejections()]
        parts = []
        for group in groups:
            row = rows.get(group.name)
            misfit = next((r.reason for r in rejections if row is not None and r.nodes[row]), "")
            cause = f"does not suit it ({misfit})" if misfit else _obstacle(group, bought, pod, now_ms)
            parts.append(f"{group.name} {cause}")
        causes.append("; ".join(parts + more) or "there is none")
    return causes


def _obstacle(group: Group, bought: Counter[str], pod: Pod, now_ms: int) -> str:
    largest = group.spec.max_size
    if obstacle := group.obstacle(now_ms):
        return obstacle
    if group.size + bought[group.name] >= largest:
        return f"is at its maximum of {largest}"
    if is_placeholder(pod) or group_of(pod):
        return f"cannot hold the whole gang within its maximum of {largest}"
    return "does not suit it beside the other waiting pods"
