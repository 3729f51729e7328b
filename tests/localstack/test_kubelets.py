"""The simulated kubelets, with Kubernetes' own controllers on top."""

import json
import ssl
import urllib.request

import pytest

from berth.kube import local_groups
from berth.localstack import annotations
from berth.localstack.api import ApiError
from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until

GIB = 2**30


def workload(kind, name, pod_spec=None, pod_annotations=None, **spec):
    template = pod(name, labels={"app": name}, annotations=pod_annotations, nodeName="n1", **(pod_spec or {}))
    if kind != "Job":
        spec["selector"] = {"matchLabels": {"app": name}}
    spec["template"] = {"metadata": template["metadata"], "spec": template["spec"]}
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def status(cluster, kind, name):
    return cluster.get(kind, name)["status"]


def evict(cluster, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.request("POST", cluster.path("Pod", name) + "/eviction", eviction)


def test_workloads_become_ready_finish_and_go(cluster):
    brief, never = {annotations.RUN_SECONDS: "0.5"}, {"restartPolicy": "Never"}
    cluster.create_all(
        [
            workload("Deployment", "web", replicas=3),
            workload("StatefulSet", "db", replicas=2),
            workload("Job", "sum", never, brief, completions=2, parallelism=2),
            workload("Job", "crash", never, brief | {annotations.EXIT_CODE: "1"}, backoffLimit=0),
        ]
    )
    cluster.create({"kind": "Node", "metadata": {"name": "n1"}})

    wait_until(lambda: status(cluster, "Deployment", "web").get("availableReplicas") == 3, "the Deployment")
    wait_until(lambda: status(cluster, "StatefulSet", "db").get("readyReplicas") == 2, "the StatefulSet")
    wait_until(lambda: status(cluster, "Job", "sum").get("succeeded") == 2, "the Job to succeed")
    wait_until(lambda: status(cluster, "Job", "crash").get("failed") == 1, "the Job to fail")
    assert [each["type"] for each in status(cluster, "Node", "n1")["conditions"]] == ["Ready"]

    cluster.delete("Deployment", "web")
    wait_until(lambda: not cluster.list("Pod", labels="app=web"), "the Deployment's pods to go")


def test_a_disruption_budget_counts_the_running_pods(cluster):
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}
    cluster.create({"kind": "PodDisruptionBudget", "metadata": {"name": "x"}, "spec": budget})
    cluster.create_all([node("n1"), *(pod(name, labels={"app": "x"}, nodeName="n1") for name in "ab")])
    wait_until(lambda: status(cluster, "PodDisruptionBudget", "x")["disruptionsAllowed"] == 1, "the budget")

    evict(cluster, "a")
    wait_until(lambda: cluster.get("Pod", "a") is None, "the evicted pod to go")
    with pytest.raises(ApiError, match="disruption budget"):
        evict(cluster, "b")


def test_a_node_serves_the_usage_that_annotations_state(cluster):
    cluster.create(node("n1", memory="8Gi", annotations={annotations.MEMORY: "1Gi"}))
    cluster.create(
        pod("big", annotations={annotations.MEMORY: "5Gi", annotations.DISK: "lots"}, nodeName="n1")
    )
    tls = ssl.create_default_context(cadata=cluster.authority)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    port = wait_until(lambda: status(cluster, "Node", "n1")["daemonEndpoints"]["kubeletEndpoint"]["Port"])

    def summary_with_pods():
        summary = json.load(opener.open(f"https://127.0.0.1:{port}/stats/summary"))
        return summary["pods"] and summary

    summary = wait_until(summary_with_pods, "the pod's usage")
    assert summary["node"]["memory"]["availableBytes"] == 2 * GIB
    assert summary["node"]["fs"]["usedBytes"] == 0
    assert [(each["podRef"]["name"], each["memory"]["workingSetBytes"]) for each in summary["pods"]] == [
        ("big", 5 * GIB)
    ]


def test_a_group_grows_to_its_size_and_loses_exactly_the_named_members(cluster):
    def members():
        return {
            each["metadata"]["name"]: each for each in cluster.list("Node", labels="berth/node-group=gpu")
        }

    name, namespace = local_groups.config_map_name("gpu"), local_groups.NAMESPACE
    cluster.create(node("outsider"))
    cluster.create(
        {
            "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": namespace, "labels": {local_groups.GROUP_LABEL: "gpu"}},
            "data": {"size": "3", "template": json.dumps(node("template", cpu="2"))},
        }
    )
    wait_until(lambda: len(members()) == 3, "three nodes")
    for node_name, member in members().items():
        assert member["metadata"]["labels"]["kubernetes.io/hostname"] == node_name
        assert member["status"]["allocatable"]["cpu"] == "2"

    first, second, third = members()
    cluster.patch("ConfigMap", name, {"data": {"size": "2", "remove": f"outsider,{second}"}}, namespace)
    wait_until(lambda: set(members()) == {first, third}, "the named node to go")
    assert cluster.get("Node", "outsider")
