"""Whatever one field of a good input is replaced with, the answer is a result or one clear message."""

import copy

import pytest

from berth.bus.codec import encode
from berth.config.text import read_documents
from berth.model.errors import InputError
from berth.simulation.demo import STORY
from berth.simulation.expectations import parse_expectations
from berth.simulation.inputs import read_inputs
from tests.support.manifests import node, pod, write_documents
from tests.support.strategies import paths

JUNK = (None, "", "x", -1, 2**70, 1.5, True, [], [[1]], {"a": {}})
TEMPLATE = pod("t", volumes=[{"name": "e", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}])
CLAIMS = [{"metadata": {"name": "d"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}]
SAMPLES = {
    "pod": pod("p", owner="o", priorityClassName="c", runtimeClassName="r", terminationGracePeriodSeconds=1),
    "node": node("n", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}]),
    "list": {
        "kind": "List",
        "items": [{"at": 1, "type": "DELETED", "object": {"kind": "Node", "metadata": {"name": "n"}}}],
    },
    "workload": {
        "kind": "StatefulSet",
        "metadata": {"name": "s"},
        "spec": {"replicas": 1, "template": TEMPLATE, "volumeClaimTemplates": CLAIMS},
    },
    "budget": {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"a": "b"}}},
        "status": {"expectedPods": 0, "disruptionsAllowed": 0},
    },
    "usage": [document.value for document in read_documents(STORY)][-2],
    "expect": [document.value for document in read_documents(STORY)][-1],
}


def damaged(document):
    for *parents, last in paths(document):
        for junk in JUNK:
            parent = changed = copy.deepcopy(document)
            for key in parents:
                parent = parent[key]
            parent[last] = junk
            yield changed


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_document_is_read_into_loggable_events_or_refused_with_its_position(name, tmp_path):
    for document in damaged(SAMPLES[name]):
        path = write_documents(tmp_path / "in.yaml", document)
        try:
            inputs = read_inputs([path])
            parse_expectations(inputs.expectations)
        except InputError as error:
            assert str(error).startswith(f"{path}:2: "), document
        else:
            assert all(encode(event) for event in inputs.events), document
