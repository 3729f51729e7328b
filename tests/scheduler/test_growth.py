"""Four times the work must take about four times the steps, not sixteen."""

import pytest

from benchmarks import backlogs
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
    ],
)
def test_steps_grow_no_faster_than_the_work(tmp_path, workload, n):
    assert outgrown(workload, n, tmp_path) == {}
