"""Topology as a user sees it, through `berth simulate` and `berth why`."""

import json
from functools import partial

import pytest

from berth.model import keys
from berth.policy.topology import GROUP, PREFERRED, REQUIRED, SLICE_LEVEL, SLICE_SIZE, UNCONSTRAINED
from tests.scheduler.stories import bind_times, binds, config, evicted, member, of_type, reports
from tests.support import groups, scaling
from tests.support.manifests import event, node, pod
from tests.support.offline import berth, simulate

LEVELS = {"levels": ["block", "rack"]}
RACK = {REQUIRED: "rack"}
RANK = "batch.kubernetes.io/job-completion-index"


def racks(**sizes):
    """`a1=2` is the nodes a1-0 and a1-1, in rack 1 of block a. Each takes one of these tests' pods."""
    return [host(f"{rack}-{index}") for rack, size in sizes.items() for index in range(size)]


def host(name):
    return node(name, cpu="2", labels={"block": name[0], "rack": name[1]})


def asking(manifest, annotations, rank=None):
    manifest["metadata"]["annotations"] |= annotations
    manifest["metadata"]["labels"] |= {} if rank is None else {RANK: str(rank)}
    return manifest


def of_task_group(index, size, annotations, **fields):
    return [asking(member(f"w{index}", size, timeout=600, **fields), annotations, index)]


def of_group(dialect, index, size, annotations, **fields):
    objects = [] if index else groups.declared(dialect, "w", size)
    return [
        *objects,
        asking(pod(f"w{index}", "2", **groups.joining(dialect, "w", size), **fields), annotations, index),
    ]


DIALECTS = pytest.mark.parametrize(
    "dialect", [of_task_group, *(pytest.param(partial(of_group, each), id=each) for each in groups.DIALECTS)]
)


def gang(dialect, size, annotations, **fields):
    return [each for index in reversed(range(size)) for each in dialect(index, size, annotations, **fields)]


def run(tmp_path, *documents, until=300):
    return simulate(tmp_path, config(topology=LEVELS), *documents, options=("--until", str(until)))


def racks_of(commands):
    return [name[:2] for uid, name in sorted(binds(commands).items()) if uid.startswith("w")]


@DIALECTS
def test_a_gang_takes_the_tightest_rack_in_order_of_rank(tmp_path, dialect):
    commands = run(tmp_path, *racks(a1=2, a2=4, b1=3), *gang(dialect, 3, RACK))
    assert binds(commands) == {"w0": "b1-0", "w1": "b1-1", "w2": "b1-2"}


@DIALECTS
def test_racks_of_one_name_in_two_blocks_are_two_racks(tmp_path, dialect):
    commands = run(tmp_path, *racks(a1=2, b1=1), *gang(dialect, 3, RACK))
    assert not binds(commands)
    assert reports(commands)["w0"]["message"] == (
        "topology: no rack has room for 3 pods. "
        "The nearest, block=a, rack=1, has room for 2, and lacks 2 cpu."
    )


@DIALECTS
def test_a_gang_waits_until_one_rack_holds_it(tmp_path, dialect):
    first, second = (pod(name, "2", node=f"{name}-0", priority=9) for name in ("a1", "a2"))
    story = [*racks(a1=3, a2=3), first, second, *gang(dialect, 3, RACK), event(20, "DELETED", second)]
    commands = run(tmp_path, *story)
    assert (racks_of(commands), set(bind_times(commands).values())) == (["a2"] * 3, {20})
    early = {c["node"][:2] for c in of_type(commands, "Bind") if c["at"] < 20}
    assert early == ({"a1"} if dialect is of_task_group else set())


@DIALECTS
def test_a_gang_preempts_in_the_rack_where_that_costs_least(tmp_path, dialect):
    residents = [pod(f"r{n}", "2", node=n, priority=p) for n, p in {"a1-0": 5, "a2-0": 1, "a2-1": 2}.items()]
    residents += [pod("top", "2", node="a2-2", priority=99), pod("spared", "2", node="a2-3", priority=3)]
    commands = run(tmp_path, *racks(a1=2, a2=4, b1=1), *residents, *gang(dialect, 2, RACK, priority=10))
    assert (evicted(commands), racks_of(commands)) == (["ra2-0", "ra2-1"], ["a2"] * 2)


@DIALECTS
def test_a_preferred_level_takes_the_block_with_the_fewest_racks(tmp_path, dialect):
    commands = run(tmp_path, *racks(a1=2, a2=1, a3=1, b1=3, b2=3), *gang(dialect, 4, {PREFERRED: "rack"}))
    assert racks_of(commands) == ["b1", "b1", "b1", "b2"]


@DIALECTS
def test_each_slice_has_one_rack(tmp_path, dialect):
    asks = {REQUIRED: "block", SLICE_LEVEL: "rack", SLICE_SIZE: "2"}
    commands = run(tmp_path, *racks(a1=3, a2=1, b1=3, b2=3), *gang(dialect, 4, asks))
    assert racks_of(commands) == ["b1", "b1", "b2", "b2"]


@DIALECTS
def test_slices_preempt_until_each_has_a_rack(tmp_path, dialect):
    residents = [pod("low", "2", node="a2-0"), pod("needless", "2", node="a1-0")]
    asks = {SLICE_LEVEL: "rack", SLICE_SIZE: "2"}
    commands = run(tmp_path, *racks(a1=3, a2=2, a3=1), *residents, *gang(dialect, 4, asks, priority=5))
    assert evicted(commands) == ["low"]
    assert racks_of(commands) == ["a1", "a1", "a2", "a2"]


def test_many_slices_take_only_the_victims_that_complete_them(tmp_path):
    sizes = {f"{block}{rack}": 12 for block in "abcde" for rack in range(8)}
    residents = [pod(f"r{rack}-{n}", "2", node=f"{rack}-{n}") for rack in sizes for n in range(5)]
    asks = {SLICE_LEVEL: "rack", SLICE_SIZE: "8"}
    members = gang(partial(of_group, "berth"), 240, asks, priority=5)
    commands = run(tmp_path, *racks(**sizes), *residents, *members)
    assert (len(binds(commands)), len(evicted(commands))) == (240, 30)


@DIALECTS
def test_an_unconstrained_gang_fills_the_fullest_nodes_and_needs_no_levels(tmp_path, dialect):
    nodes = [node("roomy", cpu="16"), node("small", cpu="2"), node("middling", cpu="4")]
    commands = simulate(tmp_path, *nodes, *gang(dialect, 3, {UNCONSTRAINED: "true"}))
    assert sorted(binds(commands).values()) == ["middling", "middling", "small"]


@DIALECTS
def test_a_replacement_or_surplus_member_joins_the_rack_or_waits_for_it(tmp_path, dialect):
    late = [event(10, "ADDED", dialect(2, 2, RACK)[-1]), event(20, "ADDED", host("a1-2"))]
    late += [event(30, "DELETED", dialect(1, 2, RACK)[-1]), event(90, "ADDED", dialect(3, 2, RACK)[-1])]
    commands = run(tmp_path, *racks(a1=2, a2=5), *gang(dialect, 2, RACK), *late)
    assert (racks_of(commands), bind_times(commands)["w2"]) == (["a1"] * 4, 20)
    assert "1 pod must join the others in their rack, block=a, rack=1" in reports(commands)["w2"]["message"]


@DIALECTS
@pytest.mark.parametrize(
    ("asks", "words"),
    [
        ({REQUIRED: "row"}, "no topology has the level 'row': the levels are block, rack"),
        ({PREFERRED: ""}, "is empty"),
        ({**RACK, PREFERRED: "block"}, "exclude each other"),
        ({UNCONSTRAINED: "yes please"}, "neither true nor false"),
        ({**RACK, SLICE_SIZE: "2"}, "must be set together"),
        ({SLICE_LEVEL: "rack", SLICE_SIZE: "0"}, "not a positive whole number"),
        ({**RACK, SLICE_LEVEL: "block", SLICE_SIZE: "2"}, "wider than the level rack"),
        ({GROUP: "g"}, "needs"),
        ({f"{SLICE_LEVEL}-constraints": "[]"}, "does not enforce"),
    ],
)
def test_a_request_that_cannot_be_honoured_keeps_its_pods_pending(tmp_path, dialect, asks, words):
    lone = pod("lone", annotations=asks)
    commands = run(tmp_path, *racks(a1=4), *gang(dialect, 2, asks), lone, pod("plain"), until=5000)
    assert ([c["uid"] for c in of_type(commands, "Bind")], of_type(commands, "FailPod")) == (["plain"], [])
    assert all(words in reports(commands)[uid]["message"] for uid in ("w0", "w1", "lone"))


@DIALECTS
def test_a_topology_that_comes_late_wakes_those_that_wait_for_it(tmp_path, dialect):
    levels = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]}
    topology = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Topology", "metadata": {"name": "dc"}}
    story = [
        node("bare"),
        *racks(a1=1, a2=2),
        *gang(dialect, 2, RACK),
        pod("p", annotations=RACK),
        event(7, "ADDED", topology | {"spec": levels}),
    ]
    commands = simulate(tmp_path, *story)
    assert binds(commands) == {"p": "a1-0", "w0": "a2-0", "w1": "a2-1"}
    assert set(bind_times(commands).values()) == {7}


@DIALECTS
@pytest.mark.parametrize("resident", ["1m", "2"])
def test_why_names_the_nearest_rack_whether_or_not_one_pod_would_fit(tmp_path, dialect, resident):
    residents = [pod(name, resident, node=name, priority=9) for name in ("a1-0", "a1-1")]
    story = [config(topology=LEVELS), *racks(a1=2, b1=int(resident == "1m")), *residents]
    simulate(tmp_path, *story, *gang(dialect, 2, RACK), options=("--until", "20", "--log", tmp_path / "log"))
    told = " ".join(berth("why", "w0", "--log", tmp_path / "log").stdout.split())
    assert "What would help" not in told
    assert "The nearest, block=a, rack=1, has room for 0, and lacks" in told.partition("History")[0]


def of_job(name, job):
    manifest = pod(name, "2", annotations=RACK, owner=job)
    manifest["metadata"]["ownerReferences"][0]["kind"] = "Job"
    return manifest


def test_the_pods_of_a_job_that_is_no_gang_share_a_rack_that_holds_them(tmp_path):
    story = [*(of_job(f"w{n}", "one") for n in range(3)), *(of_job(f"x{n}", "two") for n in range(3))]
    commands = run(tmp_path, *racks(a1=1, a2=2, a3=3), *story)
    assert sorted((uid[0], name[:2]) for uid, name in binds(commands).items()) == [
        *[("w", "a3")] * 3,
        *[("x", "a2")] * 2,
    ]


def two_roles(annotations):
    """The task groups carry the request, and the members do not."""
    task_groups = [
        {"name": role, "minMember": size, "minResource": {"cpu": "2"}, "annotations": annotations}
        for role, size in (("lead", 1), ("w", 2))
    ]
    pods = [member(f"w{index}", 0, groups=json.dumps(task_groups)) for index in range(3)]
    return [asking(pods[0], {keys.TASK_GROUP_NAME: "lead"}), *pods[1:]]


@pytest.mark.parametrize(
    ("sizes", "asks", "expected"),
    [
        ({"a1": 1, "a2": 2, "a3": 3}, RACK, ["a3"] * 3),
        ({"a1": 1, "a2": 2}, RACK, ["a1", "a2", "a2"]),
        ({"a1": 1, "a2": 2}, {**RACK, GROUP: "g"}, []),
    ],
)
def test_roles_share_a_rack_if_they_can_and_must_if_they_name_one_group(tmp_path, sizes, asks, expected):
    assert racks_of(run(tmp_path, *racks(**sizes), *two_roles(asks), until=50)) == expected


def test_members_that_come_one_by_one_take_their_placeholders_in_order_of_rank(tmp_path):
    asks = {SLICE_LEVEL: "rack", SLICE_SIZE: "2"}
    story = [
        event(at, "ADDED", of_task_group(rank, 6, asks)[0]) for at, rank in enumerate((4, 0, 2, 5, 3, 1))
    ]
    assert racks_of(run(tmp_path, *racks(a1=4, a2=2), *story)) == ["a1"] * 4 + ["a2"] * 2


def test_members_whose_placeholders_knew_nothing_of_racks_still_share_one(tmp_path):
    lead, *workers = two_roles({})
    late = [event(5, "ADDED", asking(each, RACK)) for each in workers]
    commands = run(
        tmp_path, host("a1-0"), host("a2-0"), host("a3-0"), lead, *late, event(9, "ADDED", host("a4-0"))
    )
    assert len(set(racks_of(commands)[1:])) <= 1
    assert "topology:" in reports(commands)["w2"]["message"]


def native(size, key, **spec):
    return groups.declared("native", "w", size, schedulingConstraints={"topology": [{"key": key}]}, **spec)


def native_pods(count, annotations=None):
    return [pod(f"w{n}", "2", **groups.joining("native", "w", annotations=annotations)) for n in range(count)]


def test_the_native_constraint_holds_for_surplus_members_too(tmp_path):
    commands = run(tmp_path, *racks(a1=2, a2=3, b1=1), *native(2, "rack"), *native_pods(4))
    assert racks_of(commands) == ["a2"] * 3


def test_the_native_constraint_may_name_any_label_and_needs_no_gang(tmp_path):
    story = [*racks(a1=1, a2=1, b1=1), *native(0, "rack", schedulingPolicy={"basic": {}}), *native_pods(3)]
    assert sorted(racks_of(simulate(tmp_path, *story))) == ["a1", "b1"]


def test_annotations_apply_inside_the_native_constraints_domain(tmp_path):
    story = [*racks(a1=2, a2=1, b1=3, b2=1, c1=1), *native(3, "block"), *native_pods(3, RACK)]
    assert racks_of(run(tmp_path, *story)) == ["b1"] * 3


def test_a_node_is_bought_for_a_native_group_only_in_its_rack(tmp_path):
    settings = scaling.config(pool("b1", 1), pool("a1", 1), topology=LEVELS)
    story = [settings, *racks(a1=2, b2=1), *native(2, "rack"), *native_pods(3)]
    commands = simulate(tmp_path, *story, options=("--until", "400"))
    assert ([each[1:] for each in scaling.sizes(commands)], racks_of(commands)) == ([("a1", 1)], ["a1"] * 3)


def pool(rack, most):
    return scaling.group(rack, max=most, cpu="2", labels={"block": rack[0], "rack": rack[1]})


@DIALECTS
@pytest.mark.parametrize(
    ("pools", "bought"),
    [
        ([pool("b1", 2), pool("b2", 3)], [("b2", 3)]),
        ([pool("a1", 3), pool("b2", 3)], [("a1", 1)]),
        ([pool("b1", 2), pool("b2", 2)], []),
        ([scaling.group(cpu="2")], []),
    ],
)
def test_nodes_are_bought_only_in_a_rack_that_then_holds_the_gang(tmp_path, dialect, pools, bought):
    story = [scaling.config(*pools, topology=LEVELS), *racks(a1=2, a2=1), *gang(dialect, 3, RACK)]
    commands = simulate(tmp_path, *story, options=("--until", "400"))
    assert [each[1:] for each in scaling.sizes(commands)] == bought
    assert len(binds(commands)) == (3 if bought else 0)
