"""What GKE, OpenShift and IPv6-only pods ask of the chart, as far as one machine can ask it."""

import json
import re
import subprocess
import sys

import pytest

from benchmarks.harness.peer import kube_scheduler
from berth.localstack.api import ApiError
from berth.localstack.certificates import issue_certificate
from berth.localstack.cluster import ControlPlane
from tests.support.chart import NAMESPACE, environment, helm, of_kind, pod_specs, render
from tests.support.live_manifests import node, pod
from tests.support.places import BERTH, REPOSITORY
from tests.support.waiting import wait_until

CRITICAL = "system-cluster-critical"
SCOPE = {"scopeName": "PriorityClass", "operator": "In", "values": [CRITICAL, "system-node-critical"]}
QUOTA_RULE = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "pods", "matchScopes": [SCOPE]}],
}
# A user such as OpenShift assigns, in a network of its own. Everything in it ends with the first process.
AS_IN_A_POD = (
    *("unshare", "--map-user=1000680000", "--map-group=0", "--keep-caps"),
    *("--net", "--pid", "--fork", "--kill-child"),
)
PROBER = """
import json, ssl, subprocess, sys, time, urllib.request
command, urls = json.loads(sys.argv[1])
service = subprocess.Popen(command)
opener = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
)
while urls and service.poll() is None:
    try:
        opener.open(urls[0])
        urls.pop(0)
    except OSError:
        time.sleep(0.1)
sys.exit(f"no answer from {urls}" if urls else 0)
"""


@pytest.fixture
def gke(tmp_path):
    """A cluster that, like GKE, admits critical pods only where a quota covers them."""
    admission = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": QUOTA_RULE}],
    }
    (tmp_path / "admission.json").write_text(json.dumps(admission))
    flags = [f"--admission-control-config-file={tmp_path / 'admission.json'}"]
    with ControlPlane(tmp_path, controllers=True, api_flags=flags) as plane:
        scheduler = kube_scheduler(tmp_path, plane.kubeconfig).start()
        yield plane.api
        scheduler.kill()


@pytest.mark.real
def test_either_priority_class_is_admitted_and_only_the_critical_one_preempts(gke):
    def refused_a_node():
        pods = gke.list("Pod", NAMESPACE)
        return len(pods) == 7 and all(each["status"].get("conditions") for each in pods) and pods

    values = {"admission": {"enabled": False}}
    gke.create(node("full", cpu="1"))
    theirs = gke.create(pod("theirs", cpu="1", scheduler="yunikorn", nodeName="full"))

    helm("install", values, f"--kubeconfig={gke.kubeconfig}", "--create-namespace")
    waiting = wait_until(refused_a_node, "kube-scheduler to try each of Berth's pods")
    assert [each for each in waiting if each["status"].get("nominatedNodeName")] == []
    assert gke.get("Pod", "theirs") == theirs
    with pytest.raises(ApiError, match="insufficient quota"):
        gke.create(pod("uncovered", namespace=NAMESPACE, priorityClassName=CRITICAL))

    helm("upgrade", values | {"defaults": {"priorityClassName": CRITICAL}}, f"--kubeconfig={gke.kubeconfig}")
    wait_until(lambda: gke.get("Pod", "theirs")["metadata"].get("deletionTimestamp"), "a preemption")


@pytest.mark.parametrize(("values", "port"), [({}, 10250), ({"port": 8443}, 8443)])
def test_the_webhook_listens_where_a_private_control_plane_can_reach_it(values, port):
    documents = render({"admission": values})
    spec = pod_specs(documents)["admission"]
    (target,) = (each["targetPort"] for each in of_kind(documents, "Service")["admission"]["spec"]["ports"])
    assert {"name": target, "containerPort": port} in spec["containers"][0]["ports"]
    assert environment(spec)["BERTH_ADMISSION_LISTEN"] == f":{port}"


def test_pods_name_no_user_and_the_image_has_a_number_for_one():
    for spec in pod_specs(render({})).values():
        assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        assert "runAsUser" not in spec["containers"][0]["securityContext"]
    assert re.findall(r"^USER (.*)", (REPOSITORY / "deploy/Dockerfile").read_text(), re.M) == ["65532:65532"]
    chosen = pod_specs(render({"defaults": {"podSecurityContext": {"runAsUser": 1000680000}}}))["sink"]
    assert (chosen["securityContext"]["runAsUser"], chosen["securityContext"]["runAsNonRoot"]) == (
        1000680000,
        True,
    )


def test_memory_follows_the_sizing_unless_the_values_say_otherwise():
    def memory(values):
        specs = pod_specs(render(values))
        return {
            name: spec["containers"][0]["resources"]["requests"].get("memory") for name, spec in specs.items()
        }

    whole_cluster = dict.fromkeys(("scheduler", "autoscaler", "evictor", "console"), "1Gi")
    others = {"source": "512Mi", "sink": "512Mi", "admission": "256Mi"}
    assert memory({"config": {"autoscaler": {"clusterApi": True}, "eviction": {}}}) == whole_cluster | others
    assert memory({"defaults": {"resources": {"requests": {"memory": "2Gi"}}}})["sink"] == "2Gi"
    # A request above this limit would be invalid.
    assert memory({"defaults": {"resources": {"limits": {"memory": "300Mi"}}}})["console"] is None


@pytest.mark.parametrize(
    ("service", "hosts"),
    [("admission", ["[::1]"]), ("console", ["[::1]"]), ("admission", ["[::1]", "127.0.0.1"])],
)
def test_every_port_answers_in_an_ipv6_pod_under_any_user(tmp_path, service, hosts):
    if subprocess.call(" ".join((*AS_IN_A_POD, "ip link")), shell=True, stdout=subprocess.DEVNULL):
        pytest.skip("needs user and network namespaces")
    spec = pod_specs(render({}))[service]
    issue_certificate(tmp_path / "tls")
    for name, text in (("config/config.yaml", "{}"), ("console/token", "token")):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    if service == "console":
        simulate = ("simulate", REPOSITORY / "examples/cluster.yaml", "--log", tmp_path / "log")
        subprocess.run([*BERTH, *simulate], check=True, capture_output=True)
    env = {name: value.replace("/etc/berth", str(tmp_path)) for name, value in environment(spec).items()}
    env |= {
        "BERTH_LOG": str(tmp_path / "log"),
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(tmp_path),
    }
    pages = {"health": "http://{}:{}/healthz", "webhook": "https://{}:{}/healthz", "console": "http://{}:{}/"}
    (container,) = spec["containers"]
    urls = [
        pages[port["name"]].format(host, port["containerPort"])
        for port in container["ports"]
        for host in hosts
    ]
    network = "ip link set lo up" + ("" if "127.0.0.1" in hosts else " && ip address del 127.0.0.1/8 dev lo")
    prober = (sys.executable, "-c", PROBER, json.dumps([[*map(str, BERTH), *container["args"]], urls]))

    command = [*AS_IN_A_POD, "sh", "-c", f'{network} && exec "$@"', "sh", *prober]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
