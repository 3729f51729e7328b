"""The deciders alone on one core, and the offline commands: `python -m benchmarks.core`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from benchmarks.harness.workloads import TRACE_FILES, TRACES, has_trace
from benchmarks.in_process import UNCAPPED, cpu_seconds, nodes, play_round, pod, settle, spec
from berth.autoscaler.decider import Autoscaler
from berth.bus.files import FileStore
from berth.bus.topics import EVENTS, commands_topic
from berth.config.settings import Config, NodeGroupSettings
from berth.kube.decode.pods import decode_pod
from berth.model import keys
from berth.model.base import Map
from berth.model.commands import Bind, CreatePlaceholder, ScaleGroup
from berth.model.events import PodSeen
from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL
from berth.model.pods import Owner, PodTerm, SpreadConstraint
from berth.model.rounds import SCHEDULER, Round
from berth.model.selectors import Requirement, Selector
from berth.scheduler.decider import Scheduler

NODES = 5000
EACH_OTHER = Selector((Requirement("app", "In", ("bench",)),))
BY_NAMESPACE = {
    "name": "default",
    "placementrules": [{"name": "tag", "value": "namespace", "create": True}],
    "queues": [{"name": "root", "submitacl": "*", "childtemplate": {"resources": {"max": {"vcore": 5000}}}}],
}


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise click.ClickException(f"expected {wanted} {what}, found {found}")


def placements_a_second(pods: list[PodSeen], config: Config = UNCAPPED) -> float:
    """From the backlog being known to its last Bind, charging each pod as it goes."""
    scheduler = Scheduler(config)
    for event in (*nodes(NODES), *pods):
        scheduler.apply(event)
    with cpu_seconds() as spent:
        decisions = settle(scheduler)
    expect("binds", sum(isinstance(decision, Bind) for decision in decisions), len(pods))
    return len(pods) / spent[0]


def gang_seconds() -> float:
    groups = json.dumps([{"name": "w", "minMember": 1000, "minResource": {"cpu": "3"}}])
    originator = pod(0, spec(3000), annotations=Map({keys.TASK_GROUPS: groups, keys.TASK_GROUP_NAME: "w"}))
    scheduler = Scheduler(UNCAPPED)
    orders = [d for d in settle(scheduler, [*nodes(NODES), originator]) if isinstance(d, CreatePlaceholder)]
    created = [
        replace(decode_pod(json.loads(order.manifest), offline=True), uid=order.id) for order in orders
    ]
    with cpu_seconds() as spent:
        decisions = play_round(scheduler, [PodSeen(pod=placeholder) for placeholder in created])
    expect("binds", sum(isinstance(decision, Bind) for decision in decisions), 1000)
    return spent[0]


def scale_up_seconds() -> float:
    template = {
        "metadata": {"name": "t"},
        "status": {"allocatable": {"cpu": 32, "memory": "128Gi", "pods": 110}},
    }
    config = replace(UNCAPPED, node_groups=(NodeGroupSettings(name="large", max=1000, template=template),))
    events = [*nodes(NODES), *(pod(index, spec(6000)) for index in range(5000))]
    autoscaler = Autoscaler(config)
    closing_round = Round(service=SCHEDULER, number=1, now_ms=0, events_offset=0, limit=10**6)
    for record in (*events, *settle(Scheduler(config), events), closing_round):
        autoscaler.apply(record)
    sizes = []
    with cpu_seconds() as spent:
        # A backlog this long takes more than one pass.
        for number, now_ms in enumerate((60_000, 70_000, 80_000), 1):
            decisions = autoscaler.decide(now_ms, 10**6)
            sizes += [d.size for d in decisions if isinstance(d, ScaleGroup)]
            own = replace(closing_round, service=autoscaler.service, number=number, now_ms=now_ms)
            autoscaler.apply(replace(own, decisions=len(decisions)))
    expect("nodes", max(sizes), 1000)
    return spent[0]


def whole_process_seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "berth", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def simulate_trace(*options: object) -> float:
    files = (TRACES / name for name in TRACE_FILES)
    return whole_process_seconds("simulate", *files, *options)


def replayed_a_second(*options: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        simulate_trace(*options, "--log", directory)
        with closing(FileStore(Path(directory), writable=False)) as store:
            records = sum(store.bounds(topic).end for topic in (EVENTS, commands_topic(SCHEDULER)))
        return records / whole_process_seconds("replay", directory)


def measures() -> dict[str, Callable[[], float]]:
    plain, owner = spec(), Owner("ReplicaSet", "set", "set", True)
    apart = spec(anti_affinity=(PodTerm(HOSTNAME_LABEL, EACH_OTHER),))
    spread = spec(spread=(SpreadConstraint(ZONE_LABEL, 5, selector=EACH_OTHER),))
    backlogs = {
        "plain": [pod(index, plain) for index in range(20_000)],
        "hostname anti-affinity": [pod(index, apart) for index in range(4000)],
        "zone spread": [pod(index, spread) for index in range(5000)],
        "replicas with default spreading": [pod(index, plain, owner=owner) for index in range(5000)],
        "no two alike": [pod(index, spec(100 + index % 50, (500 << 20) + index)) for index in range(5000)],
    }
    found: dict[str, Callable[[], float]] = {
        f"placements/s, {name}": partial(placements_a_second, pods) for name, pods in backlogs.items()
    }
    queued = [pod(index, plain, namespace=f"team-{index % 10}") for index in range(20_000)]
    with_queues = replace(UNCAPPED, queues={"partitions": [BY_NAMESPACE]})
    found["placements/s, plain in ten capped queues"] = partial(placements_a_second, queued, with_queues)
    found["seconds to plan a gang of 1,000"] = gang_seconds
    found["seconds to estimate a scale-up for 5,000 pods"] = scale_up_seconds
    if has_trace():
        found["seconds for the trace at once"] = partial(simulate_trace, "--at-once")
        found["records/s in replay, trace at once"] = partial(replayed_a_second, "--at-once")
        found["records/s in replay, trace by its timestamps"] = replayed_a_second
    else:
        click.echo(f"skipping the offline figures: the trace is not in {TRACES}", err=True)
    return found


@click.command(help=__doc__)
@click.option("--runs", default=3, show_default=True)
@click.option("--only", default="", help="Run only the measures whose name contains this.")
def main(runs: int, only: str) -> None:
    for name, measure in measures().items():
        if only in name:
            figures = [measure() for _ in range(runs)]
            digits = 2 if name.startswith("seconds") else 0
            low, middle, high = (f"{f(figures):,.{digits}f}" for f in (min, statistics.median, max))
            click.echo(f"{name}: {middle} ({low} to {high})")


if __name__ == "__main__":
    main()
