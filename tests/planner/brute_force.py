"""Small random clusters with one job, and every plan for it, found by trying everything.

It shares no code with the planner: fitting comes from tests/placement/reference.py, and the rest is here.
"""

from collections import Counter
from itertools import combinations

from berth.config.settings import Config
from berth.model import keys
from berth.model.applications import Application
from berth.model.base import Map
from berth.model.events import seen_event
from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL, Node
from berth.model.pods import ClaimUse, HostPort, Pod, PodSpec, PodTerm, SpreadConstraint
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.storage import Claim, StorageClass, Volume
from berth.planner.jobs import Job, Means, pod_sets
from berth.scheduler.decider import Scheduler
from tests.placement import reference

PRIORITY = 5
RESOURCES = ("cpu", "memory", "example.com/gpu")


def selecting(app):
    return Selector((Requirement("app", "In", (app,)),))


class Problem:
    def __init__(self, random):
        self.random = random
        names = [f"n{index}" for index in range(random.randint(2, 4))]
        self.nodes = {name: self._node(name) for name in names}
        # A free local volume serves any claim. A bound claim ties its pod to one node.
        self.free_volumes = Counter(random.choice(names) for _ in range(random.choice((0, 2, 3))))
        self.tied = {}
        self.residents = []
        for index in range(random.randint(0, 6)):
            pod = self._resident(f"old{index}", node := random.choice(names))
            if reference.has_room(pod, self.nodes[node], [p for p in self.residents if p.node == node]):
                self.residents.append(pod)
        self.pods = [pod for role in range(random.randint(1, 3)) for pod in self._role(role)][:5]
        self.most = random.choice((None, None, self._cpu(self.pods) + random.randint(0, 3)))

    def _node(self, name):
        sizes = {resource: self.random.randint(2, 8) for resource in RESOURCES}
        labels = {HOSTNAME_LABEL: name, ZONE_LABEL: self.random.choice("ab")}
        return Node(name, name, Map(sizes | {"pods": 10}), Map(labels))

    def _requests(self):
        return Map({"cpu": self.random.randint(1, 3)} | {r: self.random.randint(0, 3) for r in RESOURCES[1:]})

    def _term(self, apps):
        key = self.random.choice((HOSTNAME_LABEL, ZONE_LABEL))
        return (PodTerm(key, selecting(self.random.choice(apps))),)

    def _resident(self, name, node):
        random = self.random
        labels = {
            "app": random.choice("xy"),
            keys.APP_ID: name,
            keys.QUEUE: random.choice(("root.own", "root.other")),
        }
        repels = self._term("ab") if random.random() < 0.15 else ()
        spec = PodSpec(self._requests(), priority=random.choice((0, 1, 2, 9)), anti_affinity=repels)
        return Pod(name, name, node=node, labels=Map(labels), spec=spec)

    def _role(self, role):
        random, app = self.random, self.random.choice("ab")
        rules = {
            "affinity": self._term("abx"),
            "anti_affinity": self._term("abxy"),
            "spread": (SpreadConstraint(ZONE_LABEL, selector=selecting(app)),),
            "host_ports": (HostPort(80),),
        }
        rules = {name: rule for name, rule in rules.items() if random.random() < 0.15}
        requests, storage = (
            self._requests(),
            random.choice(("", "", "", "free" * bool(self.free_volumes), "tied")),
        )
        for index in range(random.randint(1, 3)):
            name = f"p{role}-{index}"
            if storage == "tied" and not index:
                self.tied[name] = random.choice(list(self.nodes))
            claims = (ClaimUse(name),) if storage == "free" or name in self.tied else ()
            spec = PodSpec(requests, priority=PRIORITY, claims=claims, **rules)
            yield Pod(name, name, labels=Map({"app": app, "rank": name}), spec=spec)

    @staticmethod
    def _cpu(pods):
        return sum(pod.spec.requests["cpu"] for pod in pods)

    def _storage(self):
        def on(node):
            return (NodeTerm((Requirement(HOSTNAME_LABEL, "In", (node,)),)),)

        yield StorageClass("local", "local", wait_for_consumer=True)
        for index, node in enumerate(self.free_volumes.elements()):
            yield Volume(f"free{index}", f"free{index}", storage_class="local", node_affinity=on(node))
        for name in (pod.name for pod in self.pods if pod.spec.claims):
            if name in self.tied:
                yield Volume(
                    name, name, node_affinity=on(self.tied[name]), claim=f"default/{name}", available=False
                )
                yield Claim(name, "default", name, volume=name, bound=True)
            else:
                yield Claim(name, "default", name, storage_class="local")

    def plan(self):
        """What the planner answers."""
        own = {"name": "own"} | (
            {} if self.most is None else {"resources": {"max": {"vcore": f"{self.most}m"}}}
        )
        root = {"name": "root", "submitacl": "*", "queues": [own, {"name": "other"}]}
        partition = {"name": "default", "placementrules": [{"name": "provided"}], "queues": [root]}
        scheduler = Scheduler(Config(queues={"partitions": [partition]}))
        for item in (*self.nodes.values(), *self._storage(), *self.residents):
            scheduler.apply(seen_event(item))
        for pod in self.residents:
            scheduler.apply(Application(key=pod.name, namespace="default", queue=pod.labels[keys.QUEUE]))
        queue = scheduler.ledger.join(Application(key="job", namespace="default", queue="root.own"))
        fitter, before = scheduler.world.fit, dict(scheduler.world.cluster.occupants)
        job = Job("job", tuple(pod_sets(self.pods, fitter)), PRIORITY, queue=queue, gang="job")
        answer = scheduler._planner.plan(job, Means(0, fitter))
        assert scheduler.world.cluster.occupants == before
        return answer

    def admits(self, pod, node, placed):
        if self.tied.get(pod.name, node) != node:
            return False
        using = sum(p.node == node and bool(p.spec.claims) and p.name not in self.tied for p in placed)
        if pod.spec.claims and pod.name not in self.tied and using >= self.free_volumes[node]:
            return False
        return reference.fits(pod, self.nodes[node], self.nodes, placed, {})

    def within_quota(self, staying):
        own = [pod for pod in staying if pod.labels[keys.QUEUE] == "root.own"]
        return self.most is None or self._cpu(own) + self._cpu(self.pods) <= self.most

    def fits_without(self, victims):
        """Whether the pods can all be placed, in any order."""
        staying = [pod for pod in self.residents if pod.uid not in victims]
        seen = set()

        def extend(placed):
            if len(placed) == len(self.pods):
                return True
            if placed in seen:
                return False
            seen.add(placed)
            present, done = [*staying, *placed], {pod.uid for pod in placed}
            return any(
                self.admits(pod, node, present) and extend(placed | {on(pod, node)})
                for pod in self.pods
                if pod.uid not in done
                for node in self.nodes
            )

        return self.within_quota(staying) and extend(frozenset())

    def has_a_plan(self):
        lower = [pod.uid for pod in self.residents if pod.spec.priority < PRIORITY]
        sets = (victims for size in range(len(lower), -1, -1) for victims in combinations(lower, size))
        return any(map(self.fits_without, sets))


def on(pod, node):
    return Pod(pod.uid, pod.name, node=node, labels=pod.labels, spec=pod.spec)
