"""Random nodes and pods, drawn from so few values that their rules keep running into each other."""

from random import Random
from typing import Any

from berth.model.base import Map
from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL, Node, Taint
from berth.model.pods import HostPort, PodSpec, PodTerm, PreferredNodeTerm, SpreadConstraint, Toleration
from berth.model.selectors import NodeTerm, Requirement, Selector

GPU = "example.com/gpu"
NAMESPACES = ("default", "team")
APPS = ("web", "db", "cache")
_ZONES = ("a", "b", "c")
_TAINT = "dedicated"


def random_node(random: Random, name: str, uid: str = "") -> Node:
    labels = {HOSTNAME_LABEL: name, "rank": str(random.randrange(4))}
    if random.random() < 0.9:
        labels[ZONE_LABEL] = random.choice(_ZONES)
    room = {
        "cpu": random.choice((2, 4, 4, 8)) * 1000,
        "memory": 8 << 30,
        "pods": random.choice((4, 110, 110)),
    }
    if random.random() < 0.3:
        room[GPU] = 2
    effect = random.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))
    return Node(
        name,
        uid or name,
        Map(room),
        Map(labels),
        taints=(Taint(_TAINT, random.choice(APPS), effect),) if random.random() < 0.15 else (),
        unschedulable=random.random() < 0.05,
    )


def random_labels(random: Random) -> Map[str]:
    return Map({"app": random.choice(APPS)} if random.random() < 0.85 else {})


def random_spec(random: Random, rules: float = 0.12) -> PodSpec:
    """Each kind of rule is present with the chance `rules`."""
    requests = {
        "cpu": random.choice((0, 500, 1000, 1000, 2000, 3000)),
        "memory": random.choice((0, 1, 1, 4)) << 30,
    }
    if random.random() < 0.15:
        requests[GPU] = random.choice((1, 2))
    options: dict[str, Any] = {
        "node_selector": Map({ZONE_LABEL: random.choice(_ZONES)}),
        "node_affinity": tuple(_node_term(random) for _ in range(random.randint(1, 2))),
        "preferred_nodes": (PreferredNodeTerm(random.randint(1, 100), _node_term(random)),),
        "tolerations": (random.choice((Toleration(operator="Exists"), Toleration(_TAINT, value="db"))),),
        "affinity": tuple(_pod_term(random) for _ in range(random.choice((1, 1, 2)))),
        "anti_affinity": (_pod_term(random),),
        "preferred_pods": (_pod_term(random, random.choice((-50, 10, 100))),),
        "spread": tuple(
            _spread(random, key) for key in random.sample((ZONE_LABEL, HOSTNAME_LABEL), random.randint(1, 2))
        ),
        "host_ports": (
            HostPort(80, random.choice(("TCP", "UDP")), random.choice(("0.0.0.0", "::1", "::2"))),
        ),
    }
    return PodSpec(
        Map(requests),
        priority=random.choice((0, 0, 0, 10, 100)),
        may_preempt=random.random() < 0.9,
        grace_seconds=random.choice((0, 5, 30)),
        **{field: value for field, value in options.items() if random.random() < rules},
    )


def _node_term(random: Random) -> NodeTerm:
    if random.random() < 0.15:
        return NodeTerm(fields=(Requirement("metadata.name", random.choice(("In", "NotIn")), ("n1",)),))
    tests = (
        Requirement(ZONE_LABEL, random.choice(("In", "NotIn")), tuple(random.sample(_ZONES, 2))),
        Requirement(ZONE_LABEL, random.choice(("Exists", "DoesNotExist"))),
        Requirement("rank", random.choice(("Gt", "Lt")), (str(random.randrange(4)),)),
    )
    return NodeTerm(tuple(random.sample(tests, random.choice((1, 1, 2)))))


def _selector(random: Random) -> Selector | None:
    one = Selector((Requirement("app", "In", (random.choice(APPS),)),))
    others = Selector((Requirement("app", "NotIn", (random.choice(APPS),)),))
    two = Selector((Requirement("app", "In", tuple(random.sample(APPS, 2))),))
    return random.choice((one, one, one, one, two, others, Selector(), None))


def _pod_term(random: Random, weight: int = 0) -> PodTerm:
    shared = Selector((Requirement("shared", "Exists"),))
    return PodTerm(
        random.choice((HOSTNAME_LABEL, ZONE_LABEL)),
        _selector(random),
        random.choice(((), (), NAMESPACES[1:])),
        random.choice((None, None, Selector(), shared)),
        weight,
    )


def _spread(random: Random, key: str) -> SpreadConstraint:
    return SpreadConstraint(
        key,
        max_skew=random.choice((1, 1, 2)),
        hard=random.random() < 0.75,
        selector=_selector(random),
        min_domains=random.choice((1, 1, 4)),
        honor_node_affinity=random.random() < 0.7,
        honor_node_taints=random.random() < 0.3,
    )
