"""Random jobs with time limits: no cache shows, reservations hold, and announced starts come true."""

import json
from collections import Counter
from random import Random

import pytest

from berth.cli.files import load_files
from berth.hindsight.inquiry import job_rows
from berth.model import keys
from berth.model.bookings import Booking, MoreKept
from berth.model.commands import Bind, Command
from berth.scheduler.backfill import claims, review
from berth.scheduler.decider import Scheduler
from berth.scheduler.gangs import batches
from berth.simulation.cluster import SimulatedCluster
from tests.scheduler.stories import config, queues
from tests.support import rounds
from tests.support.manifests import anti_affinity, event, node, pod, write_documents

SEEDS = pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 150), marks=pytest.mark.long)], ids=["short", "long"]
)
LAST_ARRIVAL = 900


def story(random, true_limits, equals=False):
    """With `equals`, there is one priority and one order, so that nobody may pass a reservation."""
    sizes = [random.choice((2, 4, 4, 8)) for _ in range(random.randint(1, 5))]
    documents = [node(f"n{at}", str(size), labels={"rack": f"r{at % 2}"}) for at, size in enumerate(sizes)]
    backfill = {"afterSeconds": random.choice((0, 60, 60, 200)), "maxIdleSeconds": random.choice((150, 1800))}
    documents.append(config(backfill=backfill, topology={"levels": ["rack"]}))
    leaves = "" if random.random() < 0.5 else "a" if equals else "ab"
    if leaves:
        terms = ({}, {"resources": {"max": {"vcore": max(sizes)}}}, {"maxapplications": 2})
        documents.append(queues(*({"name": name, **random.choice(terms)} for name in leaves)))
    if not equals and random.random() < 0.3:
        documents.append(config(fairShare={"halfLifeSeconds": 600}))
    for number, at in enumerate(sorted(random.randrange(LAST_ARRIVAL) for _ in range(random.randint(8, 22)))):
        name, run = f"j{number}", random.choice((20, 70, 150, 400, 900))
        cpu, count = random.choice([n for n in (1, 1, 2, 3, 4, 8) if n <= max(sizes)]), 1
        labels = {"applicationId": name} | ({"queue": f"root.{random.choice(leaves)}"} if leaves else {})
        annotations = {"sim.berth/run-seconds": str(run)}
        spec = {"terminationGracePeriodSeconds": random.choice((0, 30))}
        if true_limits or random.random() < 0.5:
            spec["activeDeadlineSeconds"] = run if true_limits else run * random.choice((1, 3))
        elif random.random() < 0.4 and not equals:
            annotations[keys.TIME_LIMIT] = str(run // 2)
        if not equals and random.random() < 0.15:
            spec |= {"priority": 10, "preemptionPolicy": random.choice(("Never", "PreemptLowerPriority"))}
        if random.random() < 0.15:
            labels["app"], spec["affinity"] = "x", anti_affinity("x")
        elif random.random() < 0.35 and (room := sum(size // cpu for size in sizes)) > 1:
            count = random.randint(2, min(room, 5))
            annotations |= gang_marks(random, name, count, cpu)
        documents += [
            event(
                at, "ADDED", pod(f"{name}-{rank}", str(cpu), labels=labels, annotations=annotations, **spec)
            )
            for rank in range(count)
        ]
    return documents


def gang_marks(random, name, count, cpu):
    if random.random() < 0.6:
        near = {f"{keys.KUEUE_POD_SET}required-topology": "rack"} if random.random() < 0.3 else {}
        return {keys.GANG: name, keys.GANG_SIZE: str(count), **near}
    return {
        keys.TASK_GROUPS: json.dumps([{"name": "w", "minMember": count, "minResource": {"cpu": str(cpu)}}]),
        keys.TASK_GROUP_NAME: "w",
        keys.PARAMETERS: "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=100",
    }


class Run:
    def __init__(self, documents, directory, random, compares=False):
        self.inputs, self.config = load_files(
            [str(write_documents(directory / "in.yaml", *documents))], None, reschedule=False, at_once=False
        )
        self.cluster = SimulatedCluster(self.config, run_times=self.inputs.run_times)
        self.scheduler = Scheduler(self.config)
        self.events = list(self.inputs.events)
        self.random = random
        self.compares = compares
        self.limit = 2000
        self.now_ms = 0
        self.decisions = []

    def play(self, until_ms=10**9):
        rounds.play(self, self.events, until_ms)

    def round(self):
        scheduler = self.scheduler
        for happened in self.cluster.advance(self.now_ms):
            scheduler.apply(happened)
        takes_back = self.compares and self.random.random() < 0.1
        decisions = rounds.decide(scheduler, self.now_ms, self.limit, self.compares, takes_back)
        for decision in decisions:
            self.decisions.append((self.now_ms, decision))
            if isinstance(decision, Command):
                self.cluster.submit(decision)
        return bool(decisions) or not scheduler.last_limit

    def starts(self):
        return {what.name: at_ms for at_ms, what in reversed(self.decisions) if isinstance(what, Bind)}


@SEEDS
def test_no_cache_shows_and_no_reservation_outlives_its_job(seeds, tmp_path):
    kinds = set()
    for seed in seeds:
        random = Random(seed)
        run = Run(story(random, true_limits=False), tmp_path, random, compares=True)
        run.limit = random.choice((3, 2000, 2000))
        run.play()
        assert not [booking for booking in run.scheduler.world.bookings if booking.pods], seed
        kinds |= {
            what.start_ms is None for _, what in run.decisions if isinstance(what, Booking) and what.pods
        }
    assert kinds == {True, False}


@pytest.fixture
def every_gang_is_large(monkeypatch):
    monkeypatch.setattr(claims, "LARGE", 1)
    monkeypatch.setattr(review, "_SEARCHES", 0.5)
    monkeypatch.setattr(batches, "_PARTS", 1)


@SEEDS
def test_no_cache_shows_in_what_large_gangs_put_off(seeds, tmp_path, every_gang_is_large):
    more = 0
    for seed in (*seeds, *range(1000, 1010)):
        random = Random(seed)
        run = Run(story(random, true_limits=False), tmp_path, random, compares=True)
        run.limit = random.choice((3, 2000, 2000))
        run.play()
        assert not [booking for booking in run.scheduler.world.bookings if booking.pods], seed
        more += sum(isinstance(what, MoreKept) for _, what in run.decisions)
    assert more


@SEEDS
def test_with_true_limits_the_announced_starts_are_the_ones_that_happen(seeds, tmp_path):
    announced = 0
    for seed in seeds:
        random = Random(seed)
        run = Run(story(random, true_limits=True), tmp_path, random)
        asked_ms = 1000 * (LAST_ARRIVAL + random.randrange(200))
        run.play(asked_ms)
        rows = [row for row in job_rows(run.scheduler, 0, asked_ms) if row.state == "Pending"]
        run.play()
        starts = run.starts()
        for row in rows:
            start_ms = starts.get(row.pods[0].removeprefix("default/"))
            assert row.expected_start == (start_ms and start_ms / 1000), (seed, row)
            announced += start_ms is not None
    assert announced > 2 * len(seeds)


@SEEDS
@pytest.mark.parametrize("large", [False, True])
def test_the_first_reservation_is_never_late(seeds, tmp_path, request, large):
    if large:
        request.getfixturevalue("every_gang_is_large")
    kept = Counter()
    for seed in seeds:
        random = Random(seed)
        run = Run(story(random, true_limits=True, equals=True), tmp_path, random)
        bookings, promises = run.scheduler.world.bookings, {}
        for second in range(0, 3000, 50):
            run.play(1000 * second)
            waiting = [state.pod for state in run.scheduler.world.pods.by_uid.values() if not state.node]
            first = min((b for b in bookings if b.pods), key=lambda booking: booking.turn, default=None)
            name = first and first.job.split("/")[-1].partition("-")[0]
            if first and first.start_ms and waiting[0].name.startswith(f"{name}-"):
                promises.setdefault(f"{name}-0", first.start_ms)
        run.play()
        starts = run.starts()
        assert not {name: ms for name, ms in promises.items() if starts[name] > ms}, seed
        kept["promises"] += len(promises)
        kept["ended"] += sum(isinstance(what, Booking) and not what.pods for _, what in run.decisions)
    assert min(kept.values()) > len(seeds)
