"""The chart's services at work in a cluster that holds pods and placeholders as YuniKorn writes them."""

import json
import os
import re
import subprocess
from contextlib import ExitStack

import pytest

from berth.localstack import annotations
from berth.localstack.tools import conda_tool
from berth.model import keys
from tests.support.chart import helm, render
from tests.support.chart_release import Release
from tests.support.live_manifests import node, pod
from tests.support.places import REPOSITORY
from tests.support.waiting import wait_until

GROUP = {"berth/node-group": "spare"}
CONFIG = {
    "admission": {"processNamespaces": "^shared$"},
    "nodeGroups": [{"name": "spare", "max": 5, "template": node("template", labels={"pool": "spare"})}],
    "scaleDown": {"afterSeconds": 1},
    "eviction": {"hard": {"memory.available": "1Gi"}, "pollSeconds": 0.5, "pollVia": "direct"},
}
APP = {keys.APP_ID: "job"}
GANG = {
    keys.TASK_GROUP_NAME: "all",
    keys.TASK_GROUPS: json.dumps([{"name": "all", "minMember": 1, "minResource": {"cpu": "100m"}}]),
}
BOB = {keys.USER_INFO: '{"user":"bob"}'}


def theirs(name, marks, labels=APP, **spec):
    return pod(name, namespace="shared", scheduler="yunikorn", labels=labels, annotations=marks, **spec)


def placeholder(name, **spec):
    return theirs(name, GANG | {keys.PLACEHOLDER: "true"}, **spec)


def wait_until_running(api, name):
    wait_until(lambda: api.get("Pod", name, "shared")["status"]["phase"] == "Running", f"{name} to run")


def fill_with_yunikorns_work(api):
    handed_over = {"name": "theirs", "annotations": {keys.NAMESPACE_PROCESSED: "true"}}
    api.create_all({"kind": "Namespace", "metadata": each} for each in ({"name": "shared"}, handed_over))
    api.create_all([node("main", labels={"pool": "main"}), node("full"), node("held", labels=GROUP)])
    bound = [
        placeholder("tg-idle", nodeName="main"),
        placeholder("tg-large", cpu="4", nodeName="full"),
        theirs("tg-old", GANG, APP | {keys.OLD_PLACEHOLDER_LABEL: "true"}, nodeName="held"),
        theirs("greedy", BOB | {annotations.MEMORY: "6Gi"}, nodeName="main"),
    ]
    api.create_all(
        [*bound, placeholder("tg-waiting", nodeSelector={"pool": "spare"}), theirs("member", GANG)]
    )
    for each in bound:
        wait_until_running(api, each["metadata"]["name"])


def check_that_admission_leaves_them_alone(api):
    def admitted(manifest):
        path = api.path(manifest["kind"], "", manifest["metadata"]["namespace"])
        answer = api.request("POST", f"{path}?dryRun=All", manifest)
        made = answer["spec"].get("template", answer)
        return made["spec"]["schedulerName"], made["metadata"].get("annotations", {})

    plain = pod("new", namespace="shared", scheduler="default-scheduler")
    wait_until(lambda: admitted(plain)[0] == "berth", "the webhook to be called")
    for marks in ({}, BOB):
        assert admitted(theirs("new", marks)) == ("yunikorn", marks)
        # YuniKorn's webhook is called after Berth's, so its pods still name the default scheduler.
        unnamed = pod("new", namespace="theirs", scheduler="default-scheduler", annotations=marks)
        assert admitted(unnamed) == ("default-scheduler", marks)
        template = theirs("new", marks, restartPolicy="Never")
        job = {
            "kind": "Job",
            "metadata": {"name": "new", "namespace": "shared"},
            "spec": {"template": template},
        }
        assert admitted(job) == ("yunikorn", marks)


def give_each_decider_a_reason_to_take_them(api):
    on_main = {"namespace": "shared", "nodeSelector": {"pool": "main"}}
    api.create(pod("same-id", labels=APP, annotations=GANG, **on_main))
    wait_until_running(api, "same-id")
    api.delete("Pod", "same-id", "shared")

    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    on_full = {"namespace": "shared", "nodeSelector": {"kubernetes.io/hostname": "full"}}
    api.create(pod("urgent", priorityClassName="high", **on_full))
    wait_until(lambda: api.get("Pod", "urgent", "shared")["status"].get("conditions"), "urgent to be refused")

    api.create(pod("modest", annotations={annotations.MEMORY: "1500Mi"}, **on_main))
    wait_until(lambda: api.get("Pod", "modest", "shared") is None, "Berth's own pod to be evicted")

    api.create(node("empty", labels=GROUP))
    wait_until(lambda: api.get("Node", "empty") is None, "the empty node to go")


def remove_placeholders_as_the_docs_say(api, tmp_path):
    page = (REPOSITORY / "docs" / "stack.md").read_text()
    scripts = [text for text in re.findall(r"```sh\n(.*?)```", page, re.S) if keys.PLACEHOLDER in text]
    api.create(pod("tg-berths", namespace="shared", annotations={keys.PLACEHOLDER: "true"}))
    path = f"{conda_tool('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    for script in scripts:
        env = {"PATH": path, "KUBECONFIG": str(api.kubeconfig), "HOME": str(tmp_path)}
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, check=True)
    assert api.get("Pod", "tg-berths", "shared") is None


def test_nothing_happens_to_its_pods_and_placeholders(cluster, kafka, topic_prefix, tmp_path):
    def yunikorns():
        return cluster.list("Pod", fields="spec.schedulerName=yunikorn")

    fill_with_yunikorns_work(cluster)
    before = yunikorns()
    values = {"kafka": {"bootstrap": kafka.address}, "config": CONFIG | {"topicPrefix": topic_prefix}}
    with ExitStack() as running:
        Release(tmp_path, cluster, render(values | {"console": {"enabled": False}})).start(running)
        check_that_admission_leaves_them_alone(cluster)
        give_each_decider_a_reason_to_take_them(cluster)
    remove_placeholders_as_the_docs_say(cluster, tmp_path)

    assert len(before) == 6 and yunikorns() == before
    nodes = {each["metadata"]["name"]: each["spec"].get("taints") for each in cluster.list("Node")}
    assert nodes == dict.fromkeys(("main", "full", "held"))
    told_of = {event["involvedObject"]["name"] for event in cluster.list("Event", "shared")}
    assert "urgent" in told_of and told_of.isdisjoint(each["metadata"]["name"] for each in before)


def test_the_chart_refuses_yunikorns_name_while_it_runs(cluster):
    labels = {"app": "yunikorn"}
    spec = {"selector": {"matchLabels": labels}, "template": pod("p", labels=labels)}
    cluster.create({"kind": "Deployment", "metadata": {"name": "yunikorn-scheduler"}, "spec": spec})
    arguments = ({"config": {"schedulerNames": ["berth", "yunikorn"]}}, f"--kubeconfig={cluster.kubeconfig}")

    with pytest.raises(AssertionError, match="YuniKorn still runs in the namespace default"):
        helm("install", *arguments, "--dry-run=server")
    cluster.patch("Deployment", "yunikorn-scheduler", {"spec": {"replicas": 0}})
    assert "matchConditions" not in helm("install", *arguments, "--dry-run=server")
