"""Random histories of pods, gangs and queues, with every promise checked as decisions are made."""

import os
from collections import Counter
from random import Random

import pytest

from berth.faults.workload import Workload, random_config
from berth.model.commands import Bind, Command, CreatePlaceholder, DeletePlaceholder, Evict, FailPod
from berth.model.events import gone_event
from berth.model.nodes import Node
from berth.policy.applications import application_key, parameters_text, requested_queue, task_groups_text
from berth.policy.ownership import is_placeholder
from berth.policy.queues import ancestors, queue_tree
from berth.policy.task_groups import parse_parameters, parse_task_groups
from berth.scheduler.decider import Scheduler
from berth.scheduler.pods import quota_obstacle
from berth.simulation.cluster import SimulatedCluster
from tests.placement import reference
from tests.support import rounds

SEEDS = range(*map(int, os.environ.get("BERTH_TEST_SEEDS", "0:60").split(":")))


class Run:
    def __init__(self, seed, draw_config=random_config):
        self.random = Random(seed)
        self.config = draw_config(self.random)
        self.workload = Workload(self.random, steps=30)
        self.cluster = SimulatedCluster(self.config)
        self.store = self.cluster.store
        self.scheduler = Scheduler(self.config)
        self.tree = queue_tree(self.config)
        self.limit = self.random.choice((3, 2000, 2000))
        self.now_ms = 0
        self.reserved = set()
        self.counts = Counter()

    def play(self, events):
        rounds.play(self, list(events))

    def round(self):
        scheduler, events = self.scheduler, self.cluster.advance(self.now_ms)
        for event in events:
            scheduler.apply(event)
        self.check_cluster()
        decisions = rounds.decide(scheduler, self.now_ms, self.limit, takes_back=self.random.random() < 0.1)
        for decision in decisions:
            self.counts[type(decision)] += 1
            if isinstance(decision, Command):
                self.check_command(decision)
                self.cluster.submit(decision)
        return bool(decisions)

    def placed(self):
        return [pod for pod in self.store.pods.values() if pod.node and not pod.finished]

    def check_command(self, command):
        pod = self.store.pods.get(getattr(command, "uid", ""))
        if isinstance(command, Bind) and not command.placeholder and task_groups_text(pod):
            hard = parse_parameters(parameters_text(pod)).hard
            assert not hard or application_key(pod) in self.reserved, "a member ran before its gang had room"
        if isinstance(command, Evict):
            preemptor = self.store.pods[command.preemptor_uid]
            reclaims = self.tree and requested_queue(pod) != requested_queue(preemptor)
            assert reclaims or pod.spec.priority < preemptor.spec.priority

    def check_cluster(self):
        placed, by_queue = self.placed(), Counter()
        for node in self.store.all(Node):
            here = [pod for pod in placed if pod.node == node.name]
            assert not here or reference.has_room(here[0], node, here[1:]), f"{node.name} is overcommitted"
        for pod in placed:
            for path in ancestors(requested_queue(pod)) if self.tree else ():
                by_queue[path] += pod.spec.requests.get("cpu", 0)
        for path, cpu in by_queue.items():
            assert cpu <= self.tree.spec(path, None).max.get("cpu", cpu), f"{path} passed its maximum"
        placeholders = [pod for pod in placed if is_placeholder(pod)]
        for pod in placeholders:
            size = sum(group.min_member for group in parse_task_groups(task_groups_text(pod)))
            if sum(application_key(other) == application_key(pod) for other in placeholders) >= size:
                self.reserved.add(application_key(pod))

    def check_nothing_that_fits_waits(self):
        placed, nodes = self.placed(), {node.name: node for node in self.store.all(Node)}
        namespaces, apps = self.scheduler.world.cluster.census.namespaces, self.scheduler.workloads.of_pod
        for pod in self.store.pods.values():
            if pod.node or pod.finished:
                continue
            state, app = self.scheduler.world.pods.by_uid[pod.uid], apps[pod.uid]
            assert state.reported_reason, f"{pod.uid} was never told why it waits"
            assert not state.held_node
            if app.gang and app.gang.phase == "Reserving":
                assert not any(is_placeholder(other) and apps[other.uid] is app for other in placed)
            elif not quota_obstacle(app, state):
                assert not any(reference.fits(pod, n, nodes, placed, namespaces) for n in nodes.values()), pod


@pytest.mark.parametrize("seed", SEEDS)
def test_promises_hold_throughout_a_random_history(seed):
    run = Run(seed)
    run.play(run.workload.events)
    run.check_nothing_that_fits_waits()
    assert not [pod for pod in run.placed() if is_placeholder(pod)], "a placeholder outlived its timeout"
    run.play(gone_event(pod, run.now_ms) for pod in list(run.store.pods.values()) if not is_placeholder(pod))
    scheduler = run.scheduler
    assert not (
        run.store.pods
        or run.scheduler.world.cluster.occupants
        or scheduler.workloads.by_key
        or scheduler.ledger.queues
    )
    assert scheduler.queued_binds == 0


def test_the_histories_reach_every_kind_of_decision():
    counts = Counter()
    for seed in range(8):
        run = Run(seed)
        run.play(run.workload.events)
        counts += run.counts
    assert all(counts[kind] for kind in (Bind, Evict, CreatePlaceholder, DeletePlaceholder, FailPod))
