"""Random fragmented clusters whose controllers replace what is evicted, with every move checked."""

import os
from collections import Counter
from itertools import combinations, product
from random import Random

import pytest
from msgspec.structs import replace

from berth.config.validation import build_config
from berth.kube.decode.nodes import decode_node
from berth.kube.decode.pods import decode_pod
from berth.model import keys
from berth.model.commands import DEFRAGMENT, Bind, Command, Evict
from berth.model.events import BUDGET_REFUSED, SINK_FORMAT, NodeSeen, PodSeen, gone_event, outcome_of
from berth.model.notes import Reservation
from berth.planner.defragmentation import Defragmentation
from berth.policy.moves import MAX_MOVE_PLANS
from berth.scheduler.decider import Scheduler
from berth.simulation.cluster import SimulatedCluster
from tests.placement import reference
from tests.scheduler.stories import queues
from tests.support import rounds
from tests.support.manifests import GPU, apart, node, pod

SEEDS = range(*map(int, os.environ.get("BERTH_TEST_SEEDS", "0:8").split(":")))
AFTER_MS = 20_000


class Run:
    def __init__(self, seed, refusals=0.0, **settings):
        self.random = Random(seed)
        self.config = build_config({"defragment": {"afterSeconds": AFTER_MS / 1000}, **settings})
        self.cluster, self.scheduler = SimulatedCluster(self.config), Scheduler(self.config)
        self.refusals = refusals
        self.announces = True
        self.now_ms = 0
        self.inputs, self.answers, self.moves = [], [], []
        self.nodes, self.bound, self.places = {}, {}, {}

    def add_node(self, name):
        self.nodes[name] = decode_node(node(name, "8", resources={GPU: "4"}))
        self.inputs.append(NodeSeen(node=self.nodes[name]))

    def add_pod(self, name, cpu, gpus, at_ms=0, **fields):
        made = replace(decode_pod(pod(name, str(cpu), requests={GPU: str(gpus)}, **fields)), created_ms=at_ms)
        self.inputs.append(PodSeen(at_ms=at_ms, pod=made))
        return made

    def fragment(self, nodes, most, traits=dict):
        running = []
        for name in (f"n{index}" for index in range(nodes)):
            self.add_node(name)
            for index in range(self.random.randint(1, most)):
                size, uid = (self.random.randint(1, 2), self.random.randint(0, 2)), f"{name}-{index}"
                owner = uid if self.random.random() < 0.85 else None
                made = self.add_pod(uid, *size, node=name, owner=owner, **traits())
                if reference.fits(made, self.nodes[name], self.nodes, running, {}):
                    running.append(made)
                else:
                    self.inputs.pop()
        return running

    def play(self):
        self.inputs.sort(key=lambda event: event.at_ms)
        rounds.play(self, self.inputs)

    def round(self):
        scheduler, events, self.answers = self.scheduler, self.cluster.advance(self.now_ms) + self.answers, []
        for event in events:
            if self.announces or event.producer != SINK_FORMAT:
                scheduler.apply(event)
        decisions = rounds.decide(scheduler, self.now_ms, takes_back=self.random.random() < 0.2)
        self.places |= {d.moved_uid: d.node for d in decisions if isinstance(d, Reservation) and d.node}
        for command in (decision for decision in decisions if isinstance(decision, Command)):
            self.carry_out(command)
        placed = [each for each in self.cluster.store.pods.values() if each.node]
        for name, each in self.nodes.items():
            here = [other for other in placed if other.node == name]
            assert not here or reference.has_room(here[0], each, here[1:]), f"{name} is overcommitted"
        return bool(decisions)

    def carry_out(self, command):
        if isinstance(command, Bind):
            self.bound[command.uid] = command.node
        if isinstance(command, Evict):
            victim, job = (self.cluster.store.pods[uid] for uid in (command.uid, command.preemptor_uid))
            assert (command.reason, command.respect_budgets) == (DEFRAGMENT, True)
            assert victim.owner is not None
            assert keys.GANG not in victim.annotations
            assert victim.uid in self.places
            assert self.now_ms >= job.created_ms + AFTER_MS
            assert not job.uid.endswith("+"), "pods were moved for a moved pod"
            if self.random.random() < self.refusals:
                self.answers.append(outcome_of(command, self.now_ms, BUDGET_REFUSED, "no"))
                return
            self.moves.append(command)
            at_ms, uid = self.now_ms + self.random.choice((0, 1000, 40_000)), f"{victim.uid}+"
            heir = replace(victim, uid=uid, name=uid, node="", phase="Pending", created_ms=at_ms)
            self.inputs.append(PodSeen(at_ms=at_ms, pod=heir))
        self.cluster.submit(command)


def busy_run(seed):
    tree = queues({"name": "a", "resources": {"max": {"vcore": "14"}}}, {"name": "b"})["queues"]
    run = Run(seed, 0.3 * (seed % 3 == 0), **({"queues": tree} if seed % 2 else {}))
    random = run.random

    def traits(app=None):
        labels = {"applicationId": app or f"app{random.randrange(99)}", "queue": "root.b"}
        if app is None and random.random() < 0.4:
            labels = {"applicationId": f"capped{random.randrange(99)}", "queue": "root.a"}
        repels = apart() if app is None and random.random() < 0.2 else {"labels": {}}
        return repels | {"labels": labels | repels["labels"]}

    running = run.fragment(random.randint(3, 7), 3, traits)
    for index in range(random.randint(2, 5)):
        at_ms, size = random.randrange(0, 200_000, 500), random.choice((1, 1, 2))
        marks = {keys.GANG: f"g{index}", keys.GANG_SIZE: "2"} if size > 1 else {}
        shape, fields = (random.randint(1, 7), random.randint(2, 4)), traits(f"job{index}")
        for name in (f"j{index}-{member}" for member in range(size)):
            running.append(run.add_pod(name, *shape, at_ms, owner=name, annotations=marks, **fields))
    for ended in random.sample(running, 3):
        run.inputs.append(gone_event(ended, ended.created_ms + random.randrange(1000, 300_000, 500)))
    run.play()
    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_every_moved_pod_runs_again_and_moves_come_to_an_end(seed):
    run = busy_run(seed)
    for move in run.moves:
        # Where its place must first be left by another moved pod, it takes any that is free sooner.
        node, place = run.bound[f"{move.uid}+"], run.places[move.uid]
        assert node == place or any(other.node == place for other in run.moves)
    plans = Counter(uid for uid, _ in {(move.preemptor_uid, move.at_ms) for move in run.moves})
    assert max(plans.values(), default=0) <= (MAX_MOVE_PLANS if run.refusals else 1)
    assert run.refusals or all(uid in run.bound or uid not in run.cluster.store.pods for uid in plans)
    assert not list(run.scheduler.world.reservations)


def test_the_histories_move_pods():
    assert sum(len(busy_run(seed).moves) for seed in range(6)) >= 6


def cheapest_by_brute_force(nodes, running, job):
    """The fewest pods, and then the least size, with cpu and GPUs each as parts of a node."""

    def can_place(pods, staying):
        for choice in product(nodes, repeat=len(pods)):
            used = Counter()
            for each, name in (*zip(pods, choice, strict=True), *((other, other.node) for other in staying)):
                used.update({(name, resource): amount for resource, amount in each.spec.requests.items()})
            if all(amount <= nodes[name].allocatable[resource] for (name, resource), amount in used.items()):
                return True
        return False

    movable = [each for each in running if each.owner]
    for count in range(4):
        for chosen in sorted(combinations(movable, count), key=size_of):
            if can_place([*job, *chosen], [each for each in running if each not in chosen]):
                return count, size_of(chosen)
    return None


def size_of(pods):
    return sum(each.spec.requests["cpu"] // 1000 + 2 * each.spec.requests.get(GPU, 0) for each in pods)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_fewer_or_smaller_pods_would_have_done(seed):
    run = Run(seed)
    running, size = run.fragment(3, 3), run.random.choice((1, 1, 2))
    marks = {keys.GANG: "g", keys.GANG_SIZE: "2"} if size > 1 else {}
    shape = run.random.randint(3, 8), run.random.randint(2, 4)
    job = [run.add_pod(f"j{index}", *shape, annotations=marks) for index in range(size)]
    run.play()
    moved = [each for each in running if each.uid in {move.uid for move in run.moves}]
    best = cheapest_by_brute_force(run.nodes, running, job)
    assert best == ((len(moved), size_of(moved)) if "j0" in run.bound and len(moved) < 4 else None)


def test_a_long_queue_searches_less_often_and_not_all_at_once(monkeypatch):
    run, searches, plan = Run(0), set(), Defragmentation.plan
    monkeypatch.setattr(
        Defragmentation, "plan", lambda self: searches.add((run.now_ms, self._job.key)) or plan(self)
    )
    for name in ("n1", "n2"):
        run.add_node(name)
        run.add_pod(f"on-{name}", 1, 1, node=name, owner=name)
    for index in range(22):
        run.add_pod(f"wide{index}", 1, 4, labels={"shape": str(index)})
    run.play()
    assert len(run.moves) == 1
    assert AFTER_MS <= run.moves[0].at_ms < AFTER_MS + 20_000
    assert len({key for _, key in searches}) == 22
    assert max(Counter(at_ms for at_ms, _ in searches).values()) <= 11


@pytest.mark.parametrize("announces", [True, False])
def test_pods_move_only_once_the_sink_has_announced_that_it_can(announces):
    run = Run(0)
    run.announces = announces
    for name in ("n1", "n2"):
        run.add_node(name)
        run.add_pod(f"on-{name}", 1, 1, node=name, owner=name)
    run.add_pod("wide", 1, 4)
    run.play()
    assert len(run.moves) == announces
