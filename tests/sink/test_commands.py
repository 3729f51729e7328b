"""Every command on a real API server, under an account with no more than the sink's listed permissions."""

import json
import time

import pytest

from berth.config.settings import Autoscaler, Config, NodeGroupSettings
from berth.kube import cluster_api
from berth.kube.client import connect
from berth.model.commands import (
    DRAIN_TAINT,
    Bind,
    DeletePlaceholder,
    Evict,
    FailPod,
    Notice,
    ScaleGroup,
    TaintNode,
    Unschedulable,
    VolumeBinding,
)
from berth.model.storage import SELECTED_NODE
from tests.support import cluster_api as machines
from tests.support.accounts import least_privilege
from tests.support.live_manifests import node, pod
from tests.support.sinks import Bench, command, creation
from tests.support.waiting import eventually

TEMPLATE = {"status": {"allocatable": {"cpu": "4", "pods": "10"}}}
CONFIG = Config(
    node_groups=(NodeGroupSettings(name="workers", max=5, template=TEMPLATE),),
    autoscaler=Autoscaler(cluster_api=True, cluster=machines.CLUSTER),
)


@pytest.fixture
async def sink(api, tmp_path):
    async with (
        connect(least_privilege(api, "sink", CONFIG, tmp_path)) as client,
        Bench(client, CONFIG).running() as bench,
    ):
        yield bench


def condition(api, name, kind):
    return next(
        (item for item in api.get("Pod", name)["status"].get("conditions", ()) if item["type"] == kind), None
    )


async def event(api, target, reason):
    selector = f"involvedObject.uid={target['metadata']['uid']},reason={reason}"
    return (
        await eventually(lambda: api.request("GET", f"/api/v1/events?fieldSelector={selector}")["items"])
    )[0]


def running(api, name, **options):
    created = api.create(pod(name, nodeName="n1", **options))
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return api.patch("Pod", name, {"status": status}, created["metadata"]["namespace"], "status")


def is_terminating(api, name):
    return "deletionTimestamp" in api.get("Pod", name)["metadata"]


async def test_a_bind_lands_once_and_says_where_the_pod_is_otherwise(api, sink):
    web = api.create(pod("web"))
    assert (await sink.apply(command(Bind, web, node="n1"))).applied
    assert (await sink.apply(command(Bind, web, node="n1"))).applied
    elsewhere = await sink.apply(command(Bind, web, node="n2"))
    assert (elsewhere.reason, elsewhere.node, api.get("Pod", "web")["spec"]["nodeName"]) == (
        "BoundElsewhere",
        "n1",
        "n1",
    )
    scheduled = await event(api, web, "Scheduled")
    assert (scheduled["action"], scheduled["message"]) == (
        "Binding",
        "Successfully assigned default/web to n1",
    )


async def test_nothing_late_for_a_deleted_pod_touches_its_namesake(api, sink):
    marks = {"internal.yunikorn.apache.org/placeholder": "true"}
    old = api.create(pod("web", annotations=marks))
    api.delete("Pod", "web")
    assert (await sink.apply(command(Bind, old, node="n1"))).reason == "Gone"
    new = api.create(pod("web", annotations=marks))
    for late in (
        command(Bind, old, node="n1"),
        command(Unschedulable, old, reason="Unschedulable", message="late"),
        command(FailPod, old, reason="ApplicationRejected"),
        command(Evict, old, node="n1", reason="ScaleDown"),
        command(Evict, old, node="n1", reason="Preemption", respect_budgets=False),
        command(DeletePlaceholder, old, reason="Timeout"),
    ):
        assert (await sink.apply(late)).reason == "Gone", late
    assert api.get("Pod", "web") == new


async def test_a_pod_being_deleted_is_gone_for_a_bind(api, sink):
    held = pod("web")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    web = api.create(held)
    api.delete("Pod", "web")
    assert (await sink.apply(command(Bind, web, node="n1"))).reason == "Gone"


async def test_the_condition_and_nomination_follow_the_commands_but_never_reach_a_bound_pod(api, sink):
    web = api.create(pod("web"))
    failed = []
    sink.call_failed = lambda call, reply: failed.append(reply.message)

    async def mark(message, nominated=""):
        return await sink.apply(
            command(Unschedulable, web, reason="Unschedulable", message=message, nominated_node=nominated)
        )

    assert (await mark("0/1 nodes are available", "n1")).applied and not failed
    first = condition(api, "web", "PodScheduled")
    assert (first["status"], first["reason"]) == ("False", "Unschedulable")
    assert api.get("Pod", "web")["status"]["nominatedNodeName"] == "n1"
    assert (await event(api, web, "FailedScheduling"))["message"] == "0/1 nodes are available"
    assert (await mark("0/2 nodes are available")).applied
    assert condition(api, "web", "PodScheduled") == first | {"message": "0/2 nodes are available"}
    assert "nominatedNodeName" not in api.get("Pod", "web")["status"]
    await sink.apply(command(Bind, web, node="n1"))
    assert (await mark("late")).reason == "BoundElsewhere"
    assert condition(api, "web", "PodScheduled")["status"] == "True"
    placed = api.create(pod("placed", nodeName="n1"))
    assert not (
        await sink.apply(command(Unschedulable, placed, reason="Unschedulable", message="late"))
    ).applied


async def test_a_notice_is_recorded_even_when_its_text_and_the_pods_name_are_long(api, sink):
    long = api.create(pod("a" * 235 + "." + "b" * 17))
    assert (await sink.apply(command(Notice, long, reason="InvalidTaskGroups", message="é" * 2000))).applied
    assert (await event(api, long, "InvalidTaskGroups"))["type"] == "Warning"


async def test_a_budget_refuses_an_eviction_but_not_a_preemption_by_deletion(api, sink):
    free, guarded = running(api, "free"), running(api, "guarded", labels={"app": "db"})
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    api.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": spec}
    )
    assert (await sink.apply(command(Evict, free, node="n1", reason="ScaleDown", grace_seconds=7))).applied
    assert api.get("Pod", "free")["metadata"]["deletionGracePeriodSeconds"] == 7
    assert (
        await sink.apply(command(Evict, guarded, node="n1", reason="NodePressure"))
    ).reason == "BudgetRefused"
    preempt = {"node": "n1", "reason": "Preemption", "respect_budgets": False, "preemptor_uid": "big"}
    assert (
        await sink.apply(command(Evict, guarded, **preempt, expires_ms=int(time.time() * 1000) - 1))
    ).reason == "Stale"
    assert not is_terminating(api, "guarded")
    assert (await sink.apply(command(Evict, guarded, **preempt))).applied
    assert is_terminating(api, "guarded") and condition(api, "guarded", "Ready")
    assert condition(api, "guarded", "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert (await event(api, guarded, "Preempted"))["message"] == "Preempted by pod big on node n1"


async def test_only_an_unbound_pod_of_ours_is_failed(api, sink):
    pods = [
        api.create(item)
        for item in (pod("ours"), pod("theirs", scheduler="other"), pod("bound", nodeName="n1"))
    ]
    outcomes = [await sink.apply(command(FailPod, item, reason="ApplicationRejected")) for item in pods]
    assert [outcome.reason for outcome in outcomes] == ["", "OutOfScope", "BoundElsewhere"]
    phases = {item["metadata"]["name"]: item["status"]["phase"] for item in api.list("Pod")}
    assert phases == {"ours": "Failed", "theirs": "Pending", "bound": "Pending"}


async def test_a_placeholder_is_created_once_and_deleted_at_once(api, sink):
    driver = api.create(pod("driver"))
    assert (await sink.apply(creation(driver))).applied
    placeholder = api.get("Pod", "tg-1")
    assert (await sink.apply(creation(driver))).applied and api.get("Pod", "tg-1") == placeholder
    await sink.apply(command(Bind, placeholder, node="n1", placeholder=True))
    assert (await sink.apply(command(DeletePlaceholder, driver, reason="Timeout"))).reason == "OutOfScope"
    assert (await sink.apply(command(DeletePlaceholder, placeholder, reason="Replaced"))).applied
    assert [item["metadata"]["name"] for item in api.list("Pod")] == ["driver"]
    refused = await sink.apply(
        creation(driver, lambda manifest: manifest["spec"].update(priorityClassName="none"))
    )
    assert refused.reason == "Refused" and "PriorityClass" in refused.message


async def test_only_pause_pods_are_created(api, sink):
    driver = api.create(pod("driver"))
    for change in (
        lambda manifest: manifest["spec"]["containers"][0].update(image="busybox"),
        lambda manifest: manifest["spec"]["containers"][0].update(command=["sh"]),
        lambda manifest: manifest["spec"]["containers"][0]["securityContext"].update(privileged=True),
        lambda manifest: manifest["spec"].update(initContainers=manifest["spec"]["containers"]),
        lambda manifest: manifest["spec"].update(volumes=[{"name": "scratch", "emptyDir": {}}]),
        lambda manifest: manifest["spec"].update(nodeName="n1"),
        lambda manifest: manifest["metadata"].update(annotations={}),
        lambda manifest: manifest["metadata"].update(name="other"),
        lambda manifest: manifest.clear(),
    ):
        assert (await sink.apply(creation(driver, change))).reason == "OutOfScope"
    assert len(api.list("Pod")) == 1


async def test_a_protected_namespace_gets_binds_and_nothing_else(api, sink):
    dns = api.create(
        pod("dns", namespace="kube-system", annotations={"internal.yunikorn.apache.org/placeholder": "true"})
    )
    for order in (
        command(Evict, dns, node="n1", reason="NodePressure"),
        command(FailPod, dns, reason="ApplicationRejected"),
        command(DeletePlaceholder, dns, reason="Timeout"),
        creation(dns),
        command(Bind, dns, node="n1", uid=""),
    ):
        assert (await sink.apply(order)).reason == "OutOfScope"
    assert [item["metadata"] for item in api.list("Pod")] == [dns["metadata"]]
    assert (await sink.apply(command(Bind, dns, node="n1"))).applied


def add_claim(api, name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    body = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
    return api.create(body)["metadata"]["uid"]


def complete(api, claim, volume):
    done = {
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": volume},
    }
    api.patch("PersistentVolumeClaim", claim, done)


async def test_a_pod_is_bound_only_after_its_volumes_and_no_volume_is_given_twice(api, sink):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    disk = api.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec}
    )
    static = VolumeBinding("data", add_claim(api, "data"), "disk", disk["metadata"]["uid"])
    order = command(
        Bind,
        api.create(pod("db")),
        node="n1",
        volumes=(static, VolumeBinding("logs", add_claim(api, "logs"))),
    )
    await sink.issue(order)
    await sink.deferral(order)
    assert api.get("PersistentVolume", "disk")["spec"]["claimRef"]["uid"] == static.claim_uid
    assert api.get("PersistentVolumeClaim", "logs")["metadata"]["annotations"][SELECTED_NODE] == "n1"
    rival = VolumeBinding("rival", add_claim(api, "rival"), "disk", static.volume_uid)
    assert (
        await sink.apply(command(Bind, api.create(pod("rival")), node="n1", volumes=(rival,)))
    ).reason == "Refused"
    complete(api, "data", "disk")
    assert "nodeName" not in api.get("Pod", "db")["spec"]
    complete(api, "logs", "provisioned")
    assert (await sink.outcome(order)).applied and api.get("Pod", "db")["spec"]["nodeName"] == "n1"


async def test_a_wait_for_volumes_ends_when_the_provisioner_gives_up_or_the_pod_is_preempted(api, sink):
    pods = {name: api.create(pod(name)) for name in ("a", "b")}
    binds = [
        command(Bind, pods[name], node="n1", volumes=(VolumeBinding(name, add_claim(api, name)),))
        for name in pods
    ]
    await sink.issue(*binds)
    await sink.deferral(binds[0])
    api.patch("PersistentVolumeClaim", "a", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert "provisioning failed" in (await sink.outcome(binds[0])).message
    assert (
        await sink.apply(command(Evict, pods["b"], node="n1", reason="Preemption", respect_budgets=False))
    ).applied
    assert (await sink.outcome(binds[1])).reason == "Superseded"


async def test_the_drain_taint_comes_and_goes_beside_others_and_never_comes_back_late(api, sink):
    uid = api.create(node("n1", taints=[{"key": "gpu", "effect": "NoSchedule"}]))["metadata"]["uid"]

    async def taint(tainted, at_ms, uid=uid):
        outcome = await sink.apply(command(TaintNode, node="n1", uid=uid, tainted=tainted, at_ms=at_ms))
        return outcome.reason, [taint["key"] for taint in api.get("Node", "n1")["spec"]["taints"]]

    assert await taint(True, 1000) == await taint(True, 1000) == ("", ["gpu", DRAIN_TAINT])
    assert await taint(False, 3000) == ("", ["gpu"])
    assert await taint(True, 2000) == ("Stale", ["gpu"])
    assert await taint(True, 4000, "another") == ("Gone", ["gpu"])


async def test_the_local_provider_keeps_the_newest_size_and_the_nodes_still_to_go(api, sink):
    async def scale(size, at_ms, group="workers", **fields):
        outcome = await sink.apply(command(ScaleGroup, group=group, size=size, at_ms=at_ms, **fields))
        data = api.get("ConfigMap", "berth-group-workers", "berth-system")["data"]
        assert json.loads(data["template"]) == TEMPLATE
        return outcome.reason, data["size"], data["remove"]

    api.create(node("a"))
    assert await scale(4, 2000) == ("", "4", "")
    assert await scale(1, 1000) == ("Stale", "4", "")
    assert await scale(6, 3000) == await scale(1, 3000, "unknown") == ("OutOfScope", "4", "")
    assert await scale(2, 4000, remove=("a", "b")) == ("", "2", "a,b")
    assert await scale(1, 5000, remove=("c",)) == ("", "1", "a,c")


async def test_cluster_api_is_scaled_through_the_subresource_with_the_right_machine_marked(api, sink):
    machines.install(api)
    uid = machines.add_deployment(api, "pool", 1)["metadata"]["uid"]
    machines.add_deployment(api, "fixed", 1, limits=())
    for name in "ab":
        machines.add_machine(api, f"machine-{name}", "pool", name)

    async def scale(size, at_ms, group="default/pool", group_uid=uid, **fields):
        fields |= {"group": group, "group_uid": group_uid, "size": size, "at_ms": at_ms}
        outcome = await sink.apply(command(ScaleGroup, provider="clusterapi", **fields))
        return outcome.reason, api.request("GET", f"{machines.PATH}/machinedeployments/pool")["spec"][
            "replicas"
        ]

    assert await scale(2, 2000) == ("", 2)
    assert await scale(4, 1000) == ("Stale", 2)
    assert await scale(4, 3000, group_uid="another") == ("Gone", 2)
    assert await scale(9, 3000) == await scale(2, 3000, "default/fixed", "") == ("OutOfScope", 2)
    assert await scale(1, 4000, remove=("stranger",)) == ("Refused", 2)
    assert await scale(1, 5000, remove=("b",)) == ("", 1)
    listed = [machine["metadata"] for machine in api.request("GET", f"{machines.PATH}/machines")["items"]]
    assert [
        item["name"] for item in listed if cluster_api.DELETE_ANNOTATION in item.get("annotations", {})
    ] == ["machine-b"]
