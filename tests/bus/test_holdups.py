"""Lists that never end, forged claims, and events that may or may not be from a newer Berth."""

import asyncio
import json

import pytest

from berth.bus.codec import MARKER, encode
from berth.bus.connect import Location, open_log
from berth.bus.files import FileStore
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.log import NewerFormatError
from berth.bus.records import DeadLetter, Unreadable
from berth.bus.topics import DEAD_LETTERS, EVENTS, commands_topic
from berth.config.settings import Config, Eviction
from berth.hosting import awaiting, deciding
from berth.hosting.context import Context
from berth.model.base import Map
from berth.model.commands import Bind, Evict
from berth.model.events import ListEnded, ListStarted, ProducerClaimed, UsageSampled, outcome_of, seen_event
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.usage import PodUsage, Reading, Usage
from berth.state.producers import LAPSE_MS
from tests.support.logs import records_of, stored_records
from tests.support.offline import berth
from tests.support.waiting import eventually, wait_until

CONFIG = Config(eviction=Eviction(hard={"memory.available": "1Gi"}))
NODE = Node("n", "n", Map({"pods": 9}))
NEWER = Unreadable(cause="", data=MARKER + b"unknown!body", format=99)
RUBBISH = [
    Unreadable(cause="", data=data, format=99)
    for data in (b"", b"rubbish, and long enough", MARKER + b"short", encode(seen_event(NODE))[:-2])
]


def pod(uid, producer="", epoch=0):
    return seen_event(Pod(uid, uid), 0, producer, epoch)


class Running:
    """A decider on a log in a directory, started afresh for every step."""

    def __init__(self, directory):
        self.directory, self.now_ms = directory, 1000

    def run(self, *events, after_ms=0, service="scheduler"):
        """Returns the UIDs that have been bound or evicted so far."""
        self.now_ms += after_ms
        store = FileStore(self.directory, writable=True)
        try:
            if events:
                store.append(EVENTS, events)
            self.leader = leader = Leader(log := LocalLog(store), service, CONFIG)
            complete(leader.recover())
            while complete(leader.step(self.now_ms)):
                pass
            complete(leader.snapshot())
            self.letters = stored_records(log, DEAD_LETTERS)
            self.made = [
                made
                for made in stored_records(log, commands_topic(service))
                if isinstance(made, Bind | Evict)
            ]
            return [made.uid for made in self.made]
        finally:
            store.close()

    def cli(self, *arguments, status=0):
        return berth(*arguments, "--log", self.directory, status=status)

    def doctor(self, status):
        checks = json.loads(self.cli("doctor", "scheduler", "-o", "json", status=status).stdout)["checks"]
        return " ".join(
            f"{check['detail']} {check['fix']}" for check in checks if check["check"] == "producers"
        )


@pytest.fixture
def running(tmp_path):
    return Running(tmp_path / "log")


@pytest.mark.parametrize(
    "opening", [ListStarted(producer="stray", kind="Pod"), ProducerClaimed(producer="stray", kinds=("X",))]
)
def test_a_list_that_can_be_done_without_lapses(running, opening):
    assert running.run(seen_event(NODE), opening, pod("a")) == []
    assert running.leader.next_deadline() == running.now_ms + LAPSE_MS
    assert running.run(after_ms=LAPSE_MS - 1) == []
    assert running.run(after_ms=1) == ["a"]
    assert running.run(pod("b")) == ["a", "b"]
    running.cli("replay")


def test_a_slow_list_beside_the_source_lapses_only_after_silence_and_drops_nothing(running):
    running.run(
        ProducerClaimed(producer="source", epoch=1),
        seen_event(NODE, 0, "slow"),
        ListStarted(producer="slow", kind="Node"),
    )
    assert running.run(pod("a", "slow"), after_ms=LAPSE_MS - 1) == []
    assert running.run(after_ms=LAPSE_MS - 1) == []
    assert running.run(after_ms=1) == ["a"]


@pytest.mark.parametrize("producer", ["source", "feed", ""])
def test_the_lists_of_whoever_tells_of_the_cluster_are_awaited_until_an_operator_says_otherwise(
    running, producer
):
    running.run(
        seen_event(NODE, 0, producer), ListStarted(producer=producer, kind="Node"), pod("a", producer)
    )
    assert running.run(after_ms=100 * LAPSE_MS) == []
    awaited = f"the producer {producer!r} has listed Node"
    assert awaited in running.doctor(status=1) and awaited in running.cli("why", "a").stdout
    assert f"only of {producer!r}" in running.cli("log", "release", "typo", status=2).stderr
    running.cli("log", "release", producer)
    assert running.run() == ["a"]
    assert "no list is awaited" in running.doctor(status=0)


def test_a_forged_claim_silences_neither_the_sink_nor_simple_producers_and_another_can_be_voided(running):
    claims = [ProducerClaimed(producer=producer, epoch=7) for producer in ("sink", "", "mine")]
    assert running.run(*claims, seen_event(NODE), pod("a"), pod("b", "mine")) == ["a"]
    running.run(outcome_of(running.made[0], 0, "Refused"))
    assert running.run(after_ms=1000) == ["a", "a"]
    running.cli("log", "release", "mine", "--unclaim")
    assert running.run(pod("b", "mine")) == ["a", "a", "b"]


@pytest.mark.parametrize("at_ms", [4_000_000_000_000, 2**63 - 1])
def test_a_failure_from_the_future_holds_a_pod_for_at_most_an_hour(running, at_ms):
    running.run(seen_event(NODE), pod("a"))
    running.run(outcome_of(running.made[0], at_ms, "Refused"))
    assert running.run(after_ms=3_601_000) == ["a", "a"]


def test_a_sample_from_the_future_evicts_nothing_and_hides_no_real_one(running):
    def pressed(at_ms):
        usage = Usage("n", at_ms, (Reading("memory.available", 1),), pods=(PodUsage("a", 1),))
        return UsageSampled(at_ms=at_ms, usage=usage)

    bound = seen_event(Pod("a", "a", node="n"))
    assert running.run(seen_event(NODE), bound, pressed(4_000_000_000_000), service="evictor") == []
    assert running.run(pressed(running.now_ms), service="evictor") == ["a"]


def test_bytes_that_no_release_could_have_written_are_set_aside_whatever_their_header(running):
    assert running.run(*RUBBISH, seen_event(NODE), pod("a")) == ["a"]
    assert [letter.offset for letter in running.letters] == [0, 1, 2, 3]


def test_an_event_that_may_be_newer_stops_every_reader_until_it_is_skipped(running, tmp_path):
    running.run(seen_event(NODE))
    for service in ("scheduler", "evictor"):
        with pytest.raises(NewerFormatError, match="berth log skip"):
            running.run(NEWER, pod("a"), service=service)
    assert "offset 1 of events" in running.doctor(status=1)
    assert "Would set aside 2 event(s), at offsets 1 to 3" in running.cli("log", "skip", "--dry-run").stdout
    with pytest.raises(NewerFormatError):
        running.run()
    running.cli("log", "skip")
    assert (running.run(), running.run(service="evictor")) == (["a"], [])
    assert [letter.offset for letter in running.letters] == [1, 3]
    assert "No event" in running.cli("log", "skip").stdout

    # The verdict outlasts a later event that stops the leader, and an export.
    with pytest.raises(NewerFormatError, match="offset 6"):
        running.run(NEWER)
    running.cli("replay")
    berth("log", "export", running.directory, tmp_path / "file")
    berth("log", "import", tmp_path / "file", tmp_path / "copy")
    berth("replay", tmp_path / "copy")
    assert "Would set aside 1 event" in berth("log", "skip", tmp_path / "copy", "--dry-run").stdout


async def test_a_waiting_decider_says_so_in_readiness_and_a_metric(tmp_path, monkeypatch):
    monkeypatch.setattr(awaiting, "PATIENCE_SECONDS", 0)
    async with open_log(Location(directory=tmp_path), writes=True) as log:
        context = Context("scheduler", Config(), log)
        labels = {"service": "scheduler", "producer": "source", "kind": "Pod"}
        await log.append(EVENTS, [ListStarted(producer="source", kind="Pod")])
        task = asyncio.create_task(deciding.serve(context))
        try:
            await eventually(lambda: "until the producer 'source' has listed Pod" in context.trouble)
            assert context.metrics.registry.get_sample_value("berth_awaited_list_seconds", labels) is not None
            await log.append(EVENTS, [ListEnded(producer="source", kind="Pod")])
            await eventually(lambda: not context.trouble)
            assert context.metrics.registry.get_sample_value("berth_awaited_list_seconds", labels) is None
        finally:
            context.stop.set()
            await task


def test_on_kafka_an_operator_gets_a_halted_scheduler_going(services, kafka, topic_prefix):
    def on_log(work):
        async def main():
            async with open_log(Location(kafka=kafka.address, prefix=topic_prefix), writes=True) as log:
                return await work(log)

        return asyncio.run(main())

    events = [*RUBBISH, seen_event(NODE), NEWER, ListStarted(producer="source", kind="Pod"), pod("a")]
    on_log(lambda log: log.append(EVENTS, events))
    scheduler = services.start("scheduler")
    wait_until(lambda: "offset 5 of events was written by a newer Berth" in scheduler.log_text(), "the stop")
    assert services.cli("log", "skip").returncode == 0
    scheduler.restart()
    wait_until(lambda: len(on_log(lambda log: records_of(log, DEAD_LETTERS, DeadLetter))) == 5, "the letters")
    assert on_log(lambda log: records_of(log, commands_topic("scheduler"), Bind)) == []
    assert services.cli("log", "release", "source").returncode == 0
    wait_until(lambda: on_log(lambda log: records_of(log, commands_topic("scheduler"), Bind)), "the bind")
    assert services.cli("replay").returncode == 0
