"""Plays a scheduler against the simulated cluster, round by round, for the property tests."""

import pytest

from berth.model.rounds import Round
from berth.scheduler.decider import Scheduler


def play(run, events, until_ms=2**62):
    """Takes the events from the list as they fall due. `run.round()` says whether anything happened."""
    for _ in range(20_000):
        while events and events[0].at_ms <= run.now_ms:
            run.cluster.observe(events.pop(0))
        if run.round():
            continue
        times = [run.cluster.next_due(), run.scheduler.next_deadline(), *(e.at_ms for e in events[:1])]
        if not (later := [time for time in times if time is not None and run.now_ms < time <= until_ms]):
            return
        run.now_ms = min(later)
    pytest.fail("it never came to rest")


def decide(scheduler, now_ms, limit=2000, compares=True, takes_back=False):
    """One round, which a scheduler restored from a snapshot must decide alike. It may be taken back first."""
    before = list(scheduler.snapshot()) if compares else None
    if compares and takes_back:
        scheduler.redecide(now_ms, 2000, [])
        assert list(scheduler.snapshot()) == before
    decisions = scheduler.decide(now_ms, limit)
    if compares:
        cold = Scheduler(scheduler.world.config)
        for record in before:
            cold.restore(record)
        assert decisions == cold.decide(now_ms, scheduler.last_limit), "a cache changed a decision"
    number, limit = scheduler.round + 1, scheduler.last_limit
    scheduler.apply(Round(service="scheduler", number=number, now_ms=now_ms, events_offset=0, limit=limit))
    return decisions
