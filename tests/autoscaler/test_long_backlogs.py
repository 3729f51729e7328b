"""A pass does a bounded amount of work, and every pod still gets its node."""

import pytest

from benchmarks import plans
from berth.autoscaler import sketch, unneeded, window
from berth.model.commands import ScaleGroup
from berth.model.scaling import BOUGHT, NO_GROUP
from berth.planner import buying
from berth.planner.steps import OutOfSteps
from tests.scheduler.stories import binds, of_type
from tests.support import groups
from tests.support.manifests import ZONE, affinity, pod, pods
from tests.support.offline import simulate
from tests.support.scaling import Rig, config, group, member, sizes


@pytest.fixture
def served(monkeypatch):
    """A pass takes eight unlike pods or so. This lists how many each has played."""
    counts, serve = [], sketch.Sketch.serve

    def counting(self, head, behind, *rest):
        counts.append(sum(len(lot.pods) for lot in head + behind))
        serve(self, head, behind, *rest)

    monkeypatch.setattr(window, "HEAD", 48)
    monkeypatch.setattr(window, "BEHIND", 48)
    monkeypatch.setattr(sketch.Sketch, "serve", counting)
    return counts


def test_a_long_backlog_buys_in_several_passes_what_one_would_have(tmp_path, served):
    commands = simulate(tmp_path, *plans.unlike_pods_buy(40))
    assert sizes(commands)[-1] == (0, "g", 10) and len(binds(commands)) == 40
    assert max(served) == 8


def test_pods_that_no_group_suits_keep_no_node_from_those_behind_them(served):
    huge = [pod(f"huge{at}", "64", f"{at + 1}Mi", priority=9) for at in range(30)]
    rig = Rig(config(group(max=0)))
    rig.see(*huge, pod("small"))
    assert rig.run() == [] and rig.verdict("small").reason == NO_GROUP
    rig.leaders["autoscaler"].reconfigure(Rig(config(group(max=1))).config)
    assert [command.size for command in rig.run(1)] == [1]
    assert rig.verdict("small").reason == BOUGHT and max(served) < 12


@pytest.fixture
def searches(monkeypatch):
    """Each search for new nodes spends what it is given, in vain. This lists the long ones."""
    long = []

    def place(fitter, sets, held, steps):
        long.extend([sets[0].pods[0].uid] * (steps.left > 100_000))
        steps.spend(steps.left + 1)
        raise OutOfSteps

    monkeypatch.setattr(buying, "place", place)
    return long


def tangled(name):
    """One zone must hold both members, which only a search over the two groups can tell."""
    rules = {"labels": {"app": name}, "affinity": affinity(name, ZONE), **groups.joining("berth", name, 2)}
    return [pod(f"{name}{at}", "4", **rules) for at in range(2)]


ZONED = config(*(group(zone, max=1, labels={ZONE: zone}) for zone in "ab"))


def test_a_long_search_in_vain_is_repeated_after_a_rest_and_only_if_something_changed(searches):
    rig = Rig(ZONED)
    rig.see(*tangled("x"))
    rig.run()
    assert searches == ["x0"] and rig.autoscaler.next_deadline() is None
    for at in range(5):
        rig.see(pod(f"p{at}", "64"))
        rig.run(1)
    assert searches == ["x0"] and rig.autoscaler.next_deadline() == 31_000
    rig.run(25)
    assert searches == ["x0", "x0"] and not rig.logged(ScaleGroup)


def test_long_searches_take_turns(searches):
    rig = Rig(ZONED)
    rig.see(*tangled("x"), *tangled("y"))
    rig.run()
    assert searches == ["x0"] and rig.verdict("y0") is None
    rig.run(1)
    assert searches == ["x0", "y0"] and rig.verdict("y0") is not None


def test_a_large_cluster_drains_a_tenth_of_its_nodes_at_once(tmp_path):
    running = [pod(f"r{at}", "1", node=f"n{at}", owner="web") for at in range(15)]
    others = [member(f"kept{at}", group="other") for at in range(105)]
    story = [config(group(max=15), scaleDown={"afterSeconds": 60}), *(member(f"n{at}") for at in range(15))]
    commands = simulate(tmp_path, *story, *others, *running, options=("--until", "60"))
    assert len(of_type(commands, "Evict")) == 12


def test_nodes_whose_pods_cannot_move_keep_no_other_from_its_turn(monkeypatch):
    monkeypatch.setattr(unneeded, "_MOST_MOVES", 6)
    rig = Rig(config(scaleDown={"afterSeconds": 60}))
    for at in range(6):
        stuck = pod(f"r{at}", "100m", node=f"n{at}", owner="web", nodeSelector={"only": str(at)})
        rig.see(member(f"n{at}", labels={"only": str(at)}), stuck)
    rig.see(member("free"), pod("movable", "1", node="free", owner="web"))
    for at in range(14):
        rig.see(member("n0", labels={"only": "0", "tick": str(at)}))
        rig.run(1)
    assert rig.autoscaler.gauges()["scale_down_nodes", "Unneeded"] == 1


def test_nodes_with_a_pod_that_has_nowhere_to_go_leave_the_pass_to_others(tmp_path, monkeypatch):
    monkeypatch.setattr(unneeded, "_MOST_MOVES", 100)
    story = [config(group(max=40), scaleDown={"afterSeconds": 60})]
    for name in (f"n{at}" for at in range(30)):
        story.append(member(name, labels={"only": name}))
        story += pods(10, f"{name}-", cpu="10m", node=name, owner="web", nodeSelector={"only": name})
    story += [member("free"), pod("movable", "1", node="free", owner="web")]
    (eviction,) = of_type(simulate(tmp_path, *story), "Evict")
    assert (eviction["uid"], eviction["at"]) == ("movable", 60)
