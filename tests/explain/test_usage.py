import csv
import json

import pytest

from berth.bus.local import complete
from berth.model import keys
from tests.scheduler.stories import config, gang, queued, queues
from tests.support.devices import ask, gpu_nodes, template, user
from tests.support.hindsight import LiveLog
from tests.support.manifests import event, node, pod
from tests.support.offline import berth, simulate

HOUR = 3600
GPUS = {"nvidia.com/gpu": "4"}


def job(name, queue, seconds, user, **fields):
    notes = {"sim.berth/run-seconds": str(seconds), keys.USER_INFO: json.dumps({"user": user})}
    return queued(name, queue, cpu="2", requests=GPUS, annotations=notes, **fields)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """`low` runs for an hour, half of it as a victim's grace, and `high` then for half an hour."""
    directory = tmp_path_factory.mktemp("usage")
    story = [
        queues({"name": "a"}, {"name": "b"}),
        node("n", resources=GPUS),
        job("low", "a", 9 * HOUR, "=cmd()", terminationGracePeriodSeconds=HOUR // 2),
        event(HOUR // 2, "ADDED", job("high", "b", HOUR // 2, "bo", priority=9, namespace="team")),
        event(2 * HOUR, "ADDED", node("last")),
    ]
    simulate(directory, *story, options=("--log", directory / "log"))
    return directory / "log"


def rows(log, *options):
    answer = json.loads(berth("usage", log, "-o", "json", *options).stdout)
    return {row.pop("name"): tuple(row.values())[:6] for row in answer["rows"]}


@pytest.mark.parametrize(
    ("by", "names"),
    [("queue", ("root.a", "root.b")), ("user", ("=cmd()", "bo")), ("namespace", ("default", "team"))],
)
def test_hours_waits_and_preemptions_are_summed(log, by, names):
    assert rows(log, "--by", by) == {names[0]: (4, 2, 1, 0, 0, 1), names[1]: (2, 1, 1, 1800, 1800, 0)}


def test_a_period_cuts_the_hours_and_has_only_its_own_events(log):
    assert rows(log, "--from", "15m", "--to", "45m") == {"root.a": (2, 1, 0, 0, 0, 0), "root.b": (0,) * 6}
    assert rows(log, "--from", "75m", "--to", "9h") == {"root.b": (1, 0.5, 0, 0, 0, 0)}
    assert "none of that period" in berth("usage", log, "--from", "3h", status=2).stderr


def test_pods_that_still_wait_at_the_end_of_the_period_are_shown(log):
    _, starved = json.loads(berth("usage", log, "-o", "json", "--to", "45m").stdout)["rows"]
    assert (starved["name"], starved["podsWaiting"], starved["oldestWaitingSeconds"]) == ("root.b", 1, 900)


def test_no_name_starts_a_row_or_a_formula_in_csv(tmp_path):
    cells = {
        "a\r=b": "a\\r=b",
        "\t=b": "\\t=b",
        " @b": "' @b",
        "a;-b": "a;'-b",
        'a,"=b': 'a,"=b',
        "Zoë": "Zoë",
    }
    jobs = [job(f"p{index}", "a", 1, name, app=f"p{index}") for index, name in enumerate(cells)]
    simulate(tmp_path, node("n", resources=GPUS), *jobs, options=("--log", tmp_path / "log"))
    printed = berth("usage", tmp_path / "log", "--by", "user", "-o", "csv").stdout
    assert {row["user"] for row in csv.DictReader(printed.splitlines())} == set(cells.values())


def test_placeholders_and_later_pods_count_for_whoever_began_the_application(tmp_path):
    first, second = gang("g", 2, timeout=9 * HOUR)
    first["metadata"]["annotations"][keys.USER_INFO] = '{"user": "ann"}'
    story = [node("n"), first, event(HOUR, "ADDED", node("last"))]
    simulate(tmp_path, *story, options=("--log", tmp_path / "plain", "--until", HOUR))
    simulate(
        tmp_path,
        config(fairShare={}),
        second,
        *story[:1],
        event(1, "ADDED", first),
        story[2],
        options=("--log", tmp_path / "charged", "--until", HOUR),
    )
    assert {name: row[1] for name, row in rows(tmp_path / "plain", "--by", "user").items()} == {"ann": 4}
    assert list(rows(tmp_path / "charged", "--by", "user")) == ["nobody"]


def test_the_table_is_the_one_in_the_docs_and_csv_keeps_a_name_from_being_a_formula(log):
    assert (
        "root.b       2.00       1.00        1     30 min        30 min          0"
        in berth("usage", log).stdout
    )
    first, _ = csv.DictReader(berth("usage", log, "--by", "user", "-o", "csv").stdout.splitlines())
    assert (first["user"], first["gpuHours"], first["preemptions"]) == ("'=cmd()", "4.0", "1")


def test_a_pod_found_running_has_no_wait_and_placeholders_count_only_in_hours(tmp_path):
    members = gang("g", 2, timeout=9 * HOUR, labels={"queue": "root.b"})
    story = [
        *(queues({"name": "a"}, {"name": "b"}), node("n", cpu="8")),
        *(queued("found", "a", node="n"), members[0], event(HOUR, "ADDED", pod("late", cpu="99"))),
    ]
    simulate(tmp_path, *story, options=("--log", tmp_path / "log", "--until", HOUR))
    assert rows(tmp_path / "log") == {"root.a": (0, 1, 0, 0, 0, 0), "root.b": (0, 4, 1, 0, 0, 0)}


def test_a_period_is_read_from_a_snapshot_and_a_trimmed_log_says_what_it_covers(tmp_path):
    live = LiveLog(log := tmp_path / "log")
    for hour, manifest in enumerate(
        [node("n"), pod("a", node="n"), pod("b", node="n"), node("m"), node("o")]
    ):
        live.add(hour * HOUR, manifest)
        if hour < 3:
            complete(live.leader.snapshot())
    live.store.close()
    assert rows(log)["default"][1] == 5
    assert rows(log, "--from", "150m")["default"][1] == 3
    berth("log", "trim", "--log", log, "--keep", "0s")
    answer = json.loads(berth("usage", log, "-o", "json").stdout)
    assert answer["rows"][0]["cpuHours"] == 2 * (answer["toMs"] - answer["fromMs"]) / (1000 * HOUR) > 0


def test_gpus_that_come_from_claims_are_counted(tmp_path):
    story = *gpu_nodes(1, 4), template("two", ask(2)), user("train", "two", HOUR)
    simulate(tmp_path, *story, options=("--log", tmp_path / "log"))
    assert rows(tmp_path / "log")["default"][0] == 2


@pytest.mark.parametrize("snapshots", [1, 3])
def test_a_preemption_that_is_under_way_at_a_snapshot_is_counted(tmp_path, snapshots):
    live = LiveLog(log := tmp_path / "log")
    live.add(0, node("n"), pod("low", "4", node="n"))
    live.add(10, pod("high", "4", priority=9))
    for number in range(snapshots):
        live.add(20 + number, pod(f"other-{number}", "0", node="n"))
        complete(live.leader.snapshot())
    live.add(40, pod("low", "4", node="n") | {"status": {"phase": "Failed"}})
    live.store.close()
    answer = json.loads(berth("usage", log, "--from", "30s", "-o", "json").stdout)
    assert answer["rows"][0]["preemptions"] == 1
