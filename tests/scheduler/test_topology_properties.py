"""The random histories again, on racks: no cache changes a decision, and no bind leaves its domain."""

from random import Random

import pytest
from msgspec.structs import replace

from berth.config.settings import Topology
from berth.model.base import Map
from berth.model.commands import Bind
from berth.model.events import NodeSeen, PodSeen
from berth.model.nodes import Node
from berth.policy.applications import task_group_name, workload_key
from berth.policy.topology import GROUP, PREFERRED, REQUIRED, SLICE_LEVEL, SLICE_SIZE, UNCONSTRAINED
from berth.scheduler.decider import Scheduler
from tests.scheduler.test_group_properties import GroupRun, history
from tests.scheduler.test_properties import SEEDS, Run

LEVELS = ("block", "rack")
REQUESTS = (
    {},
    {REQUIRED: "rack"},
    {REQUIRED: "block"},
    {REQUIRED: "block", GROUP: "all"},
    {REQUIRED: "block", SLICE_LEVEL: "rack", SLICE_SIZE: "2"},
    {PREFERRED: "rack"},
    {UNCONSTRAINED: "true"},
    {REQUIRED: "row"},
)


class RunOnRacks(Run):
    def __init__(self, seed):
        super().__init__(seed)
        self.config = replace(self.config, topology=Topology(levels=LEVELS))
        self.scheduler = Scheduler(self.config)
        self.events = [self.on_racks(seed, event) for event in self.workload.events]
        self.joined = 0

    @staticmethod
    def on_racks(seed, event):
        if isinstance(event, NodeSeen):
            random = Random(f"{seed}/{event.node.name}")
            labels = (
                {"block": random.choice("aab"), "rack": random.choice("12")} if random.random() < 0.9 else {}
            )
            return replace(event, node=replace(event.node, labels=Map(event.node.labels | labels)))
        if isinstance(event, PodSeen):
            pod, asks = event.pod, Random(f"{seed}/{workload_key(event.pod)}").choice(REQUESTS)
            owner = pod.owner and replace(pod.owner, kind="Job")
            return replace(event, pod=replace(pod, owner=owner, annotations=Map(pod.annotations | asks)))
        return event

    def check_command(self, command):
        super().check_command(command)
        pod = self.store.pods.get(command.uid) if isinstance(command, Bind) else None
        if pod is None or REQUIRED not in pod.annotations:
            return
        assert pod.annotations[REQUIRED] in LEVELS
        levels, world = LEVELS[: LEVELS.index(pod.annotations[REQUIRED]) + 1], self.scheduler.world

        def circle(other):
            role = task_group_name(other)
            return workload_key(other), (
                role and other.annotations.get(GROUP, role)
            ) or other.owner or other.uid

        nodes = [
            world.get(Node, state.node)
            for state in world.pods.by_uid.values()
            if REQUIRED in state.pod.annotations and not state.leaving and circle(state.pod) == circle(pod)
        ]
        paths = [tuple(node.labels[level] for level in levels) for node in nodes if node]
        assert len(set(paths)) <= 1, f"{pod.uid} was bound outside its fellows' domain"
        self.joined += len(paths) > 1


class GroupsOnRacks(GroupRun):
    """Every pod asks for a rack, and every gang's roles for the same one."""

    def check_command(self, command):
        if isinstance(command, Bind):
            states = self.scheduler.world.pods.by_uid.values()
            nodes = {s.node for s in states if s.node and not s.leaving and s.pod.name[0] == command.name[0]}
            assert len({int(name[1]) % 2 for name in nodes}) <= 1, f"{command.name} left its gang's rack"
        super().check_command(command)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_groups_of_every_dialect_keep_to_one_rack_throughout_a_random_history(seed, tmp_path):
    documents, _ = history(Random(seed))
    for item in (document["object"] for document in documents):
        if item["kind"] == "Node":
            item["metadata"]["labels"]["rack"] = str(int(item["metadata"]["name"][1]) % 2)
        elif item["kind"] == "Pod":
            item["metadata"]["annotations"] |= {REQUIRED: "rack", GROUP: "all"}
    run = GroupsOnRacks(seed, topology={"levels": ["rack"]}, simulation={"lagSeconds": seed % 2})
    run.read(tmp_path, documents)
    assert all(state.node or state.reported_reason for state in run.scheduler.world.pods.by_uid.values())


def check(seed):
    run = RunOnRacks(seed)
    run.play(run.events)
    states = run.scheduler.world.pods.by_uid.values()
    assert all(state.node or state.reported_reason for state in states), "a pod was never told why it waits"
    return run.joined


def test_promises_hold_throughout_random_histories_on_racks():
    assert sum(map(check, range(5, 13))), "no pod was bound beside a fellow"


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_many_more_of_them(seed):
    check(seed)
