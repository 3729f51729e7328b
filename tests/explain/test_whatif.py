import json
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from berth.bus.files import FileStore
from berth.bus.history import LATEST
from berth.bus.local import LocalLog
from berth.explain.survey import Survey
from berth.hindsight.playback import open_playback
from berth.model.keys import RUN_SECONDS
from berth.simulation.demo import STORY
from berth.simulation.groups import was_bought
from tests.support.busy import busy_story
from tests.support.hindsight import GROUPS, QUEUES, gang_member, record
from tests.support.manifests import event, node, pod, workload, write_documents
from tests.support.offline import berth

SCENARIOS = sorted((Path(__file__).parents[1] / "scenarios").glob("**/*.yaml"))
STORIES = [STORY, *SCENARIOS]


def whatif(log, *options, **config):
    if config:
        options = (*options, "--config", write_documents(log.parent / "other.yaml", config))
    return json.loads(berth("whatif", log, "--output", "json", *options).stdout)


def job(name, arrives, ends, cpu="4", **fields):
    manifest = pod(name, cpu, **fields)
    return event(arrives, "ADDED", manifest), event(ends, "DELETED", manifest)


def in_time_order(*jobs):
    return sorted((item for pair in jobs for item in pair), key=lambda item: item["at"])


@pytest.mark.parametrize("story", STORIES, ids=lambda path: path.stem)
def test_a_simulated_log_equals_its_own_what_if(tmp_path, story):
    berth("simulate", story, "--log", tmp_path / "log")
    result = whatif(tmp_path / "log")
    assert result["whatif"] == result["recorded"]
    assert result["equal"]


@pytest.mark.parametrize(
    "seed",
    [
        5,
        40,
        41,
        131,
        173,
        176,
        265,
        1450,
        *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2000, 2500)),
    ],
)
def test_so_does_a_random_one(tmp_path, seed):
    result = whatif(record(tmp_path, *busy_story(seed)))
    assert result["whatif"] == result["recorded"]


def test_a_pod_that_was_evicted_only_in_the_record_ends(tmp_path):
    urgent = event(10, "ADDED", pod("urgent", "4", priority=10))
    for name, annotations, wait in (("stated", {RUN_SECONDS: "100"}, 90), ("unknown", {}, 30)):
        (tmp_path / name).mkdir()
        log = record(tmp_path / name, node("n1"), pod("victim", "4", annotations=annotations), urgent)
        result = whatif(log, preemption={"enabled": False})
        assert (result["whatif"]["waits"]["pending"], result["whatif"]["waits"]["max"]) == (0, wait)
        assert any("does not say how long" in note for note in result["notes"]) == (not annotations)


def test_a_jobs_pod_that_is_evicted_only_in_the_what_if_comes_back(tmp_path):
    train = workload("Job", "train", pod("t", "4", annotations={RUN_SECONDS: "100"}))
    urgent = event(10, "ADDED", pod("urgent", "4", priority=10, annotations={RUN_SECONDS: "20"}))
    off = {"kind": "BerthConfig", "preemption": {"enabled": False}}
    result = whatif(record(tmp_path, off, node("n1"), train, urgent), preemption={"enabled": True})
    assert (result["recorded"]["waits"]["bound"], result["whatif"]["waits"]["bound"]) == (2, 3)
    assert result["seconds"] == 160


async def test_placeholders_are_not_taken_for_input(tmp_path):
    log = record(tmp_path, node("n1"), *(gang_member(f"m{n}", size=2, cpu="3") for n in range(2)))
    survey = partial(Survey, start_ms=0, end_ms=LATEST, was_bought=was_bought)
    with closing(FileStore(log, writable=False)) as store:
        async with open_playback(LocalLog(store), None, survey) as playback:
            await playback.play()
    assert sorted(playback.witness.workload.lives) == ["m0", "m1"]


def test_a_volume_that_berth_had_provisioned_is_provisioned_afresh(tmp_path):
    storage_class = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local"},
        "provisioner": "example.com/disk",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    spec = {
        "storageClassName": "local",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    user = pod("db", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    log = record(tmp_path, node("n1"), node("n2"), storage_class, claim, user)
    assert whatif(log, "--remove-node", "n1")["whatif"]["waits"]["bound"] == 1


def test_a_pod_that_starts_earlier_keeps_its_run_time(tmp_path):
    log = record(tmp_path, node("n1"), *in_time_order(job("a", 0, 100), job("b", 0, 200)))
    result = whatif(log, "--copy-node", "n1")
    before, after = result["recorded"], result["whatif"]
    assert (before["waits"]["max"], after["waits"]["max"]) == (100, 0)
    assert (before["utilisation"]["cpu"], after["utilisation"]["cpu"]) == (1, 0.5)
    assert (before["nodeHours"], after["nodeHours"]) == (0.0556, 0.1111)
    assert "-100 s" in berth("whatif", log, "--copy-node", "n1").stdout


def test_pods_that_start_later_are_followed_past_the_end_of_the_log(tmp_path):
    jobs = in_time_order(job("a", 0, 100), job("b", 0, 100), job("c", 0, 100, node="n3"))
    result = whatif(record(tmp_path, node("n1"), node("n2"), node("n3"), *jobs), "--remove-node", "n[23]")
    assert result["seconds"] == 300
    assert result["whatif"]["waits"] == {
        "pods": 3, "bound": 3, "pending": 0, "mean": 100, "p50": 100, "p95": 200, "max": 200
    }  # fmt: skip


def test_waits_by_queue_under_a_larger_quota(tmp_path):
    jobs = [job(f"p{n}", 0, 50 * n, cpu="2", labels={"queue": "root.small"}) for n in (1, 2)]
    log = record(tmp_path, QUEUES, node("n1"), *in_time_order(*jobs))
    result = whatif(log, queues=json.loads(json.dumps(QUEUES["queues"]).replace('"2"', '"4"')))
    assert [result[world]["queues"]["root.small"]["mean"] for world in ("recorded", "whatif")] == [25, 0]


def test_an_eviction_is_not_replayed_and_neither_is_the_victims_replacement(tmp_path):
    log = record(
        tmp_path,
        node("n1"),
        pod("victim", "4", owner="web"),
        event(10, "ADDED", pod("urgent", "4", priority=10)),
        event(11, "ADDED", pod("replacement", "4", owner="web")),
    )
    assert whatif(log)["equal"]
    result = whatif(log, preemption={"enabled": False})
    before, after = result["recorded"], result["whatif"]
    assert (before["evictions"], after["evictions"]) == ({"Preemption": 1}, {})
    assert (before["waits"]["pods"], after["waits"]["pods"], after["waits"]["pending"]) == (3, 2, 1)


def test_bought_nodes_and_placeholders_are_not_replayed(tmp_path):
    log = record(tmp_path, GROUPS, *(gang_member(f"m{n}", size=2, cpu="3") for n in range(2)))
    result = whatif(log, nodeGroups=[])
    assert (result["recorded"]["nodes"], result["whatif"]["nodes"]) == (2, 0)
    added = write_documents(tmp_path / "nodes.yaml", node("big", cpu="6"))
    waits = whatif(log, "--add-nodes", added, nodeGroups=[])["whatif"]["waits"]
    assert (waits["bound"], waits["max"]) == (2, 0)


def test_node_groups_for_a_log_that_had_none(tmp_path):
    result = whatif(record(tmp_path, pod("p")), nodeGroups=GROUPS["nodeGroups"])
    assert (result["recorded"]["waits"]["pending"], result["whatif"]["waits"]["pending"]) == (1, 0)


def test_a_window_starts_from_the_recorded_state(tmp_path):
    jobs = in_time_order(job("a", 0, 100), job("b", 0, 200), job("late", 300, 400))
    log = record(tmp_path, node("n1"), *jobs)
    result = whatif(log, "--from", "60", "--to", "250")
    assert (result["equal"], result["seconds"]) == (True, 190)
    assert (result["recorded"]["waits"]["pods"], result["recorded"]["waits"]["max"]) == (1, 40)


def test_a_pod_that_runs_later_is_not_displaced_by_its_namesake(tmp_path):
    jobs = in_time_order(job("a", 0, 100), job("web", 0, 50, uid="one"), job("web", 60, 110, uid="two"))
    waits = whatif(record(tmp_path, node("n1"), node("n2"), *jobs), "--remove-node", "n2")["whatif"]["waits"]
    assert (waits["bound"], waits["max"]) == (3, 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--remove-node", "nope"], "no node matches nope"),
        (["--copy-node", "nope=2"], "no node nope to copy"),
        (["--copy-node", "n1=many"], "NAME=COUNT"),
        (["--from", "50"], "window is empty"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    assert message in berth("whatif", record(tmp_path, node("n1"), pod("p")), *options, status=2).stderr


@pytest.mark.parametrize("lag", [0, 5])
def test_a_groups_node_that_the_input_adds_during_a_purchase_is_not_taken_for_bought(tmp_path, lag):
    own = node("own", labels={"berth/node-group": "workers"})
    config = GROUPS | {"simulation": {"lagSeconds": lag}}
    result = whatif(record(tmp_path, config, pod("a", "3"), pod("b", "3"), event(30, "ADDED", own)))
    assert result["whatif"] == result["recorded"]
    assert result["recorded"]["waits"]["bound"] == 2
