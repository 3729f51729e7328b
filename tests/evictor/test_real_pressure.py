"""Separate processes, a real broker, API server and disruption controller, and simulated kubelets."""

from tests.support.stack import node, pod, wait_until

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


def test_the_right_pod_goes_and_a_budget_redirects_the_next_choice(cluster, services):
    cluster.create(node("n1", memory="10Gi"))
    running(cluster, "within-request", "4Gi", "3Gi")
    running(cluster, "far-over", "100Mi", "2Gi")
    running(cluster, "guarded", "500Mi", "2Gi")
    running(cluster, "just-over", "900Mi", "1Gi")
    services.configure(kubeconfig=cluster.kubeconfig, config=CONFIG)
    evictor = services.start_each("source", "evictor", "sink")["evictor"]

    fill_node(cluster, "1500Mi")
    wait_until(lambda: len(names(cluster)) < 4, "the first eviction")
    assert names(cluster) == {"within-request", "guarded", "just-over"}

    evictor.kill()
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    kind = "PodDisruptionBudget"
    cluster.create({"apiVersion": "policy/v1", "kind": kind, "metadata": {"name": "keep"}, "spec": budget})
    wait_until(lambda: cluster.get(kind, "keep")["status"].get("currentHealthy") == 1, "the budget's status")
    services.start("evictor")
    fill_node(cluster, "3500Mi")
    wait_until(lambda: len(names(cluster)) < 3, "the second eviction")
    assert names(cluster) == {"within-request", "guarded"}

    replay = services.cli("replay")
    assert replay.returncode == 0, replay.stdout + replay.stderr
