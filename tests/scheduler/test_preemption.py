import pytest

from berth.model import keys
from tests.scheduler.stories import bind_times, binds, config, evicted, of_type, reports
from tests.support.manifests import affinity, anti_affinity, budget, event, node, pod
from tests.support.offline import simulate

URGENT = pod("urgent", cpu="2", priority=100)


def test_only_as_many_go_as_must_and_each_names_the_preemptor(tmp_path):
    residents = [pod(f"r{i}", node="n", priority=i) for i in range(4)]
    commands = simulate(tmp_path, node("n"), *residents, URGENT)
    assert evicted(commands) == ["r0", "r1"]
    assert {c["preemptor"] for c in of_type(commands, "Evict")} == {"default/urgent"}
    assert bind_times(commands) == {"urgent": 30}


@pytest.mark.parametrize(
    ("resident", "asker"),
    [
        ({"priority": 100}, {}),
        ({}, {"preemptionPolicy": "Never"}),
        ({}, {"cpu": "5"}),
        ({}, {"nodeSelector": {"disk": "ssd"}}),
        ({"labels": {"app": "x"}}, {"affinity": affinity("x")}),
        ({"annotations": {keys.IGNORE: "true"}}, {}),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}}, {}),
        ({"namespace": "guarded"}, {}),
    ],
)
def test_nobody_goes_unless_they_may_and_the_preemptor_would_then_fit(tmp_path, resident, asker):
    story = [node("n"), pod("r", cpu="4", node="n", **resident), pod("p", **{"priority": 100, **asker})]
    settings = {"kind": "BerthConfig", "sink": {"protectedNamespaces": ["guarded"]}}
    commands = simulate(tmp_path, settings, *story)
    assert (evicted(commands), binds(commands)) == ([], {})


def test_the_node_with_the_least_important_victims_is_chosen(tmp_path):
    residents = [pod("high", cpu="4", node="a", priority=50), pod("low", cpu="4", node="b", priority=1)]
    assert evicted(simulate(tmp_path, node("a"), node("b"), *residents, URGENT)) == ["low"]


def test_a_pod_goes_for_its_anti_affinity_though_there_is_room(tmp_path):
    residents = [pod("hostile", node="n", affinity=anti_affinity("x")), pod("meek", node="n", priority=-1)]
    commands = simulate(tmp_path, node("n"), *residents, pod("p", priority=9, labels={"app": "x"}))
    assert (evicted(commands), binds(commands)) == (["hostile"], {"p": "n"})


def test_two_preemptors_share_one_victim(tmp_path):
    story = [node("a"), node("b"), *(pod(f"on-{n}", cpu="4", node=n) for n in "ab")]
    commands = simulate(tmp_path, *story, URGENT, pod("second", cpu="2", priority=100))
    assert (evicted(commands), binds(commands)) == (["on-a"], {"urgent": "a", "second": "a"})


def test_a_higher_priority_takes_over_held_room(tmp_path):
    story = [node("n", cpu="2"), pod("r", cpu="2", node="n"), URGENT]
    commands = simulate(tmp_path, *story, event(5, "ADDED", pod("top", cpu="2", priority=200)))
    assert (evicted(commands), binds(commands)) == (["r"], {"top": "n"})
    assert not reports(commands)["urgent"].get("nominatedNode")


def test_a_nominee_takes_room_that_appears_elsewhere(tmp_path):
    story = [node("a", cpu="2"), pod("r", cpu="2", node="a"), URGENT, event(5, "ADDED", node("b", cpu="2"))]
    commands = simulate(tmp_path, *story, event(6, "ADDED", pod("late", cpu="2")))
    assert bind_times(commands) == {"urgent": 5, "late": 30}


@pytest.mark.parametrize(("never_break", "victims"), [(False, ["db0", "db1"]), (True, ["db0"])])
def test_a_budget_is_spent_across_preemptors(tmp_path, never_break, victims):
    residents = [pod(f"db{i}", cpu="4", node=n, labels={"app": "db"}) for i, n in enumerate("ab")]
    settings = config(preemption={"neverBreakBudgets": never_break})
    askers = [pod(name, cpu="4", priority=9) for name in ("p", "q")]
    assert (
        evicted(simulate(tmp_path, settings, node("a"), node("b"), budget(1, "db"), *residents, *askers))
        == victims
    )


def test_a_budget_redirects_the_choice_within_a_node(tmp_path):
    residents = [
        pod("db", cpu="2", node="n", labels={"app": "db"}),
        pod("web", cpu="2", node="n", priority=5),
    ]
    assert evicted(simulate(tmp_path, node("n"), budget(0, "db"), *residents, URGENT)) == ["web"]
