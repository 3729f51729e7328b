"""`berth replay` and `berth log`, on logs of the real deciders."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing

import fastavro
import pytest
from click.testing import CliRunner

from berth.bus.files import FileStore
from berth.cli.main import berth
from berth.cli.moments import MOMENT
from tests.support.manifests import event, node, pod, write_documents
from tests.support.places import BERTH


def run(*arguments, stdin=None, **env):
    unset = dict.fromkeys(name for name in os.environ if name.startswith("BERTH_"))
    return CliRunner().invoke(
        berth, [*map(str, arguments)], input=stdin, env=unset | env, catch_exceptions=False
    )


def lines(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A log in which spreading puts `a` and `b` apart, and what `simulate` printed of it."""
    directory = tmp_path_factory.mktemp("recorded")
    story = write_documents(
        directory / "story.yaml",
        {"kind": "BerthConfig", "eviction": {"hard": {"memory.available": "1Gi"}}},
        node("n1"),
        node("n2"),
        pod("a"),
        event(30, "ADDED", pod("b")),
        event(60, "ADDED", pod("huge", cpu="9")),
    )
    return directory / "log", lines(run("simulate", story, "--log", directory / "log", "-o", "json"))


@pytest.fixture
def log(recorded):
    return recorded[0]


def edited(log, tmp_path, edit):
    """A copy of the log, changed with nothing but an Avro library."""
    run("log", "export", log, tmp_path / "log.avro")
    with (tmp_path / "log.avro").open("rb") as file:
        reader = fastavro.reader(file, return_record_name=True)
        rows = [*reader]
    for row in rows:
        edit(*row["record"])
    with (tmp_path / "edited.avro").open("wb") as file:
        fastavro.writer(file, reader.writer_schema, rows, metadata={"berth.format": "1"})
    assert run("log", "import", tmp_path / "edited.avro", tmp_path / "edited").exit_code == 0
    return tmp_path / "edited"


@pytest.mark.parametrize("seed", ["1", "2"])
def test_replay_is_identical_under_any_hash_seed(log, seed):
    command = [*BERTH, "replay", log, "--output", "json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True)
    report = json.loads(done.stdout)
    assert report["identical"]
    assert {name: tally["decisions"] for name, tally in report["deciders"].items()} == {
        "scheduler": 3,
        "evictor": 0,
    }


@pytest.mark.parametrize("change", [{"node": "elsewhere"}, {"id": "other"}, {"reason": "Whim"}], ids=str)
def test_replay_finds_one_altered_command(log, tmp_path, change):
    def alter(name, record):
        if name == "berth.Bind" and record["name"] == "b":
            record.update(change)

    result = run("replay", edited(log, tmp_path, alter), "-o", "json")
    assert result.exit_code == 1
    difference = json.loads(result.stdout)["differences"][0]
    assert difference["at"] == 30
    assert change.items() <= difference["recorded"][0].items()
    assert difference["replayed"][0]["pod"] == "default/b"


def test_replay_says_when_the_log_is_from_another_version(log, tmp_path):
    older = edited(
        log, tmp_path, lambda name, record: name == "berth.Round" and record.update(version="0.0.1")
    )
    result = run("replay", older)
    assert result.exit_code == 0
    assert "from version 0.0.1" in result.stderr


def test_replay_shows_what_another_configuration_would_change_within_a_window(log, recorded, tmp_path):
    (tmp_path / "pack.yaml").write_text("strategy: pack")
    first, second = (command["node"] for command in recorded[1][:2])
    result = run("replay", log, "--config", tmp_path / "pack.yaml")
    assert result.exit_code == 1
    assert f"recorded: Bind pod=default/b node={second}" in result.stdout
    assert f"replayed: Bind pod=default/b node={first}" in result.stdout
    assert "3 decisions, 1 different" in result.stdout

    windows = [("--to", "29"), ("--from", "31s"), ("--from", "30", "--to", "30"), ("--from", "-30s")]
    statuses = [run("replay", log, "--config", tmp_path / "pack.yaml", *each).exit_code for each in windows]
    assert statuses == [0, 0, 1, 1]
    assert run("replay", log, BERTH_CONFIG=str(tmp_path / "pack.yaml")).exit_code == 0


def test_tail_prints_commands_as_simulate_does_and_each_after_its_cause(recorded):
    log, simulated = recorded
    tailed = lines(run("log", "tail", "--log", log, "--type", "bind,Unschedulable", "-o", "json"))
    assert [
        {key: line[key] for key in command} for line, command in zip(tailed, simulated, strict=True)
    ] == simulated

    story = lines(run("log", "tail", log, "--pod", "default/b", "-o", "json"))
    assert [line["type"] for line in story[:2]] == ["PodSeen", "Bind"]
    assert sorted(line["type"] for line in story[2:]) == ["Outcome", "PodSeen"]
    on_node = lines(run("log", "tail", log, "--node", simulated[1]["node"], "-o", "json"))
    assert on_node[0]["type"] == "NodeSeen"
    assert on_node[1:] == story[1:]
    assert lines(run("log", "tail", log, "--pod", "b", "-n", "1", "-o", "json")) == story[-1:]


def test_a_log_moves_through_a_pipe(log, tmp_path):
    exported = run("log", "export", "--log", log, "-").stdout_bytes
    assert run("log", "import", "-", "--log", tmp_path / "copy", stdin=exported).exit_code == 0
    assert (
        run("log", "tail", tmp_path / "copy", "--rounds").stdout == run("log", "tail", log, "--rounds").stdout
    )

    result = run("log", "import", "-", tmp_path / "cut", stdin=exported[:-30])
    assert (result.exit_code, "truncated" in result.stderr) == (2, True)
    assert not (tmp_path / "cut").exists()


def test_a_log_moves_to_kafka_and_replays_there(log, kafka, topic_prefix):
    where = {"BERTH_KAFKA": kafka.address, "BERTH_TOPIC_PREFIX": topic_prefix}
    assert "no decider has recorded anything" in run("replay", **where).stderr
    exported = run("log", "export", log, "-").stdout_bytes
    assert run("log", "import", "-", stdin=exported, **where).exit_code == 0
    assert run("replay", **where).stdout == run("replay", log, **where).stdout != ""


def test_publish_hands_pods_to_berth_unless_scheduler_names_are_set(tmp_path):
    pods = write_documents(tmp_path / "pods.yaml", pod("a", schedulerName="default-scheduler"))
    (tmp_path / "named.yaml").write_text("schedulerNames: [berth]")
    run("log", "publish", pods, "--log", tmp_path / "log")
    run("log", "publish", pods, "--log", tmp_path / "log", "--config", tmp_path / "named.yaml")
    seen = lines(run("log", "tail", tmp_path / "log", "-o", "json"))
    assert [line["pod"]["spec"]["scheduler_name"] for line in seen] == ["berth", "default-scheduler"]


def test_publish_and_tail_follow_streams_that_stay_open(tmp_path):
    def start(*arguments, **pipes):
        command = [*BERTH, "log", *arguments, "--log", tmp_path, "--follow"]
        return subprocess.Popen(command, **pipes, text=True)

    def feed(text):
        publisher.stdin.write(text)
        publisher.stdin.flush()

    FileStore(tmp_path, writable=True).close()
    first, second = (json.dumps({"type": "ADDED", "object": pod(name)}, indent=4) + "\n" for name in "ab")
    with (
        start("publish", "-", stdin=subprocess.PIPE) as publisher,
        start("tail", stdout=subprocess.PIPE) as tail,
    ):
        try:
            feed(first + second[:90])
            assert "PodSeen pod=default/a" in tail.stdout.readline()
            feed(second[90:])
            assert "PodSeen pod=default/b" in tail.stdout.readline()
        finally:
            tail.send_signal(signal.SIGINT)
    assert (publisher.returncode, tail.returncode) == (0, 130)


@pytest.mark.parametrize(
    ("text", "ms"),
    [
        ("90", 5000 + 90_000),
        ("1d1m30s", 5000 + 86_490_000),
        ("-10m", 9_000_000 - 600_000),
        ("1800000000.5", 1_800_000_000_500),
        ("2027-01-15T08:00:00Z", 1_800_000_000_000),
        ("2027-01-15T09:00:00+01:00", 1_800_000_000_000),
    ],
)
def test_a_time_is_told_from_either_end_of_the_log_or_from_1970(text, ms):
    assert MOMENT.convert(text, None, None).resolve(5000, 9_000_000) == ms


def test_trim_says_what_holds_the_log_and_reset_asks_first(log, tmp_path):
    copy = shutil.copytree(log, tmp_path / "copy")
    assert (
        "events: removed 0 offsets; the rest is held by the" in run("log", "trim", copy, "--keep", "0").stdout
    )
    assert run("log", "reset", copy, stdin="n").exit_code != 0
    assert run("replay", copy).exit_code == 0
    assert run("log", "reset", copy, "--yes").exit_code == 0
    with closing(FileStore(copy)) as store:
        assert store.bounds("events") == store.bounds("commands.scheduler") == (0, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay", "say where the log is"),
        ("replay MISSING", "holds no Berth log"),
        ("replay LOG --kafka 127.0.0.1:1", "not both"),
        ("replay LOG --from yesterday", "is not a time"),
        ("replay LOG --from 1h", "no round falls in that window"),
        ("replay LOG --config MISSING", "No such file"),
        ("replay --kafka https://user:secret@127.0.0.1", "must be HOST:PORT"),
        ("replay --kafka 127.0.0.1:1 --kafka-username me", "needs a password"),
        ("replay --kafka 127.0.0.1:1 --kafka-ca-file MISSING", "cannot load Kafka's TLS files"),
        ("replay --kafka 127.0.0.1:1 --topic-prefix a/b", "topic prefix must be"),
        ("log tail LOG --type Bnid", "is not one of"),
        ("log trim MISSING", "holds no Berth log"),
        ("log trim LOG --keep soon", "not a length of time"),
        ("log export LOG MISSING/file", "cannot write"),
        ("log import MISSING LOG", "No such file"),
        ("log import LOG/events.log MISSING", "not a file from `berth log export`"),
    ],
)
def test_bad_input_gets_one_message(log, tmp_path, arguments, message):
    missing = tmp_path / "missing"
    result = run(
        *(word.replace("LOG", str(log)).replace("MISSING", str(missing)) for word in arguments.split())
    )
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "secret" not in result.stderr
    assert not missing.exists()
