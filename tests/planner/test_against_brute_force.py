"""The planner finds a plan whenever one exists, its plans hold, and none of their victims can be spared."""

import os
from collections import Counter
from random import Random

import pytest

from berth.config.settings import Config
from berth.model.base import Map
from berth.model.events import seen_event
from berth.model.nodes import Node
from berth.model.pods import Pod, PodSpec
from berth.planner.jobs import Job, Means, Plan, pod_sets
from berth.scheduler.decider import Scheduler
from tests.planner.brute_force import PRIORITY, Problem, on

SEEDS = range(*map(int, os.environ.get("BERTH_TEST_SEEDS", "0:400").split(":")))


def check(seed):
    problem = Problem(Random(seed))
    plan = problem.plan()
    if not isinstance(plan, Plan):
        assert not problem.has_a_plan(), f"seed {seed}: {plan.reason}"
        return "blocked"
    victims = {victim.pod.uid for victim in plan.victims}
    assert all(victim.pod.spec.priority < PRIORITY for victim in plan.victims), seed
    placed = [pod for pod in problem.residents if pod.uid not in victims]
    assert problem.within_quota(placed), seed
    assert sorted(pod.uid for pod, _ in plan.assignments) == sorted(pod.uid for pod in problem.pods), seed
    for pod, assignment in plan.assignments:
        assert problem.admits(pod, assignment.node, placed), seed
        placed.append(on(pod, assignment.node))
    volumes = [binding.volume for _, assignment in plan.assignments for binding in assignment.volumes]
    assert len(volumes) == len(set(volumes)), seed
    assert not victims or not problem.fits_without(()), f"seed {seed}: no victim was needed"
    for spared in victims:
        assert not problem.fits_without(victims - {spared}), f"seed {seed}: {spared} could be spared"
    return "preempts" if victims else "fits"


def test_small_clusters_with_resources_volumes_affinity_and_quota():
    kinds = Counter(map(check, SEEDS))
    assert min(kinds[kind] for kind in ("blocked", "preempts", "fits")) > len(SEEDS) / 10, kinds


def test_no_victim_is_a_pod_that_another_member_must_be_near():
    check(2324)


@pytest.mark.long
def test_many_more_of_them():
    assert len(Counter(map(check, range(1000, 6000)))) == 3


def sized_around_a_placement(random, nodes, most_on_a_node):
    shapes = [
        Map({"cpu": random.randint(1, 8), "memory": random.randint(1, 8), "gpu": random.choice((0, 0, 1, 2))})
        for _ in range(random.randint(2, 3))
    ]
    for index in range(nodes):
        here = random.choices(shapes, k=random.randint(1, most_on_a_node))
        room = sum(map(Counter, here), Counter({"pods": 110, "cpu": random.choice((0, 0, 1))}))
        pods = [Pod(f"p{index}-{n}", f"p{index}-{n}", spec=PodSpec(shape)) for n, shape in enumerate(here)]
        yield Node(f"n{index}", f"n{index}", Map(room)), pods


@pytest.mark.parametrize(("nodes", "seeds"), [(range(2, 8), 300), (range(40, 60), 20)])
def test_gangs_of_several_shapes_are_placed_on_nodes_sized_around_a_known_placement(nodes, seeds):
    unplaced = []
    for seed in range(seeds):
        random, scheduler, pods = Random(seed), Scheduler(Config()), []
        for node, here in sized_around_a_placement(random, random.choice(nodes), 4):
            scheduler.apply(seen_event(node))
            pods += here
        fitter = scheduler.world.fit
        job = Job("job", tuple(pod_sets(pods, fitter)), gang="job")
        if not isinstance(scheduler._planner.plan(job, Means(0, fitter)), Plan):
            unplaced.append(seed)
    assert unplaced == []
