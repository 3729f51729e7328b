"""Plans under topology, against a search of every placement. The search shares no code with the planner."""

import os
from collections import Counter
from itertools import combinations, combinations_with_replacement, product
from random import Random

import numpy as np
import pytest

from berth.config.settings import Config
from berth.model.base import Map
from berth.model.events import seen_event
from berth.model.nodes import HOSTNAME_LABEL, Node
from berth.model.pods import Pod, PodSpec, PodTerm
from berth.planner.blocked import NoDomain
from berth.planner.jobs import Job, Means, Plan, PodSet
from berth.planner.topology.cohorts import Cohort, Mode
from berth.planner.topology.fewest import Wish, fewest
from berth.planner.topology.tree import tree_of
from berth.scheduler.decider import Scheduler
from tests.planner.brute_force import selecting

SEEDS = range(*map(int, os.environ.get("BERTH_TEST_SEEDS", "0:80").split(":")))
LEVELS = ("block", "rack", HOSTNAME_LABEL)
PRIORITY = 5


def cluster_of(cpus, residents=()):
    """Nodes by path, which is (block, rack, name)."""
    scheduler = Scheduler(Config())
    for path, cpu in cpus.items():
        labels = Map(zip(LEVELS, path, strict=True))
        scheduler.apply(seen_event(Node(path[2], path[2], Map({"cpu": cpu, "pods": 110}), labels)))
    for pod in residents:
        scheduler.apply(seen_event(pod))
    return scheduler


def random_cpus(random, nodes, most):
    paths = [(random.choice("abc"), random.choice("123"), f"n{index}") for index in range(nodes)]
    random.shuffle(paths)
    return {path: random.randint(1, most) for path in paths}


def pods_of(name, count, cpu, **spec):
    spec = PodSpec(Map({"cpu": cpu}), priority=PRIORITY, **spec)
    return tuple(Pod(f"{name}{n}", f"{name}{n}", labels=Map({"app": name}), spec=spec) for n in range(count))


def plan(scheduler, sets):
    return scheduler._planner.plan(Job("j", tuple(sets), PRIORITY, gang="j"), Means(0, scheduler.world.fit))


def paths_in(answer, cpus):
    by_name = {path[2]: path for path in cpus}
    return {pod.uid: by_name[assignment.node] for pod, assignment in answer.assignments}


def spread(paths):
    return tuple(len({path[:depth] for path in paths}) for depth in (1, 2, 3))


def placements(cpus, sets):
    """Every way to give each set its nodes."""

    def ways(pods):
        choose = combinations if pods[0].spec.anti_affinity else combinations_with_replacement
        return [way for way in choose(cpus, len(pods)) if fits([way], [pods])]

    def fits(chosen, groups):
        used = Counter()
        for paths, pods in zip(chosen, groups, strict=True):
            for path in paths:
                used[path] += pods[0].spec.requests["cpu"]
        return all(cpu <= cpus[path] for path, cpu in used.items())

    groups = [one.pods for one in sets]
    return (chosen for chosen in product(*map(ways, groups)) if fits(chosen, groups))


def assert_possible(answer, cpus, sets):
    paths = paths_in(answer, cpus)
    chosen = [sorted(paths[pod.uid] for pod in one.pods) for one in sets]
    used = {path: cpus[path] for path in sorted(set(paths.values()))}
    assert any(chosen == [list(way) for way in ways] for ways in placements(used, sets))


def least_spread(cpus, pods, size=1, depth=3, near=()):
    """Over every set of nodes, for pods of one cpu in slices of this size."""
    spreads = []
    for count in range(1, len(cpus) + 1):
        for paths in combinations(cpus, count):
            room = Counter()
            for path in paths:
                room[path[:depth]] += cpus[path]
            if sum(cpu // size * size for cpu in room.values()) >= pods:
                spreads.append(spread({*paths, *near}))
    return min(spreads, default=None)


@pytest.mark.parametrize("seed", SEEDS)
def test_like_pods_take_the_fewest_blocks_then_racks_then_nodes(seed):
    random = Random(seed)
    cpus = random_cpus(random, 10, 6)
    near = random.sample(list(cpus), random.choice((0, 0, 1, 2)))
    pods = pods_of("w", random.randint(1, sum(cpus.values()) + 1), 1)
    order = {pod.uid: at for at, pod in enumerate(random.sample(pods, len(pods)))}
    cohort = Cohort(Mode.PREFERRED, LEVELS, random.choice(LEVELS), tuple(p[2] for p in near), order=order)
    answer, least = (
        plan(cluster_of(cpus), [PodSet(pods, cohorts=(cohort,))]),
        least_spread(cpus, len(pods), near=near),
    )
    assert isinstance(answer, Plan) == (least is not None)
    if least:
        paths = paths_in(answer, cpus)
        assert spread({*paths.values(), *near}) == least
        assert all(count <= cpus[path] for path, count in Counter(paths.values()).items())
        assert [paths[uid] for uid in order] == sorted(paths.values()), "consecutive ranks were parted"


@pytest.mark.parametrize("seed", SEEDS)
def test_slices_stay_whole_in_the_fewest_domains(seed):
    random = Random(seed)
    cpus, size, depth = random_cpus(random, 9, 5), random.randint(2, 4), random.randint(1, 3)
    pods = pods_of("w", size * random.randint(1, 5), 1)
    order = {pod.uid: at for at, pod in enumerate(pods)}
    whole = Cohort(Mode.PREFERRED, LEVELS, "block", order=order)
    sets = [
        PodSet(
            pods[at : at + size],
            cohorts=(whole, Cohort(Mode.REQUIRED, LEVELS, LEVELS[depth - 1], slice_size=size)),
        )
        for at in range(0, len(pods), size)
    ]
    answer, least = plan(cluster_of(cpus), sets), least_spread(cpus, len(pods), size, depth)
    assert isinstance(answer, Plan) == (least is not None)
    if least:
        paths = paths_in(answer, cpus)
        assert spread(paths.values()) == least
        assert all(len({paths[pod.uid][:depth] for pod in one.pods}) == 1 for one in sets)
        assert all(count <= cpus[path] for path, count in Counter(paths.values()).items())


def random_sets(random, cohorts):
    apart = {"anti_affinity": (PodTerm(HOSTNAME_LABEL, selecting("w")),)} if random.random() < 0.3 else {}
    workers = PodSet(pods_of("w", random.randint(2, 3), random.randint(1, 3), **apart), cohorts=cohorts[0])
    return [workers, PodSet(pods_of("l", random.randint(1, 2), random.randint(1, 4)), cohorts=cohorts[1])]


@pytest.mark.parametrize("seed", SEEDS)
def test_pods_of_two_sizes_take_the_fewest_domains_too(seed):
    random = Random(seed)
    cpus, cohort = random_cpus(random, 6, 5), Cohort(Mode.PREFERRED, LEVELS, "rack")
    sets = random_sets(random, [(cohort,)] * 2)
    least = min((spread([*a, *b]) for a, b in placements(cpus, sets)), default=None)
    answer = plan(cluster_of(cpus), sets)
    assert isinstance(answer, Plan) == (least is not None)
    if least:
        assert spread(paths_in(answer, cpus).values()) == least
        assert_possible(answer, cpus, sets)


def check_required(seed):
    random = Random(seed)
    cpus, residents = random_cpus(random, 6, 8), []
    for path, cpu in cpus.items():
        for index in range(random.randint(0, min(2, cpu // 2))):
            spec = PodSpec(Map({"cpu": random.randint(1, cpu // 2)}), priority=random.choice((0, 1, 9)))
            residents.append(Pod(f"{path[2]}-{index}", f"{path[2]}-{index}", node=path[2], spec=spec))
    first, second = (Cohort(Mode.REQUIRED, LEVELS, random.choice(LEVELS[:2])) for _ in range(2))
    sets = random_sets(random, [(first,), random.choice([(first,), (second,), ()])])

    part = Cohort(Mode.REQUIRED, LEVELS, random.choice(LEVELS[1:]), slice_size=2)
    if random.random() < 0.3:
        whole, rest = sets[0].pods[:2], sets[0].pods[2:]
        if not whole[0].spec.anti_affinity:
            sets[:1] = [PodSet(whole, cohorts=(first, part)), *[PodSet(rest, cohorts=(first,))] * len(rest)]

    def left(victims):
        staying = [pod for pod in residents if pod.uid not in victims]
        return {
            p: cpu - sum(r.spec.requests["cpu"] for r in staying if r.node == p[2]) for p, cpu in cpus.items()
        }

    def together(chosen):
        for cohort in (first, second, part):
            paths = [p for one, way in zip(sets, chosen, strict=True) if cohort in one.cohorts for p in way]
            if len({path[: LEVELS.index(cohort.level) + 1] for path in paths}) > 1:
                return False
        return True

    def fits_without(victims):
        return any(map(together, placements(left(victims), sets)))

    answer = plan(cluster_of(cpus, residents), sets)
    if not isinstance(answer, Plan):
        assert not fits_without({pod.uid for pod in residents if pod.spec.priority < PRIORITY}), seed
        return "blocked"
    victims, paths = {victim.pod.uid for victim in answer.victims}, paths_in(answer, cpus)
    assert all(victim.pod.spec.priority < PRIORITY for victim in answer.victims), seed
    assert together([[paths[pod.uid] for pod in one.pods] for one in sets]), seed
    assert_possible(answer, left(victims), sets)
    assert not victims or not fits_without(()), seed
    assert not any(fits_without(victims - {spared}) for spared in victims), f"seed {seed}: a needless victim"
    return "preempts" if victims else "fits"


def test_a_required_level_finds_a_plan_whenever_there_is_one_with_no_needless_victim():
    kinds = Counter(map(check_required, SEEDS))
    assert min(kinds[kind] for kind in ("blocked", "preempts", "fits")) > len(SEEDS) / 20, kinds


@pytest.mark.long
def test_many_more_of_them():
    assert len(Counter(map(check_required, range(1000, 3000)))) == 3


@pytest.mark.parametrize("seed", SEEDS[:50])
def test_a_required_level_takes_the_tightest_domain_or_names_the_nearest(seed):
    random = Random(seed)
    cpus, pods, room = random_cpus(random, 12, 4), pods_of("w", random.randint(1, 9), 1), Counter()
    for path, cpu in cpus.items():
        room[path[:2]] += cpu
    answer = plan(cluster_of(cpus), [PodSet(pods, cohorts=(Cohort(Mode.REQUIRED, LEVELS, "rack"),))])
    if holding := [(cpu, rack) for rack, cpu in room.items() if cpu >= len(pods)]:
        assert {path[:2] for path in paths_in(answer, cpus).values()} == {min(holding)[1]}
    else:
        assert isinstance(answer.reason, NoDomain)
        assert room[tuple(value for _, value in answer.reason.nearest)] == max(room.values())
        assert answer.reason.lacks == (("cpu", len(pods) - max(room.values())),)


def shares(cpus, pods, **options):
    nodes = cluster_of(cpus).world.cluster.nodes
    found = fewest(tree_of(nodes, LEVELS), nodes.free("cpu"), Wish(pods, nodes.nowhere(), 1), **options)
    return [int(found.per_node[nodes.hosts[path[2]].row]) for path in cpus], found.exact


def test_the_last_node_is_the_tightest_that_holds_the_rest():
    assert shares({("a", "1", f"n{at}"): cpu for at, cpu in enumerate((3, 3, 2, 1))}, 7)[0] == [3, 3, 0, 1]


def test_past_its_budget_it_descends_greedily_which_can_take_more_racks():
    cpus = {(b, r, b + r): cpu for b, cpu in (("a", 2), ("b", 3)) for r in "123"}
    assert shares(cpus, 6) == ([0, 0, 0, 3, 3, 0], True)
    assert shares(cpus, 6, budget=0) == ([2, 2, 2, 0, 0, 0], False)


def test_sixteen_levels_do_not_overflow_the_costs():
    scheduler, levels = Scheduler(Config()), tuple(f"level{depth}" for depth in range(16))
    for index in range(60):
        labels = Map(dict.fromkeys(levels, f"v{index}"))
        scheduler.apply(seen_event(Node(f"n{index}", f"n{index}", Map({"cpu": 1 + index % 2}), labels)))
    nodes = scheduler.world.cluster.nodes
    found = fewest(tree_of(nodes, levels), nodes.free("cpu"), Wish(41, nodes.nowhere(), 15))
    assert (found.exact, found.per_node.sum(), np.count_nonzero(found.per_node)) == (True, 41, 21)
