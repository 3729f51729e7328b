"""Alibaba's trace on real Kafka and a real API server, checked and replayed: python -m benchmarks.trace"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing, closing
from pathlib import Path

import click
from msgspec.structs import replace

from benchmarks.harness.audit import Audit, audit
from benchmarks.harness.client import create, open_session
from benchmarks.harness.deployment import SPINE, Deployment
from benchmarks.harness.meter import Meter
from benchmarks.harness.observer import observing
from benchmarks.harness.scratch import scratch
from benchmarks.harness.workloads import TRACES, Workload, has_trace, trace
from berth.bus.connect import Location, open_log
from berth.bus.cursor import Cursor
from berth.bus.files import FileStore
from berth.bus.topics import EVENTS, commands_topic
from berth.hosting.racing import first_of
from berth.localstack.api import Api
from berth.localstack.cluster import ControlPlane
from berth.localstack.kafka import Kafka
from berth.model.commands import Bind
from berth.model.errors import BerthError
from berth.model.rounds import SCHEDULER

_SETTLING_SECONDS = 60


def checks(api: Api, deployment: Deployment, workload: Workload) -> Iterator[tuple[bool, str]]:
    """Plays the workload, and gives each check's result."""
    began = time.monotonic()
    found = asyncio.run(_play(api, deployment, workload))
    counts = f"{found.bound:,} pods bound and {found.pending:,} pending on {len(workload.nodes):,} nodes"
    complete = found.bound > 0 and found.bound + found.pending == len(workload.pods)
    yield complete, f"{counts}, created and scheduled in {time.monotonic() - began:.0f} s"
    yield not found.violations, " ".join(["no node is overcommitted", *found.violations[:5]])
    yield not found.neglected, " ".join(["no pending pod fits anywhere", *found.neglected[:5]])
    for seed in ("1", "2"):
        result = deployment.replay(hash_seed=seed)
        said = (result.stdout + result.stderr).strip()
        yield result.returncode == 0, f"replay under PYTHONHASHSEED={seed}: {said}"
    copy = deployment.directory / "altered"
    altered = asyncio.run(_copy_with_one_bind_altered(deployment, copy))
    result = deployment.replay(str(copy))
    yield (
        result.returncode == 1 and altered in result.stdout,
        f"replay exits with 1 once {altered}'s bind is altered",
    )


async def _play(api: Api, deployment: Deployment, workload: Workload) -> Audit:
    async def submit() -> None:
        async with open_session(api) as session, observing(session) as observer:
            await create(api, session, workload)
            await observer.until_finished(workload)

    processes = [deployment.process(service).start() for service in SPINE]
    try:
        await first_of(submit(), Meter(processes).run())
        # A pod that reached the log ahead of its node is marked first and bound later.
        deadline = time.monotonic() + _SETTLING_SECONDS
        while (found := audit(api)).neglected and time.monotonic() < deadline:
            await asyncio.sleep(1)
        return found
    finally:
        for process in processes:
            process.kill()


async def _copy_with_one_bind_altered(deployment: Deployment, directory: Path) -> str:
    records = {}
    async with open_log(Location(kafka=deployment.kafka, prefix=deployment.prefix)) as log:
        for topic in (EVENTS, commands_topic(SCHEDULER)):
            async with aclosing(Cursor(log, topic, 0)) as cursor:
                records[topic] = [
                    entry.record for entry in await cursor.take_before((await log.bounds(topic)).end)
                ]
    commands = records[commands_topic(SCHEDULER)]
    index, bind = [(index, record) for index, record in enumerate(commands) if isinstance(record, Bind)][-1]
    commands[index] = replace(bind, node="elsewhere")
    with closing(FileStore(directory, writable=True)) as store:
        for topic, held in records.items():
            store.append(topic, held)
    return bind.name


@click.command()
@click.option(
    "--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="The share of rows to use."
)
def main(scale: float) -> None:
    """Create the trace's nodes and pods while source, scheduler and sink run as three processes."""
    if not has_trace():
        click.echo(f"Skipped: the trace is not in {TRACES}", err=True)
        return
    with scratch() as directory, Kafka(directory) as kafka, ControlPlane(directory) as plane:
        deployment = Deployment(directory, kafka.address, plane.kubeconfig)
        for passed, what in checks(plane.api, deployment, trace(scale)):
            if not passed:
                raise BerthError(f"this check failed: {what}")
            click.echo(f"ok  {what}")


if __name__ == "__main__":
    main()
