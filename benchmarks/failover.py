"""Kills and pauses every service and restarts both servers, under load: python -m benchmarks.failover"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import count

import click
import urllib3

from benchmarks.harness.audit import audit
from benchmarks.harness.churn import Churn
from benchmarks.harness.deployment import Deployment
from benchmarks.harness.roles import ROLES, holders, in_sync
from benchmarks.harness.scratch import scratch
from benchmarks.harness.workloads import node, pod
from berth.localstack.api import Api
from berth.localstack.cluster import ControlPlane
from berth.localstack.kafka import Kafka, KafkaCluster
from berth.localstack.ports import LOOPBACK, free_port
from berth.localstack.process import Process
from berth.model.errors import BerthError, UnavailableError

SERVICES = ("source", "scheduler", "sink", "autoscaler", "evictor")
SERVERS = ("kafka", "kube-apiserver")
PROMISED_SECONDS = 15
PROMISED_SECONDS_WITH_A_SILENT_BROKER = 30
_PATIENCE_SECONDS = 120
_OUTAGE_SECONDS = 5
# The autoscaler and the evictor run, but have no cause to change the cluster.
_SETTINGS = {
    "nodeGroups": [{"name": "spare", "max": 0, "template": node("spare", {})}],
    "eviction": {"hard": {"memory.available": "100Mi"}},
}
# What Apache Kafka ships with. The local stack allows shorter sessions, which would flatter these times.
STOCK_BROKER = {"group.min.session.timeout.ms": "6000", "group.initial.rebalance.delay.ms": "3000"}


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if condition():
                return
        time.sleep(0.1)
    raise BerthError(f"waited {_PATIENCE_SECONDS} s for {what}")


class Replica:
    def __init__(self, deployment: Deployment, service: str, number: int) -> None:
        self.service = service
        self._address = f"{LOOPBACK}:{free_port()}"
        self.process = deployment.process(
            service, "--health-listen", self._address, name=f"{service}-{number}"
        )

    def _get(self, path: str) -> str | None:
        try:
            response = urllib3.request("GET", f"http://{self._address}{path}", retries=False, timeout=5)
        except urllib3.exceptions.HTTPError:
            return None
        return response.data.decode() if response.status == 200 else None

    def ready(self) -> bool:
        if not self.process.alive:
            raise BerthError(str(self.process.failure(f"exited with status {self.process.exit_status}")))
        return self._get("/readyz") is not None

    def leads(self) -> bool:
        return f'berth_leader{{service="{self.service}"}} 1' in (self._get("/metrics") or "")

    def terms_begun(self) -> int:
        """A decider is at work once it has recovered, which comes after its election."""
        return self.process.log_text().count(
            '"elected"' if self.service in ("source", "sink") else '"recovered"'
        )


class Drill:
    def __init__(self, api: Api, replicas: list[Replica]) -> None:
        self._api = api
        self._replicas = replicas
        self._probes = count()

    def probe(self) -> None:
        """A new pod gets bound only if source, scheduler and sink all work."""
        name = f"probe-{next(self._probes)}"
        wait_for(lambda: self._api.ensure(pod(name)) is None, "the API server")
        wait_for(lambda: (self._api.get("Pod", name) or {}).get("spec", {}).get("nodeName"), f"{name}'s bind")
        self._api.delete("Pod", name)

    def settle(self) -> None:
        def healthy() -> bool:
            ready = all(replica.ready() for replica in self._replicas)
            return ready and sorted(r.service for r in self._replicas if r.leads()) == sorted(SERVICES)

        wait_for(healthy, "every service to have one leader and a ready standby")
        self.probe()

    def fail(
        self, service: str, strike: Callable[[Process], None], mend: Callable[[Process], object]
    ) -> float:
        """Seconds from the fault until the standby is at work and a new pod is bound."""
        standby, leader = sorted((r for r in self._replicas if r.service == service), key=Replica.leads)
        terms, began = standby.terms_begun(), time.monotonic()
        strike(leader.process)
        wait_for(lambda: standby.terms_begun() > terms, f"the standby {service} to take over")
        self.probe()
        seconds = time.monotonic() - began
        mend(leader.process)
        self.settle()
        return seconds

    def silence(self, broker: Kafka, cluster: KafkaCluster) -> float:
        """Seconds from the fault until a new pod is bound, with the broker still silent."""
        began = time.monotonic()
        broker.process.pause()
        self.probe()
        seconds = time.monotonic() - began
        broker.process.resume()
        wait_for(lambda: in_sync(cluster), "the broker to catch up")
        self.settle()
        return seconds

    def restart(self, server: Process, start: Callable[[], object]) -> float:
        """Seconds from the server's return until a new pod is bound."""
        server.kill()
        time.sleep(_OUTAGE_SECONDS)
        start()
        began = time.monotonic()
        self.probe()
        seconds = time.monotonic() - began
        self.settle()
        return seconds


def _faults(
    drill: Drill, target: str, kafka: Kafka | KafkaCluster, plane: ControlPlane, prefix: str
) -> Iterator[tuple[str, float]]:
    if target == "kafka" and isinstance(kafka, KafkaCluster):
        for role in ROLES:
            yield f"SIGSTOP ({role})", drill.silence(holders(kafka, prefix)[role], kafka)
    elif target == "kafka":
        yield "restart", drill.restart(kafka.process, kafka.start)
    elif target == "kube-apiserver":
        yield "restart", drill.restart(plane.api_server, plane.restart_api_server)
    else:
        yield "SIGKILL", drill.fail(target, Process.kill, Process.start)
        yield "SIGSTOP", drill.fail(target, Process.pause, Process.resume)


def _check_end_state(api: Api, churn: Churn, deployment: Deployment) -> str:
    wait_for(lambda: not audit(api).neglected, "every pod that fits to be bound")
    found, replay = audit(api), deployment.replay()
    if violations := sorted(churn.violations.union(found.violations)):
        raise BerthError("; ".join(violations))
    if replay.returncode:
        raise BerthError(f"the replay differs: {replay.stdout}{replay.stderr}")
    return (
        f"{churn.created:,} pods were recreated, and {churn.audits} audits found no node overcommitted. "
        f"At the end {found.bound} are bound, {found.pending} fit nowhere, and the log replays identically."
    )


@click.command()
@click.option(
    "--target", "targets", type=click.Choice(SERVICES + SERVERS), multiple=True, help="By default, all."
)
@click.option(
    "--rounds", type=click.IntRange(1), default=1, show_default=True, help="How often to repeat each fault."
)
@click.option(
    "--rate", type=click.FloatRange(0, min_open=True), default=20, show_default=True, help="Pods a second."
)
@click.option(
    "--three-brokers", is_flag=True, help="Silence one of three brokers, rather than restart the only one."
)
def main(targets: tuple[str, ...], rounds: int, rate: float, three_brokers: bool) -> None:
    """Run every service with a standby, cause each fault, and check the cluster from the API server."""
    with scratch() as directory, ExitStack() as stack:
        kafka = stack.enter_context(
            (KafkaCluster if three_brokers else Kafka)(directory, properties=STOCK_BROKER)
        )
        plane = stack.enter_context(ControlPlane(directory, kubelets=True))
        deployment = Deployment(directory, kafka.address, plane.kubeconfig, **_SETTINGS)
        replicas = [Replica(deployment, service, number) for service in SERVICES for number in (1, 2)]
        for replica in replicas:
            stack.callback(replica.process.start().kill)
        drill, slow = Drill(plane.api, replicas), []
        promised = dict.fromkeys(SERVICES, PROMISED_SECONDS)
        if three_brokers:
            promised["kafka"] = PROMISED_SECONDS_WITH_A_SILENT_BROKER
        with Churn(plane.api, rate) as churn:
            drill.settle()
            for target in (targets or SERVICES + SERVERS) * rounds:
                for fault, seconds in _faults(drill, target, kafka, plane, deployment.prefix):
                    click.echo(f"{target:15} {fault:34} binding again after {seconds:4.1f} s")
                    if seconds > promised.get(target, math.inf):
                        slow.append(f"{fault} of the {target}")
        click.echo(_check_end_state(plane.api, churn, deployment))
        if noisy := [r.process.name for r in replicas if "Traceback" in r.process.log_text()]:
            raise BerthError(f"there is a traceback in the log of {', '.join(noisy)}")
        if slow:
            raise BerthError(f"failover took longer than promised after {', '.join(slow)}")


if __name__ == "__main__":
    main()
