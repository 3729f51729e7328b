"""Seeded random clusters: what is bought is enough and no more, and history alone fixes each decision."""

import random
from collections import Counter

import pytest

from berth.autoscaler.decider import Autoscaler
from berth.bus.codec import decode, encode
from berth.bus.history import History
from berth.bus.local import LocalLog, complete
from berth.bus.machine import Checkpoint, Machine
from berth.bus.records import Snapshot
from berth.bus.topics import commands_topic
from berth.config.loading import load_config
from berth.model.commands import Evict, ScaleGroup
from berth.model.events import seen_event
from berth.model.nodes import Node
from berth.simulation.inputs import read_inputs
from berth.simulation.refusal import RefusalError
from berth.simulation.run import Simulation
from berth.state.world import World
from tests.support.manifests import (
    GPU,
    HOST,
    ZONE,
    apart,
    budget,
    daemon_set,
    event,
    node,
    pod,
    pods,
    spread,
    write_documents,
)
from tests.support.scaling import Rig, config, decoded, gang, group, member


def random_groups(rng):
    return [
        group(
            f"g{index}",
            min=rng.choice((0, 0, 1)),
            max=rng.choice((2, 5, 50)),
            priority=rng.randrange(3),
            cpu=str(rng.choice((2, 4, 8))),
            memory=f"{rng.choice((4, 8, 16))}Gi",
            labels={ZONE: rng.choice("abc")},
            resources=rng.choice(({}, {}, {GPU: "2"})),
        )
        for index in range(rng.randint(1, 3))
    ]


def random_workload(rng, name):
    rules = rng.choice(
        (
            {},
            {"labels": {"app": "x"}},
            apart(HOST, name),
            apart(ZONE, name),
            spread(ZONE, name),
            spread(HOST, name),
            {"nodeSelector": {ZONE: rng.choice("abc")}},
            {"requests": {GPU: "1"}},
        )
    )
    size = {"cpu": f"{rng.choice((200, 700, 1500, 3000))}m", "memory": f"{rng.choice((1, 1, 2, 5))}Gi"}
    return pods(rng.randint(1, 7), f"{name}-", owner=name, **size, **rules)


def expander(rng):
    return {"expander": rng.choice(("least-waste", "most-pods", "priority"))}


@pytest.mark.parametrize("seed", range(100))
def test_the_nodes_asked_for_hold_the_pods_counted_and_none_is_idle(seed):
    rng = random.Random(seed)
    groups = {g["name"]: g for g in random_groups(rng)}
    rig = Rig(config(*groups.values(), autoscaler=expander(rng)))
    overhead = rng.choice((0, 500))
    workloads = [p for index in range(rng.randint(1, 5)) for p in random_workload(rng, f"w{index}")]
    rig.see(*workloads, *([daemon_set("d", f"{overhead}m")] if overhead else []))
    rig.run(services=["scheduler"])
    plans = []
    plan_of = rig.autoscaler.scale_up_plan
    rig.autoscaler.scale_up_plan = lambda now_ms: plans.append(plan_of(now_ms)) or plans[-1]
    first_round = rig.step("autoscaler").decisions
    (plan,) = plans

    asked = {d.group: d.size for d in first_round if isinstance(d, ScaleGroup)}
    assert asked == {purchase.group.name: len(purchase.nodes) for purchase in plan.purchases}
    assert all(size <= groups[name]["max"] for name, size in asked.items())
    bought = {name: purchase.group.name for purchase in plan.purchases for name in purchase.nodes}
    assert {placement.node for placement in plan.placements} == set(bought)
    assert max(Counter(placement.pod.uid for placement in plan.placements).values(), default=1) == 1
    assert sorted(p.uid for p, _ in plan.findings) == sorted(p["metadata"]["uid"] for p in workloads)

    # The nodes are built here from the configuration, and each joins when its first pod needs it.
    world, left = World(rig.config), {}
    for placed, name, _ in plan.placements:
        if world.get(Node, name) is None:
            template = groups[bought[name]]["template"]
            labels = template["metadata"]["labels"] | {HOST: name}
            joined = decoded(template | {"metadata": {"name": name, "uid": name, "labels": labels}})
            world.apply(seen_event(joined))
            left[name] = Counter(joined.allocatable)
            left[name]["cpu"] -= overhead
        assert world.fit(placed).admits(name)
        world.cluster.place(placed, name)
        left[name].subtract(placed.spec.requests)
    assert all(amount >= 0 for room in left.values() for amount in room.values())

    assert rig.run(1) == []


def random_history(seed, directory):
    rng = random.Random(seed)
    groups = random_groups(rng)
    settings = config(
        *groups,
        autoscaler=expander(rng) | {"maxProvisionSeconds": rng.choice((50, 900, 900))},
        scaleDown={"afterSeconds": rng.choice((0, 40, 200)), "drainSeconds": rng.choice((20, 600))},
        simulation={"lagSeconds": rng.choice((0, 3)), "devicePluginSeconds": rng.choice((0, 45))},
    )
    documents = [settings, daemon_set("d", "100m"), budget(rng.randrange(3)), node("fixed", cpu="2")]
    nodes = [member(f"n{index}", rng.choice(groups)["name"]) for index in range(rng.randrange(4))]
    timed = [event(rng.randrange(900), "DELETED", n) for n in nodes if rng.random() < 0.2]
    for index in range(rng.randint(2, 5)):
        name, start = f"w{index}", rng.randrange(600)
        as_gang = gang(name, ("w", rng.randint(1, 3), {"cpu": "2"}), owner=name)
        for manifest in as_gang if rng.random() < 0.25 else random_workload(rng, name):
            timed.append(event(start, "ADDED", manifest))
            if rng.random() < 0.7:
                timed.append(event(start + rng.choice((30, 200, 700)), "DELETED", manifest))
    timed.sort(key=lambda document: document["at"])
    inputs = read_inputs([write_documents(directory / "input.yaml", *documents, *nodes, *timed)])
    simulation = Simulation(load_config(None, inputs.configs, from_files=True), inputs.events)
    apply = simulation.cluster._apply

    def unreliable(command):
        if command.id.startswith("autoscaler") and rng.random() < 0.1:
            raise RefusalError("Refused", "by chance")
        apply(command)

    simulation.cluster._apply = unreliable
    return simulation, list(simulation.run(5_000_000))


def recorded_steps(simulation):
    end = simulation.log.bounds(commands_topic("autoscaler")).end
    history = History(LocalLog(simulation.log), "autoscaler", None, end)

    async def read():
        return [step async for step in history]

    return complete(read())


def restored(machine):
    where = {"commands_offset": 0, "first_chunk_offset": 0, "last_chunk_offset": 0, "checksums": ()}
    manifest = Snapshot(round=machine.round, configured=machine.setup.record, **where)
    records = list(machine.decider.snapshot())
    copy = Machine("autoscaler")
    copy.restore(Checkpoint(manifest, records))
    return copy


class Contrary(Autoscaler):
    """Decides as usual and then once more, so that replay must take every round back."""

    def plan(self, outbox):
        super().plan(outbox)
        outbox.command(ScaleGroup, group="g0", size=99)


@pytest.mark.parametrize("seed", range(12))
def test_restart_and_replay_agree_with_the_run_at_every_round(seed, tmp_path):
    simulation, commands = random_history(seed, tmp_path)
    folded, replayed = Machine("autoscaler"), Machine("autoscaler")
    corrected = Machine("autoscaler", lambda _, settings: Contrary(settings))
    for step in recorded_steps(simulation):
        deciding = [replayed, restored(folded)] if folded.started else [replayed]
        for machine in deciding:
            machine.read(step)
            assert machine.redecide(step) == step.decisions
        corrected.read(step)
        assert corrected.redecide(step)[:-1] == step.decisions
        folded.fold(step)
        for machine in (*deciding, corrected):
            assert list(machine.decider.snapshot()) == list(folded.decider.snapshot())
            assert machine.decider.next_deadline() == folded.decider.next_deadline()
        assert [decode(encode(decision)) for decision in step.decisions] == step.decisions
    assert list(simulation.leaders["autoscaler"].decider.snapshot()) == list(folded.decider.snapshot())
    limits = {g.name: g for g in simulation.config.node_groups}
    for command in commands:
        if isinstance(command, ScaleGroup) and command.reason == "ScaleUp":
            assert command.size <= limits[command.group].max
        elif isinstance(command, ScaleGroup) and command.remove:
            assert command.size >= limits[command.group].min


@pytest.mark.parametrize("seed", range(40, 60))
def test_a_removed_node_holds_only_daemons_and_no_gang_is_drained(seed, tmp_path):
    simulation, _ = random_history(seed, tmp_path)
    machine = Machine("autoscaler")
    for step in recorded_steps(simulation):
        machine.fold(step)
        world = machine.decider.world
        for decision in step.decisions:
            if isinstance(decision, ScaleGroup):
                assert all(state.pod.daemon for name in decision.remove for state in world.pods_on(name))
                assert all(world.get(Node, name).taints for name in decision.remove)
            elif isinstance(decision, Evict):
                assert "applicationId" not in world.pods.by_uid[decision.uid].pod.labels


def test_a_large_cluster_is_scanned_at_intervals_however_many_rounds_there_are():
    rig = Rig(config())
    rig.see(*(node(f"n{index}") for index in range(10)), *pods(1000, "huge", cpu="9"))
    rig.run()
    passes, plan_of = [], rig.autoscaler.scale_up_plan
    rig.autoscaler.scale_up_plan = lambda now_ms: passes.append(now_ms) or plan_of(now_ms)
    for index in range(100):
        rig.see(pod(f"p{index}", cpu="1m"))
        rig.run(0.02)
    assert passes == [2000, 3000]
    assert rig.autoscaler.next_deadline() is None
