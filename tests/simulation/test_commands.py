"""`simulate`, `fit`, `demo` and `completion` as a user runs them."""

import json
import os
import subprocess

import pytest

from benchmarks.harness.workloads import TRACES
from tests.support.manifests import event, node, pod, write_documents
from tests.support.offline import berth, simulate
from tests.support.places import BERTH

STORY = (
    node("n1", cpu="2"),
    pod("low", cpu="2", node="n1"),
    pod("big", cpu="9"),
    event(10, "ADDED", pod("a", priority=5)),
    pod("b", priority=5),
)


def run(*arguments, **options):
    return subprocess.run([*BERTH, *arguments], capture_output=True, text=True, **options)


def test_commands_are_printed_as_json_lines_until_the_given_time(tmp_path):
    lines = simulate(
        tmp_path,
        node("n1"),
        pod("a"),
        event(2.5, "ADDED", pod("b", cpu="9")),
        event(9, "ADDED", pod("c")),
        options=("--until", "2.5"),
    )
    bind, wait = lines
    assert (
        bind.items()
        >= {
            "at": 0,
            "type": "Bind",
            "pod": "default/a",
            "uid": "a",
            "node": "n1",
            "placeholder": False,
        }.items()
    )
    assert (wait["at"], wait["type"], wait["reason"]) == (2.5, "Unschedulable", "Unschedulable")
    assert "Insufficient cpu" in wait["message"]


def test_expectations_that_hold(tmp_path):
    expect = {"bound": {"default/a": "n1"}, "boundAt": {"b": [40, 40]}, "boundCount": 2, "pending": ["big"]}
    path = write_documents(tmp_path / "in.yaml", *STORY, {"kind": "Expect", "evicted": ["low"], **expect})
    report = berth("simulate", path).stdout
    assert "2 bound, 1 pending" in report and "Insufficient cpu" in report and "100.0%" in report


@pytest.mark.parametrize(
    ("expect", "difference"),
    [
        ({"bound": {"a": "n2"}}, "bound: a: expected n2, got n1"),
        ({"boundAt": {"a": [0, 39]}}, "boundAt: a: expected 0 to 39 s, got 40 s"),
        ({"boundCount": 3}, "boundCount: expected 3, got 2"),
        ({"pending": ["a"]}, "pending: a: expected no Bind"),
        ({"pending": ["typo"]}, "no pod has the UID or name typo"),
        ({"untouched": ["big"]}, "untouched: big: expected no command, got Unschedulable"),
        ({"apart": ["a", "b"]}, "apart: a and b share n1"),
        ({"apart": ["a", "big"]}, "apart: big: got no Bind"),
        ({"evicted": None}, "evicted: expected none, got [low]"),
        ({"evictedSet": ["a"]}, "evictedSet: expected [a], got [low]"),
        ({"failed": ["big"]}, "failed: expected [big], got none"),
        ({"placeholders": {"created": 1}}, "placeholders: created: expected 1, got 0"),
        ({"inPlaceOfPlaceholders": ["a"]}, "inPlaceOfPlaceholders: expected none, got [n1]"),
        ({"scaled": {"g": [1]}}, "scaled: g: expected [1], got none"),
    ],
)
def test_each_expectation_can_fail(tmp_path, expect, difference):
    path = write_documents(tmp_path / "in.yaml", *STORY, {"kind": "Expect", "evicted": ["low"], **expect})
    (line,) = berth("simulate", path, status=1).stderr.splitlines()
    assert difference in line


def test_a_misspelt_expectation_is_bad_input(tmp_path):
    path = write_documents(tmp_path / "in.yaml", *STORY, {"kind": "Expect", "bounds": {}})
    assert "unknown field bounds" in berth("simulate", path, status=2).stderr


def test_a_run_ends_although_a_group_never_delivers_in_time(tmp_path):
    groups = [{"name": "g", "max": 3, "template": node("t")}]
    config = {"kind": "BerthConfig", "nodeGroups": groups, "simulation": {"provisionSeconds": 5000}}
    lines = simulate(tmp_path, config, pod("p"))
    assert [line["size"] for line in lines if line["type"] == "ScaleGroup"] == [1, 0]


def test_a_warning_about_a_pod_goes_to_standard_error(tmp_path):
    unclear = pod("p", annotations={"yunikorn.apache.org/ignore-application": "yes"})
    result = berth("simulate", write_documents(tmp_path / "in.yaml", node("n1"), unclear), "-o", "json")
    assert [json.loads(line)["type"] for line in result.stdout.splitlines()] == ["Bind"]
    assert "warning: default/p" in result.stderr


def test_an_existing_log_is_not_overwritten(tmp_path):
    path = write_documents(tmp_path / "in.yaml", node("n1"), pod("p"))
    berth("simulate", path, "--log", tmp_path / "log")
    assert "already holds a log" in berth("simulate", path, "--log", tmp_path / "log", status=2).stderr


def test_a_dump_on_standard_input_is_placed_afresh():
    dump = {"kind": "List", "items": [node("n1"), node("n2"), pod("a", node="n1"), pod("b", node="n1")]}
    result = run("simulate", "-", "--reschedule", "-o", "json", input=json.dumps(dump))
    assert sorted(json.loads(line)["node"] for line in result.stdout.splitlines()) == ["n1", "n2"]


def test_fit_judges_each_pod_alone(tmp_path):
    nominated = pod("a", cpu="3") | {"status": {"nominatedNodeName": "n1"}}
    path = write_documents(
        tmp_path / "in.yaml", node("n1"), node("n2", cpu="1"), nominated, pod("b", cpu="3")
    )
    verdict = {"fits": ["n1"], "rejected": {"n2": "Insufficient cpu"}}
    assert json.loads(berth("fit", path, "-o", "json").stdout) == {"default/a": verdict, "default/b": verdict}
    assert "default/a fits 1 of 2 nodes: n1" in berth("fit", path).stdout


def test_the_demo_tells_its_whole_story_and_replays(tmp_path):
    story = berth("demo", "--log", tmp_path).stdout
    for told in (
        "refused",
        "no command",
        "placeholder's place",
        "scale    workers to 2",
        "evict    default/cache",
    ):
        assert told in story
    berth("replay", tmp_path)


def test_completion_offers_subcommands():
    assert "_BERTH_COMPLETE=bash_complete" in berth("completion", "bash").stdout
    asked = {"_BERTH_COMPLETE": "bash_complete", "COMP_WORDS": "berth sim", "COMP_CWORD": "1"}
    assert run(env=os.environ | asked).stdout.split() == ["plain,simulate"]


@pytest.mark.skipif(not TRACES.is_dir(), reason="the Alibaba trace is not in ../shared/traces")
def test_packing_the_trace_at_once_uses_nearly_every_gpu(tmp_path):
    config = write_documents(tmp_path / "config.yaml", {"strategy": "pack"})
    files = (TRACES / "openb_node_list_all_node.csv", TRACES / "openb_pod_list_default.csv")
    report = berth("simulate", *files, "--at-once", "--config", config).stdout
    *_, used, _, total = next(
        line for line in report.splitlines() if line.startswith("  nvidia.com/gpu")
    ).split()
    assert total == "6,212" and 6200 <= int(used.replace(",", "")) <= 6212


def test_a_run_ends_although_a_budget_refuses_for_ever(tmp_path):
    def budget(name):
        status = {"disruptionsAllowed": 1}
        return {
            "kind": "PodDisruptionBudget",
            "metadata": {"name": name},
            "spec": {"selector": {}},
            "status": status,
        }

    config = {"kind": "BerthConfig", "preemption": {"neverBreakBudgets": True}}
    expect = {"kind": "Expect", "pending": ["high"], "evicted": []}
    pods = (pod("low", cpu="4", node="n1"), pod("high", priority=9))
    lines = simulate(tmp_path, config, node("n1"), budget("a"), budget("b"), *pods, expect)
    assert sum(line["type"] == "Evict" for line in lines) <= 3


def test_a_run_lasts_until_the_scale_down_timer_has_fired(tmp_path):
    groups = [{"name": "g", "max": 3, "template": node("t")}]
    config = {"kind": "BerthConfig", "nodeGroups": groups, "scaleDown": {"afterSeconds": 86_400}}
    lines = simulate(tmp_path, config, pod("p"), event(100, "DELETED", pod("p")))
    up, down = (line for line in lines if line["type"] == "ScaleGroup")
    assert (up["size"], down["size"]) == (1, 0) and down["at"] >= 86_500


def test_help_loads_no_parser_or_client():
    imported = run("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "click" in imported
    assert {"yaml", "msgspec", "numpy", "aiokafka", "aiohttp"}.isdisjoint(imported)


def test_pods_that_lack_numbered_claims_are_one_reason(tmp_path):
    def mounting(number):
        return pod(
            f"web-{number}", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": f"data-{number}"}}]
        )

    path = write_documents(tmp_path / "in.yaml", node("n1"), *map(mounting, range(60)))
    assert "     60  0/1 nodes are available" in berth("simulate", path).stdout
