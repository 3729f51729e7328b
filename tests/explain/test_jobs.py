"""Places in line, the timeline, and progress."""

import json
import re

import pytest

from berth.bus.files import FileStore
from berth.bus.local import LocalLog
from berth.cli import output
from berth.explain.historian import Historian
from berth.explain.jobs import Forecast, Run
from berth.explain.timeline import Timeline
from berth.hindsight import forecast
from berth.hindsight.playback import open_playback
from tests.support.hindsight import GROUPS, QUEUES, gang_member, record
from tests.support.manifests import apart, node, pod
from tests.support.offline import berth


def places(log):
    rows = json.loads(berth("jobs", "--pending", "--log", log, "-o", "json").stdout)
    return [(row["job"].removeprefix("default/"), row["position"], row["reason"]) for row in rows]


def test_a_job_that_can_never_fit_has_no_place_in_line(tmp_path):
    gang = [pod(f"g{n}", "3", annotations={"berth/gang": "wide", "berth/gang-size": "2"}) for n in range(2)]
    picky = pod("picky", nodeSelector={"disk": "none"})
    log = record(tmp_path, node("n1"), pod("first", "4"), pod("huge", "5"), picky, *gang, pod("next", "4"))
    first, *rest = places(log)
    assert first == ("next", 1, "NoNode")
    assert sorted(rest) == [(name, None, "NeverFits") for name in ("huge", "picky", "wide")]
    assert "not in line, as it can never fit" in berth("why", "huge", "--log", log).stdout
    assert "waits behind" not in berth("why", "next", "--log", log).stdout


def test_nor_has_one_that_is_larger_than_its_queue(tmp_path):
    sizes = {"first": "2", "over": "3", "next": "2"}
    pods = (pod(name, cpu, labels={"queue": "root.small"}) for name, cpu in sizes.items())
    assert places(record(tmp_path, QUEUES, node("n1"), *pods)) == [
        ("next", 1, "Quota"),
        ("over", None, "NeverFits"),
    ]


@pytest.mark.parametrize(
    "documents",
    [(GROUPS, pod("bought-for", "3")), (node("n1"), gang_member("soft", size=9))],
    ids=["a node can be bought", "a Soft gang is released"],
)
def test_a_job_that_may_yet_start_keeps_its_place(tmp_path, documents):
    assert [place for _, place, _ in places(record(tmp_path, *documents, options=["--until", "1"]))] == [1]


def test_a_forecast_that_runs_out_of_steps_gives_the_first_starts_and_says_so(tmp_path, monkeypatch):
    pods = [pod(f"p{n}", f"{3000 + n}m", activeDeadlineSeconds=100) for n in range(20)]
    log = record(tmp_path, node("n1"), *pods, options=["--until", "1"])

    def starts():
        result = berth("jobs", "--pending", "--log", log, "-o", "json")
        return [row["expectedStart"] for row in json.loads(result.stdout)], result.stderr

    assert starts() == (whole := [*range(100, 2000, 100)], "")
    monkeypatch.setattr(forecast, "STEPS", 0)
    monkeypatch.setattr(forecast, "STEPS_A_WAITING_POD", 2000)
    cut, warning = starts()
    known = cut.index(None)
    assert known
    assert cut == whole[:known] + [None] * (len(whole) - known)
    assert "later starts are unknown" in warning


async def test_the_timeline_shows_a_reserved_job_in_one_place(tmp_path):
    running = [pod(f"on-{name}", "3", node=name, activeDeadlineSeconds=500) for name in ("n1", "n2")]
    log = record(tmp_path, node("n1"), node("n2"), *running, pod("wide", "4"), options=["--until", "100"])
    async with open_playback(LocalLog(FileStore(log)), None, Historian) as playback:
        await playback.play()
    past = playback.witness

    def drawn(**runs):
        line = Timeline(past, past, Forecast(runs, {}), 0, 100_000)
        spans = ((name, span) for name in ("n1", "n2") for span in line.lane(name, 0, 10**7).spans)
        return [(name, span.kind) for name, span in spans if span.job == "default/wide"]

    assert drawn() == drawn(wide=Run("n2", 500_000, None)) == [("n2", "Reserved")]
    assert drawn(wide=Run("n1", 500_000, None)) == [("n1", "Expected")]


@pytest.mark.parametrize(
    "command",
    [
        "why a --log",
        "jobs --log",
        "queues --log",
        "usage --log",
        "whatif",
        "replay",
        "log export out.avro --log",
    ],
)
def test_long_work_reports_whole_lines_in_a_pipe_and_quick_work_nothing(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    log = record(tmp_path, node("n1"), pod("a"))
    quick = berth(*command.split(), log)
    monkeypatch.setattr(output, "FIRST_LINE_SECONDS", 0)
    slow = berth(*command.split(), log)
    assert (quick.stderr, slow.stdout) == ("", quick.stdout)
    assert re.fullmatch(r"(berth: [0-9,]+ (of [0-9,]+ )?records after [0-9]+ s\n)+", slow.stderr)


def test_gangs_that_differ_only_in_their_labels_are_judged_apart(tmp_path):
    def gang(name, app):
        marks = {"berth/gang": name, "berth/gang-size": "2"}
        fields = apart(app="x") | {"labels": {"app": app}, "annotations": marks}
        return [pod(f"{name}-{number}", "2", **fields) for number in range(2)]

    log = record(tmp_path, node("n1"), pod("first", "4", node="n1"), *gang("shy", "x"), *gang("close", "y"))
    assert [(job, place) for job, place, _ in places(log)] == [("close", 1), ("shy", None)]
