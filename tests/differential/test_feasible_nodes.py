"""Berth's fit against kube-scheduler's filters. BERTH_DIFFERENTIAL_SEEDS=100:150 runs other seeds."""

import json
import os

import pytest

from tests.differential.clusters import RandomCluster
from tests.differential.oracle import berth_fits, peer_fits, stored_objects
from tests.support.wiping import Wiper

SEEDS = range(*map(int, os.environ.get("BERTH_DIFFERENTIAL_SEEDS", "0:4").split(":")))


def rewritten(value, change):
    """Applies `change` to every JSON object, innermost first."""
    if isinstance(value, list):
        return [rewritten(item, change) for item in value]
    return change({k: rewritten(v, change) for k, v in value.items()}) if isinstance(value, dict) else value


def without(*keys, beside=None):
    return lambda item: {k: v for k, v in item.items() if k not in keys or (beside and beside not in item)}


def swapping(old, new):
    return lambda item: {k: new if v == old else v for k, v in item.items()}


def without_folded_keys(item):
    expressions = [found for found in item.get("matchExpressions", ()) if found["key"] != "rev"]
    return without("matchLabelKeys")(
        item | ({"matchExpressions": expressions} if "matchExpressions" in item else {})
    )


def without_zone_labels(item):
    is_volume = item.get("kind") == "PersistentVolume"
    return (
        rewritten(item, lambda inner: {k: v for k, v in inner.items() if "/zone" not in k})
        if is_volume
        else item
    )


# Each hides one thing from Berth. The cases discriminate if kube-scheduler then disagrees.
BLINDFOLDS = {
    "a volume's node affinity": without("nodeAffinity", beside="accessModes"),
    "a volume's zone labels": without_zone_labels,
    "a volume's phase": swapping("Released", "Available"),
    "a reserved volume": without("claimRef"),
    "a claim's selector": without("selector"),
    "volume modes": without("volumeMode"),
    "immediate binding": swapping("Immediate", "WaitForFirstConsumer"),
    "static volumes": swapping("Available", "Failed"),
    "allowed topologies": without("allowedTopologies"),
    "a selected node": without("volume.kubernetes.io/selected-node"),
    "ephemeral volumes": without("ephemeral"),
    "who owns a claim": without("ownerReferences"),
    "ReadWriteOncePod": swapping(["ReadWriteOncePod"], ["ReadWriteOnce"]),
    "attach limits": without("allocatable", beside="nodeID"),
    "storage capacity": without("storageCapacity"),
    "the largest volume": without("maximumVolumeSize"),
    "in-tree disks": without("iscsi", "rbd"),
    "read-only disks": without("readOnly"),
    "in-tree disks' limits": swapping("pd.csi.storage.gke.io", "other.example.com"),
    "minDomains": without("minDomains"),
    "nodeAffinityPolicy": without("nodeAffinityPolicy"),
    "nodeTaintsPolicy": without("nodeTaintsPolicy"),
    "the first-pod rule": without("clan"),
    "namespace selectors": without("namespaceSelector"),
    "matchLabelKeys": without_folded_keys,
    "terminating pods": without("deletionTimestamp", beside="labels"),
    "hostNetwork": lambda item: rewritten(item, without("ports")) if item.get("hostNetwork") else item,
    "a resize under way": without("containerStatuses"),
    "an infeasible resize": swapping("Infeasible", "Deferred"),
    "sidecars": without("restartPolicy"),
    "pod-level resources": without("resources", beside="containers"),
    "overhead": without("overhead"),
    "that spread is soft": swapping("ScheduleAnyway", "DoNotSchedule"),
    "that a taint is soft": swapping("PreferNoSchedule", "NoSchedule"),
    "gates": without("schedulingGates"),
}


def disagreements(objects, peer):
    berth = berth_fits(objects)
    assert berth.keys() == peer.keys()
    return {key: verdict for key, verdict in berth.items() if verdict.fits != peer[key][0]}


@pytest.fixture(scope="module")
def judged(control_plane, tmp_path_factory):
    """By seed: the cluster as the API server stores it, and kube-scheduler's answers."""
    api, found = control_plane.api, {}
    wiper = Wiper(api)

    def judge(seed):
        if seed not in found:
            try:
                RandomCluster(seed).create(api)
                peer = peer_fits(api, tmp_path_factory.mktemp("peer"))
                found[seed] = stored_objects(api), peer
            finally:
                api.request("DELETE", api.path("Pod"), {"gracePeriodSeconds": 0})
                wiper.wipe()
        return found[seed]

    return judge


@pytest.mark.parametrize("seed", SEEDS)
def test_berth_finds_the_nodes_that_kube_scheduler_does(judged, seed, tmp_path):
    objects, peer = judged(seed)
    lines = []
    for key, verdict in disagreements(objects, peer).items():
        nodes, message = peer[key]
        refused = {name: verdict.rejected[name] for name in nodes if name in verdict.rejected}
        allowed = sorted(set(verdict.fits) - set(nodes))
        lines.append(
            f"{key}: only Berth allows {allowed}, only Berth refuses {refused}; kube-scheduler: {message}"
        )
    if lines:
        path = tmp_path / "cluster.json"
        path.write_text(json.dumps({"kind": "List", "items": objects}))
        pytest.fail("\n".join([*lines, f"To look closer: berth fit {path}"]), pytrace=False)


@pytest.mark.parametrize("hidden", BLINDFOLDS)
def test_the_cases_would_catch_a_fit_that_ignored(judged, hidden):
    clusters = map(judged, SEEDS)
    assert any(disagreements(rewritten(objects, BLINDFOLDS[hidden]), peer) for objects, peer in clusters)
