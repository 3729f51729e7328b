"""etcd is restored from a real snapshot under a running Berth, which is not restarted."""

import itertools
import time

import pytest

from berth.localstack.cluster import ControlPlane
from tests.support.backups import back_up, restore
from tests.support.end_state import end_state_faults
from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until

SHORT = (False, "running", "lower")
CASES = [
    pytest.param(*case, marks=() if case == SHORT else pytest.mark.long)
    for case in itertools.product((False, True), ("running", "down"), ("lower", "grown", "bumped"))
]


def nodes_of(api, prefix):
    return [
        item["spec"].get("nodeName")
        for item in api.list("Pod")
        if item["metadata"]["name"].startswith(prefix)
    ]


def bound(api, prefix):
    return sum(map(bool, nodes_of(api, prefix)))


def is_marked(item):
    return any(condition["type"] == "PodScheduled" for condition in item["status"].get("conditions", ()))


@pytest.mark.parametrize(("restart_api_server", "source", "revision"), CASES)
def test_berth_is_right_again_after_a_restore(tmp_path, services, restart_api_server, source, revision):
    with ControlPlane(tmp_path / "plane") as plane:
        api = plane.api
        api.create_all([node(f"n{index}") for index in range(10)])
        api.create_all([pod(f"old{index}", cpu="2", nodeName=f"n{index}") for index in range(10)])
        api.create_all([pod(f"waiting{index}", cpu="1") for index in range(25)])
        back_up(plane, tmp_path / "backup")

        services.configure(plane.kubeconfig)
        running = {"source": services.start("source"), "others": services.start("scheduler", "sink")}
        for index in range(10):
            api.delete("Pod", f"old{index}")
        api.create(node("late"))
        wait_until(lambda: bound(api, "waiting") == 25, "the first binds")

        if source == "down":
            running["source"].stop()
        restore(plane, tmp_path / "backup", restart_api_server, revision)
        restored = time.monotonic()
        if source == "down":
            running["source"].start()
        assert len(nodes_of(api, "old")) == 10

        # The old pods are back, which leaves room for 20 of the 25, and the node `late` is no more.
        wait_until(
            lambda: (
                all(map(is_marked, api.list("Pod", fields="spec.nodeName="))) and bound(api, "waiting") >= 20
            ),
            "the binds",
        )
        print(f"right {time.monotonic() - restored:.1f} s after the API server was ready")
        assert (end_state_faults(api), bound(api, "waiting")) == ([], 20)

        # Changes of every sort are seen again.
        api.delete("Pod", "old0")
        wait_until(lambda: bound(api, "waiting") == 22, "freed room to be used")
        api.create(node("new"))
        api.create(pod("fresh", cpu="1"))
        wait_until(lambda: bound(api, "waiting") + bound(api, "fresh") == 26, "a new node to be used")
        assert end_state_faults(api) == [] and "late" not in nodes_of(api, "")
        assert all(process.alive for process in running.values())
        services.kill_all()
    replay = services.cli("replay")
    assert replay.returncode == 0, replay.stdout + replay.stderr
