"""Separate processes, a real broker, API server and disruption controller, and simulated kubelets."""

from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until

CONFIG = {"eviction": {"hard": {"memory.available": "1Gi"}, "pollSeconds": 0.5}}


def running(cluster, name, request, use):
    annotations = {"sim.berth/memory": use}
    more = {"nodeName": "n1", "terminationGracePeriodSeconds": 0}
    cluster.create(pod(name, memory=request, labels={"app": name}, annotations=annotations, **more))
    wait_until(lambda: cluster.get("Pod", name)["status"]["phase"] == "Running", f"{name} to run")


def names(cluster):
    return {item["metadata"]["name"] for item in cluster.list("Pod", "default")}


def fill_node(cluster, amount):
    cluster.patch("Node", "n1", {"metadata": {"annotations": {"sim.berth/memory": amount}}})


def guard(cluster, name, app, min_available):
    kind, spec = (
        "PodDisruptionBudget",
        {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    )
    cluster.create({"apiVersion": "policy/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    wait_until(lambda: cluster.get(kind, name)["status"].get("currentHealthy") == 1, f"the status of {name}")


def test_the_right_pod_goes_and_budgets_redirect_the_next_choice(cluster, services):
    cluster.create(node("n1", memory="12Gi"))
    running(cluster, "within-request", "4Gi", "3Gi")
    running(cluster, "far-over", "100Mi", "2Gi")
    running(cluster, "guarded", "500Mi", "2Gi")
    running(cluster, "refused", "600Mi", "2Gi")
    running(cluster, "just-over", "900Mi", "1Gi")
    services.configure(kubeconfig=cluster.kubeconfig, config=CONFIG)
    processes = services.start_each("source", "evictor", "sink")

    fill_node(cluster, "1500Mi")
    wait_until(lambda: len(names(cluster)) < 5, "the first eviction")
    assert names(cluster) == {"within-request", "guarded", "refused", "just-over"}

    processes["evictor"].kill()
    guard(cluster, "allows-none", "guarded", 1)
    services.start("evictor")
    # This budget comes between the choice and its application, so it is the API server that refuses.
    processes["sink"].pause()
    fill_node(cluster, "3500Mi")
    wait_until(
        lambda: "default/refused" in services.cli("log", "tail", "--type", "Evict").stdout, "the choice"
    )
    guard(cluster, "comes-late", "refused", 1)
    processes["sink"].resume()
    wait_until(lambda: len(names(cluster)) < 4, "the second eviction")
    assert names(cluster) == {"within-request", "guarded", "refused"}
    assert "BudgetRefused" in services.cli("log", "tail", "--output", "json").stdout

    replay = services.cli("replay")
    assert replay.returncode == 0, replay.stdout + replay.stderr
