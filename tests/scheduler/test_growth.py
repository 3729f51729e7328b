"""Four times the work must take about four times the steps, not sixteen."""

import pytest

from benchmarks import backlogs, plans
from tests.support.steps import outgrown


@pytest.mark.parametrize(
    ("workload", "n"),
    [
        (backlogs.gang_preempts, 10),
        (backlogs.volumes, 30),
        (backlogs.many_queues, 60),
        (backlogs.capped_queue, 60),
        (backlogs.many_priorities, 60),
        (backlogs.tight_queue, 60),
        (backlogs.capped_job, 100),
        (backlogs.idle_victims, 60),
        (backlogs.waiting_groups, 60),
        (backlogs.arriving_gangs, 15),
        (backlogs.gangs_waiting, 80),
        (backlogs.leaving_nodes, 200),
        (backlogs.under_guarantee, 100),
        (backlogs.counted_applications, 150),
        (backlogs.owed_in_vain, 60),
        (backlogs.little_to_reclaim, 60),
        (backlogs.active_users, 100),
        (backlogs.timed_jobs, 40),
        (backlogs.groups_with_affinity, 40),
        (backlogs.group_gathers, 50),
        (backlogs.group_disperses, 50),
        (backlogs.bound_applications, 40),
    ],
)
def test_steps_grow_no_faster_than_the_work(tmp_path, workload, n):
    assert outgrown(workload, n, tmp_path) == {}


@pytest.mark.parametrize(
    "workload",
    [
        backlogs.group_awaits_nodes,
        backlogs.group_awaits_limits,
        backlogs.group_awaits_in_vain,
        backlogs.task_group_awaits_room,
        backlogs.task_group_awaits_limits,
        plans.group_awaits_block,
        backlogs.group_has_surplus,
        backlogs.task_group_has_surplus,
    ],
)
def test_a_pod_that_ends_costs_no_look_at_each_pod_of_a_large_gang(tmp_path, monkeypatch, workload):
    monkeypatch.setattr("berth.scheduler.backfill.claims.LARGE", 10)
    monkeypatch.setattr("berth.scheduler.gangs.batches._PARTS", 2)
    assert outgrown(workload, 50, tmp_path) == {}
