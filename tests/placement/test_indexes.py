"""Each index against the plain scan that it stands for, while what it indexes keeps changing."""

from random import Random

import pytest

from berth.model.base import Map
from berth.model.nodes import Node, Taint, Toleration
from berth.model.pods import ClaimUse, Pod, PodSpec, PodTerm
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.storage import (
    AttachLimits,
    Attachment,
    Claim,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
)
from berth.placement.cluster import Cluster
from berth.placement.fit import Fitter
from berth.placement.hosts import TERMINATING, Occupant
from berth.placement.queries import sum_of, term_query
from berth.placement.reach import Pools
from berth.placement.verdicts import reason_by_node
from tests.placement import reference

KEYS, VALUES, NAMES = "abc", "123", "uvwxy"
seeds = pytest.mark.parametrize("seed", range(3))


def labels(random):
    return Map({key: random.choice(VALUES) for key in KEYS if random.random() < 0.7})


def requirements(random):
    def one():
        operator = random.choice(("In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt"))
        count = {"In": 2, "NotIn": random.choice((1, 2)), "Gt": 1}.get(operator, 0)
        return Requirement(random.choice(KEYS), operator, tuple(random.sample(VALUES, count)))

    return tuple(one() for _ in range(random.randint(0, 3)))


def node_selector(random):
    named = Requirement("metadata.name", random.choice(("In", "NotIn")), (random.choice(NAMES),))
    terms = (NodeTerm(requirements(random), (named,) * (random.random() < 0.2)) for _ in range(2))
    return random.choice((None, *[tuple(terms)] * 5))


def change_a_node(random, cluster, **fields):
    name = random.choice(NAMES)
    node = Node(name, name, Map({"pods": 99}), labels(random), **fields)
    cluster.set_node(name, node if random.random() < 0.85 else None)
    return {name: host.node for name, host in cluster.nodes.hosts.items() if host.node}


@seeds
def test_pods_with_several_terms_of_every_operator_fit_where_the_reference_says(seed):
    random, cluster, verdicts = Random(seed), Cluster(), set()
    fitter = Fitter(cluster)

    def terms(most):
        return tuple(
            PodTerm(
                random.choice((*KEYS, "absent")),
                Selector(requirements(random)),
                tuple(random.sample("st", random.randint(0, 1))),
                random.choice((None, Selector(requirements(random)))),
            )
            for _ in range(random.randint(0, most))
        )

    def pod(uid, node=""):
        spec = PodSpec(affinity=terms(random.choice((0, 0, 2))), anti_affinity=terms(3))
        return Pod(uid, uid, random.choice("st"), node=node, labels=labels(random), spec=spec)

    probes = [pod(f"probe{index}") for index in range(4)]
    for _ in range(40):
        nodes = change_a_node(random, cluster)
        cluster.set_namespace(random.choice("st"), Map({**labels(random), "z": ""}))
        occupant = pod(random.choice("123456"), random.choice(NAMES))
        cluster.place(occupant, occupant.node)
        placed = [each.pod for each in cluster.occupants.values()]
        for probe in probes:
            expected = [
                n
                for n in sorted(nodes)
                if reference.fits(probe, nodes[n], nodes, placed, cluster.census.namespaces)
            ]
            assert cluster.nodes.names(fitter(probe).feasible()) == expected
            verdicts.add(bool(expected))
    assert verdicts == {True, False}


@seeds
def test_a_node_is_refused_for_the_first_taint_that_no_toleration_covers(seed):
    random, cluster = Random(seed), Cluster()
    fitter, effects = Fitter(cluster), ("NoSchedule", "NoExecute", "PreferNoSchedule")
    for _ in range(60):
        taints = [Taint(*map(random.choice, (KEYS, ("", "1"), effects))) for _ in range(random.randint(0, 3))]
        nodes = change_a_node(random, cluster, taints=tuple(taints))
        fields = (("", *KEYS), ("Equal", "", "Exists", "Lt"), ("", "1"), ("", *effects))
        tolerations = tuple(Toleration(*map(random.choice, fields)) for _ in range(3))
        expected = {
            name: f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
            for name, node in nodes.items()
            for taint in reversed(node.taints)
            if taint.effect in effects[:2] and not any(each.tolerates(taint) for each in tolerations)
        }
        fit = fitter(Pod("p", "p", spec=PodSpec(tolerations=tolerations)))
        assert reason_by_node(fit, cluster.nodes) == expected
        assert cluster.nodes.names(fit.feasible()) == sorted(nodes.keys() - expected.keys())


@seeds
def test_pools_reach_the_nodes_that_their_selectors_match(seed):
    random, cluster, members = Random(seed), Cluster(), []
    pools, nodes = Pools(cluster.nodes), cluster.nodes
    for _ in range(80):
        for _ in range(random.choice((0, 1, 1, 40))):
            change_a_node(random, cluster)
        if len(members) > 8:
            pools.leave(members.pop(random.randrange(8)))
        members.append(node_selector(random))
        pools.join(members[-1])
        matched = ((pools.numbers[each], nodes.matching(each)) for each in set(members))
        expected = [(pool, row) for pool, mask in matched for row in range(nodes.capacity) if mask[row]]
        assert sorted(zip(*pools.pairs(), strict=True)) == sorted(expected)


@seeds
def test_storage_that_has_followed_every_change_judges_as_storage_read_afresh(seed):
    random, cluster, objects, reasons = Random(seed), Cluster(), {}, set()
    fitter = Fitter(cluster)

    def storage_object():
        name, node, of = random.choice(NAMES), random.choice(NAMES), random.choice(("csi", "csi", "local"))
        size, taken = random.randint(1, 3), random.choice(("", "", "", *NAMES[:2]))
        selector = random.choice((None, None, Selector(requirements(random))))
        return random.choice(
            (
                Volume(
                    name, name, labels(random), of, size, node_affinity=node_selector(random), driver="csi"
                ),
                Claim(
                    name, "default", name, taken, bool(taken), storage_class=of, size=size, selector=selector
                ),
                StorageCapacity(name, "default", name, "csi", Selector(requirements(random)), size),
                AttachLimits(name, name, Map({"csi": size})),
                Attachment(name, name, node, "csi", random.choice(NAMES)),
            )
        )

    def put(item):
        objects[type(item), item.name] = item
        cluster.set_storage(item, True)

    fixed = [StorageClass("csi", "csi", "csi", True), StorageClass("local", "local", "", True)]
    for item in (*fixed, StorageDriver("csi", "csi", True)):
        put(item)
    for step in range(120):
        if step < 8 or random.random() < 0.2:
            nodes = change_a_node(random, cluster)
        put(item := storage_object())
        if random.random() < 0.05:
            cluster.set_storage(objects.pop((type(item), item.name)), False)
        uid, fresh = random.choice("1234"), Cluster()
        cluster.remove(uid)
        for name, node in nodes.items():
            fresh.set_node(name, node)
        for item in objects.values():
            fresh.set_storage(item, True)
        for other, occupant in cluster.occupants.items():
            fresh.set_occupant(other, occupant)
        pod = Pod(uid, uid, spec=PodSpec(claims=tuple(map(ClaimUse, random.sample(NAMES, 2)))))
        warm, cold = fitter(pod), Fitter(fresh)(pod)
        found = reason_by_node(warm, cluster.nodes)
        assert found == reason_by_node(cold, fresh.nodes)
        reasons.update(found.values())
        if (best := warm.best()) is not None:
            assert warm.assignment(best) == cold.assignment(best)
            cluster.assume(pod, warm.assignment(best))
    assert "node(s) exceed max volume count" in reasons


@seeds
def test_a_sum_counts_each_occupant_by_the_weights_of_the_terms_that_it_matches(seed):
    random, cluster = Random(seed), Cluster()
    census, names = cluster.census, [f"n{index}" for index in range(12)]

    def term():
        selector, among = (
            Selector(requirements(random)),
            random.choice((None, Selector(requirements(random)))),
        )
        unused = Requirement("a", "In", ("1", f"unused{random.randrange(3)}"))
        selector = random.choice((selector, Selector((unused,))))
        return PodTerm("", selector, tuple(random.sample("stu", random.randint(0, 2))), among)

    def meant(term, pod):
        named = pod.namespace in (term.namespaces or ("s",) * (term.namespace_selector is None))
        chosen = term.namespace_selector and term.namespace_selector.matches(census.namespaces[pod.namespace])
        return bool(named or chosen) and term.selector.matches(pod.labels)

    def shuffle(namespaces, pods):
        for name in random.sample("stu", namespaces):
            cluster.set_namespace(name, Map({**labels(random), "z": ""}))
        for _ in range(pods):
            uid, spec = str(random.randrange(150)), PodSpec(priority=random.randrange(3))
            pod = Pod(uid, uid, random.choice("stu"), labels=labels(random), spec=spec)
            cluster.set_occupant(uid, Occupant(pod, random.choice(names), Map(), random.randrange(3)))

    shuffle(3, 200)
    for _ in range(15):
        weighted = [(term(), random.choice((1, 1, 7, 100, -7))) for _ in range(random.randint(1, 6))]
        subject = sum_of((term_query("s", each), weight) for each, weight in weighted)
        # It is built at the first look, and kept up for the second.
        for _ in range(2):
            expected = [0] * cluster.nodes.capacity
            for each in cluster.occupants.values():
                weight = sum(weight for one, weight in weighted if meant(one, each.pod))
                expected[cluster.nodes.hosts[each.node].row] += weight * each.is_placed
            assert census.tally(subject).placed().tolist() == expected
            shuffle(1, 10)
        one, pods = term(), [each.pod for each in cluster.occupants.values()]
        below = any(meant(one, pod) and pod.spec.priority < 1 for pod in pods)
        assert census.any_below(1, [term_query("s", one)], []) == below


def test_terminating_pods_count_in_a_preference_although_their_weights_cancel():
    cluster, terms = Cluster(), []
    for name, weight in (("a", -10), ("b", 10)):
        cluster.set_node(name, Node(name, name, Map({"pods": 9}), Map({"host": name})))
        pod = Pod(name, name, labels=Map({"app": name}))
        cluster.set_occupant(name, Occupant(pod, name, Map(), TERMINATING))
        terms.append(PodTerm("host", Selector((Requirement("app", "In", (name,)),)), weight=weight))
    assert Fitter(cluster)(Pod("p", "p", spec=PodSpec(preferred_pods=tuple(terms)))).best() == "b"


def test_a_comparison_selects_the_nodes_whose_labels_it_accepts():
    cluster = Cluster()
    values = ("0", "-3", "+7", "007", "1.5", "x", "", str(2**63 - 1), str(-(2**63)), str(2**63))
    tests = [Requirement("n", operator, (value,)) for operator in ("Gt", "Lt") for value in values]
    tests += [Requirement("n", "Gt"), Requirement("n", "Lt", ("8", "9")), Requirement("n", "Near", ("1",))]
    tests += [Requirement("n", "NotIn"), Requirement("n", "Exists", ("0",))]
    for at, value in enumerate((None, *values, None)):
        name = f"n{at % 7}"
        cluster.set_node(name, Node(name, name, labels=Map({} if value is None else {"n": value})))
        nodes = sorted((name, host.node.labels.get("n")) for name, host in cluster.nodes.hosts.items())
        for test in tests:
            expected = [name for name, label in nodes if test.accepts(label)]
            assert cluster.nodes.names(cluster.nodes.satisfying([test])) == expected, test
