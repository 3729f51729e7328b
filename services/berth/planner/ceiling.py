"""Whether a job could ever run: on its nodes emptied, with every node group at its maximum."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from berth.model.nodes import HOSTNAME_LABEL
from berth.model.pods import Pod
from berth.placement.cluster import Cluster
from berth.placement.columns import Numbers
from berth.planner import counting
from berth.planner.assigning import useful_bins
from berth.planner.jobs import Job, PodSet
from berth.planner.packing import Bin, pack
from berth.planner.steps import OutOfSteps, Steps
from berth.planner.topology.domains import required_in
from berth.planner.topology.shortfall import could_hold
from berth.state.growth import Growth
from berth.state.world import World

_STEPS = 50_000


def could_ever_run(job: Job, world: World) -> bool:
    """Where it cannot tell, it says yes. It goes by nodes, groups and daemons, and never by other pods."""
    cluster, nodes, growth = world.cluster, world.cluster.nodes, world.growth()
    if any(template is None for template in growth.templates):
        return True
    room = _emptied(job, world)
    if (
        job.has_cohorts
        and not domains_can_grow(job.pod_sets, world)
        and not could_hold(world.fit, job.pod_sets, room)
    ):
        return False
    fits = [world.fit(pod_set.pods[0]) for pod_set in job.pod_sets]
    counts = tuple(len(pod_set.pods) for pod_set in job.pod_sets)
    places, new_places, strain = [], [], 0.0
    for fit, pod_set, count in zip(fits, job.pod_sets, counts, strict=True):
        places.append(counting.places(fit, pod_set.among(fit.suited), room, job.size))
        together, sample = counting.shared_keys(cluster, fit.pod, job.pod_sets), growth.fit(fit.pod)
        new_places.append(counting.places(sample, sample.suited, growth.samples.nodes.free, count))
        if new_places[-1].any():
            most = _capacity(cluster, growth, fit.pod, places[-1], new_places[-1], together)
        else:
            most = counting.capacity(cluster, fit.pod, places[-1], together)
        if most < count:
            return False
        strain += count / most
    if len(fits) == 1 or strain <= 0.5:
        return True
    resources = sorted({resource for fit in fits for resource, _ in fit.needs})
    _, bins = useful_bins([room(resource).clip(0) for resource in resources], places, nodes.ranks(), job.size)
    sizes = [tuple(dict(fit.needs).get(resource, 0) for resource in resources) for fit in fits]
    try:
        return (
            pack(sizes, counts, bins + _new_bins(growth, resources, new_places, job.size), Steps(_STEPS))
            is not None
        )
    except OutOfSteps:
        return True


def nodes_to_spare(job: Job, world: World) -> int:
    """So many nodes may change or go, whichever they are, and `could_ever_run` still says yes."""
    room, spare = _emptied(job, world), []
    for pod_set in job.pod_sets:
        fit = world.fit(pod_set.pods[0])
        if pod_set.cohorts or not fit.only_needs_room:
            return 0
        places = counting.places(fit, pod_set.among(fit.suited), room, job.size)
        # With over twice the places that the whole job needs, for each set, the strain is under a half.
        spare.append((int(places.sum()) - 2 * job.size - 1) // int(places.max(initial=1)))
    return max(0, min(spare, default=0))


def domains_can_grow(sets: Sequence[PodSet], world: World) -> bool:
    """Whether nodes might be bought in a domain of a level that these pods require."""
    hierarchies = {cohort.levels for cohort in required_in(sets)}
    return any(
        template is None or set(levels) - {HOSTNAME_LABEL} <= template.labels.keys()
        for levels in hierarchies
        for template in world.growth().templates
    )


def _emptied(job: Job, world: World) -> counting.Room:
    growth, priority = world.growth(), job.priority + job.daemon
    return cache(lambda resource: growth.emptied(world.cluster.nodes, resource, priority))


def _capacity(
    cluster: Cluster, growth: Growth, pod: Pod, old: Numbers, new: Numbers, together: Sequence[str]
) -> int:
    """As `counting.capacity`, over the cluster's nodes and all that the groups may add."""
    most = total = int(old.sum()) + int(new @ growth.more)
    apart = [
        term.topology_key for term in pod.spec.anti_affinity if counting.matches(cluster, pod, (term,), pod)
    ]
    if HOSTNAME_LABEL in apart:
        most = min(most, counting.capacity(cluster, pod, old) + int(growth.more[new > 0].sum()))
    if HOSTNAME_LABEL in together:
        most = min(most, int(max(old.max(), new.max())))
    for key in {*apart, *together} - {HOSTNAME_LABEL} if growth.labels_hold else ():
        domains = _by_value(cluster, key, old) + _by_value(growth.samples, key, new * growth.more)
        if key in apart:
            most = min(most, len(domains) + total - domains.total())
        if key in together:
            most = min(most, max(domains.values(), default=0))
    return most


def _by_value(cluster: Cluster, key: str, places: Numbers) -> Counter[str]:
    column = cluster.nodes.label(key)
    return Counter(dict(zip(column.values, map(int, column.by_domain(places)[1:]), strict=True)))


def _new_bins(growth: Growth, resources: list[str], places: list[Numbers], pods: int) -> list[Bin]:
    bins = []
    for row in np.flatnonzero(np.any(places, axis=0)).tolist():
        free = growth.samples.nodes.at(row).free
        one = Bin(tuple(max(0, free.get(name, 0)) for name in resources), tuple(int(p[row]) for p in places))
        bins += [one] * min(int(growth.more[row]), pods)
    return bins
