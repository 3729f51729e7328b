"""Helpers for tests on a real broker and API server."""

import os
import subprocess
import sys
import time
from pathlib import Path

import urllib3
import yaml

from berth.localstack.api import ApiError
from berth.localstack.process import Process

BERTH = (sys.executable, "-m", "berth")
REPOSITORY = Path(__file__).parents[2]
# Owners come before what they own, so that no controller makes it again.
WIPED_KINDS = (
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "CustomResourceDefinition"),
    *("CronJob", "Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet", "ReplicationController"),
    *(
        "PodDisruptionBudget",
        "ResourceQuota",
        "LimitRange",
        "ConfigMap",
        "Pod",
        "Node",
        "CSINode",
        "CSIDriver",
    ),
    *("CSIStorageCapacity", "VolumeAttachment", "PersistentVolumeClaim", "PersistentVolume", "StorageClass"),
    *("PriorityClass", "RuntimeClass", "Service", "Secret", "ServiceAccount", "RoleBinding", "Role"),
    *("ClusterRoleBinding", "ClusterRole", "Event"),
)


def wait_until(condition, what="the condition", timeout=90, interval=0.1):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value


def answers_ok(url):
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def node(name, cpu="4", memory="8Gi", labels=None, annotations=None, resources=None, **spec):
    capacity = {"cpu": cpu, "memory": memory, "pods": "110", **(resources or {})}
    labels = {"kubernetes.io/hostname": name, **(labels or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": annotations or {}},
        "spec": spec,
        "status": {
            "capacity": capacity,
            "allocatable": dict(capacity),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(
    name,
    cpu="100m",
    memory=None,
    namespace="default",
    scheduler="berth",
    labels=None,
    annotations=None,
    **spec,
):
    requests = {"cpu": cpu} | ({"memory": memory} if memory else {})
    container = {"name": "main", "image": "pause", "resources": {"requests": requests}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels or {},
            "annotations": annotations or {},
        },
        "spec": {"schedulerName": scheduler, "containers": [container], **spec},
    }


class Wiper:
    """Returns a cluster to the objects that it held when this was made."""

    def __init__(self, api):
        self.api = api
        self.kept = {
            item["metadata"]["uid"] for kind in (*WIPED_KINDS, "Namespace") for item in api.list(kind)
        }

    def wipe(self):
        for kind in WIPED_KINDS:
            for metadata in self._added(kind):
                self._remove(kind, metadata)
        for metadata in self._added("Namespace"):
            self._remove_namespace(metadata["name"])
        # A controller may have made one more pod before it saw that the owner was gone.
        for metadata in self._added("Pod"):
            self._remove("Pod", metadata)

    def _added(self, kind):
        return [item["metadata"] for item in self.api.list(kind) if item["metadata"]["uid"] not in self.kept]

    def _remove(self, kind, metadata):
        name, namespace = metadata["name"], metadata.get("namespace")
        if name.startswith("system"):
            return
        try:
            if metadata.get("finalizers"):
                self.api.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
            self.api.delete(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
        if kind == "CustomResourceDefinition":
            wait_until(lambda: self.api.get(kind, name) is None, f"{name} to go")

    def _remove_namespace(self, name):
        if name in ("default", "kube-system", "kube-public", "kube-node-lease"):
            return
        try:
            self.api.delete("Namespace", name)
            emptied = {"metadata": {"name": name}, "spec": {"finalizers": []}}
            self.api.request("PUT", f"/api/v1/namespaces/{name}/finalize", emptied)
        except ApiError as error:
            if error.status != 404:
                raise


class Services:
    """`berth run` processes that share a broker, a topic prefix and a configuration."""

    def __init__(self, directory, kafka_address, topic_prefix):
        self.directory = directory
        self.topic_prefix = topic_prefix
        self.config_path = directory / "config.yaml"
        # Naming a kubeconfig from the start keeps a test away from the developer's own cluster.
        self.env = {
            "BERTH_KAFKA": kafka_address,
            "BERTH_CONFIG": str(self.config_path),
            "KUBECONFIG": str(directory / "no-kubeconfig"),
        }
        self.processes = []
        directory.mkdir(parents=True, exist_ok=True)
        self.configure()

    def configure(self, kubeconfig=None, config=None):
        if kubeconfig:
            self.env["KUBECONFIG"] = str(kubeconfig)
        if config is not None or not self.config_path.exists():
            self.config_path.write_text(yaml.safe_dump({"topicPrefix": self.topic_prefix, **(config or {})}))
        return self

    def start(self, *names, args=(), env=None, name=None):
        name = name or f"{'-'.join(names) or 'berth'}-{len(self.processes)}"
        process = Process(name, [*BERTH, "run", *names, *args], self.directory, self.env | (env or {}))
        self.processes.append(process)
        return process.start()

    def start_each(self, *names):
        return {name: self.start(name) for name in names}

    def cli(self, *args, env=None, stdin=None):
        env = os.environ | self.env | (env or {})
        command = [*BERTH, *map(str, args)]
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=300)

    def kill_all(self):
        for process in self.processes:
            process.kill()
