"""Writes wait under load, and only then. The clock is made up."""

import pytest

from berth.bus.pace import Pace


def pauses(pace, work, per_second, start=0, seconds=5):
    return [pace.pause_after(work, start + tick / per_second) for tick in range(seconds * per_second)]


@pytest.mark.parametrize(("work", "per_second"), [(1, 1), (1, 50), (1, 99), (20, 4)])
def test_work_within_the_rate_never_waits(work, per_second):
    assert not any(pauses(Pace(100, 0.05), work, per_second))


def test_a_flood_waits_the_longest_and_is_forgotten_when_it_ends():
    pace = Pace(100, 0.05)
    assert pauses(pace, 2000, 20) == pytest.approx([0.05] * 100)
    assert not any(pauses(pace, 1, 50, start=5.05))


def test_small_writes_that_obey_their_pauses_keep_to_the_rate():
    pace, now = Pace(100, 0.05), 0
    for _ in range(1025):
        now += pace.pause_after(1, now)
    assert now == pytest.approx(10)
