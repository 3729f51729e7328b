"""How quickly the console answers on a large cluster: `python -m benchmarks.console`."""

import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import click
import psutil
import urllib3
from msgspec.structs import replace

from benchmarks.in_process import UNCAPPED, nodes, pod, spec
from berth.localstack.ports import free_port
from berth.localstack.process import Process
from berth.model.events import Event
from berth.simulation.run import Simulation, new_log

WAVES = 10
PENDING = 2000


def workload(node_count: int, pod_count: int) -> Iterator[Event]:
    """Pods come in waves a minute apart, and the last wave also has some that fit nowhere."""
    yield from nodes(node_count)
    for index in range(pod_count):
        yield replace(pod(index, spec(cpu=100 + index % 5 * 100)), at_ms=index * WAVES // pod_count * 60_000)
    for index in range(pod_count, pod_count + PENDING):
        yield replace(pod(index, spec(cpu=3900), app="large"), at_ms=WAVES * 60_000)


@click.command()
@click.option("--nodes", "node_count", default=5000, show_default=True)
@click.option("--pods", "pod_count", default=50_000, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Leave the log in this directory.")
def main(node_count: int, pod_count: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        directory, port = keep or Path(scratch, "log"), free_port()
        with new_log(directory) as log:
            deque(Simulation(UNCAPPED, workload(node_count, pod_count), log=log).instants(), maxlen=0)
        command = ["run", "console", "--log", str(directory), "--console-listen", str(port)]
        console = Process("console", [sys.executable, "-m", "berth", *command], Path(scratch))
        console.start()
        try:
            while console.alive and '"ready"' not in console.log_text():
                time.sleep(0.2)
            report(psutil.Process(console.pid), port, pod_count)
        finally:
            console.stop()


def report(server: psutil.Process, port: int, pod_count: int) -> None:
    click.echo(f"start: {sum(server.cpu_times()[:2]):.1f} s CPU, {server.memory_info().rss >> 20} MiB")
    for path in (
        "overview",
        "node?name=node-00007",
        "pods?name=bench-123",
        f"pod?name=large-{pod_count}",
        f"pod?name=bench-{pod_count - 1}&quick",
        f"pod?name=bench-{pod_count - 1}",
        "waiting?sort=-pod",
        "jobs",
        "jobs?page=2",
        "timeline",
        f"job?name=default/large-{pod_count}",
        "overview?at=300",
        "overview?at=330",
    ):
        cpu, began = sum(server.cpu_times()[:2]), time.perf_counter()
        response = urllib3.request("GET", f"http://127.0.0.1:{port}/api/{path}", timeout=600)
        wall, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2]) - cpu
        click.echo(
            f"{path:<30} {response.status} {cpu:6.2f} s CPU {wall:6.2f} s {len(response.data) >> 10:5} KiB"
        )
    click.echo(f"end: {server.memory_info().rss >> 20} MiB")


if __name__ == "__main__":
    main()
