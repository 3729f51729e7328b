"""Ordinary workloads and the example gangs, with real controllers and each service in its own process."""

from collections import Counter

import yaml

from tests.support.end_state import end_state_faults
from tests.support.live_manifests import node, pod
from tests.support.manifests import HOST, anti_affinity
from tests.support.places import REPOSITORY
from tests.support.waiting import wait_until

GROUP = "yunikorn.apache.org/task-group-name"
PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"


def manifest(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def replicated(kind, name, replicas, pod_spec, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(name, **pod_spec)["spec"]}
    spec |= {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", kind, name, spec=spec)


def running(cluster, app):
    pods = cluster.list("Pod", labels=f"app={app}", fields="status.phase=Running")
    return {item["metadata"]["name"]: item["spec"]["nodeName"] for item in pods}


def events(cluster, reason):
    return cluster.request("GET", f"/api/v1/events?fieldSelector=reason={reason}")["items"]


def test_anti_affinity_local_volumes_and_preemption_under_a_budget(cluster, services):
    services.configure(cluster.kubeconfig).start_each("source", "scheduler", "sink")
    cluster.create_all([node(f"n{index}") for index in range(3)])
    check_anti_affinity(cluster)
    check_local_volumes(cluster)
    check_preemption(cluster)
    assert not end_state_faults(cluster)
    assert services.cli("replay").returncode == 0


def check_anti_affinity(cluster):
    cluster.create(replicated("Deployment", "web", 4, {"affinity": anti_affinity("web")}))
    wait_until(lambda: len(running(cluster, "web")) == 3, "three replicas to run")
    assert sorted(running(cluster, "web").values()) == ["n0", "n1", "n2"]
    wait_until(
        lambda: any("anti-affinity" in event["message"] for event in events(cluster, "FailedScheduling")),
        "the fourth replica to say why it waits",
    )


def check_local_volumes(cluster):
    binding = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    cluster.create(manifest("storage.k8s.io/v1", "StorageClass", "local", **binding))
    common = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    disks = {"disk-a": "n1", "disk-b": "n2", "disk-c": "n2"}
    for name, host in disks.items():
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}]}
        spec = {"capacity": {"storage": "1Gi"}, "local": {"path": f"/mnt/{name}"}, **common}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        cluster.create(manifest("v1", "PersistentVolume", name, spec=spec))
    claim = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}, **common}}
    cluster.create(
        replicated("StatefulSet", "db", 3, {}, podManagementPolicy="Parallel", volumeClaimTemplates=[claim])
    )
    wait_until(lambda: len(running(cluster, "db")) == 3, "the StatefulSet to run")
    for name, host in running(cluster, "db").items():
        assert disks.pop(cluster.get("PersistentVolumeClaim", f"data-{name}")["spec"]["volumeName"]) == host


def check_preemption(cluster):
    """The pods under the budget have the lowest priority, so only the budget can turn the choice."""
    for name, value in (("middling", 10), ("urgent", 1000)):
        cluster.create(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
    cluster.create(replicated("Deployment", "guarded", 2, {"cpu": "3"}))
    budget = {"minAvailable": 2, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.create(manifest("policy/v1", "PodDisruptionBudget", "guarded", spec=budget))
    cluster.create(
        pod(
            "victim",
            cpu="3",
            labels={"app": "victim"},
            priorityClassName="middling",
            terminationGracePeriodSeconds=1,
        )
    )
    wait_until(
        lambda: len(running(cluster, "guarded")) == 2 and running(cluster, "victim"), "the nodes to fill"
    )
    guarded, host = running(cluster, "guarded"), running(cluster, "victim")["victim"]
    cluster.create(pod("urgent", cpu="3", labels={"app": "urgent"}, priorityClassName="urgent"))
    assert wait_until(lambda: running(cluster, "urgent"), "the preemptor to run") == {"urgent": host}
    assert running(cluster, "guarded") == guarded
    preempted = wait_until(lambda: events(cluster, "Preempted"), "the victim's event")
    assert [event["involvedObject"]["name"] for event in preempted] == ["victim"]


def example(name):
    return list(yaml.safe_load_all((REPOSITORY / "examples" / "gangs" / f"{name}.yaml").read_text()))


def test_the_example_gangs_take_their_placeholders_places_though_the_scheduler_is_killed(cluster, services):
    processes = services.configure(cluster.kubeconfig).start_each("source", "scheduler", "sink")
    cluster.create_all(example("nodes"))
    driver, *executors = example("spark")
    cluster.create(driver)
    wait_until(lambda: "nodeName" in cluster.get("Pod", "spark-driver")["spec"], "the driver to be bound")
    held = [item for item in cluster.list("Pod") if PLACEHOLDER in item["metadata"]["annotations"]]
    assert [bool(item["spec"].get("nodeName")) for item in held] == [True] * 4

    cluster.create_all([*executors[:2], *example("ray"), *example("indexed-job")])
    wait_until(lambda: len(cluster.list("Pod")) > 15, "more placeholders", interval=0.01)
    processes["scheduler"].kill()
    cluster.create_all(executors[2:])
    services.start("scheduler")

    def all_in_place():
        pods = cluster.list("Pod")
        members = [
            item
            for item in pods
            if item["spec"].get("nodeName") and PLACEHOLDER not in item["metadata"]["annotations"]
        ]
        return len(pods) == len(members) == 15 and members

    members = wait_until(all_in_place, "every member to be bound and every placeholder gone")
    wait_until(lambda: len(events(cluster, "Scheduled")) >= 30, "the events of all binds")
    binds = [
        (event["involvedObject"]["name"], event["message"].split()[-1])
        for event in events(cluster, "Scheduled")
    ]
    reserved = Counter((name.split("-")[2], host) for name, host in binds if name.startswith("tg-"))
    assert (
        Counter((item["metadata"]["annotations"][GROUP], item["spec"]["nodeName"]) for item in members)
        == reserved
    )
    wait_until(lambda: cluster.get("Job", "train")["status"].get("succeeded") == 6, "the Job to finish")
    assert not end_state_faults(cluster)
    assert services.cli("replay").returncode == 0
