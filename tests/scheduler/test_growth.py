"""Four times the work must take about four times the steps, not sixteen."""

import pytest

from benchmarks import backlogs
from tests.support.steps import outgrown


@pytest.mark.parametrize(
    ("workload", "n"),
    [
        (backlogs.gang_preempts, 10),
        (backlogs.volumes, 30),
    ],
)
def test_steps_grow_no_faster_than_the_work(tmp_path, workload, n):
    assert outgrown(workload, n, tmp_path) == {}
