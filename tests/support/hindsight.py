"""Recorded logs for the commands that read one back."""

import json

from tests.support.manifests import node, pod, write_documents
from tests.support.offline import berth

_LEAVES = [
    {"name": "small", "resources": {"max": {"vcore": "2"}}},
    {"name": "idle", "resources": {"guaranteed": {"vcore": "1"}}},
]
_ROOT = {"name": "root", "submitacl": "*", "queues": _LEAVES}
QUEUES = {"kind": "BerthConfig", "queues": {"partitions": [{"name": "default", "queues": [_ROOT]}]}}
GROUPS = {"kind": "BerthConfig", "nodeGroups": [{"name": "workers", "max": 5, "template": node("template")}]}


def record(directory, *documents):
    """Simulates the documents, and returns the log's directory."""
    berth("simulate", write_documents(directory / "input.yaml", *documents), "--log", directory / "log")
    return directory / "log"


def gang_member(name, size, cpu="1", application="train", **labels):
    annotations = {
        "yunikorn.apache.org/task-group-name": "workers",
        "yunikorn.apache.org/task-groups": json.dumps(
            [{"name": "workers", "minMember": size, "minResource": {"cpu": cpu}}]
        ),
    }
    return pod(name, cpu=cpu, labels={"applicationId": application, **labels}, annotations=annotations)
