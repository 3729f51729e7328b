"""Pressure as a user sees it, through `berth simulate`."""

from tests.support.hindsight import record
from tests.support.manifests import budget, event, node, pod, write_documents
from tests.support.offline import berth, simulate

SUMMARY = {
    "node": {"nodeName": "n1", "memory": {"availableBytes": 100}},
    "pods": [
        {"podRef": {"uid": uid}, "memory": {"workingSetBytes": used}} for uid, used in (("a", 9), ("b", 1))
    ],
}
STORY = [
    node("n1"),
    pod("a", node="n1", labels={"app": "x"}),
    pod("b", node="n1"),
    event(10, "USAGE", SUMMARY),
]


def config(**keys):
    return {"kind": "BerthConfig", "eviction": {"hard": {"memory.available": 500}, **keys}}


def test_advice_is_shown_to_people_and_is_no_command(tmp_path):
    assert simulate(tmp_path, config(mode="advise"), *STORY) == []
    told = berth("simulate", write_documents(tmp_path / "a.yaml", config(mode="advise"), *STORY)).stdout
    assert "Would evict" in told
    assert "10 s  default/a from n1: Node n1 has memory.available 100" in told


def test_advice_is_among_its_nodes_records(tmp_path):
    log = record(tmp_path, config(mode="advise"), *STORY)
    assert "EvictionAdvice" in berth("log", "tail", log, "--node", "n1").stdout
    assert berth("log", "tail", log, "--node", "n2").stdout == ""


def test_a_pod_under_two_budgets_is_passed_over_without_a_command(tmp_path):
    commands = simulate(tmp_path, config(), budget(5), budget(5, name="second"), *STORY)
    assert [(command["type"], command["uid"]) for command in commands] == [("Evict", "b")]
