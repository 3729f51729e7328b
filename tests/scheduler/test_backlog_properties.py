"""Long random backlogs, in rounds that are ended early: no pool, share or budget shows in a decision."""

import json
from collections import Counter
from random import Random

import pytest

from berth.model import keys
from berth.model.commands import Bind, Unschedulable
from berth.scheduler import budget
from berth.scheduler.backfill import review
from berth.scheduler.wakeups import Wakeups
from tests.scheduler.stories import by_user, config, queues
from tests.scheduler.test_backfill_properties import Run, gang_marks
from tests.support.manifests import anti_affinity, event, node, pod

TERMS = (
    {},
    {"resources": {"max": {"vcore": 5}}},
    {"resources": {"guaranteed": {"vcore": 4}}},
    {"resources": {"guaranteed": {"vcore": 3}, "max": {"vcore": 9}}},
    {"maxapplications": 3},
    {"properties": {"application.sort.policy": "fair"}},
    {"properties": {"priority.offset": "5"}},
    {"limits": [{"users": ["*"], "maxresources": {"vcore": 4}}]},
)


def story(random):
    """Jobs come in a few rough sizes, so that many are alike but for a little of each figure."""
    pools = [{"rack": f"r{at % 2}", "pool": "ab"[at % 3 == 2]} for at in range(random.randint(2, 4))]
    documents = [node(f"n{at}", random.choice("468"), "8Gi", labels=its) for at, its in enumerate(pools)]
    documents.append(event(random.randrange(1, 200), "ADDED", node("late", "4", labels=pools[0])))
    settings = {"backfill": {"afterSeconds": random.choice((0, 60))}, "topology": {"levels": ["rack"]}}
    settings |= random.choice(({}, {}, {"fairShare": {"halfLifeSeconds": 300}}))
    settings |= random.choice(({}, {}, {"preemption": {"delaySeconds": 50, "minRuntimeSeconds": 20}}))
    documents.append(config(**settings))
    if leaves := random.choice(("", "a", "ab", "abc")):
        children = [{"name": name, **random.choice(TERMS)} for name in leaves]
        parent = random.choice(({}, {}, {"resources": {"max": {"vcore": 11}}}))
        documents.append(queues({"name": "all", "queues": children, **parent}))
    priorities, limited, gangs = random.choice(([0], [0, 1, 2], range(9))), random.random(), random.random()
    arrivals = sorted(random.choice((0, 0, random.randrange(200))) for _ in range(random.randint(20, 36)))
    for number, at in enumerate(arrivals):
        name, run, count = f"j{number}", random.choice((20, 50, 70, 110)), 1
        cpu, memory = f"{random.choice((1050, 1200, 1400, 2100, 3100))}m", f"{random.randint(2048, 3000)}Mi"
        app = random.choice((name, name, "shared"))
        annotations = {"sim.berth/run-seconds": str(run)}
        spec = {"terminationGracePeriodSeconds": 0, "priority": random.choice(priorities)}
        spec |= (
            {"activeDeadlineSeconds": run + random.randrange(40)} if random.random() < 1.5 * limited else {}
        )
        spec |= {"nodeSelector": {"pool": "a"}} if random.random() < 0.2 else {}
        labels = {"queue": f"root.all.{random.choice(leaves)}"} if leaves else {}
        if random.random() < 0.1:
            labels["app"], spec["affinity"] = "x", anti_affinity("x")
        elif random.random() < gangs / 2:
            app, count, memory = name, 2, None
            annotations |= gang_marks(random, name, count, cpu)
        elif random.random() < 0.2:
            count = 4
        labels["applicationId"], user = app, random.choice("uv")
        made = (
            pod(f"{name}-{rank}", cpu, memory, labels=labels, annotations=annotations, **spec)
            for rank in range(count)
        )
        documents += [event(at, "ADDED", by_user(each, user)) for each in made]
    return sorted(documents, key=lambda document: document.get("at", -1))


@pytest.mark.parametrize(
    "seeds", [range(4, 8), pytest.param(range(8, 60), marks=pytest.mark.long)], ids=["short", "long"]
)
def test_no_cache_shows_in_a_long_backlog(seeds, tmp_path, monkeypatch):
    seen, sleep = Counter(), Wakeups.put_to_sleep
    monkeypatch.setattr(Wakeups, "put_to_sleep", lambda *given: seen.update(["slept"]) or sleep(*given))
    monkeypatch.setattr(budget.Budget, "end", counting_stops(seen))
    for seed in seeds:
        random = Random(seed)
        monkeypatch.setattr(budget, "ROUND_STEPS", random.choice((10_000, 30_000, 200_000)))
        monkeypatch.setattr(review, "_FRONT", random.choice((2, 24)))
        run = Run(story(random), tmp_path, random, compares=True)
        run.scheduler.may_stop_early = True
        run.play()
        assert any(isinstance(what, Bind) for _, what in run.decisions), seed
    assert min(seen["slept"], seen["stopped"]) > len(seeds)


def counting_stops(seen):
    end = budget.Budget.end
    return lambda self, owed, made: seen.update(["stopped"] * (owed is not None)) or end(self, owed, made)


def dwindling(random):
    """Gangs wait for nodes that are nearly full, and that shrink, change pools and go one by one."""

    def some_node(at):
        return node(f"n{at}", random.choice("2468"), labels={"pool": random.choice("ab")})

    cluster = [some_node(at) for at in range(14)]
    documents = [*cluster, *(pod(f"r{at}", "3", node=f"n{at}") for at in range(14))]
    for number in range(8):
        selector = random.choice(({}, {"pool": "a"}, {"pool": "b"}))
        size, cpu = random.randint(2, 4), random.choice("246")
        group = {"name": "w", "minMember": size, "minResource": {"cpu": cpu}, "nodeSelector": selector}
        marks = {keys.TASK_GROUPS: json.dumps([group]), keys.TASK_GROUP_NAME: "w"}
        fields = {"labels": {"applicationId": f"g{number}"}, "annotations": marks, "nodeSelector": selector}
        documents += [pod(f"g{number}-{rank}", cpu, **fields) for rank in range(size)]
    for turn, at in enumerate(random.sample(range(14), 14)):
        documents.append(event(10 * turn + 5, "MODIFIED", some_node(at)))
        documents.append(event(10 * turn + 42, "DELETED", cluster[at]))
    return sorted(documents, key=lambda document: document.get("at", -1))


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.long)], ids=["short", "long"]
)
def test_gangs_with_nodes_to_spare_miss_no_change_of_nodes(seeds, tmp_path):
    for seed in seeds:
        run = Run(dwindling(random := Random(seed)), tmp_path, random, compares=True)
        run.play(200_000)
        told = [what for at_ms, what in run.decisions if at_ms > 42_000 and isinstance(what, Unschedulable)]
        assert any("can never run" in what.message for what in told), seed
