"""Indexes and marks do a released reader no harm, and a released writer leaves none that mislead."""

import json
from collections import deque

from benchmarks.in_process import UNCAPPED
from benchmarks.questions import workload
from berth.simulation.run import Simulation, new_log
from tests.releases.test_markers import ONE_MORE_ROUND
from tests.support.offline import berth


def test_the_release_reads_extends_and_trims_a_simulated_log(release, tmp_path):
    with new_log(tmp_path) as log:
        deque(Simulation(UNCAPPED, workload(300, 5, 20), log=log, snapshot_every=200).instants(), maxlen=0)
    assert (tmp_path / "events.marks").exists()

    def lines(text):
        answer = json.loads(text)
        return [(answer["startMs"] + 1000 * line["at"], line["type"]) for line in answer["history"]]

    def history(name):
        return lines(berth("why", name, "--log", tmp_path, "-o", "json").stdout)

    before = history("bench-270")
    theirs = release.run("-m", "berth", "why", "bench-270", "--log", tmp_path, "-o", "json")
    assert lines(theirs) == before
    release.run("-c", ONE_MORE_ROUND.replace("step(2000)", "step(400_000)"), tmp_path)
    assert history("bench-270") == before
    release.run("-m", "berth", "log", "trim", "--log", tmp_path, "--keep", "250s")
    assert history("bench-270") == before
    assert history("waiter-300")[0][1] == "Found"
