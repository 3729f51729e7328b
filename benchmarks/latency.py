"""Where a lone pod's wait goes: python -m benchmarks.latency"""

import statistics
from itertools import pairwise
from pathlib import Path

import click
import uvloop

from benchmarks.harness import hops, measure, probes, report
from benchmarks.harness.client import open_session
from benchmarks.harness.deployment import SPINE, Deployment
from benchmarks.harness.meter import Meter
from benchmarks.harness.observer import observing
from benchmarks.harness.planes import fresh_plane
from benchmarks.harness.scratch import scratch
from benchmarks.harness.workloads import Workload, zoned_nodes
from berth.hosting.racing import first_of
from berth.localstack.cluster import ControlPlane
from berth.localstack.kafka import Kafka


async def _journeys(plane: ControlPlane, kafka: Kafka, directory: Path, pods: int) -> list[list[float]]:
    """For each pod, when it was sent, and when it passed each point."""
    marks, deployment = directory / "marks", Deployment(directory, kafka.address, plane.kubeconfig)
    deployment.program, deployment.env[probes.MARKS] = probes.__name__, str(marks)
    processes, sent_at = [deployment.process(service) for service in SPINE], dict[str, float]()

    async def work() -> None:
        sent_at.update(await measure.steady_load(session, observer, pods))

    async with open_session(plane.api) as session, observing(session) as observer:
        try:
            await first_of(work(), Meter([process.start() for process in processes]).run())
        finally:
            for process in processes:
                process.kill()
    passed = probes.read_marks(marks)
    return [
        [sent, *map((passed[name] | {"bound": observer.bound_at[name]}).__getitem__, probes.STAGES)]
        for name, sent in sent_at.items()
    ]


def _row(title: str, seconds: list[float]) -> list[str]:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return [title, *(f"{1000 * cuts[index]:.1f}" for index in (49, 98))]


@click.command()
@click.option("--scale", type=click.FloatRange(0.01), default=1.0, help="Multiplies every count.")
@click.option("--floor/--no-floor", default=True, help="Also time bare trips through Kafka.")
def main(scale: float, floor: bool) -> None:
    """Time each stage from a pod's creation to its bind, with probes in Berth's three processes."""
    rate, pods = measure.STEADY_PODS_PER_SECOND, round(500 * scale)
    with scratch() as directory, Kafka(directory, benchmark=True) as kafka:
        hops.warm_up(kafka, scale)
        with fresh_plane(directory, Workload(zoned_nodes(5000, scale), [])) as plane:
            journeys = uvloop.run(_journeys(plane, kafka, directory, pods))
        stages = zip(
            *([after - before for before, after in pairwise(times)] for times in journeys), strict=True
        )
        rows = [_row(title, list(took)) for title, took in zip(probes.STAGES.values(), stages, strict=True)]
        rows.append(_row("In all", [times[-1] - times[0] for times in journeys]))
        click.echo(report.table(("Stage", "Median, ms", "p99, ms"), rows))
        if floor:
            plain, committed = uvloop.run(hops.bare_hops(kafka.address, pods // 2, rate))
            click.echo(
                f"\nBare aiokafka, write to read: {plain:.1f} ms, and {committed:.1f} ms in a transaction."
            )


if __name__ == "__main__":
    main()
