"""Real processes on a real broker that get stuck, and one that is only slow."""

import asyncio
import sys
from pathlib import Path

import pytest

from berth.bus.connect import Location, open_log
from berth.bus.leader import Leader
from berth.config.settings import Config
from berth.localstack.ports import free_port
from berth.localstack.process import Process
from tests.support.live_manifests import node, pod
from tests.support.probes import answers_ok, fetch, metrics
from tests.support.waiting import wait_until

STALL_SECONDS = 5
SPINE = ("source", "scheduler", "sink")


class Sabotaged:
    def __init__(self, services, service):
        self.service, self.port = service, free_port()
        self.trap = services.directory / "trap"
        flags = ["--health-listen", str(self.port), "--stall-seconds", str(STALL_SECONDS)]
        command = [sys.executable, Path(__file__).with_name("sabotaged.py"), "run", service, *flags]
        self.process = Process(
            "sabotaged", command, services.directory, services.env | {"TRAP": str(self.trap)}
        )
        services.processes.append(self.process)

    def leads(self):
        return f'berth_leader{{service="{self.service}"}} 1.0' in metrics(self.port)

    def url(self, path):
        return f"http://127.0.0.1:{self.port}/{path}"


@pytest.mark.parametrize(
    ("service", "way"),
    [
        pytest.param(service, way, marks=[] if (service, way) == ("scheduler", "spin") else pytest.mark.long)
        for service in SPINE
        for way in ("spin", "block", "await")
    ],
)
def test_a_stuck_leader_gives_way_and_comes_back_as_a_standby(services, api, service, way):
    def bind(name):
        api.create(pod(name))
        wait_until(lambda: api.get("Pod", name)["spec"].get("nodeName"), f"{name}'s bind")

    services.configure(api.kubeconfig)
    stuck = Sabotaged(services, service)
    stuck.process.start()
    services.start(*(other for other in SPINE if other != service))
    api.create(node("n"))
    bind("before")
    standby = services.start(service)
    wait_until(lambda: "standing by" in standby.log_text(), "the standby")

    stuck.trap.write_text(way)
    bind("after")
    wait_until(lambda: '"elected"' in standby.log_text(), "the standby to take over")
    bind("later")
    assert f"{service}: stuck for over {STALL_SECONDS} s" in stuck.process.log_text()
    # A wait can be cancelled, after which the process is sound again.
    if way != "await":
        status, text = fetch(stuck.url("healthz"))
        assert (status, text.partition(" in ")[0]) == (503, f"{service}: stuck for over {STALL_SECONDS} s")
        assert fetch(stuck.url("readyz"))[0] == 503
        assert f'berth_leader{{service="{service}"}} 0.0' in metrics(stuck.port)
        assert "sabotaged.py" in stuck.process.log_text()

    stuck.trap.write_text("")
    wait_until(lambda: "standing by" in stuck.process.log_text().partition("stuck for")[2], "it to rejoin")
    wait_until(lambda: answers_ok(stuck.url("healthz")) and answers_ok(stuck.url("readyz")), "its health")
    assert not stuck.leads()
    standby.stop()
    bind("last")
    assert stuck.leads()
    assert services.cli("replay").returncode == 0


@pytest.mark.long
async def test_a_long_restore_keeps_the_lead(services, kafka):
    async with open_log(Location(kafka=kafka.address, prefix=services.topic_prefix), writes=True) as log:
        leader = Leader(log, "scheduler", Config())
        await leader.recover()
        for now_ms in range(6 * STALL_SECONDS):
            await leader.step(now_ms, force=True)
        await leader.close()
    slow = Sabotaged(services, "scheduler")
    slow.trap.write_text("slow restore")
    slow.process.start()
    await asyncio.to_thread(wait_until, lambda: '"recovered"' in slow.process.log_text(), "the restore")
    assert slow.process.log_text().count('"elected"') == 1
    assert "stuck" not in slow.process.log_text()
