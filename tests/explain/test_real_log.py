import json

from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until


def test_a_real_clusters_log_is_explained_and_rerun(cluster, services):
    cluster.create(node("n1", cpu="2"))
    for name in ("first", "second"):
        cluster.create(pod(name, cpu="2", annotations={"sim.berth/run-seconds": "2"}))
    services.configure(kubeconfig=cluster.kubeconfig)
    services.start("source", "scheduler", "sink")
    wait_until(lambda: cluster.get("Pod", "second")["status"]["phase"] == "Succeeded", "both pods to end")

    def ended():
        answer = json.loads(services.cli("why", "default/second", "-o", "json").stdout)
        return answer if answer["status"] == "Succeeded" else None

    answer = wait_until(ended, "the log to show that")
    assert [line["type"] for line in answer["history"]] == [
        "Created",
        "Unschedulable",
        "Bind",
        "OnNode",
        "Finished",
    ]
    assert answer["choice"]["message"] == "it was the only node that fit"
    result = json.loads(services.cli("whatif", "--copy-node", "n1", "-o", "json").stdout)
    before, after = (result[world]["waits"] for world in ("recorded", "whatif"))
    assert (before["bound"], after["bound"], after["max"]) == (2, 2, 0)
    assert before["max"] > 1
