"""What holds when far more waits than one round looks at."""

from collections import Counter

from benchmarks import backlogs
from berth.bus.machine import Machine
from berth.planner.planner import Planner
from berth.scheduler import budget
from tests.scheduler.stories import of_type, queued, queues, reports
from tests.scheduler.test_backfill import job, starts
from tests.support.manifests import event, node, pod
from tests.support.offline import berth, simulate


def unlike(count, cpu, run, at=0, **fields):
    return [job(f"u{index}", cpu, run, at, memory=f"{index + 1}Mi", **fields) for index in range(count)]


def test_a_job_in_another_pool_is_protected_behind_a_long_backlog(tmp_path):
    pools = [node(name, labels={"pool": name}) for name in "ab"]
    a, b = ({"nodeSelector": {"pool": name}} for name in "ab")
    crowd = unlike(80, 4, 5000, **a)
    story = [job("first", 2, 1000, **b), job("wide", 4, 100, at=10, **b), job("long", 2, 2000, at=200, **b)]
    found = starts(tmp_path, *pools, *crowd, *story)
    assert (found["wide"], found["long"]) == (1000, 1100)


def test_a_job_booked_from_the_back_passes_none_of_its_elders(tmp_path):
    running = [job("half", 50, 500), job("rest", 50, 1000)]
    found = starts(
        tmp_path, node("n", "100", "64Gi"), *running, *unlike(50, 1, 2000, 1), job("wide", 100, 10, 2)
    )
    assert {found[f"u{index}"] for index in range(50)} == {500}
    assert found["wide"] == 2500


def test_every_message_of_a_long_backlog_is_rewritten_in_its_turn(tmp_path):
    waiting = [pod(f"p{index}", "8", f"{index + 1}Mi") for index in range(250)]
    ticks = [event(at, "ADDED", pod(f"tick{at}", "0", node="n")) for at in range(10, 700, 10)]
    story = [node("n"), *waiting, event(5, "ADDED", node("other", pods="0")), *ticks]
    commands = simulate(tmp_path, *story)
    assert Counter(each["at"] for each in of_type(commands, "Unschedulable"))[5] == 100
    assert all("Too many pods" in report["message"] for report in reports(commands).values())


def test_rounds_are_ended_by_their_steps_and_replay_alike(tmp_path, monkeypatch):
    story, tries, limits = backlogs.tight_queue(200), [0], []
    whole = simulate(tmp_path, *story)
    plan, decide = Planner.plan, Machine.decide

    def counted_plan(*arguments):
        tries[-1] += 1
        return plan(*arguments)

    def counted_round(*arguments):
        step = decide(*arguments)
        tries.append(0)
        limits.append(step.round.limit)
        return step

    with monkeypatch.context() as patch:
        patch.setattr(budget, "ROUND_STEPS", 12_000)
        patch.setattr(Planner, "plan", counted_plan)
        patch.setattr(Machine, "decide", counted_round)
        cut = simulate(tmp_path, *story, options=("--log", str(tmp_path / "log")))
    assert max(tries) <= 50 < sum(tries) / 4
    assert 0 in limits
    assert any(0 < limit < 100 for limit in limits)
    assert [each | {"id": ""} for each in cut] == [each | {"id": ""} for each in whole]
    assert berth("replay", str(tmp_path / "log")).exit_code == 0


def test_an_applications_pods_count_against_quota_by_age_as_it_tightens(tmp_path):
    def waiting(name, cpu, **fields):
        return queued(name, "q", "a", cpu=cpu, nodeSelector={"pool": "none"}, **fields)

    gated = waiting("second", "1", schedulingGates=[{"name": "gate"}])
    story = [queues({"name": "q", "resources": {"max": {"vcore": 6}}}), node("n")]
    story += [waiting("first", "2"), gated, waiting("third", "2"), queued("over", "q", "b", cpu="9")]
    story.append(event(3, "MODIFIED", waiting("second", "1")))
    story += [event(at, "ADDED", queued(f"r{at}", "q", "c")) for at in (5, 6)]
    reasons = {uid: report["reason"] for uid, report in reports(simulate(tmp_path, *story)).items()}
    assert (reasons["second"], reasons["third"]) == ("Unschedulable", "SchedulingSkipped")
