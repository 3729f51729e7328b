"""The benchmarks' own checks and arithmetic. Nothing is timed here."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks import end_to_end
from benchmarks.harness import report, workloads
from benchmarks.harness.audit import audit_objects, double_bookings, without_devices

MARKED = {"conditions": [{"reason": "Unschedulable"}]}


def on(pods, node):
    return [pod | {"spec": pod["spec"] | {"nodeName": node}} for pod in pods]


@pytest.mark.parametrize(
    ("pods", "problem"),
    [
        (on([workloads.pod("a", "4"), workloads.pod("b", "1m")], "node-00000"), "overcommitted in cpu"),
        (on([workloads.pod("a", memory="32769Mi")], "node-00000"), "overcommitted in memory"),
        (on([workloads.pod("a", gpus=1)], "node-00000"), "overcommitted in nvidia.com/gpu"),
        (on(workloads.anti_affinity(0.001).pods[:2], "node-00000"), "2 pods that repel each other"),
        (on(workloads.spread(0.002).pods[:6], "node-00000"), "a skew of 6"),
        ([workloads.pod("a", "4") | {"status": MARKED}], "pending but fits"),
        ([workloads.pod("a", "5") | {"status": {}}], "pending with no condition"),
    ],
)
def test_the_audit_finds(pods, problem):
    (found,) = audit_objects(workloads.zoned_nodes(3), pods).problems
    assert problem in found


def test_the_audit_holds_gangs_to_all_or_nothing():
    workload = workloads.gangs(0.001)
    names = [node["metadata"]["name"] for node in workload.nodes]

    def problems(bound, gangs=True):
        pods = [on([pod], names[index // 4])[0] for index, pod in enumerate(workload.pods[:bound])]
        pods += [pod | {"status": MARKED} for pod in workload.pods[bound:]]
        return audit_objects(workload.nodes, pods, gangs).problems

    assert (len(names), [*map(len, workload.gangs)]) == (7, [8] * 4)
    assert problems(24) == problems(28, gangs=False) == []
    assert problems(28) == ["gang-0003 has 4 of its 8 pods bound"]
    assert "pending but fits" in problems(16)[0] and "pending but fits" in problems(24, gangs=False)[0]


def test_a_brief_series_repeats_kube_scheduler_only_where_it_is_the_yardstick():
    keys = end_to_end._schedule(("plain", "preemption"), end_to_end.SIDES, 3, brief=True)
    assert Counter((name, side) for name, side, _ in keys) == {
        ("plain", "berth"): 3,
        ("plain", "floor"): 3,
        ("plain", "kube-scheduler"): 1,
        ("preemption", "berth"): 3,
        ("preemption", "kube-scheduler"): 3,
    }


def test_the_audit_passes_a_full_node():
    pods = [
        *on([workloads.pod("a", "4", "32Gi")], "node-00000"),
        workloads.pod("b", "5") | {"status": MARKED},
    ]
    assert audit_objects(workloads.zoned_nodes(3), pods) == (1, 1, [], [])


def test_the_audit_finds_a_device_in_two_claims_and_a_pod_without_its_own():
    def claim(user, pool):
        allocation = {"devices": {"results": [{"pool": pool, "device": "gpu-0"}]}}
        return {"status": {"allocation": allocation, "reservedFor": [{"uid": user}]}}

    pods = [{"metadata": {"name": "p", "uid": "p"}, "spec": {"nodeName": "a", "resourceClaims": [{}]}}]
    assert double_bookings([claim("p", "a"), claim("q", "a"), {}]) == ["gpu-0 of a is in 2 claims"]
    assert not double_bookings([claim("p", "a"), claim("q", "b")])
    assert not without_devices(pods, [claim("p", "a")])
    assert (
        without_devices(pods, [claim("p", "b")]) == without_devices(pods, []) == ["p lacks its devices on a"]
    )


def run(side, number, rate, problems=()):
    used = dict.fromkeys(("source", "scheduler", "sink", "kafka", "kube-scheduler"), 1)
    return {
        "workload": "plain",
        "side": side,
        "run": number,
        "scale": 1,
        "machine": "m",
        "problems": problems,
        "bound": 1000,
        "pods_per_second": rate,
        "to_last_bind": 1000 / rate + 1,
        "to_last_write": 1000 / rate + 4,
        "evicted": 0,
        "status_writes": 0,
        "event_writes": 1000,
        "cpu_seconds": used,
        "cpu_seconds_while_binding": used,
        "peak_mib": used,
    }


def test_the_report_gives_ratios_of_medians_and_leaves_out_invalid_runs():
    runs = [run("berth", number, rate) for number, rate in enumerate((400, 500, 900))]
    runs += [run("berth", 3, 9000, ["n is overcommitted"]), run("kube-scheduler", 1, 100)]
    text = report.markdown(runs).replace("\N{MULTIPLICATION SIGN}", "x").replace("\N{EN DASH}", "-")
    assert "| Plain pods | 500 (400-900) | 100 | - | - | 5.00x | 4.00x | 3.67x | 2.33x |" in text
    assert "| 3.00 + 1.00 / 1.00 | 3 + 1 / 1 |" in text
    assert "Left out as invalid: plain, berth, run 3" in text
    assert "500" in list(ElementTree.fromstring(report.chart(runs)).itertext())


def test_a_split_series_is_merged_and_not_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(end_to_end, "prepared", lambda workload: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    first.write_text(json.dumps([run("berth", 1, 500)]))
    second.write_text(json.dumps([run("kube-scheduler", 1, 100), run("floor", 1, 900)]))
    arguments = ["-w", "plain", "--runs", "1", "--results", str(first), "--merge", str(second)]
    assert "| 500 | 100 | 900 | 56% |" in CliRunner().invoke(end_to_end.main, arguments).stdout
    assert len(json.loads(first.read_text())) == 3
    assert (
        "holds runs at scale 1" in CliRunner().invoke(end_to_end.main, [*arguments, "--scale", "0.5"]).stderr
    )
