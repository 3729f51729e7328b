"""Gangs that PodGroups and berth/gang declare, through `berth simulate`."""

import json

import pytest

from berth.model import keys
from tests.scheduler.stories import bind_times, config, evicted, of_type, queues, reports
from tests.support.groups import DIALECTS, NATIVE, VOLCANO, declared, joining, pod_group
from tests.support.manifests import event, node, pod, write_documents
from tests.support.offline import berth, simulate
from tests.support.places import REPOSITORY

SKIPPED = "SchedulingSkipped"


def nodes(count, cpu="4"):
    return [node(f"n{index}", cpu) for index in range(count)]


def members(dialect, name, size, count=None, cpu="4", annotations=None, **fields):
    marks = joining(dialect, name, size, annotations)
    return [
        pod(f"{name}{index}", cpu, **marks, **fields) for index in range(size if count is None else count)
    ]


def gang(dialect, name, size, count=None, **fields):
    return [*declared(dialect, name, size), *members(dialect, name, size, count, **fields)]


def ended(manifest, phase="Succeeded"):
    return manifest | {"status": {"phase": phase}}


def phases(commands, name):
    seen = [
        c["status"]["phase"]
        for c in of_type(commands, "SetGroupStatus")
        if c["podGroup"] == f"default/{name}"
    ]
    return [phase for index, phase in enumerate(seen) if phase not in seen[index - 1 : index]]


def reasons(commands):
    return {uid: report["reason"] for uid, report in reports(commands).items()}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_minimum_is_bound_in_one_round_however_long_it_waited_and_the_surplus_singly(dialect, tmp_path):
    late = [event(5000, "ADDED", node("n2")), event(6000, "ADDED", node("n3"))]
    commands = simulate(tmp_path, *nodes(2), *gang(dialect, "j", 3, 5), *late)
    assert bind_times(commands) == {"j0": 5000, "j1": 5000, "j2": 5000, "j3": 6000}
    assert len({command["id"].rpartition("-")[0] for command in of_type(commands, "Bind")[:3]}) == 1
    assert not of_type(commands, "CreatePlaceholder") + of_type(commands, "FailPod")
    early = [command for command in commands if not command["at"]]
    assert list(reasons(early).values()) == ["Unschedulable"] * 3 + [SKIPPED] * 2
    assert reasons(commands)["j4"] == "Unschedulable"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_too_few_members_wait_and_buy_nothing_and_a_gated_one_does_not_count(dialect, tmp_path):
    gated = pod("gated", **joining(dialect, "j", 3), schedulingGates=[{"name": "later"}])
    commands = simulate(tmp_path, *nodes(4), *gang(dialect, "j", 3, 2), gated)
    assert not bind_times(commands) and reasons(commands) == {"j0": SKIPPED, "j1": SKIPPED}
    assert "it needs 3" in reports(commands)["j0"]["message"]


@pytest.mark.parametrize(
    ("objects", "marks", "cause"),
    [
        ([], joining("volcano", "j"), "PodGroup.scheduling.volcano.sh default/j does not exist"),
        (
            declared("volcano", "j", 1, networkTopology={"mode": "hard"}),
            joining("volcano", "j"),
            "networkTopology",
        ),
        (
            declared("volcano", "j", 1, subGroupPolicy=[{"name": "a"}]),
            joining("volcano", "j"),
            "subGroupPolicy",
        ),
        (declared("volcano", "j", 1, priorityClassName="x"), joining("volcano", "j"), "PriorityClass x"),
        (declared("coscheduling", "j", -1), joining("coscheduling", "j"), "minMember"),
        (declared("coscheduling", "j", 1, minResources={"cpu": "x"}), joining("coscheduling", "j"), "cpu"),
        (declared("native", "j", 1, schedulingPolicy={}), joining("native", "j"), "either gang or basic"),
        (declared("native", "j", 1, parentRef={"name": "a"}), joining("native", "j"), "spec.parentRef"),
        (declared("workload", "j", 1), {"workloadRef": {"name": "j", "podGroup": "x"}}, "no pod group 'x'"),
        ([], {"annotations": {"pod-group-name": "j"}}, "a gang of KAI"),
        ([], {"annotations": {"gang.scheduling.koordinator.sh/name": "j"}}, "a gang of Koordinator"),
        ([], {"annotations": {keys.GANG: "j"}}, "no member has berth/gang-size"),
        ([], {"annotations": {keys.GANG_SIZE: "2"}}, "without berth/gang"),
        ([], joining("berth", "j", "0"), "not a whole number"),
        ([], joining("berth", "j", 1, {keys.VOLCANO_GROUP: "j"}), "may join only one"),
    ],
)
def test_what_is_not_honoured_keeps_the_pod_pending_with_the_reason(objects, marks, cause, tmp_path):
    commands = simulate(tmp_path, *nodes(1), *objects, pod("p", **marks))
    assert not bind_times(commands) and not of_type(commands, "FailPod")
    assert cause in reports(commands)["p"]["message"]


def test_a_basic_group_is_no_gang_and_each_replica_key_is_one(tmp_path):
    basic = declared("native", "b", 0, schedulingPolicy={"basic": {}})
    assert len(bind_times(simulate(tmp_path, *nodes(2), *basic, *members("native", "b", 3)))) == 2
    replicas = [
        pod(name, workloadRef={"name": "w", "podGroup": "g", "podGroupReplicaKey": name[0]})
        for name in ("a0", "b0", "b1")
    ]
    commands = simulate(tmp_path, *nodes(2), *replicas, event(9, "ADDED", *declared("workload", "w", 2)))
    assert bind_times(commands) == {"b0": 9, "b1": 9}


def test_a_spare_member_stands_in_for_one_that_cannot_be_placed(tmp_path):
    marks = joining("coscheduling", "j")
    pods = [pod("huge", "64", **marks), pod("a", **marks), pod("b", **marks)]
    assert set(bind_times(simulate(tmp_path, *nodes(1), *declared("coscheduling", "j", 2), *pods))) == {
        "a",
        "b",
    }


def test_a_group_that_is_resized_starts_its_new_members_together(tmp_path):
    grown = [event(10, "MODIFIED", *declared("volcano", "j", 4))]
    grown += [event(10, "ADDED", member) for member in members("volcano", "j", 4)[2:]]
    commands = simulate(tmp_path, *nodes(3), *gang("volcano", "j", 2), *grown, event(99, "ADDED", node("n3")))
    assert bind_times(commands) == {"j0": 0, "j1": 0, "j2": 99, "j3": 99} and not evicted(commands)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_retry_does_not_wait_for_members_that_have_succeeded(dialect, tmp_path):
    *first, retry = members(dialect, "j", 3, 4, owner="job")
    ends = [event(10, "MODIFIED", ended(m, "Failed" if m is first[2] else "Succeeded")) for m in first]
    commands = simulate(
        tmp_path, *nodes(3), *declared(dialect, "j", 3), *first, *ends, event(99, "ADDED", retry)
    )
    assert bind_times(commands)["j3"] == 99


def test_the_finished_pods_of_an_earlier_job_do_not_count(tmp_path):
    old = [ended(pod(f"old{index}", **joining("berth", "j", 3), owner="old")) for index in range(3)]
    assert not bind_times(simulate(tmp_path, *nodes(2), *old, *members("berth", "j", 3, owner="new")))


def test_a_lost_members_room_is_kept_for_its_replacement(tmp_path):
    *first, replacement = members("volcano", "j", 2, 3)
    story = [event(10, "DELETED", first[1]), event(20, "ADDED", replacement)]
    commands = simulate(
        tmp_path, *nodes(2), *declared("volcano", "j", 2), *first, event(5, "ADDED", pod("x", "4")), *story
    )
    assert bind_times(commands) == {"j0": 0, "j1": 0, "j2": 20}


@pytest.mark.parametrize(
    ("dialect", "spec", "mode", "victims"),
    [
        ("coscheduling", {}, "", 3),
        ("berth", {}, "", 3),
        ("volcano", {}, "pod", 1),
        ("native", {"disruptionMode": "Pod"}, "", 1),
        ("native", {"disruptionMode": {"all": {}}}, "", 3),
        ("native", {"disruptionMode": "Pod"}, "gang", 3),
    ],
)
def test_a_gang_is_evicted_whole_unless_it_says_otherwise(dialect, spec, mode, victims, tmp_path):
    pods = members(dialect, "j", 3, annotations={keys.DISRUPTION: mode} if mode else {})
    urgent = event(10, "ADDED", pod("urgent", "4", priority=9))
    assert (
        len(evicted(simulate(tmp_path, *nodes(3), *declared(dialect, "j", 3, **spec), *pods, urgent)))
        == victims
    )


def test_a_surplus_member_is_the_first_victim(tmp_path):
    urgent = event(10, "ADDED", pod("urgent", "4", priority=9))
    assert len(evicted(simulate(tmp_path, *nodes(3), *gang("volcano", "j", 2, 3), urgent))) == 1


def test_members_have_their_groups_priority_as_preemptors_and_as_victims(tmp_path):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}}
    running = [pod(f"r{index}", "4", node=f"n{index}", priority=5) for index in range(2)]
    group = event(1, "ADDED", *declared("volcano", "j", 2, priorityClassName="high"))
    again = event(100, "ADDED", pod("again", "4", priority=5))
    commands = simulate(
        tmp_path, high | {"value": 9}, *nodes(2), *running, *members("volcano", "j", 2), group, again
    )
    assert evicted(commands) == ["r0", "r1"] and set(bind_times(commands)) == {"j0", "j1"}


TEAM = queues({"name": "team", "resources": {"max": {"vcore": 10}}})


def spark(dialect, name, cpu):
    marks = joining(dialect, name)
    marks["labels"] = marks.get("labels", {}) | {"queue": "team"}
    return [*declared(dialect, name, 1, minResources={"cpu": cpu}), pod(name, "1", **marks)]


@pytest.mark.parametrize("dialect", ["coscheduling", "volcano"])
def test_a_driver_starts_only_if_its_whole_application_fits_beside_those_before_it(dialect, tmp_path):
    first, second = spark(dialect, "a", "6"), spark(dialect, "b", "6")
    end = event(50, "MODIFIED", ended(first[1]))
    commands = simulate(tmp_path, TEAM, *nodes(9), *first, *second, *spark(dialect, "c", "11"), end)
    assert bind_times(commands) == {"a": 0, "b": 50}
    assert reasons(commands) == {"b": SKIPPED, "c": SKIPPED}
    assert (
        "minResources, queue root.team would pass its maximum of 10 cpu" in reports(commands)["c"]["message"]
    )


def test_a_gang_over_its_quota_or_without_a_queue_waits_and_is_not_unschedulable(tmp_path):
    over = [*declared("volcano", "j", 3, queue="team"), *members("volcano", "j", 3)]
    lost = [*declared("volcano", "k", 1, queue="nowhere"), *members("volcano", "k", 1)]
    commands = simulate(tmp_path, TEAM, *nodes(9), *over, *lost)
    assert list(reasons(commands).values()) == [SKIPPED] * 4 and not of_type(commands, "FailPod")


def test_volcanos_group_is_admitted_before_it_has_pods_or_nodes_and_held_back_only_for_quota(tmp_path):
    groups = [pod_group(VOLCANO, name, minMember=2, queue="team", minResources={"cpu": "8"}) for name in "ab"]
    pods = members("volcano", "a", 2)
    story = [event(10, "ADDED", each) for each in (*pods, *nodes(2))]
    story += [event(50, "MODIFIED", ended(each)) for each in pods]
    commands = simulate(tmp_path, TEAM, *groups, *story)
    assert phases(commands, "a") == ["Inqueue", "Running", "Completed"]
    assert phases(commands, "b") == ["Pending", "Inqueue"]
    assert [c["at"] for c in of_type(commands, "SetGroupStatus") if c["podGroup"] == "default/b"] == [0, 50]


def test_the_status_of_the_other_dialects(tmp_path):
    pods = members("coscheduling", "j", 2)
    story = [event(5, "ADDED", pods[1]), event(9, "ADDED", node("n1"))]
    story += [event(50, "MODIFIED", ended(each)) for each in pods]
    commands = simulate(tmp_path, *nodes(1), *declared("coscheduling", "j", 2), pods[0], *story)
    assert phases(commands, "j") == ["Pending", "Scheduling", "Running", "Finished"]
    commands = simulate(tmp_path, *nodes(1), *gang("native", "j", 2), event(9, "ADDED", node("n1")))
    written = [(c["at"], c["status"]["scheduled"], c["version"]) for c in of_type(commands, "SetGroupStatus")]
    assert list(dict.fromkeys(written)) == [(0, False, NATIVE[-8:]), (9, True, NATIVE[-8:])]


def test_a_native_group_is_told_of_its_preemption(tmp_path):
    commands = simulate(tmp_path, *nodes(2), *gang("native", "j", 2), event(9, "ADDED", pod("p", priority=9)))
    assert [c["at"] for c in of_type(commands, "SetGroupStatus") if c["status"]["preempted"]] == [9]


def test_a_job_that_is_in_the_input_beside_its_pods_gives_them_their_size(tmp_path):
    marks = {"annotations": {keys.GANG: "j"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    job["spec"] = {"parallelism": 2, "template": {"metadata": marks}}
    pods = [pod(name, owner="j", **marks) for name in "ab"]
    for each in pods:
        each["metadata"]["ownerReferences"][0]["kind"] = "Job"
    assert bind_times(simulate(tmp_path, *nodes(1), *pods, event(9, "ADDED", job))) == {"a": 9, "b": 9}


def test_no_status_is_written_for_a_group_that_has_another_schedulers_pods(tmp_path):
    theirs = members("volcano", "j", 2, schedulerName="volcano")
    settings = config(schedulerNames=["berth"])
    assert simulate(tmp_path, settings, *nodes(2), *declared("volcano", "j", 2), *theirs) == []


@pytest.mark.parametrize(("most", "sizes"), [(2, []), (3, [3]), (9, [3, 4])])
def test_the_autoscaler_buys_the_whole_minimum_or_nothing(most, sizes, tmp_path):
    groups = config(nodeGroups=[{"name": "g", "max": most, "template": node("template")}])
    commands = simulate(tmp_path, groups, *gang("coscheduling", "j", 3, 4))
    assert [command["size"] for command in of_type(commands, "ScaleGroup")] == sizes
    assert len(bind_times(commands)) == max(sizes, default=0)


@pytest.mark.parametrize("on_template", [False, True])
def test_one_annotation_makes_a_job_a_gang_of_its_parallelism(on_template, tmp_path):
    marked = {"annotations": {keys.GANG: "j"}}
    template = {"metadata": marked if on_template else {}, "spec": pod("j", "4")["spec"]}
    metadata = {"name": "j"} | ({} if on_template else marked)
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
    job["spec"] = {"parallelism": 3, "template": template}
    commands = simulate(tmp_path, *nodes(2), job, event(9, "ADDED", node("n2")))
    assert list(bind_times(commands).values()) == [9, 9, 9]


def test_why_says_what_the_gang_waits_for(tmp_path):
    story = write_documents(
        tmp_path / "in.yaml", *nodes(2), *gang("volcano", "j", 3, 2), *gang("berth", "k", 3)
    )
    berth("simulate", story, "--log", tmp_path / "log")
    answer = json.loads(berth("why", "j0", "--log", tmp_path / "log", "-o", "json").stdout)
    assert "waiting for its members: it needs 3" in answer["summary"]
    assert (answer["gang"]["phase"], answer["gang"]["groups"][0]["waiting"]) == ("Waiting", 2)
    assert (
        "would not fit even if its nodes were empty" in berth("why", "k0", "--log", tmp_path / "log").stdout
    )


@pytest.mark.parametrize(("name", "size"), [("pytorch", 4), ("mpi", 5), ("kuberay", 3), ("job", 4)])
def test_the_examples_start_their_minimum_together(name, size):
    files = [REPOSITORY / "examples" / "gangs" / f"{each}.yaml" for each in ("nodes", name)]
    commands = map(json.loads, berth("simulate", *files, "--output", "json").stdout.splitlines())
    assert [command["reason"] for command in of_type(commands, "Bind")].count("GangPlan") == size
