"""Random histories on HAMi nodes, against a plain account of every card and a restored scheduler."""

import os
from itertools import combinations, product
from random import Random

import pytest
from msgspec.structs import replace

from berth.config.validation import build_config
from berth.kube.decode.nodes import decode_node
from berth.kube.decode.pods import decode_pod
from berth.model import keys
from berth.model.base import Map
from berth.model.commands import Bind, Command
from berth.model.events import SINK_FORMAT, NodeSeen, PodSeen, gone_event
from berth.model.pods import Pod, PodSpec
from berth.scheduler.decider import Scheduler
from berth.simulation.cluster import SimulatedCluster
from berth.state import mix
from berth.state.world import World
from tests.support import rounds
from tests.support.hami import ALLOCATED, asking, card_node, sharer

SEEDS = range(*map(int, os.environ.get("BERTH_TEST_SEEDS", "1:4").split(":")))
SIZES = (16_000, 40_000)


def takes(card, shares):
    """Whether one card holds these shares, each MiB and cores, in some order of arrival."""
    cores = [each for _, each in shares]
    return (
        len(shares) <= card["count"]
        and sum(memory for memory, _ in shares) <= card["devmem"]
        and sum(cores) <= 100
        and (100 not in cores or len(shares) == 1)
    )


class Run:
    def __init__(self, seed):
        self.random = random = Random(seed)
        moves = {"defragment": {"afterSeconds": 60}} if seed % 4 == 3 else {}
        self.config = build_config({"strategy": random.choice(("pack", "pack", "spread")), **moves})
        self.cluster, self.scheduler = SimulatedCluster(self.config), Scheduler(self.config)
        self.now_ms, self.cards, self.asks, self.events = 0, {}, {}, []
        for name in ("n0", "n1", "n2"):
            cards = [
                {"devmem": random.choice(SIZES), "count": random.choice((2, 10))}
                for _ in range(random.randint(1, 3))
            ]
            self.cards[name] = {f"{name}-{index}": card for index, card in enumerate(cards)}
            self.events.append(NodeSeen(node=decode_node(card_node(name, *cards, cpu="99"))))
        for index in range(14):
            self.add_job(f"p{index}", 5000 * index)
        self.events.sort(key=lambda event: event.at_ms)

    def add_job(self, name, at_ms):
        random = self.random
        asks = [
            (
                random.choice((0, 4000, 8000, 12_000, 25_000)),
                random.choice((1, 1, 1, 2)),
                random.choice((0, 0, 30, 100)),
            )
            for _ in range(random.choice((1, 1, 1, 2)))
        ]
        size, priority = random.choice((1, 1, 1, 2)), random.choice((0, 0, 0, 5))
        marks = {keys.GANG: name, keys.GANG_SIZE: "2"} if size > 1 else {}
        containers = [asking(f"c{at}", *ask) for at, ask in enumerate(asks)]
        end_ms = at_ms + random.randrange(1000, 200_000, 1000)
        for uid in (f"{name}-{member}" for member in range(size)):
            made = decode_pod(
                sharer(uid, containers=containers, annotations=marks, priority=priority, owner=uid),
                offline=True,
            )
            self.asks[uid] = asks
            self.events.append(PodSeen(at_ms=at_ms, pod=replace(made, created_ms=at_ms)))
            self.events += [gone_event(made, end_ms)] * (end_ms < 120_000)

    def play(self):
        rounds.play(self, self.events)

    def round(self):
        for event in self.cluster.advance(self.now_ms):
            self.scheduler.apply(event)
        decisions = rounds.decide(self.scheduler, self.now_ms)
        for command in (decision for decision in decisions if isinstance(decision, Command)):
            self.cluster.submit(command)
        for node, cards in self.cards.items():
            assert all(takes(cards[card], shares) for card, shares in self.shares_on(node).items())
        return bool(decisions)

    def shares_on(self, node):
        shares = {card: [] for card in self.cards[node]}
        for pod in (pod for pod in self.cluster.store.pods.values() if pod.node == node):
            parts = pod.annotations[ALLOCATED].split(";")[:-1]
            for (memory, count, cores), part in zip(self.asks[pod.uid], parts, strict=True):
                entries = {entry.split(",")[0]: entry.split(",")[2:] for entry in part.split(":")[:-1]}
                assert len(entries) == count
                for card, amounts in entries.items():
                    shares[card].append((memory or self.cards[node][card]["devmem"], cores))
                    assert tuple(map(int, amounts)) == shares[card][-1]
        return shares

    def would_fit(self, uid, node):
        cards, asks = self.cards[node], self.asks[uid]
        for choice in product(*(combinations(cards, count) for _, count, _ in asks)):
            shares = self.shares_on(node)
            for (memory, _, cores), chosen in zip(asks, choice, strict=True):
                for card in chosen:
                    shares[card].append((memory or cards[card]["devmem"], cores))
            if all(takes(cards[card], each) for card, each in shares.items()):
                return True
        return False


@pytest.mark.parametrize("seed", SEEDS)
def test_no_card_is_overcommitted_and_no_pod_that_fits_waits(seed):
    run = Run(seed)
    run.play()
    pods = run.cluster.store.pods.values()
    assert any(pod.node for pod in pods)
    world = run.scheduler.world
    for pod in (pod for pod in pods if not pod.node and keys.GANG not in pod.annotations):
        assert not world.pods.by_uid[pod.uid].held_node
        assert not any(run.would_fit(pod.uid, node) for node in run.cards), pod.uid


def test_no_card_is_given_before_a_sink_says_that_it_speaks_the_protocol():
    run = Run(0)
    for event in run.events[:6]:
        run.cluster.observe(event)
    events = run.cluster.advance(10_000)
    for announced in (False, True):
        for event in events:
            if (event.producer == SINK_FORMAT) == announced:
                run.scheduler.apply(event)
        assert any(isinstance(decision, Bind) for decision in run.scheduler.decide(10_000, 2000)) == announced


def test_the_mix_is_bounded_and_follows_a_workload_that_changes(monkeypatch):
    monkeypatch.setattr(mix, "_MEMORY", 1000)
    world = World(build_config({"strategy": "pack"}))
    for index in range(6000):
        cpu = index + 10 if index < 2000 else 1 if index < 4500 else 2
        world.apply(PodSeen(pod=Pod(f"u{index}", f"p{index}", spec=PodSpec(Map({"cpu": cpu})))))
        assert len(world.cluster.mix) <= 512
    assert [pod.spec.requests["cpu"] for pod, _ in world.cluster.mix] == [2, 1]
