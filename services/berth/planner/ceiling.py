"""Whether a job could ever run: on its nodes emptied, with every node group at its maximum."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.kube.decode.nodes import decode_node
from berth.model.base import Map
from berth.model.nodes import HOSTNAME_LABEL, NODE_GROUP_LABEL, Node
from berth.model.objects import NodeGroup
from berth.model.scaling import LOCAL
from berth.placement.cluster import Cluster
from berth.placement.fit import Fit, Fitter
from berth.planner import counting
from berth.planner.assigning import useful_bins
from berth.planner.jobs import Job, PodSet
from berth.planner.packing import Bin, pack
from berth.planner.steps import OutOfSteps, Steps
from berth.planner.topology.domains import required_in
from berth.planner.topology.shortfall import could_hold
from berth.state.world import World

_STEPS = 50_000


def could_ever_run(job: Job, world: World) -> bool:
    """Where it cannot tell, it says yes. It goes by nodes and groups alone, and never by other pods."""
    cluster, nodes = world.cluster, world.cluster.nodes
    fits = [world.fit(pod_set.pods[0]) for pod_set in job.pod_sets]
    counts = tuple(len(pod_set.pods) for pod_set in job.pod_sets)
    resources = sorted({resource for fit in fits for resource, _ in fit.needs})
    bought: list[Bin] = []
    if (
        job.has_cohorts
        and not domains_can_grow(job.pod_sets, world)
        and not could_hold(world.fit, job.pod_sets)
    ):
        return False
    for template, more in _growth(world):
        if template is None:
            return True
        bought += [_as_bin(template, fits, counts, resources)] * min(more, job.size)
    places, strain = [], 0.0
    for index, (fit, pod_set) in enumerate(zip(fits, job.pod_sets, strict=True)):
        among = fit.suited if pod_set.within is None else fit.suited & pod_set.within
        places.append(counting.places(fit, among, nodes.allocatable, job.size))
        most = counting.capacity(
            cluster, fit.pod, places[-1], counting.shared_keys(cluster, fit.pod, job.pod_sets)
        )
        if extra := sum(one.places[index] for one in bought):
            most = int(places[-1].sum()) + extra
        if most < counts[index]:
            return False
        strain += counts[index] / most
    if len(fits) == 1 or strain <= 0.5:
        return True
    _, bins = useful_bins([*map(nodes.allocatable, resources)], places, nodes.ranks(), job.size)
    sizes = [tuple(dict(fit.needs).get(resource, 0) for resource in resources) for fit in fits]
    try:
        return pack(sizes, counts, bins + bought, Steps(_STEPS)) is not None
    except OutOfSteps:
        return True


def domains_can_grow(sets: Sequence[PodSet], world: World) -> bool:
    """Whether nodes might be bought in a domain of a level that these pods require."""
    hierarchies = {cohort.levels for cohort in required_in(sets)}
    return any(
        template is None or set(levels) - {HOSTNAME_LABEL} <= template.labels.keys()
        for levels in hierarchies
        for template, _ in _growth(world)
    )


def _growth(world: World) -> Iterator[tuple[Node | None, int]]:
    """What each group's new nodes look like, if that is known, and how many more it may have."""
    if not world.buys_nodes:
        return
    sizes = Counter(node.labels.get(NODE_GROUP_LABEL) for node in world.all(Node))
    for settings in world.config.node_groups:
        if (more := settings.max - sizes[settings.name]) > 0:
            node = decode_node(settings.template)
            yield replace(node, labels=Map(node.labels | {NODE_GROUP_LABEL: settings.name})), more
    for group in world.all(NodeGroup):
        present = [member for name in group.members if (member := world.get(Node, name))]
        if group.provider != LOCAL and (more := group.max_size - len(present)) > 0:
            yield next(iter(present), group.template), more


def _as_bin(template: Node, fits: list[Fit], counts: tuple[int, ...], resources: list[str]) -> Bin:
    """Its taints are left out, as some go when the node has started."""
    alone = Cluster()
    alone.set_node(template.name, replace(template, taints=(), unschedulable=False))
    there = map(Fitter(alone), (fit.pod for fit in fits))
    places = (
        int(counting.places(fit, fit.suited, alone.nodes.allocatable, count).sum())
        for fit, count in zip(there, counts, strict=True)
    )
    return Bin(tuple(template.allocatable.get(resource, 0) for resource in resources), tuple(places))
