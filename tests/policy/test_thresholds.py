import pytest

from berth.config.settings import Eviction
from berth.model.usage import Reading, Usage
from berth.policy.thresholds import pressed_signals

MEMORY, DISK = "memory.available", "nodefs.available"
EVICTION = Eviction(
    hard={DISK: "10%", "pid.available": "100%"},
    soft={MEMORY: 100},
    soft_grace_period={MEMORY: "1m"},
    minimum_reclaim={DISK: "5%"},
)


@pytest.mark.parametrize(
    ("readings", "before", "pressed"),
    [
        ({DISK: 100, MEMORY: 100}, (), ()),
        ({DISK: 99, MEMORY: 99}, (), (MEMORY, DISK)),
        ({DISK: 149}, (), ()),
        ({DISK: 149}, (DISK,), (DISK,)),
        ({DISK: 150}, (DISK,), ()),
        ({}, (DISK,), ()),
        ({"pid.available": 0, "imagefs.available": 0}, (), ()),
    ],
)
def test_pressed_signals(readings, before, pressed):
    usage = Usage("n", 0, tuple(Reading(signal, left, 1000) for signal, left in readings.items()))
    assert pressed_signals(EVICTION, usage, before) == pressed
