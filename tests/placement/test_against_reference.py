from random import Random

import pytest
from msgspec.structs import replace

from berth.config.settings import Config
from berth.faults.objects import NAMESPACES, random_labels, random_node, random_spec
from berth.model.base import Map
from berth.model.events import gone_event, seen_event
from berth.model.objects import Namespace
from berth.model.pods import Owner, Pod
from berth.placement.verdicts import reason_by_node
from berth.state.world import World
from tests.placement import reference


class History:
    def __init__(self, seed):
        self.random = Random(seed)
        self.world = World(Config(strategy=self.random.choice(("spread", "pack"))))
        self.nodes, self.pods, self.namespaces = {}, {}, {}
        self.made = 0
        # More than the table's first size, so that some histories make it grow.
        self.names = [f"n{i}" for i in range(self.random.choice((5, 5, 24)))]

    def pod(self, node=""):
        random, self.made = self.random, self.made + 1
        owner = Owner("ReplicaSet", "set", "set", True) if random.random() < 0.3 else None
        return Pod(
            f"u{self.made}",
            f"p{self.made}",
            random.choice(NAMESPACES),
            node=node,
            owner=owner,
            labels=random_labels(random),
            spec=random_spec(random, rules=0.25),
        )

    def see(self, table, key, item):
        table[key] = item
        self.world.apply(seen_event(item))

    def step(self):
        random, name = self.random, self.random.choice(self.names)
        action = random.choices(range(7), (4, 1, 4, 2, 1, 1, 1))[0]
        if action == 0:
            self.see(self.nodes, name, random_node(random, name))
        elif action == 1 and name in self.nodes:
            self.world.apply(gone_event(self.nodes.pop(name)))
        elif action == 2:
            pod = self.pod(name)
            self.see(self.pods, pod.uid, pod)
        elif action == 3 and self.pods:
            self.world.apply(gone_event(self.pods.pop(random.choice(list(self.pods)))))
        elif action == 4 and self.pods:
            pod = random.choice(list(self.pods.values()))
            terminating = pod.terminating or random.random() < 0.5
            self.see(self.pods, pod.uid, replace(pod, labels=random_labels(random), terminating=terminating))
        elif action == 5:
            namespace, labels = (
                random.choice(NAMESPACES),
                Map({"shared": "yes"} if random.random() < 0.5 else {}),
            )
            self.namespaces[namespace] = labels
            self.world.apply(seen_event(Namespace(namespace, namespace, labels)))
        elif action == 6:
            self.try_something_out()

    def try_something_out(self):
        cluster = self.world.cluster
        with cluster.overlay():
            cluster.set_node("spare", random_node(self.random, "spare"))
            for uid in list(self.pods)[::2]:
                cluster.remove(uid)
            cluster.place(pod := self.pod(), "spare")
            self.world.fit(replace(pod, uid="twin")).best()


@pytest.mark.parametrize("seed", range(25))
def test_the_engine_agrees_with_the_reference_after_every_step(seed):
    history = History(seed)
    world, probes = history.world, [history.pod() for _ in range(8)]
    verdicts = set()
    for step in range(70):
        history.step()
        fresh = World(world.config)
        for record in world.snapshot():
            fresh.restore(record)
        # Some probes sit a step out, so that their caches have more to catch up on.
        for pod in probes[step % 3 :]:
            placed = list(history.pods.values())
            expected = [
                name
                for name, node in sorted(history.nodes.items())
                if reference.fits(pod, node, history.nodes, placed, history.namespaces)
            ]
            fit, nodes = world.fit(pod), world.cluster.nodes
            assert nodes.names(fit.feasible()) == expected
            assert [name for name in sorted(history.nodes) if fit.admits(name)] == expected
            assert sorted([*reason_by_node(fit, nodes), *expected]) == sorted(history.nodes)
            assert fit.best() in (expected or [None])
            assert fit.ranking(99) == fresh.fit(pod).ranking(99)
            verdicts.add(bool(expected))
    assert verdicts == {True, False}
