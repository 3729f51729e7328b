"""The status of Kubernetes' own groups, which the tests' API server is too old to serve."""

import json

import pytest

from berth.config.settings import Config
from berth.kube.calls import Reply
from berth.model import keys
from berth.model.commands import GroupProgress, SetGroupStatus
from berth.model.groups import NativeGroup, VolcanoGroup
from berth.model.objects import KINDS
from berth.policy.command_scope import objection
from berth.policy.refusal import RefusalError
from berth.sink.attempt import Attempt
from berth.sink.group_status import set_group_status


def order(kind, version, **progress):
    address = {"uid": "u", "namespace": "ns", "name": "g", "workload": "ns/native/g"}
    return SetGroupStatus(
        id="1", at_ms=0, kind=kind, version=version, status=GroupProgress(**progress), **address
    )


async def written(command, conditions=(), **metadata):
    calls = []

    async def exchange(call):
        calls.append(call)
        group = {
            "metadata": {"uid": "u", "resourceVersion": "7"} | metadata,
            "status": {"conditions": conditions},
        }
        return Reply(200, json.dumps(group).encode())

    await set_group_status(command, Attempt(Config(), lambda: 0, exchange))
    return calls[-1]


@pytest.mark.parametrize(
    ("version", "name"), [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")]
)
async def test_the_condition_keeps_others_and_true_is_final(version, name):
    waits, other = order(KINDS[NativeGroup], version, message="no room"), {"type": "Other", "status": "True"}
    call = await written(waits, [other])
    assert call.path == f"/apis/scheduling.k8s.io/{version}/namespaces/ns/podgroups/g/status"
    assert call.body["metadata"] == {"uid": "u", "resourceVersion": "7"}
    kept, ours = call.body["status"]["conditions"]
    assert (kept, ours["type"], ours["status"], ours["reason"]) == (other, name, "False", "Unschedulable")
    started = (await written(order(KINDS[NativeGroup], version, scheduled=True), [ours])).body["status"]
    assert [each["status"] for each in started["conditions"]] == ["True"]
    assert (await written(waits, started["conditions"])).body["status"] == started
    hit = await written(order(KINDS[NativeGroup], version, preempted=True), started["conditions"])
    assert [each["reason"] for each in hit.body["status"]["conditions"]] == [
        "Scheduled",
        "PreemptionByScheduler",
    ]


async def test_only_the_very_group_is_written_and_only_if_it_is_ours():
    admit = order(KINDS[VolcanoGroup], "v1beta1", phase="Inqueue")
    with pytest.raises(RefusalError, match="another scheduler"):
        await written(admit, annotations={keys.GROUP_SCHEDULER: "other"})
    with pytest.raises(RefusalError, match="no longer exists"):
        await written(admit, uid="successor")
    assert objection(order("Node", "v1"), Config()) == "its target is not a PodGroup"
