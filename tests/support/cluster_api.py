"""Enough of Cluster API's custom resources to scale one."""

from berth.kube import cluster_api
from berth.localstack.api import ApiError
from tests.support.waiting import wait_until

VERSION = "v1beta2"
PATH = f"/apis/{cluster_api.GROUP}/{VERSION}/namespaces/default"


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


def _create(api, kind, metadata, **fields):
    body = {"apiVersion": f"{cluster_api.GROUP}/{VERSION}", "kind": kind, "metadata": metadata, **fields}
    return api.request("POST", f"{PATH}/{kind.lower()}s", body)


def add_deployment(api, name, replicas, limits=(0, 5), annotations=None):
    sizes = dict(zip((cluster_api.MIN_SIZE, cluster_api.MAX_SIZE), map(str, limits), strict=False))
    metadata = {"name": name, "annotations": sizes | (annotations or {})}
    return _create(api, "MachineDeployment", metadata, spec={"replicas": replicas})


def add_machine(api, name, deployment, node):
    metadata = {"name": name, "labels": {cluster_api.DEPLOYMENT_LABEL: deployment}}
    return _create(api, "Machine", metadata, status={"nodeRef": {"name": node}})
