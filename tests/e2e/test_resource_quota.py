"""Gangs in a namespace whose ResourceQuota has room for them, but not for their placeholders as well."""

import json

from berth.localstack.api import ApiError
from berth.model import keys
from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until

SIZE = 3


def member(namespace, index):
    groups = json.dumps([{"name": "w", "minMember": SIZE, "minResource": {"cpu": "1"}}])
    gang = {keys.TASK_GROUPS: groups, keys.TASK_GROUP_NAME: "w", keys.APP_ID: "job"}
    gang[keys.PARAMETERS] = "gangSchedulingStyle=Hard"
    return pod(f"job-{index}", cpu="1", namespace=namespace, annotations=gang)


def limit(cluster, namespace, cpu):
    cluster.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    metadata, hard = {"name": "cpu", "namespace": namespace}, {"requests.cpu": str(cpu)}
    cluster.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
    )
    path = f"/api/v1/namespaces/{namespace}/resourcequotas/cpu"
    wait_until(lambda: cluster.request("GET", path).get("status", {}).get("used"), "the quota to be counted")


def nodes_in(cluster, namespace):
    pods = cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
    return {item["metadata"]["name"]: item["spec"].get("nodeName") for item in pods}


def test_a_gang_needs_only_its_own_size_in_a_quota(cluster, services):
    namespaces = {f"quota-{cpu}": cpu for cpu in (SIZE, SIZE + 1)}
    for namespace, cpu in namespaces.items():
        limit(cluster, namespace, cpu)
        cluster.create_all([member(namespace, index) for index in range(SIZE)])
    cluster.create(node("n", cpu="16"))
    services.configure(cluster.kubeconfig).start_each("source", "scheduler", "sink")
    wanted = {f"job-{index}": "n" for index in range(SIZE)}
    for namespace in namespaces:
        wait_until(lambda name=namespace: nodes_in(cluster, name) == wanted, f"only the gang in {namespace}")

    # A driver that makes its workers only once it runs.
    limit(cluster, "quota-driver", SIZE)
    cluster.create(member("quota-driver", 0))
    wait_until(lambda: nodes_in(cluster, "quota-driver") == {"job-0": "n"}, "the driver to start alone")
    for index in range(1, SIZE):
        wait_until(lambda i=index: admitted(cluster, member("quota-driver", i)), "the quota to take a worker")
    wait_until(lambda: nodes_in(cluster, "quota-driver") == wanted, "the workers")
    assert services.cli("replay").returncode == 0


def admitted(cluster, manifest):
    try:
        return cluster.create(manifest)
    except ApiError as error:
        assert "exceeded quota" in str(error)
        return None
