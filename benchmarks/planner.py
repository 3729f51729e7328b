"""Gangs that preempt, and lone pods against an earlier commit: `python -m benchmarks.planner`."""

import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import replace

from benchmarks.core import expect
from benchmarks.in_process import UNCAPPED, cpu_seconds, nodes, pod, spec
from berth.model import keys
from berth.model.base import Map
from berth.model.commands import Bind, Evict
from berth.model.events import Event
from berth.simulation.run import Simulation

REPOSITORY = Path(__file__).parents[1]
# Runs in either checkout, so it uses only what `benchmarks.core` has had from the start.
LONE_PODS = """
import json
from benchmarks.core import measures
print(json.dumps({name: measure() for name, measure in measures().items() if name.startswith("placements")}))
"""


def full_cluster_and_gang(size: int) -> Iterator[Event]:
    """Four small pods fill each node, and each member of an urgent gang needs a whole one."""
    small = spec(1000, grace_seconds=0)
    for row, seen in enumerate(nodes(size)):
        yield seen
        yield from (pod(4 * row + index, small, "small", node=seen.node.name) for index in range(4))
    groups = json.dumps([{"name": "w", "minMember": size, "minResource": {"cpu": "4", "memory": "500Mi"}}])
    gang = Map({keys.APP_ID: "urgent", keys.TASK_GROUPS: groups, keys.TASK_GROUP_NAME: "w"})
    large = spec(4000, priority=1000)
    yield from (pod(4 * size + index, large, "urgent", annotations=gang) for index in range(size))


def preemption_seconds(size: int) -> float:
    """From the first event to the last member's bind, with the log and the simulated cluster."""
    simulation = Simulation(replace(UNCAPPED, scheduler_names=("*",)), list(full_cluster_and_gang(size)))
    gc.collect()
    with cpu_seconds() as spent:
        commands = list(simulation.run())
    expect("evictions", Counter(map(type, commands))[Evict], 4 * size)
    expect("members bound", sum(isinstance(c, Bind) and not c.placeholder for c in commands), size)
    return spent[0]


def lone_pod_rates(checkout: Path) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(checkout / "services")}
    command = [sys.executable, "-c", LONE_PODS]
    rates: dict[str, float] = json.loads(
        subprocess.check_output(command, cwd=checkout, env=environment, stderr=subprocess.DEVNULL)
    )
    return rates


def compare_gangs(runs: int) -> None:
    pairs = [(preemption_seconds(100), preemption_seconds(1000)) for _ in range(runs)]
    small, large = (statistics.median(column) for column in zip(*pairs, strict=True))
    click.echo(f"a gang of 100 preempts 400 pods: {small:.2f} s")
    click.echo(f"a gang of 1,000 preempts 4,000 pods: {large:.2f} s, {large / small:.1f} times as much")


def compare_lone_pods(runs: int, commit: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        pairs = [(lone_pod_rates(Path(directory)), lone_pod_rates(REPOSITORY)) for _ in range(runs)]
    for name in pairs[0][0]:
        then, now = (statistics.median(rates[name] for rates in side) for side in zip(*pairs, strict=True))
        click.echo(f"{name}: {now:,.0f}, {now / then:.2f} times the {then:,.0f} of {commit}")


@click.command(help=__doc__)
@click.option("--runs", default=3, show_default=True)
@click.option("--against", default="0642c0e", show_default=True, help="The commit to compare lone pods with.")
def main(runs: int, against: str) -> None:
    compare_gangs(runs)
    compare_lone_pods(runs, against)


if __name__ == "__main__":
    main()
