import json
from pathlib import Path

import pytest

from tests.support.hindsight import GROUPS, QUEUES, gang_member, record
from tests.support.manifests import HOST, anti_affinity, container, event, node, pod
from tests.support.offline import berth


def why(log, query, *options):
    return json.loads(berth("why", query, "--log", log, "--output", "json", *options).stdout)


def remedies(answer):
    return [remedy["message"] for remedy in answer["diagnosis"]["remedies"]]


def test_a_pending_pod_shows_blockers_nearest_nodes_and_remedies(tmp_path):
    taint = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
    nodes = [node("n7"), node("n8"), node("tiny", cpu="500m"), node("tainted", taints=[taint])]
    running = [pod("a", cpu="2300m", node="n7"), pod("b", cpu="3", node="n8")]
    log = record(tmp_path, *nodes, *running, pod("web", cpu="2"))
    answer = why(log, "default/web")
    diagnosis = answer["diagnosis"]
    assert answer["status"] == "Pending"
    assert [(item["rule"], item["nodes"]) for item in diagnosis["blockers"]] == [
        ("NodeResourcesFit", ["n7", "n8", "tiny"]),
        ("TaintToleration", ["tainted"]),
    ]
    assert diagnosis["nearest"][0] == {"node": "n7", "short": {"cpu": 300}, "message": "n7 is 300m CPU short"}
    assert remedies(answer) == [
        "Lower its cpu request from 2 to 1700m: it then fits n7",
        "End or move default/a: it then fits n7",
        "Add a node with 2 CPU free",
    ]
    assert "n7 is 300m CPU short" in berth("why", "web", "--log", log).stdout


PORT = [container(cpu="1") | {"ports": [{"containerPort": 80, "hostPort": 80}]}]
REMEDIES = {
    "cordon": ([node("n1", unschedulable=True), pod("p")], ["Uncordon n1: it then fits n1"]),
    "selector": (
        [node("n1"), pod("p", nodeSelector={"disk": "ssd"})],
        ["Drop disk=ssd from its nodeSelector: it then fits n1", "Label n1 disk=ssd: it then fits n1"],
    ),
    "anti-affinity names only the pod that repels": (
        [
            node("n1"),
            pod("x", labels={"app": "x"}, node="n1"),
            pod("y", node="n1"),
            pod("p", affinity=anti_affinity("x")),
        ],
        [
            f"Make its pod anti-affinity on {HOST} preferred: it then fits n1",
            "End or move default/x: it then fits n1",
        ],
    ),
    "host port": (
        [node("n1"), pod("x", node="n1", containers=PORT), pod("p", containers=PORT)],
        ["Drop its host port 80: it then fits n1", "End or move default/x: it then fits n1"],
    ),
    "one large pod rather than several small": (
        [
            node("n1"),
            pod("a", node="n1"),
            pod("b", node="n1"),
            pod("c", cpu="2", node="n1"),
            pod("p", cpu="2"),
        ],
        ["End or move default/c: it then fits n1"],
    ),
    "neither side alone": (
        [node("n1", unschedulable=True), pod("p", cpu="6")],
        ["Uncordon n1 and lower its cpu request from 6 to 4: it then fits n1"],
    ),
}


@pytest.mark.parametrize("case", REMEDIES)
def test_remedies(tmp_path, case):
    documents, expected = REMEDIES[case]
    *found, new_node = remedies(why(record(tmp_path, *documents), "p"))
    assert found == expected
    assert new_node.startswith("Add a node with")


def test_many_labels_or_taints_are_one_change(tmp_path):
    taints = [{"key": f"t{at}", "effect": "NoSchedule"} for at in range(40)]
    selective = pod("p", nodeSelector={f"k{at}": "v" for at in range(300)})
    assert remedies(why(record(tmp_path, node("n1", taints=taints), selective), "p"))[:2] == [
        "Drop 300 labels from its nodeSelector and tolerate 40 taints: it then fits n1",
        "Remove 40 taints from n1 and label n1 with the 300 labels that the pod selects: it then fits n1",
    ]


def test_no_node_is_suggested_where_none_would_help(tmp_path):
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]
    answer = why(record(tmp_path, node("n1"), pod("p", volumes=volumes)), "p")
    assert remedies(answer) == ["Mend or drop its claim absent: it then fits n1"]


def test_a_choice_is_judged_after_the_earlier_binds_of_its_round(tmp_path):
    later = event(50, "ADDED", node("n0", cpu="64"))
    log = record(
        tmp_path, node("n1"), node("n2"), node("small", cpu="1"), pod("a", "2"), pod("b", "2"), later
    )
    first, second = (why(log, name)["choice"] for name in "ab")
    assert "tied" in first["message"]
    assert (second["node"], [item["node"] for item in second["runnersUp"]]) == ("n2", ["n1"])
    assert second["chosen"]["total"] > second["runnersUp"][0]["total"]
    assert (second["fits"], second["nodes"], second["blockers"][0]["nodes"]) == (2, 3, ["small"])


def test_preemption_as_victim_and_preemptor_see_it(tmp_path):
    urgent = event(10, "ADDED", pod("urgent", cpu="4", priority=10))
    log = record(tmp_path, node("n1"), pod("victim", cpu="3"), urgent)
    victim = why(log, "victim")
    assert (victim["status"], victim["eviction"]["by"]) == ("Evicted", "default/urgent")
    assert why(log, "victim", "--at", "5")["status"] == "Bound"
    assert why(log, "urgent", "--at", "20")["hold"] == {"node": "n1", "waitsFor": ["default/victim"]}
    assert why(log, "urgent")["choice"]["reason"] == "Nominated"
    assert "no pod urgent by that time" in berth("why", "urgent", "--log", log, "--at", "5", status=2).stderr


def test_incarnations_of_a_name(tmp_path):
    old, new = pod("web", cpu="9", uid="old"), pod("web", uid="new")
    log = record(tmp_path, node("n1"), old, event(10, "DELETED", old), event(20, "ADDED", new))
    latest = why(log, "default/web")
    assert (latest["uid"], [other["uid"] for other in latest["namesakes"]]) == ("new", ["old"])
    assert why(log, "default/web", "--at", "15")["uid"] == "old"
    gone = why(log, "old")
    assert gone["status"] == "Deleted"
    assert "Insufficient cpu" in gone["summary"]
    assert [line["type"] for line in gone["history"]] == ["Created", "Unschedulable", "Deleted"]


def test_a_bare_name_in_two_namespaces_is_refused(tmp_path):
    log = record(tmp_path, pod("web", namespace="a", uid="1"), pod("web", namespace="b", uid="2"))
    assert "a/web and b/web" in berth("why", "web", "--log", log, status=2).stderr


def test_pods_that_berth_leaves_alone(tmp_path):
    log = record(
        tmp_path,
        {"kind": "BerthConfig", "schedulerNames": ["berth"]},
        node("n1"),
        pod("ignored", annotations={"yunikorn.apache.org/ignore-application": "true"}),
        pod("foreign", schedulerName="other"),
        pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
    )
    assert "It is ignored" in berth("why", "ignored", "--log", log).stdout
    assert why(log, "foreign")["status"] == "OtherScheduler"
    assert "example.com/wait" in why(log, "gated")["summary"]


def test_quota_and_queues(tmp_path):
    log = record(
        tmp_path, QUEUES, node("n1"), *(pod(f"p{n}", labels={"queue": "root.small"}) for n in range(3))
    )
    answer = why(log, "p2")
    assert (answer["queue"], answer["diagnosis"]["fits"]) == ("root.small", 1)
    assert answer["notes"] == ["Queue root.small uses 2 of its 2 CPU. A maximum of 3 would admit this pod."]
    uses = {use["queue"]: use for use in json.loads(berth("queues", log, "-o", "json").stdout)["queues"]}
    assert list(uses) == ["root", "root.idle", "root.small"]
    assert (uses["root.small"]["used"]["cpu"], uses["root"]["pendingPods"]) == (2000, 1)
    assert (uses["root.idle"]["guaranteed"], uses["root.idle"]["used"]) == ({"cpu": 1000}, {})
    assert "at its maximum" in berth("queues", "--log", log).stdout


def test_a_gang_member_is_explained_by_the_placeholder_that_is_stuck(tmp_path):
    story = [node("n1", cpu="6"), pod("old", cpu="2", node="n1"), gang_member("m0", size=3, cpu="2")]
    answer = why(record(tmp_path, *story), "m0", "--at", "1")
    assert [(group["reserved"], group["unplaced"]) for group in answer["gang"]["groups"]] == [(2, 1)]
    assert answer["diagnosis"]["pod"].startswith("default/tg-")
    assert remedies(answer) == ["End or move default/old: it then fits n1", "Add a node with 2 CPU free"]


def test_the_autoscalers_verdicts(tmp_path):
    log = record(tmp_path, GROUPS, pod("fits"), pod("huge", cpu="64"), gang_member("m0", size=2, cpu="3"))
    assert "workers" in why(log, "fits")["autoscaler"]
    assert "workers" in why(log, "m0", "--at", "30")["autoscaler"]
    assert "cpu" in why(log, "huge")["autoscaler"]


@pytest.mark.parametrize(("mode", "status"), [("evict", "Evicted"), ("advise", "Bound")])
def test_an_eviction_under_pressure_shows_its_ranking(tmp_path, mode, status):
    summary = {
        "node": {"nodeName": "n1", "memory": {"availableBytes": 1000, "workingSetBytes": 2**33}},
        "pods": [
            {
                "podRef": {"uid": name, "name": name, "namespace": "default"},
                "memory": {"workingSetBytes": used},
            }
            for name, used in (("modest", 2**29), ("greedy", 2**31))
        ],
    }
    log = record(
        tmp_path,
        {"kind": "BerthConfig", "eviction": {"hard": {"memory.available": "500Mi"}, "mode": mode}},
        node("n1"),
        *(pod(name, memory="1Gi", node="n1") for name in ("modest", "greedy")),
        event(10, "USAGE", summary),
    )
    answer = why(log, "greedy")
    assert (answer["status"], answer["eviction"]["adviceOnly"]) == (status, mode == "advise")
    assert [item["uid"] for item in answer["eviction"]["ranking"]] == ["greedy", "modest"]
    assert "default/modest" in berth("why", "greedy", "--log", log).stdout


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    log = record(tmp_path, node("n1"), pod("p", schedulingGates=[{"name": "a\x07\x1b]0;b"}]))
    assert "a\\x07\\x1b]0;b" in berth("why", "p", "--log", log).stdout


def test_asking_changes_no_file(tmp_path):
    log = record(tmp_path, node("n1"), pod("p"))
    before = {path: path.read_bytes() for path in Path(log).iterdir()}
    for command in (["why", "p"], ["queues"], ["whatif"]):
        berth(*command, "--log", log)
    assert {path: path.read_bytes() for path in Path(log).iterdir()} == before
