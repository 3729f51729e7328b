"""A Kueue Topology and its annotations on real Kafka and a real API server."""

from berth.config.settings import Config
from berth.policy.topology import REQUIRED
from tests.support.accounts import least_privilege
from tests.support.groups import install_crd, joining
from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until

KUEUE = "kueue.x-k8s.io/v1beta2"


def host(name):
    return node(name, labels={"block": "a", "rack": name[0]})


def all_told(cluster, words):
    conditions = (c for item in cluster.list("Pod") for c in item["status"].get("conditions", ()))
    return sum(words in condition.get("message", "") for condition in conditions) == 3


def test_a_gang_waits_for_its_levels_and_then_for_one_rack(cluster, services, tmp_path):
    install_crd(cluster, KUEUE, "Topology", "topologies", "Cluster")
    for name in ("source", "sink"):
        services.start(name, env={"KUBECONFIG": least_privilege(cluster, name, Config(), tmp_path)})
    services.start("scheduler")
    marks = joining("berth", "train", 3, {REQUIRED: "rack"})
    cluster.create_all([*map(host, ("x0", "x1", "y0")), *(pod(f"w{n}", "4", **marks) for n in range(3))])
    wait_until(lambda: all_told(cluster, "no topology has the level 'rack'"), "the level to be missed")

    spec = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]}
    topology = {"apiVersion": KUEUE, "kind": "Topology", "metadata": {"name": "dc"}, "spec": spec}
    cluster.request("POST", f"/apis/{KUEUE}/topologies", topology)
    wait_until(lambda: all_told(cluster, "block=a, rack=x, has room for 2"), "the nearest rack to be named")

    cluster.create(host("x2"))
    wait_until(lambda: all("nodeName" in item["spec"] for item in cluster.list("Pod")), "the gang to start")
    assert sorted(item["spec"]["nodeName"] for item in cluster.list("Pod")) == ["x0", "x1", "x2"]
    assert services.cli("replay").returncode == 0
