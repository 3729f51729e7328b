"""Snapshots and their indexes change no answer, and keep a question from reading the whole log."""

import random

import msgspec
import pytest

from berth.bus.history import LATEST
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.memory import MemoryStore
from berth.bus.records import Snapshot
from berth.bus.topics import EVENTS, TOPICS, snapshots_topic, topics_of
from berth.bus.trimming import plan_trim
from berth.config.loading import load_config
from berth.config.settings import Config
from berth.explain import stories
from berth.explain.names import job_names
from berth.hindsight.inquiry import ask_jobs, ask_queues, ask_why
from berth.hindsight.stretches import Stretch, stretches_of
from berth.kube.decode.objects import decode_object
from berth.model.errors import InputError
from berth.model.events import ListEnded, ListStarted, Outcome, PodSeen, ProducerClaimed, seen_event
from berth.model.rounds import AUTOSCALER, DECIDER_NAMES, SCHEDULER
from berth.simulation.cluster import SimulatedCluster
from berth.simulation.inputs import read_inputs
from berth.simulation.run import Simulation
from tests.support.busy import busy_story
from tests.support.hindsight import GROUPS, gang_member
from tests.support.manifests import event, node, pod, write_documents


def records(store, topic):
    offset, end = store.bounds(topic)
    while offset < end:
        page = store.read(topic, offset)
        yield from (entry.record for entry in page)
        offset += len(page)


def copied(store, keep):
    """`keep` is given the list of each decider's manifests and indexes, and returns those that stay."""
    copy = MemoryStore()
    for topic in TOPICS:
        held = list(records(store, topic))
        copy.append(topic, [None] * (start := store.bounds(topic).start))
        copy.trim(topic, start)
        copy.append(topic, keep(held) if topic in map(snapshots_topic, DECIDER_NAMES) else held)
    return copy


def without_snapshots(store):
    return copied(store, lambda held: [])


class Eager(Simulation):
    """Takes snapshots in the middle of an instant too, as a live run does."""

    def _publish(self):
        self.take_snapshots()
        super()._publish()


def simulated(directory, documents, every):
    inputs = read_inputs([write_documents(directory / "input.yaml", *documents)])
    config = load_config(None, inputs.configs, from_files=True)
    cluster = SimulatedCluster(config, inputs.budget_rules, inputs.run_times, inputs.controllers.get)
    simulation = Eager(config, inputs.events, cluster=cluster, snapshot_every=every)
    list(simulation.run())
    return simulation.log


def answer(store, ask, *arguments):
    try:
        return complete(ask(LocalLog(store), *arguments))
    except InputError as error:
        return str(error)


def names_in(store):
    pods = [record.pod for record in records(store, EVENTS) if isinstance(record, PodSeen)]
    return sorted({name for it in pods for name in (it.uid, it.name, it.key, *job_names(it))})


def assert_alike(store, plain, questions):
    for query, at_ms in questions:
        assert answer(store, ask_why, query, 0, at_ms) == answer(plain, ask_why, query, 0, at_ms), (
            query,
            at_ms,
        )


@pytest.fixture(autouse=True)
def snapshots_whatever_the_size(monkeypatch):
    monkeypatch.setattr("berth.bus.leader._LARGE_SNAPSHOT_EVERY", 0)


@pytest.mark.parametrize(
    ("seed", "count"),
    [
        *((seed, 8) for seed in (1, 2, 5, 41)),
        *(pytest.param(s, 25, marks=pytest.mark.long) for s in range(60)),
    ],
)
def test_answers_are_those_of_a_fold_from_the_start(tmp_path, seed, count):
    dice = random.Random(seed)
    store = simulated(tmp_path, busy_story(seed), dice.choice([1, 10, 30]))
    assert sum(each.pods is not None for each in answer(store, stretches_of, SCHEDULER, LATEST)) > 2
    plain, moments = without_snapshots(store), [None, None, *(2500 * dice.randrange(150) for _ in range(2))]
    questions = [(dice.choice(names_in(store)), dice.choice(moments)) for _ in range(count)]
    assert_alike(store, plain, [*questions, ("nobody", None)])
    # As after a rollback, or damage.
    patchy = copied(store, lambda held: [record for record in held if dice.random() < 0.8])
    assert_alike(patchy, plain, questions[: count // 2])
    for at_ms in moments[1:]:
        assert answer(store, ask_jobs, 0, at_ms) == answer(plain, ask_jobs, 0, at_ms)
        assert answer(store, ask_queues, at_ms) == answer(plain, ask_queues, at_ms)


def test_a_long_wait_loses_the_same_lines_from_its_middle(tmp_path, monkeypatch):
    monkeypatch.setattr(stories, "MAX_HAPPENINGS", 25)
    nodes = [event(300 * number, "ADDED", node(f"n{number}")) for number in range(40)]
    for every in (1, 100):
        store = simulated(tmp_path, [pod("large", "100"), *nodes], every)
        assert "leaves out 16 lines" in answer(store, ask_why, "large", 0, None).notes[0]
        assert_alike(store, without_snapshots(store), [("large", None), ("large", 9_000_000)])


def test_a_member_that_comes_late_hears_of_the_nodes_bought_for_its_gang(tmp_path):
    others = [event(5 + number, "ADDED", pod(f"p{number}", "0")) for number in range(20)]
    first, late = (gang_member(name, size=2, cpu="3") for name in ("first", "late"))
    store = simulated(tmp_path, [GROUPS, node("n1", cpu="1"), first, *others, event(40, "ADDED", late)], 1)
    assert answer(store, ask_why, "late", 0, None).history[1].type == "ScaleVerdict"
    assert_alike(store, without_snapshots(store), [("late", None), ("first", None), ("late", 45_000)])


class Writer:
    def __init__(self, service=SCHEDULER):
        self.store, self.service, self.now_ms = MemoryStore(), service, 0
        self.leader = self.standby()
        complete(self.leader.recover())

    def standby(self):
        return Leader(LocalLog(self.store), self.service, Config(), snapshot_every=1)

    def add(self, *items, **fields):
        """Each call ends a stretch."""
        self.now_ms += 1000
        events = [self._seen(item, fields) if isinstance(item, dict) else item for item in items]
        self.store.append(EVENTS, events)
        while complete(self.leader.step(self.now_ms)):
            pass
        complete(self.leader.snapshot())

    def _seen(self, manifest, fields):
        seen = seen_event(decode_object(manifest["kind"], manifest), self.now_ms - 300)
        return msgspec.structs.replace(seen, **fields)


@pytest.mark.parametrize("service", [SCHEDULER, "shadow"])
def test_pods_that_no_record_names_as_they_go_and_names_that_come_again(service):
    log = Writer(service)
    log.add(node("n1"), pod("unlisted"), pod("twice", namespace="other", uid="elsewhere"))
    for number in range(25):
        log.add(pod("again", uid=f"again-{number}"))
    for _ in range(2):
        log.add(pod("done") | {"status": {"phase": "Succeeded"}}, pod("twice"))
    log.add(ProducerClaimed(producer="mine", epoch=5))
    log.add(pod("stale"), producer="mine", epoch=4)
    log.add(ListStarted(kind="Pod"), pod("twice"), ListEnded(kind="Pod"))
    for uid in ("twice", "again-3"):
        log.add(Outcome(command_id="x", command_type="Notice", target=uid, applied=False, reason="Refused"))
    log.add(pod("last"))
    queries = ["unlisted", "again", "again-3", "done", "stale", "twice", "other/twice", "default/twice"]
    assert "missing from a fresh list" in answer(log.store, ask_why, "unlisted", 0, None).history[-1].message
    assert_alike(log.store, without_snapshots(log.store), [(q, at) for q in queries for at in (None, 9500)])


def test_no_stretch_lacks_its_index_after_a_restart_or_a_takeover():
    log = Writer()
    standby = log.standby()
    log.add(node("n1"))
    for name, successor in (("a", None), ("b", None), ("c", standby), ("d", log.standby()), ("e", None)):
        log.store.append(EVENTS, [seen_event(decode_object("Pod", pod(name)), 0)])
        complete(log.leader.step(log.now_ms))
        while name < "d" and complete(standby.follow()):
            pass
        if successor:
            complete(successor.recover())
            log.leader = successor
        log.add(node(f"node-{name}"))
    *closed, _ = answer(log.store, stretches_of, SCHEDULER, LATEST)
    found = [[name for name in "abcde" if each.pods.arrivals_for(name)] for each in closed]
    assert found == [[], ["a"], ["b"], ["c"], ["d"], ["e"]]


def test_a_damaged_snapshot_is_read_around(tmp_path):
    store = simulated(tmp_path, busy_story(1), 10)
    damaged = copied(
        store,
        lambda held: [
            msgspec.structs.replace(it, checksums=("0",))
            if isinstance(it, Snapshot) and it.round.number % 3
            else it
            for it in held
        ],
    )
    assert_alike(damaged, without_snapshots(store), [(name, None) for name in names_in(store)[::12]])


def test_a_trimmed_log_answers_as_from_its_oldest_snapshot(tmp_path):
    store = simulated(tmp_path, busy_story(2), 10)
    for cut in answer(store, plan_trim, 250_000):
        store.trim(cut.topic, cut.offset)
    assert store.bounds(EVENTS).start
    assert_alike(store, copied(store, lambda held: held[:1]), [(name, None) for name in names_in(store)[::5]])


def whole_fold(store, query, at_ms=None):
    """The answer from one reading of all that the log still holds."""

    async def uncut(*_):
        return [Stretch(None, None, None)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("berth.hindsight.recall.stretches_of", uncut)
        return answer(store, ask_why, query, 0, at_ms)


def small_pods(count):
    return [event(5 + number, "ADDED", pod(f"p{number}", "0")) for number in range(count)]


def test_a_verdict_from_before_the_oldest_snapshot_is_still_told(tmp_path):
    store = simulated(tmp_path, [GROUPS, node("n1"), pod("huge", "100"), *small_pods(20)], 1)
    for cut in answer(store, plan_trim, 5000):
        if cut.topic not in topics_of(AUTOSCALER):
            store.trim(cut.topic, cut.offset)
    told = answer(store, ask_why, "huge", 0, None)
    assert [line.type for line in told.history[:2]] == ["ScaleVerdict", "Found"]
    assert told == whole_fold(store, "huge")


def test_a_trimmed_log_whose_oldest_snapshot_is_damaged_tells_nothing_twice(tmp_path):
    ending = event(30, "DELETED", pod("old"))
    store = simulated(
        tmp_path, [node("n1"), pod("old"), *small_pods(20), ending, event(40, "ADDED", pod("z"))], 1
    )
    for cut in answer(store, plan_trim, 25_000):
        store.trim(cut.topic, cut.offset)
    damaged = copied(
        store, lambda held: [msgspec.structs.replace(held[0], checksums=("0",)), *held[1:]] if held else []
    )
    told = answer(damaged, ask_why, "old", 0, None)
    assert [line.type for line in told.history] == ["Found", "Deleted"]
    assert told == whole_fold(damaged, "old")


def test_a_late_member_hears_of_its_gangs_nodes_across_rounds_that_have_no_index(tmp_path):
    first, late = (gang_member(name, size=2, cpu="3") for name in ("first", "late"))
    documents = [GROUPS, node("n1", cpu="1"), first, *small_pods(20), event(40, "ADDED", late)]
    store = simulated(tmp_path, documents, 1)

    def as_after_a_rollback(held):
        rounds = {
            it.round.number for it in held if isinstance(it, Snapshot) and 10_000 < it.round.now_ms < 20_000
        }
        return [it for it in held if isinstance(it, Snapshot) or it.round not in rounds]

    told = answer(copied(store, as_after_a_rollback), ask_why, "late", 0, None)
    assert told.history[1].type == "ScaleVerdict"
    assert told == whole_fold(store, "late")


def test_reading_another_deciders_rounds_shows_as_progress(tmp_path):
    store = simulated(tmp_path, [GROUPS, node("n1"), *small_pods(40)], 1)

    def count(keeps_index):
        def keep(held):
            return [it for it in held if isinstance(it, Snapshot) or keeps_index(held[-1].round.service)]

        counts = []
        answer(copied(store, keep), ask_why, "p0", 0, None, counts.append)
        return sum(counts)

    assert count(lambda service: service == SCHEDULER) >= count(lambda service: True) + 40
