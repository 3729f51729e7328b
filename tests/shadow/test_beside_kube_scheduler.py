"""Shadow mode under a read-only account, on real Kafka, while the real kube-scheduler runs the cluster."""

import json
from urllib.request import ProxyHandler, build_opener

import pytest

from benchmarks.harness.peer import kube_scheduler
from berth.config.settings import Config
from berth.kube.permissions import needed
from berth.localstack.ports import free_port
from tests.support.accounts import least_privilege
from tests.support.stack import node, pod, wait_until

ZONE = "topology.kubernetes.io/zone"
PEER = "default-scheduler"
WELL_PLACED = 45


def workload():
    def selecting(app, **fields):
        return [{"labelSelector": {"matchLabels": {"app": app}}, **fields}]

    def per_host(kind, app):
        terms = selecting(app, topologyKey="kubernetes.io/hostname")
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}

    spread = selecting("web", topologyKey=ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule")
    for index in range(30):
        yield pod(f"web-{index}", scheduler=PEER, labels={"app": "web"}, topologySpreadConstraints=spread)
    for index in range(8):
        yield pod(
            f"db-{index}", scheduler=PEER, labels={"app": "db"}, affinity=per_host("podAntiAffinity", "db")
        )
    for index in range(9):
        yield pod(f"cache-{index}", scheduler=PEER, affinity=per_host("podAffinity", "db"))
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

    metrics = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert 'berth_shadow_disagreements{reason="RuleBroken",service="shadow"} 1.0' in metrics
    result = services.cli("shadow", "--output", "json")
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
