"""Builds Kubernetes manifests and input documents as plain data."""

import json


def node(name, cpu="4", memory="8Gi", pods="110", labels=None, taints=(), resources=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": {"taints": list(taints), **spec},
        "status": {"allocatable": {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}},
    }


def container(name="main", limits=None, restart_policy=None, **requests):
    manifest = {"name": name, "image": "app", "resources": {"requests": requests, "limits": limits or {}}}
    return manifest | ({"restartPolicy": restart_policy} if restart_policy else {})


def pod(
    name,
    cpu="1",
    memory=None,
    namespace="default",
    uid=None,
    labels=None,
    annotations=None,
    requests=None,
    node=None,
    owner=None,
    **spec,
):
    """The UID is the name unless given. `owner` names a ReplicaSet. Other keywords are fields of the spec."""
    wanted = {key: value for key, value in {"cpu": cpu, "memory": memory}.items() if value is not None}
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": name if uid is None else uid,
        "labels": labels or {},
        "annotations": annotations or {},
    }
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    spec = {"schedulerName": "berth", "containers": [container(**wanted, **(requests or {}))], **spec}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec | ({"nodeName": node} if node else {}),
        "status": {"phase": "Running" if node else "Pending"},
    }


def event(at, type, object):
    return {"at": at, "type": type, "object": object}


def write_documents(path, *documents):
    path.write_text("".join(f"---\n{json.dumps(document)}\n" for document in documents))
    return path
