"""Enough of Cluster API's custom resources to scale one."""

from berth.kube import cluster_api
from berth.localstack.api import ApiError
from tests.support import live_manifests
from tests.support.waiting import wait_until

VERSION = "v1beta2"
ROOT = f"/apis/{cluster_api.GROUP}/{VERSION}"
PATH = f"{ROOT}/namespaces/default"
CLUSTER = "default/here"


def install(api):
    scale = {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
    for kind, subresources in (("MachineDeployment", scale), ("Machine", {})):
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {
            "name": VERSION,
            "served": True,
            "storage": True,
            "schema": schema,
            "subresources": subresources,
        }
        names = {"kind": kind, "plural": plural}
        api.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{cluster_api.GROUP}"},
                "spec": {
                    "group": cluster_api.GROUP,
                    "scope": "Namespaced",
                    "names": names,
                    "versions": [version],
                },
            }
        )
    for path in (f"/apis/{cluster_api.GROUP}", f"{PATH}/machinedeployments", f"{PATH}/machines"):
        wait_until(lambda path=path: _served(api, path), path)


def _served(api, path):
    try:
        return api.request("GET", path)
    except ApiError:
        return None


def _create(api, kind, cluster, metadata, spec, **fields):
    namespace, name = cluster.split("/")
    metadata["labels"] = metadata.get("labels", {}) | {cluster_api.CLUSTER_NAME: name}
    body = {"apiVersion": f"{cluster_api.GROUP}/{VERSION}", "kind": kind, "metadata": metadata, **fields}
    api.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    path = f"{ROOT}/namespaces/{namespace}/{kind.lower()}s"
    return api.request("POST", path, body | {"spec": spec | {"clusterName": name}})


def add_deployment(api, name, replicas, limits=(0, 5), annotations=None, cluster=CLUSTER):
    sizes = dict(zip((cluster_api.MIN_SIZE, cluster_api.MAX_SIZE), map(str, limits), strict=False))
    metadata = {"name": name, "annotations": sizes | (annotations or {})}
    return _create(api, "MachineDeployment", cluster, metadata, {"replicas": replicas})


def add_machine(api, name, deployment, node, cluster=CLUSTER):
    """A Machine of the control plane has no deployment."""
    metadata = {"name": name, "labels": {cluster_api.DEPLOYMENT_LABEL: deployment} if deployment else {}}
    spec = {"providerID": f"test://{cluster}/{node}"}
    return _create(api, "Machine", cluster, metadata, spec, status={"nodeRef": {"name": node}})


def add_node(api, name, cluster=CLUSTER, **spec):
    """As the Machine controller leaves it."""
    marks = dict(
        zip((cluster_api.CLUSTER_NAMESPACE, cluster_api.CLUSTER_NAME), cluster.split("/"), strict=True)
    )
    spec = {"providerID": f"test://{cluster}/{name}"} | spec
    return api.create(live_manifests.node(name, annotations=marks, **spec))
