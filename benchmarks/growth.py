"""How the scheduler's memory and time grow with size and age: `python -m benchmarks.growth`."""

import gc
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain, islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import click
import psutil
from msgspec.structs import replace

from benchmarks.in_process import UNCAPPED, cpu_seconds, nodes, play_round, pod, settle, spec
from berth.bus.files import FileStore
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.topics import EVENTS
from berth.model import keys
from berth.model.base import Map
from berth.model.commands import Bind
from berth.model.events import PodSeen, gone_event
from berth.model.pods import Owner
from berth.model.rounds import SCHEDULER
from berth.scheduler.decider import Scheduler

T = TypeVar("T")
PODS_A_NODE = 30
REPLICAS = 20


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def running_pods(node_count: int) -> Iterator[PodSeen]:
    """Sets of replicas, each with its own labels and owner, in 100 sizes."""
    specs = [spec(memory=(400 + size) << 20) for size in range(100)]
    for index in range(node_count * PODS_A_NODE):
        app, node = f"app-{index // REPLICAS}", f"node-{index % node_count:05}"
        owner = Owner("ReplicaSet", app, app, True)
        yield pod(index, specs[index // REPLICAS % 100], app, node=node, phase="Running", owner=owner)


def write_log(directory: str, node_count: int) -> None:
    events = chain(nodes(node_count), running_pods(node_count))
    with closing(FileStore(Path(directory), writable=True, durable=False)) as store:
        while batch := list(islice(events, 5000)):
            store.append(EVENTS, batch)


def start_scheduler(directory: str, pod_count: int, snapshot: bool) -> tuple[float, float]:
    """Seconds until it has read everything and decided, and its peak memory in MiB, snapshot included."""
    start = time.perf_counter()
    with closing(FileStore(Path(directory), writable=True, durable=False)) as store:
        leader = Leader(LocalLog(store), SCHEDULER, UNCAPPED)
        complete(leader.recover())
        while complete(leader.step(0)) is not None:
            pass
        seconds = time.perf_counter() - start
        if leader.decider.gauges()["pods", ""] != pod_count:
            raise click.ClickException("the scheduler does not hold every pod")
        if snapshot:
            complete(leader.snapshot())
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def churn(scheduler: Scheduler, first: int, rounds: int, size: int) -> float:
    """Each round binds `size` new pods and sees the last round's bound and deleted. Median ms a round."""
    times, leftovers = [], []
    for number in range(first, first + rounds):
        arrivals = [
            pod(10**7 + number * size + i, spec(100 + number % 500), f"job-{number}") for i in range(size)
        ]
        with cpu_seconds() as spent:
            binds = [d for d in play_round(scheduler, [*leftovers, *arrivals], number) if isinstance(d, Bind)]
        bound = [replace(event.pod, node=bind.node) for event, bind in zip(arrivals, binds, strict=True)]
        leftovers = [*(PodSeen(pod=p) for p in bound), *map(gone_event, bound)]
        times.append(spent[0] * 1000)
    play_round(scheduler, leftovers)
    return statistics.median(times)


def round_cost_with_parked(parked: int) -> float:
    """No two parked pods are alike, and each would fit a node if it were empty."""
    scheduler, resident = Scheduler(UNCAPPED), spec(1000)
    residents = (pod(index, resident, node=f"node-{index:05}") for index in range(5000))
    waiting = (pod(10**6 + index, spec(3500, (1 << 30) + index), "parked") for index in range(parked))
    settle(scheduler, chain(nodes(5000), residents, waiting))
    return churn(scheduler, 1, 300, 10)


def round_cost_behind_quota(parked: int) -> float:
    """Each parked pod is its own application, in a queue that is at its maximum."""
    full = {"name": "full", "resources": {"max": {"vcore": 1}}}
    root = {"name": "root", "submitacl": "*", "queues": [full]}
    rules = [{"name": "tag", "value": "namespace", "create": True}]
    queues = {"partitions": [{"name": "default", "placementrules": rules, "queues": [root]}]}
    scheduler, size = Scheduler(replace(UNCAPPED, queues=queues)), spec(1000)
    own_application = (Map({keys.APP_ID: f"job-{index}"}) for index in range(parked))
    waiting = (pod(i, size, namespace="full", annotations=marks) for i, marks in enumerate(own_application))
    settle(scheduler, chain(nodes(5000), waiting))
    return churn(scheduler, 1, 300, 10)


def long_churn() -> list[tuple[int, float, float]]:
    scheduler, samples = Scheduler(UNCAPPED), []
    settle(scheduler, nodes(5000))
    for stage in range(5):
        cost = churn(scheduler, 1 + stage * 2000, 2000, 50)
        gc.collect()
        samples.append(((stage + 1) * 100_000, cost, psutil.Process().memory_info().rss / 2**20))
    return samples


@click.command(help=__doc__)
@click.option("--nodes", "sizes", default=(5000, 50_000), multiple=True, show_default=True)
def main(sizes: tuple[int, ...]) -> None:
    for count in sizes:
        with tempfile.TemporaryDirectory() as directory:
            write_log(directory, count)
            load, peak = in_new_process(start_scheduler, directory, count * PODS_A_NODE, True)
            restart, _ = in_new_process(start_scheduler, directory, count * PODS_A_NODE, False)
        click.echo(
            f"{count:,} nodes, {count * PODS_A_NODE:,} pods: "
            f"load {load:.1f} s, peak {peak:,.0f} MiB, restart from a snapshot {restart:.1f} s"
        )
    for parked in (0, 1000, 10_000):
        for_room, for_quota = round_cost_with_parked(parked), round_cost_behind_quota(parked)
        click.echo(f"{parked:,} parked pods: {for_room:.2f} ms a round; behind a quota {for_quota:.2f} ms")
    for pods, cost, memory in in_new_process(long_churn):
        click.echo(f"after {pods:,} pods have come and gone: {cost:.2f} ms a round, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
