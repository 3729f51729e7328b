"""Counts a simulation's steps, which are the calls of each of Berth's functions. No clock is read."""

import sys
from collections import Counter
from cProfile import Profile
from pathlib import Path

import berth
from benchmarks.tenfold import simulator

PACKAGE = str(Path(berth.__file__).parent)


def forget_earlier_runs():
    """What a cache has from another test would be missing from this one's steps."""
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("berth.") else ():
            if hasattr(value, "cache_clear") and value.cache_info().maxsize is not None:
                value.cache_clear()


def steps(story, directory):
    forget_earlier_runs()
    run, profile, counts = simulator(story, directory), Profile(), Counter()
    profile.runcall(run)
    for stat in profile.getstats():
        if not isinstance(code := stat.code, str) and code.co_filename.startswith(PACKAGE):
            counts[f"{code.co_filename.removeprefix(PACKAGE)}:{code.co_qualname}"] += stat.callcount
    return counts


def outgrown(workload, n, directory):
    """The functions that four times the work calls over seven times as often, and often enough to matter."""
    small, large = (steps(workload(size), directory) for size in (n, 4 * n))
    assert large.total() > 2 * small.total(), "the workload is too small to show its growth"
    often = large.total() // 500
    return {name: (small[name], count) for name, count in large.items() if count > 7 * small[name] + often}
