"""Making plans must cost in proportion to the work. No clock is read."""

import re

import pytest

from benchmarks import plans
from benchmarks.tenfold import simulator
from tests.support.steps import outgrown, steps


@pytest.mark.parametrize(
    ("workload", "n"),
    [
        (plans.small_gangs_preempt, 4),
        (plans.slow_victims, 4),
        (plans.unlike_preemptors, 8),
        (plans.preemptors_and_budgets, 8),
        (plans.preemptors_in_a_queue, 6),
        (plans.preemptors_apart, 8),
        (plans.preemptors_spread, 9),
        (plans.victims_end_in_turn, 70),
        (plans.shielded_victims, 10),
        (plans.gangs_as_victims, 6),
        (plans.unlike_members, 5),
        (plans.gang_in_slices, 10),
        (plans.pods_defragment, 8),
        (plans.pressed_nodes, 11),
    ],
)
def test_steps_grow_no_faster_than_the_work(tmp_path, monkeypatch, workload, n):
    # What is bounded must have reached its bound at these sizes.
    monkeypatch.setattr("berth.planner.preemption._SOME_CANDIDATES", 4)
    monkeypatch.setattr("berth.planner.ceiling._STEPS", 10)
    monkeypatch.setattr("berth.planner.defragmentation._ENOUGH_NODES", 3)
    monkeypatch.setattr("berth.planner.defragmentation._AWAITED_NODES", 1)
    assert outgrown(workload, n, tmp_path) == {}


def calls(counts, function):
    (name,) = (name for name in counts if name.endswith(f":{function}"))
    return counts[name]


def test_no_node_is_looked_at_for_a_preemptor_that_cannot_free_enough(tmp_path):
    counts = steps(plans.hopeless_preemptors(10), tmp_path)
    assert calls(counts, "Preemption.plan") >= 10
    assert "/planner/clearing.py:clear" not in counts


def test_a_preemptor_looks_at_few_nodes_for_its_card(tmp_path):
    assert calls(steps(plans.card_preemptors(12), tmp_path), "clear") <= 2 * 12


def test_a_gang_is_not_planned_again_for_each_victim_that_ends(tmp_path):
    assert calls(steps(plans.victims_end_in_turn(20), tmp_path), "Planner.plan") < 8


def test_a_member_that_comes_late_is_matched_against_few_placeholders(tmp_path):
    counts = steps(plans.members_come_in_turn(60), tmp_path)
    assert calls(counts, "Cluster.remove") < 15 * 60


def test_a_rack_that_cannot_be_cheaper_is_not_cleared(tmp_path):
    counts = steps(plans.gangs_preempt_in_racks(15), tmp_path)
    assert calls(counts, "Preemption._greedy") == 15


def test_like_nodes_share_a_hopeless_search_for_devices(tmp_path, monkeypatch):
    monkeypatch.setattr("berth.placement.devices.prospects.LONG_STEPS", 3000)
    one, many = (calls(steps(plans.hopeless_claims(n), tmp_path), "_Search._allows") for n in (1, 8))
    assert many < 2 * one


def test_the_first_look_at_every_nodes_devices_takes_several_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr("berth.placement.devices.prospects.LONG_STEPS", 300)
    monkeypatch.setattr("berth.placement.devices.prospects._BATCH", 2)
    at_once = simulator(plans.hopeless_claims(12), tmp_path)()
    monkeypatch.setattr("berth.scheduler.budget.ROUND_STEPS", 1000)
    counts = steps(plans.hopeless_claims(12), tmp_path)
    assert calls(counts, "Scheduler.plan") >= 10
    assert calls(counts, "Case.judge") == 2 * 12
    said = [
        re.sub(r'"id": ?"[^"]*"', "", out)
        for out in (at_once, simulator(plans.hopeless_claims(12), tmp_path)())
    ]
    assert said[0] == said[1]
