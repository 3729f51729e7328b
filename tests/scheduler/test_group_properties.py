"""Random histories of groups, in which a cold scheduler must decide as a warm one; and refused binds."""

from collections import Counter
from random import Random

import pytest

from berth.config.validation import build_config
from berth.model.commands import GANG_INCOMPLETE, Bind, Evict, FailPod
from berth.model.events import REFUSED
from berth.policy.queues import queue_tree
from berth.policy.refusal import RefusalError
from berth.scheduler.decider import Scheduler
from berth.simulation.cluster import SimulatedCluster
from berth.simulation.inputs import read_inputs
from tests.scheduler.stories import queues
from tests.scheduler.test_properties import SEEDS, Run
from tests.support.groups import DIALECTS, declared, joining
from tests.support.manifests import event, node, pod, write_documents


class Refusing(SimulatedCluster):
    """It refuses to bind a pod whose name ends in an x, until the given time."""

    until_ms = 400_000

    def _apply(self, command):
        if isinstance(command, Bind) and command.name.endswith("x") and command.at_ms < self.until_ms:
            raise RefusalError(REFUSED, "a webhook says no")
        super()._apply(command)


class GroupRun(Run):
    def __init__(self, seed, **settings):
        super().__init__(seed)
        self.config = build_config(settings)
        self.cluster = Refusing(self.config)
        self.store, self.scheduler = self.cluster.store, Scheduler(self.config)
        self.tree = queue_tree(self.config)
        self.commands = []

    def check_command(self, command):
        assert not isinstance(command, FailPod)
        self.commands.append(command)

    def read(self, directory, documents):
        self.play(read_inputs([write_documents(directory / "input.yaml", *documents)]).events)


def history(random):
    """Returns the documents, and each gang's minimum."""
    story, sizes = [(random.choice((0, 0, 40)), "ADDED", node(f"n{index}")) for index in range(4)], {}
    for name in "abcde":
        dialect, size = random.choice(DIALECTS), random.randint(1, 4)
        spec = {"minResources": {"cpu": random.randint(1, 9)}} if dialect in DIALECTS[:2] else {}
        spec |= {"minTaskMember": {"r0": 1}} if dialect == "volcano" else {}
        sizes[name], start, priority = size, random.randrange(60), random.choice((0, 0, 5))
        story += [
            (start + random.choice((0, 9)), "ADDED", each) for each in declared(dialect, name, size, **spec)
        ]
        for index in range(size + random.choice((-1, 0, 0, 1, 2))):
            marks = joining(dialect, name, size, {"yunikorn.apache.org/queue": "root.q"}, f"r{index % 2}")
            suffix = "x" * (random.random() < 0.05)
            member = pod(
                f"{name}{index}{suffix}", random.choice("124"), owner=name, priority=priority, **marks
            )
            story.append((start + random.choice((0, 0, 20)), "ADDED", member))
            end = start + random.randrange(21, 200)
            if (phase := random.choice(("", "", "Succeeded", "Failed", "gone"))) == "gone":
                story.append((end, "DELETED", member))
            elif phase:
                story.append((end, "MODIFIED", member | {"status": {"phase": phase}}))
    return [event(*entry) for entry in sorted(story, key=lambda entry: entry[0])], sizes


@pytest.mark.parametrize("seed", SEEDS[: max(30, len(SEEDS) // 2)])
def test_no_gang_starts_below_its_minimum_and_no_cache_changes_a_decision(seed, tmp_path):
    random = Random(seed)
    limited = queues({"name": "q", "resources": {"max": {"vcore": 12}}}, {"name": "default"})["queues"]
    lag = {"lagSeconds": random.choice((0, 1))}
    run = GroupRun(seed, queues=random.choice((None, limited)), simulation=lag)
    documents, sizes = history(random)
    run.read(tmp_path, documents)
    succeeded = {d["object"]["metadata"]["name"][0] for d in documents if "Succeeded" in str(d)}
    for name in sizes.keys() - succeeded:
        rounds = [c.id.rpartition("-")[0] for c in run.commands if isinstance(c, Bind) and c.name[0] == name]
        assert not rounds or Counter(rounds)[rounds[0]] >= sizes[name]
    for state in run.scheduler.world.pods.by_uid.values():
        assert state.node or (state.reported_reason and not state.held_node), state.pod.name


def test_a_member_refused_for_good_does_not_leave_the_others_half_started(tmp_path):
    marks = joining("coscheduling", "j")
    first, second = ([pod(name, "4", **marks) for name in names] for names in (("a", "b", "x"), ("c", "d")))
    nodes = [node(f"n{index}") for index in range(3)]
    run = GroupRun(0)
    run.read(
        tmp_path,
        [*nodes, *declared("coscheduling", "j", 3), *first, *(event(99, "ADDED", p) for p in second)],
    )
    evictions = [(c.name, c.at_ms, c.reason) for c in run.commands if isinstance(c, Evict)]
    assert evictions == [("a", 60_000, GANG_INCOMPLETE), ("b", 60_000, GANG_INCOMPLETE)]
    # Their replacements are not started, and evicted in turn, while the refusals last.
    binds = {command.name: command.at_ms for command in run.commands if isinstance(command, Bind)}
    assert binds["c"] == binds["d"] == binds["x"] >= Refusing.until_ms
    assert sorted(each.name for each in run.placed()) == ["c", "d", "x"]
