"""`why` and `whatif` on logs that are unfinished, trimmed or a shadow's."""

import json

from berth.bus.local import complete
from tests.support.hindsight import START_MS, LiveLog
from tests.support.manifests import node, pod
from tests.support.offline import berth


def test_why_shows_a_pod_that_a_stopped_scheduler_has_not_read(tmp_path):
    live = LiveLog(tmp_path / "log")
    live.add(0, node("n1"))
    live.add(5, pod("late"), decide=False)
    assert "has yet to read 1 event" in berth("why", "late", "--log", tmp_path / "log").stdout


def test_a_trimmed_log_answers_from_its_oldest_snapshot(tmp_path):
    log = tmp_path / "log"
    live = LiveLog(log)
    for seconds, manifest in enumerate([node("n1"), pod("a"), pod("b"), pod("c"), pod("large", "2")]):
        live.add(100 * seconds, manifest)
        complete(live.leader.snapshot())
    live.store.close()
    berth("log", "trim", "--log", log, "--keep", "0s")
    assert "was already there" in berth("why", "a", "--log", log).stdout
    assert "n1 is 1 CPU short" in berth("why", "large", "--log", log).stdout
    assert "does not reach back" in berth("why", "a", "--log", log, "--at", "-350s", status=2).stderr
    result = json.loads(berth("whatif", log, "-o", "json").stdout)
    assert (result["startMs"], result["whatif"]["waits"]["pending"]) == (START_MS + 400_000, 1)


def test_a_shadow_log_is_explained_and_rerun_with_berth_in_charge(tmp_path):
    log = tmp_path / "log"
    live = LiveLog(log, "shadow")
    live.add(0, node("n1"), pod("p", schedulerName="default-scheduler"))
    live.add(40, pod("p", schedulerName="default-scheduler", node="n1"))
    assert "default-scheduler" in berth("why", "p", "--log", log).stdout
    result = json.loads(berth("whatif", log, "-o", "json").stdout)
    assert (result["recorded"]["waits"]["max"], result["whatif"]["waits"]["max"]) == (40, 0)
