"""PodGroups and a plain Job on real Kafka and a real API server, with each service in its own process."""

import json
from contextlib import ExitStack

import pytest
import yaml

from berth.config.settings import Config
from tests.support.accounts import least_privilege
from tests.support.end_state import end_state_faults
from tests.support.groups import (
    COSCHEDULING,
    VOLCANO,
    create_group,
    declared,
    install_crd,
    joining,
    status_of,
)
from tests.support.live_manifests import node, pod
from tests.support.places import REPOSITORY
from tests.support.waiting import wait_until


def members(dialect, name, size):
    return [pod(f"{name}-{index}", "4", **joining(dialect, name)) for index in range(size)]


def pods_of(cluster, name):
    return [item for item in cluster.list("Pod") if item["metadata"]["name"].startswith(f"{name}-")]


def bound(cluster, name):
    return sum("nodeName" in item["spec"] for item in pods_of(cluster, name))


def reasons(cluster, name):
    conditions = (c for item in pods_of(cluster, name) for c in item["status"].get("conditions", ()))
    return [condition.get("reason") for condition in conditions if condition["type"] == "PodScheduled"]


def test_a_group_of_each_crd_runs_whole_through_a_scheduler_kill_and_gets_its_status(
    cluster, services, tmp_path
):
    install_crd(cluster, COSCHEDULING)
    for name in ("source", "sink"):
        services.start(name, env={"KUBECONFIG": least_privilege(cluster, name, Config(), tmp_path)})
    scheduler = services.start("scheduler")
    cluster.create_all([node("n0"), node("n1"), *members("coscheduling", "mpi", 3)])
    wait_until(
        lambda: reasons(cluster, "mpi") == ["SchedulingSkipped"] * 3, "the pods to wait for their group"
    )
    create_group(cluster, *declared("coscheduling", "mpi", 3))
    wait_until(lambda: reasons(cluster, "mpi") == ["Unschedulable"] * 3, "the pods to wait for nodes")
    wait_until(lambda: status_of(cluster, COSCHEDULING, "mpi").get("phase") == "Scheduling", "its status")

    # Volcano's CRD comes late, and its operators make no pod until the group is let in.
    install_crd(cluster, VOLCANO)
    create_group(cluster, *declared("volcano", "torch", 3))
    wait_until(
        lambda: status_of(cluster, VOLCANO, "torch").get("phase") == "Inqueue", "the group to be let in"
    )
    cluster.create_all(members("volcano", "torch", 3))
    (condition,) = wait_until(lambda: status_of(cluster, VOLCANO, "torch").get("conditions"), "its condition")
    assert (condition["type"], condition["reason"]) == ("Unschedulable", "NotEnoughResources")
    assert bound(cluster, "mpi") == bound(cluster, "torch") == 0

    cluster.create_all([node("n2"), node("n3")])
    wait_until(lambda: bound(cluster, "mpi"), "the first bind", interval=0.01)
    scheduler.kill()
    wait_until(lambda: bound(cluster, "mpi") == 3, "the rest, with no scheduler running")
    services.start("scheduler")
    wait_until(lambda: status_of(cluster, COSCHEDULING, "mpi").get("running") == 3, "three running")
    assert status_of(cluster, COSCHEDULING, "mpi")["phase"] == "Running" and bound(cluster, "torch") == 0

    finish(cluster, "mpi")
    wait_until(lambda: status_of(cluster, COSCHEDULING, "mpi")["phase"] == "Finished", "the first to finish")
    wait_until(lambda: status_of(cluster, VOLCANO, "torch")["running"] == 3, "the second to run")
    status = status_of(cluster, VOLCANO, "torch")
    assert (status["phase"], [each["type"] for each in status["conditions"]]) == ("Running", ["Scheduled"])

    # With no webhook, the source finds the size of a Job's gang. Two of its four pods would fit now.
    cluster.create(yaml.safe_load((REPOSITORY / "examples/gangs/job.yaml").read_text()))
    wait_until(lambda: reasons(cluster, "sweep") == ["Unschedulable"] * 4, "the Job to wait as a whole")
    finish(cluster, "torch")
    wait_until(lambda: bound(cluster, "sweep") == 4, "the Job to start")
    wait_until(lambda: status_of(cluster, VOLCANO, "torch")["phase"] == "Completed", "the second to end")

    tail = services.cli("log", "tail", "-o", "json").stdout
    binds = [line for line in map(json.loads, tail.splitlines()) if line["type"] == "Bind"]
    assert len(binds) == 10 and len({bind["id"].rpartition("-")[0] for bind in binds}) == 3
    assert not end_state_faults(cluster)
    assert services.cli("replay").returncode == 0


def finish(cluster, name):
    for item in pods_of(cluster, name):
        cluster.patch(
            "Pod", item["metadata"]["name"], {"status": {"phase": "Succeeded"}}, subresource="status"
        )


@pytest.mark.long
def test_members_do_not_stay_half_started_when_a_policy_refuses_the_last_bind(cluster, services):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    checks = [{"expression": "request.name != 'j-2'"}]
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": checks},
        "ValidatingAdmissionPolicyBinding": {"policyName": "no", "validationActions": ["Deny"]},
    }
    with ExitStack() as cleanup:
        for kind, spec in specs.items():
            header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
            cluster.create(header | {"metadata": {"name": "no"}, "spec": spec})
            cleanup.callback(cluster.delete, kind, "no")
        services.configure(cluster.kubeconfig).start_each("source", "scheduler", "sink")
        marks = joining("berth", "j", 3) | {"terminationGracePeriodSeconds": 0}
        cluster.create_all([node("n0"), *(pod(f"j-{index}", **marks) for index in range(3))])
        wait_until(lambda: bound(cluster, "j") == 2, "two of the three binds")
        wait_until(lambda: len(pods_of(cluster, "j")) == 1, "those two to be evicted", timeout=180)
    assert bound(cluster, "j") == 0
