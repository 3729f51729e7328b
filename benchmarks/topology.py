"""Plans one large gang on a cluster of blocks, racks and hosts: `python -m benchmarks.topology`."""

import statistics
from random import Random

import click

from benchmarks.in_process import UNCAPPED, cpu_seconds, pod, spec
from berth.model.base import Map
from berth.model.events import NodeSeen, seen_event
from berth.model.groups import Topology
from berth.model.nodes import HOSTNAME_LABEL, Node
from berth.model.pods import Owner, Pod
from berth.planner.jobs import Job, Means, Plan, pod_sets
from berth.planner.planner import Planner
from berth.policy.applications import workload_key
from berth.policy.topology import PREFERRED, REQUIRED, SLICE_LEVEL, SLICE_SIZE
from berth.scheduler.decider import Scheduler
from berth.scheduler.occupancy import Residents
from berth.scheduler.topology import with_cohorts

LEVELS = ("block", "rack", HOSTNAME_LABEL)
RACK, BLOCK = 20, 1000
RANK = "batch.kubernetes.io/job-completion-index"
# The annotations, and how many of a node's four cpus may be free.
CASES = {
    "required block": ({REQUIRED: "block"}, (1, 2, 3, 4)),
    "preferred rack, one block is enough": ({PREFERRED: "rack"}, (1, 2, 3, 4)),
    "preferred rack, several blocks needed": ({PREFERRED: "rack"}, (0, 0, 0, 0, 0, 1, 1, 2, 3)),
    "preferred block, slices of 8 in racks": (
        {PREFERRED: "block", SLICE_LEVEL: "rack", SLICE_SIZE: "8"},
        (0, 0, 0, 0, 0, 1, 1, 2, 3),
    ),
}


def cluster(nodes: int, free: tuple[int, ...]) -> Scheduler:
    scheduler, random = Scheduler(UNCAPPED), Random(1)
    scheduler.apply(seen_event(Topology("dc", "dc", LEVELS)))
    room = Map({"cpu": 4000, "memory": 32 << 30, "pods": 110})
    for index in range(nodes):
        name = f"node-{index:05}"
        labels = Map(zip(LEVELS, (f"b{index // BLOCK}", f"r{index % BLOCK // RACK}", name), strict=True))
        scheduler.apply(NodeSeen(node=Node(name, name, room, labels)))
        if used := 4 - random.choice(free):
            scheduler.apply(pod(index, spec(1000 * used), "resident", node=name))
    return scheduler


def plan_once(nodes: int, size: int, annotations: dict[str, str], free: tuple[int, ...]) -> tuple[float, str]:
    """From the waiting pods to their checked plan, with every cache cold."""
    scheduler, owner, asks = cluster(nodes, free), Owner("Job", "train", "train", True), Map(annotations)
    pods = [
        Pod(
            f"w{rank}",
            f"w{rank}",
            owner=owner,
            labels=Map({RANK: str(rank)}),
            annotations=asks,
            spec=spec(1000),
        )
        for rank in range(size)
    ]
    for member in pods:
        scheduler.apply(seen_event(member))
    world, workload = scheduler.world, scheduler.workloads.by_key[workload_key(pods[0])]
    planner = Planner(world, scheduler.ledger, Residents(world, scheduler.workloads))
    with cpu_seconds() as spent:
        sets = with_cohorts(world, workload, pod_sets(pods, world.fit))
        plan = planner.plan(Job("train", tuple(sets), gang="train"), Means(0, world.fit))
    if not isinstance(plan, Plan) or len(plan.assignments) != size:
        raise click.ClickException(f"the gang got no plan: {plan}")
    used = [int(assignment.node.removeprefix("node-")) for _, assignment in plan.assignments]
    blocks, racks, hosts = (len({index // width for index in used}) for width in (BLOCK, RACK, 1))
    return spent[0], f"{blocks} blocks, {racks} racks, {hosts} hosts"


@click.command(help=__doc__)
@click.option("--nodes", default=20_000, show_default=True)
@click.option("--pods", default=2000, show_default=True)
@click.option("--runs", default=3, show_default=True)
def main(nodes: int, pods: int, runs: int) -> None:
    for name, (annotations, free) in CASES.items():
        times, spreads = zip(*(plan_once(nodes, pods, annotations, free) for _ in range(runs)), strict=True)
        click.echo(f"{name}: {statistics.median(times):.2f} s (slowest {max(times):.2f}), {spreads[0]}")


if __name__ == "__main__":
    main()
