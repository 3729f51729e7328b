"""Shadow mode under a read-only account, on real Kafka, while the real kube-scheduler runs the cluster."""

import json

import pytest

from benchmarks.harness.peer import kube_scheduler
from berth.config.settings import Config
from berth.kube.permissions import needed
from berth.localstack.ports import free_port
from tests.support.accounts import least_privilege
from tests.support.live_manifests import node, pod
from tests.support.manifests import ZONE, affinity, apart, spread
from tests.support.probes import metrics
from tests.support.waiting import wait_until

PEER = "default-scheduler"
WELL_PLACED = 45


def workload():
    for index in range(30):
        yield pod(f"web-{index}", scheduler=PEER, **spread(app="web"))
    for index in range(8):
        yield pod(f"db-{index}", scheduler=PEER, **apart(app="db"))
    for index in range(9):
        yield pod(f"cache-{index}", scheduler=PEER, affinity=affinity("db"))
    yield pod("huge", cpu="64", scheduler=PEER)


@pytest.fixture
def peer(api, tmp_path):
    process = kube_scheduler(tmp_path, api.kubeconfig).start()
    yield process
    process.kill()


def test_it_reports_true_disagreements_only_and_changes_nothing(api, peer, services, tmp_path):
    assert {verb for need in needed("source", Config()) for verb in need.verbs} <= {"get", "list", "watch"}
    api.create(node("tainted", taints=[{"key": "dedicated", "effect": "NoSchedule"}]))
    config = {"schedulerNames": ["berth", PEER], "shadow": {"settleSeconds": 3, "pendingSeconds": 5}}
    services.configure(least_privilege(api, "source", Config(), tmp_path), config)
    port = free_port()
    shadow = services.start(args=["--shadow", "--health-listen", f"127.0.0.1:{port}"])
    wait_until(lambda: shadow.log_text().count('"ready"') >= 2, "the source and the shadow")
    api.create(pod("orphan", scheduler="berth"))
    api.create_all([*(node(f"n{index}", labels={ZONE: "abc"[index % 3]}) for index in range(6)), *workload()])
    wait_until(
        lambda: len(api.list("Pod", fields="spec.nodeName!=")) == WELL_PLACED, "kube-scheduler's binds"
    )
    api.create(pod("forced", scheduler=PEER, nodeName="tainted"))
    wait_until(
        lambda: all(f"default/{name}" in shadow.log_text() for name in ("forced", "orphan")), "two warnings"
    )

    assert 'berth_shadow_disagreements{reason="RuleBroken",service="shadow"} 1.0' in metrics(port)
    result = services.cli(
        "shadow", "--output", "json", "--config", services.config_path, env={"BERTH_CONFIG": ""}
    )
    report = json.loads(result.stdout)
    assert (result.returncode, report["judged"]) == (1, WELL_PLACED + 1)
    # On a slow day kube-scheduler does leave a pod waiting for a while, but that ends.
    lasting = {(found["pod"], *found["rules"]) for found in report["disagreements"] if not found["ended"]}
    assert lasting == {("default/forced", "TaintToleration"), ("default/orphan",)}

    shadow.stop()
    admin = {"KUBECONFIG": str(api.kubeconfig)}
    sink = services.start("sink", env=admin)
    wait_until(lambda: '"ready"' in sink.log_text(), "the sink")
    assert services.cli("replay").returncode == 0
    sink.stop()
    assert "nodeName" not in api.get("Pod", "orphan")["spec"]
    assert {event.get("reportingComponent") for event in api.list("Event", "default")} == {PEER}
