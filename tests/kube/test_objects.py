import json

import pytest

from berth.kube.decode.objects import DECODED_KINDS, decode_object, decode_raw
from berth.kube.decode.usage import decode_usage
from berth.model.errors import InputError
from berth.model.nodes import Taint
from berth.model.objects import KINDS
from berth.model.usage import PodUsage, Reading, VolumeUsage
from tests.support.manifests import container, node


def decoded(kind, offline=False, **manifest):
    return decode_object(kind, {"metadata": {"name": "x", "uid": "u"}} | manifest, offline=offline)


def test_every_kubernetes_kind_of_the_model_decodes_to_its_type():
    assert set(DECODED_KINDS) == set(KINDS.values()) - {"NodeGroup"}
    assert [KINDS[type(decoded(kind))] for kind in DECODED_KINDS] == list(DECODED_KINDS)


def test_node():
    conditions = [{"type": "Ready", "status": "Unknown"}, {"type": "DiskPressure", "status": "True"}]
    item = decoded("Node", status={"capacity": {"cpu": 1.5}, "conditions": conditions})
    assert (item.allocatable, item.ready, item.pressure) == ({"cpu": 1500}, False, ("DiskPressure",))
    assert decoded("Node").ready


def test_a_taint_with_an_unknown_effect_is_refused_rather_than_passed_over():
    with pytest.raises(InputError, match="Noschedule"):
        decoded("Node", spec={"taints": [{"key": "a", "effect": "Noschedule"}]})


def test_a_claim_is_bound_once_the_controller_says_so_or_a_file_names_its_volume():
    spec = {"volumeName": "v"}
    completed = {"name": "x", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    assert not decoded("PersistentVolumeClaim", spec=spec).bound
    assert decoded("PersistentVolumeClaim", spec=spec, metadata=completed).bound
    assert decoded("PersistentVolumeClaim", spec=spec, offline=True).bound


def test_in_tree_storage_counts_against_its_csi_driver():
    volume = decoded("PersistentVolume", spec={"awsElasticBlockStore": {"volumeID": "vol-1"}})
    assert (volume.driver, volume.handle) == ("ebs.csi.aws.com", "vol-1")
    assert decoded("StorageClass", provisioner="kubernetes.io/aws-ebs").provisioner == "ebs.csi.aws.com"
    assert decoded("StorageClass", provisioner="kubernetes.io/no-provisioner").provisioner == ""


def test_a_driver_without_a_count_has_no_limit():
    drivers = [{"name": "a", "allocatable": {"count": 0}}, {"name": "b"}]
    assert decoded("CSINode", spec={"drivers": drivers}).limits == {"a": 0}


def test_a_daemon_set_pod_gets_its_defaults_and_tolerations():
    template = decoded(
        "DaemonSet", spec={"template": {"spec": {"containers": [container(limits={"cpu": 1})]}}}
    ).template
    assert template.daemon and template.spec.requests == {"cpu": 1000}
    assert any(t.tolerates(Taint("node.kubernetes.io/unschedulable")) for t in template.spec.tolerations)


def test_an_unreadable_live_node_is_named():
    with pytest.raises(InputError, match="Node a: cpu:"):
        decode_raw("Node", json.dumps(node("a", cpu="?")).encode())


def test_usage_summary():
    used = {"usedBytes": 5, "inodesUsed": 1}
    summary = {
        "node": {
            "nodeName": "n",
            "memory": {"time": "1970-01-01T00:00:02Z", "availableBytes": 1, "workingSetBytes": 9},
            "systemContainers": [{"name": "pods", "memory": {"availableBytes": 2, "workingSetBytes": 2}}],
            "fs": {"availableBytes": 0, "capacityBytes": 100},
            "rlimit": {"maxpid": 100, "curproc": 30},
        },
        "pods": [
            {
                "podRef": {"uid": "u"},
                "containers": [{"rootfs": used, "logs": used}, {"rootfs": used}],
                "volume": [{"name": "tmp", **used}],
                "process_stats": {"process_count": 4},
            }
        ],
    }
    usage = decode_usage(json.dumps(summary).encode())
    assert (usage.node, usage.taken_ms) == ("n", 2000)
    assert usage.readings == (
        Reading("memory.available", 1, 10),
        Reading("allocatableMemory.available", 2, 4),
        Reading("nodefs.available", 0, 100),
        Reading("pid.available", 70, 100),
    )
    assert usage.pods == (PodUsage("u", 0, 10, 2, 5, 1, (VolumeUsage("tmp", 5, 1),), 4),)


ROOT, OTHER = {"availableBytes": 5, "capacityBytes": 100}, {"availableBytes": 50, "capacityBytes": 100}


@pytest.mark.parametrize(
    ("runtime", "layout"),
    [
        ({}, "single"),
        ({"imageFs": ROOT, "containerFs": ROOT}, "single"),
        ({"imageFs": OTHER}, "imagefs"),
        ({"imageFs": OTHER, "containerFs": OTHER}, "imagefs"),
        ({"imageFs": OTHER, "containerFs": ROOT}, "split"),
    ],
)
def test_filesystem_layout(runtime, layout):
    assert decode_usage({"node": {"nodeName": "n", "fs": ROOT, "runtime": runtime}}).layout == layout
