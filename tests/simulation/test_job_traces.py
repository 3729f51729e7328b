"""Pods that end by themselves, and the traces that are made of them."""

import json

import pytest

from tests.scheduler.stories import bind_times
from tests.support.manifests import event, node, pod, write_documents
from tests.support.offline import berth, simulate


def timed(name, seconds, **fields):
    return pod(name, cpu="4", annotations={"sim.berth/run-seconds": str(seconds)}, **fields)


def swf(*jobs, header="; MaxProcs: 4\n"):
    """Each job is its submit time, run time, processors and limit."""
    lines = (
        f"{number} {at} -1 {run} {width} -1 -1 {width} {limit} -1 1 7 3 -1 -1 -1 -1 -1\n"
        for number, (at, run, width, limit) in enumerate(jobs, 1)
    )
    return header + "".join(lines)


def play(tmp_path, name, text, *more, status=0):
    (tmp_path / name).write_text(text)
    return berth("simulate", tmp_path / name, *more, status=status)


def starts(result):
    commands = map(json.loads, result.stdout.splitlines())
    return {c["pod"].removeprefix("default/"): c["at"] for c in commands if c["type"] == "Bind"}


def test_a_pod_ends_at_its_run_time_or_its_deadline_counted_from_its_bind(tmp_path):
    story = [
        timed("a", 100, activeDeadlineSeconds=500),
        timed("b", 900, activeDeadlineSeconds=50),
        pod("c", cpu="4", activeDeadlineSeconds=7),
        timed("d", 0),
        pod("e", cpu="4"),
    ]
    times = bind_times(simulate(tmp_path, node("n"), *story, options=("--log", tmp_path / "log")))
    assert times == {"a": 0, "b": 100, "c": 150, "d": 157, "e": 157}
    phases = [
        berth("log", "tail", tmp_path / "log", "--pod", f"default/{n}", "-o", "json").stdout for n in "ab"
    ]
    assert "Succeeded" in phases[0] and "Failed" in phases[1] and "Succeeded" not in phases[1]


def test_a_lowered_deadline_counts_from_the_start_and_a_deleted_pod_keeps_no_run_going(tmp_path):
    story = [
        *(node("n"), timed("a", 1000), timed("b", 5000)),
        event(10, "MODIFIED", timed("a", 1000, activeDeadlineSeconds=60)),
        event(70, "DELETED", timed("b", 5000)),
    ]
    assert bind_times(simulate(tmp_path, *story)) == {"a": 0, "b": 60}
    assert "After 70 s" in berth("simulate", tmp_path / "input.yaml").stdout


def test_a_run_time_that_is_no_number_is_refused(tmp_path):
    path = write_documents(tmp_path / "input.yaml", timed("a", "10m"))
    assert "sim.berth/run-seconds is '10m'" in berth("simulate", path, status=2).stderr


def test_an_swf_trace_runs_on_its_own_machine_and_is_summed_up(tmp_path):
    jobs = [(0, 300, 4, 100), (0, 20, 2, -1), (40, 5, 2, 60), (50, 0, 1, 60), (60, 9, 5, 60)]
    result = play(tmp_path, "log.txt", swf(*jobs))
    assert "left out 2 job(s)" in result.stderr
    # The first is cut to its limit of 100 s, so the others wait 100 s and 60 s.
    assert "3 jobs finished" in result.stdout
    assert "mean 53 s, median 60 s, longest 100 s" in result.stdout
    assert f"slowdown: {(1 + 120 / 20 + 65 / 10) / 3:.1f}" in result.stdout
    assert f"cpu {(400 + 40 + 10) / (4 * 120):.1%}" in result.stdout


def test_a_job_wider_than_any_node_is_a_gang(tmp_path):
    nodes = write_documents(tmp_path / "nodes.yaml", node("a", cpu="2"), node("b", cpu="2"))
    text = swf((0, 100, 2, -1), (1, 100, 3, -1), (200, 10, 1, -1))
    found = starts(play(tmp_path, "jobs.swf", text, nodes, "-o", "json"))
    assert found == {"job-1": 0, "job-2-0": 100, "job-2-1": 100, "job-3": 200}
    assert "3 jobs finished" in play(tmp_path, "jobs.swf", text, nodes).stdout


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("2017-10-19 07:01:55", "2017-10-19 07:00:00"),
        ("19.10.2017 07:01:55", "10/19/2017 7:00 AM"),
        ("2017/10/09 07:01:55", "9 Oct 2017 07:00"),
        ("2017-10-09T09:01:55+02:00", "2017-10-09 07:00"),
    ],
)
def test_phillys_jobs_go_by_their_dates_however_spelled(tmp_path, later, earlier):
    text = f"Jobs\n\nTimestamp;Duration;Num GPUs;Cluster\n{later};66,0;1;a\n{earlier};200.0;640;b\n"
    assert starts(play(tmp_path, "jobs.csv", text, "-o", "json")) == {"job-2": 0, "job-1": 200}
    assert "longest 85 s" in play(tmp_path, "jobs.csv", text).stdout


@pytest.mark.parametrize("duration", ["2951", "2,951.0", "2.951,00", "2\xa0951,0"])
def test_a_duration_may_have_thousands_and_a_fraction(tmp_path, duration):
    text = f"timestamp;duration;num_gpus\n2017-10-09;{duration};1\n"
    assert "After 2,951 s" in play(tmp_path, "jobs.csv", text).stdout


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "timestamp,duration,num_gpus\n10/09/2017 07:01,5,1\n", "a.csv:2: timestamp is '10/09/2017"),
        ("a.csv", "timestamp,duration,num_gpus\n07:01,5,1\n", "is no date or could be several"),
        ("a.csv", "timestamp,duration,num_gpus\n2017-10-09,,1\n", "a.csv:2: a job needs a duration"),
        ("a.csv", "duration,num_gpus\n5,1\n", "needs one column timestamp"),
        ("a.swf", "1 2 3\n", "a.swf:1: a job in SWF has 18 fields, and this has 3"),
        ("a.swf", swf((0, "nan", 1, 1)), "a.swf:2: field 4 is 'nan'"),
        ("a.swf", swf(), "no job that ran"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, name, text, message):
    assert message in play(tmp_path, name, text, status=2).stderr
