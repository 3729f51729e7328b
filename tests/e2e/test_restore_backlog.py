"""Binds are decided while the cluster is away, and wait in the sink for it to return."""

import asyncio
import time

import pytest

from berth.bus.connect import open_log
from berth.bus.location import Location
from berth.bus.topics import EVENTS, commands_topic
from berth.localstack.cluster import ControlPlane
from berth.model.commands import Bind
from berth.model.events import ObjectGone, Outcome, PodSeen
from tests.support.backups import back_up, restore
from tests.support.end_state import end_state_faults
from tests.support.live_manifests import node, pod
from tests.support.logs import records_of
from tests.support.waiting import wait_until

NODES, WAITING = 6, 18
# Long enough for the sink to notice that etcd answers nothing.
SILENCE_SECONDS = 5


def logged(services, topic, kind):
    async def read():
        async with open_log(Location(kafka=services.env["BERTH_KAFKA"], prefix=services.topic_prefix)) as log:
            return await records_of(log, topic, kind)

    return asyncio.run(read())


def bound(api):
    return sum(
        bool(item["spec"].get("nodeName"))
        for item in api.list("Pod")
        if "waiting" in item["metadata"]["name"]
    )


def failures(services):
    outcomes = logged(services, EVENTS, Outcome)
    return [item.reason for item in outcomes if item.command_type == "Bind" and not item.applied]


def free_the_room(plane, services, backup):
    """Leaves a log in which every waiting pod fits, and a backup in which two of three do."""
    api = plane.api
    api.create_all([node(f"n{index}") for index in range(NODES)])
    api.create_all([pod(f"old{index}", cpu="2", nodeName=f"n{index}") for index in range(NODES)])
    api.create_all([pod(f"waiting{index}", cpu="1") for index in range(WAITING)])
    back_up(plane, backup)
    running = services.configure(plane.kubeconfig).start_each("source", "sink")
    wait_until(lambda: len(logged(services, EVENTS, PodSeen)) >= NODES + WAITING, "the first list")
    for index in range(NODES):
        api.delete("Pod", f"old{index}")
    wait_until(lambda: len(logged(services, EVENTS, ObjectGone)) == NODES, "the deletions")
    return running


def decide(services):
    time.sleep(SILENCE_SECONDS)
    services.start("scheduler")
    wait_until(lambda: len(logged(services, commands_topic("scheduler"), Bind)) == WAITING, "the backlog")


@pytest.mark.parametrize(
    ("restart_api_server", "down", "revision"),
    [
        (True, ("source",), "bumped"),
        pytest.param(True, (), "lower", marks=pytest.mark.long),
        pytest.param(False, (), "lower", marks=pytest.mark.long),
        pytest.param(False, (), "bumped", marks=pytest.mark.long),
        pytest.param(True, ("sink",), "grown", marks=pytest.mark.long),
        pytest.param(True, ("sink", "source"), "lower", marks=pytest.mark.long),
    ],
)
def test_a_backlog_does_not_outlive_a_restore(tmp_path, services, restart_api_server, down, revision):
    with ControlPlane(tmp_path / "plane") as plane:
        running = free_the_room(plane, services, tmp_path / "backup")
        for name in down:
            running[name].stop()
        restore(plane, tmp_path / "backup", restart_api_server, revision, lambda: decide(services))
        restored = time.monotonic()
        for name in down:
            running[name].start()

        wait_until(lambda: bound(plane.api) >= 2 * NODES, "the binds")
        print(f"bound {time.monotonic() - restored:.1f} s after the API server was ready")
        assert (end_state_faults(plane.api), bound(plane.api)) == ([], 2 * NODES)
        wait_until(lambda: failures(services) == ["Stale"] * WAITING, "the backlog to fail")
        assert not [process.name for process in services.processes if "set aside" in process.log_text()]
        services.kill_all()


@pytest.mark.long
@pytest.mark.parametrize("down", [(), ("source",)])
def test_a_backlog_outlives_an_ordinary_outage(tmp_path, services, down):
    with ControlPlane(tmp_path / "plane") as plane:
        running = free_the_room(plane, services, tmp_path / "backup")
        for name in down:
            running[name].stop()
        plane.api_server.kill()
        decide(services)
        plane.api_server.start().wait_ready(plane.api.is_ready)
        returned = time.monotonic()
        for name in down:
            running[name].start()

        wait_until(lambda: bound(plane.api) == WAITING, "the binds")
        print(f"bound {time.monotonic() - returned:.1f} s after the API server was ready")
        assert failures(services) == [] and "without its answer" not in running["sink"].log_text()
        services.kill_all()
