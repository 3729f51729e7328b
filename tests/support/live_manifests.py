"""Manifests that a real API server accepts. Unlike those of `manifests.py`, they have no UID."""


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
