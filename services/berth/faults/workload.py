"""A random configuration, and a cluster's history to go with it: pods, gangs, nodes and budgets."""

import json
from random import Random
from typing import Any

from msgspec.structs import replace

from berth.config.settings import Config, Preemption, Simulation, Sink
from berth.faults.objects import APPS, NAMESPACES, random_labels, random_node, random_spec
from berth.model import keys
from berth.model.base import Map
from berth.model.events import Event, gone_event, seen_event
from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL, Node
from berth.model.objects import Budget, Item, Namespace
from berth.model.pods import Owner, Pod, PodSpec, PodTerm
from berth.model.selectors import Requirement, Selector

LEAVES = ("root.lab.one", "root.lab.two", "root.open")


def random_config(random: Random) -> Config:
    return Config(
        strategy="pack" if random.random() < 0.3 else "spread",
        sink=Sink(qps=random.choice((1, 200, 200))),
        preemption=Preemption(never_break_budgets=random.random() < 0.3),
        queues=_random_queues(random) if random.random() < 0.6 else None,
        simulation=Simulation(lag_seconds=random.choice((0, 0, 1, 4))),
    )


def _random_queues(random: Random) -> dict[str, Any]:
    def leaf(name: str) -> dict[str, Any]:
        resources = {"guaranteed": {"vcore": random.choice((2, 4))}, "max": {"vcore": random.choice((4, 8))}}
        properties = {"application.sort.policy": "fair", "priority.offset": "5", "preemption.delay": "5s"}
        return {
            "name": name,
            "resources": {key: value for key, value in resources.items() if random.random() < 0.6},
            "properties": {key: value for key, value in properties.items() if random.random() < 0.2},
            "maxapplications": random.choice((0, 0, 0, 2)),
        }

    lab = {
        "name": "lab",
        "resources": {"max": {"vcore": random.choice((8, 12))}},
        "queues": [leaf("one"), leaf("two")],
    }
    root = {"name": "root", "submitacl": "*", "queues": [lab, leaf("open")]}
    return {"partitions": [{"name": "default", "placementrules": [{"name": "provided"}], "queues": [root]}]}


class Workload:
    """`events` are in time order, and take no account of what the scheduler will do."""

    def __init__(self, random: Random, steps: int) -> None:
        self.events: list[Event] = []
        self.pods: dict[str, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.now_ms = 0
        self._random = random
        self._made = 0
        self._specs = [random_spec(random) for _ in range(6)]
        for namespace in NAMESPACES:
            self._see(Namespace(namespace, namespace))
        for _ in range(random.randint(2, 6)):
            self._put_node()
        actions = {
            self._add_pods: 10,
            self._add_gang: 3,
            self._end_pod: 5,
            self._recreate_pod: 1,
            self._relabel: 1,
            self._put_node: 1,
            self._remove_node: 0.5,
            self._put_budget: 0.7,
        }
        for _ in range(steps):
            self.now_ms += random.choice((0, 0, 500, 3000, 20_000, 70_000))
            random.choices(list(actions), list(actions.values()))[0]()

    def _see(self, item: Item) -> None:
        self.events.append(seen_event(item, self.now_ms))

    def _create(self, spec: PodSpec, labels: dict[str, str], name: str = "", **fields: Any) -> None:
        self._made += 1
        uid = f"u{self._made}"
        labels = {keys.QUEUE: self._random.choice(LEAVES), **labels}
        self.pods[uid] = Pod(
            uid, name or f"p{self._made}", created_ms=self.now_ms, labels=Map(labels), spec=spec, **fields
        )
        self._see(self.pods[uid])

    def _add_pods(self) -> None:
        random = self._random
        spec = random.choice(self._specs) if random.random() < 0.6 else random_spec(random)
        labels = {**random_labels(random), keys.APP_ID: f"app{self._made}", keys.QUEUE: random.choice(LEAVES)}
        owner = (
            Owner("ReplicaSet", f"set{self._made}", f"set{self._made}", True)
            if random.random() < 0.5
            else None
        )
        namespace = random.choice(NAMESPACES)
        for _ in range(random.choice((1, 1, 2, 4))):
            self._create(spec, labels, namespace=namespace, owner=owner)

    def _add_gang(self) -> None:
        """Some keep together or apart, go whole, or have members with rules of their own."""
        random, name = self._random, f"gang{self._made}"
        sizes = {
            role: (random.randint(1, 3), random.choice((1, 2))) for role in "abc"[: random.randint(1, 3)]
        }
        selector = Selector((Requirement("job", "In", (name,)),))
        rule, key = random.choice(
            [("", "")] * 3 + [("podAffinity", ZONE_LABEL), ("podAntiAffinity", HOSTNAME_LABEL)]
        )
        term = {"topologyKey": key, "labelSelector": {"matchLabels": {"job": name}}}
        rules = (
            {"affinity": {rule: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}} if rule else {}
        )
        groups = [
            {"name": role, "minMember": n, "minResource": {"cpu": cpu}, "labels": {"job": name}, **rules}
            for role, (n, cpu) in sizes.items()
        ]
        style = f"gangSchedulingStyle={random.choice(('Hard', 'Soft'))}"
        shared = {
            keys.TASK_GROUPS: json.dumps(groups),
            keys.PARAMETERS: f"{style} placeholderTimeoutInSeconds=90",
            keys.DISRUPTION: random.choice(("pod", "gang")),
        }
        labels = {keys.APP_ID: name, keys.QUEUE: random.choice(LEAVES), "job": name}
        common = PodSpec(
            priority=random.choice((0, 0, 10, 100)),
            affinity=(PodTerm(key, selector),) * (rule == "podAffinity"),
            anti_affinity=(PodTerm(key, selector),) * (rule == "podAntiAffinity"),
            grace_seconds=5,
        )
        for role, (members, cpu) in sizes.items():
            for _ in range(max(1, members + random.choice((-1, 0, 0, 0, 1)))):
                requests = Map({"cpu": cpu * 1000 + random.choice((-500, 0, 0, 0, 0, 0, 0, 500))})
                zone = Map({ZONE_LABEL: random.choice("ab")} if random.random() < 0.1 else {})
                spec = replace(common, requests=requests, node_selector=zone)
                self._create(spec, labels, annotations=Map({**shared, keys.TASK_GROUP_NAME: role}))
                self.now_ms += random.choice((0, 0, 0, 10_000))

    def _end_pod(self) -> Pod | None:
        if not self.pods:
            return None
        pod = self.pods.pop(self._random.choice(list(self.pods)))
        if self._random.random() < 0.3:
            self._see(replace(pod, phase="Succeeded"))
        self.events.append(gone_event(pod, self.now_ms))
        return pod

    def _recreate_pod(self) -> None:
        if (pod := self._end_pod()) is not None:
            self._create(pod.spec, pod.labels, pod.name, namespace=pod.namespace, annotations=pod.annotations)

    def _relabel(self) -> None:
        namespace = self._random.choice(NAMESPACES)
        self._see(
            Namespace(namespace, namespace, Map({"shared": "yes"} if self._random.random() < 0.5 else {}))
        )

    def _put_node(self) -> None:
        """A node that exists keeps its size, so that only a scheduler can overcommit it."""
        name = f"n{self._random.randrange(8)}"
        node = random_node(self._random, name)
        self.nodes[name] = replace(node, allocatable=self.nodes.get(name, node).allocatable)
        self._see(self.nodes[name])

    def _remove_node(self) -> None:
        self.events.append(gone_event(self.nodes[self._random.choice(list(self.nodes))], self.now_ms))

    def _put_budget(self) -> None:
        app = self._random.choice(APPS)
        selector = Selector((Requirement("app", "In", (app,)),))
        self._see(Budget(app, "default", f"budget-{app}", selector, allowed=self._random.randrange(3)))
