import json
from collections import Counter

import pytest

from benchmarks.in_process import play_round
from berth.config.loading import load_config
from berth.config.text import Document
from berth.kube.decode.pods import decode_pod
from berth.model import keys
from berth.model.commands import Notice
from berth.model.events import PodSeen
from berth.scheduler.decider import Scheduler
from tests.scheduler.stories import bind_times, binds, evicted, of_type, queued, queues, reports
from tests.support.manifests import event, node, pod
from tests.support.offline import simulate


def leaf(name, guaranteed=None, most=None, **fields):
    limits = {"guaranteed": guaranteed, "max": most}
    return {"name": name, "resources": {key: {"vcore": cpu} for key, cpu in limits.items() if cpu}, **fields}


def many(queue, count, **fields):
    return [queued(f"{queue}{index}", queue, **fields) for index in range(count)]


def by_letter(uids):
    return Counter(uid[0] for uid in uids)


def test_siblings_share_in_proportion_to_their_guarantees(tmp_path):
    story = [queues(leaf("a", 6), leaf("b", 2)), node("n", cpu="4"), *many("a", 4), *many("b", 4)]
    assert by_letter(binds(simulate(tmp_path, *story))) == {"a": 3, "b": 1}


@pytest.mark.parametrize(("policy", "expected"), [("fifo", {"x": 4}), ("fair", {"x": 2, "y": 2})])
def test_applications_in_a_leaf_go_by_its_policy(tmp_path, policy, expected):
    pods = [queued(f"{app}{index}", "q", app) for app in "xy" for index in range(4)]
    story = [queues(leaf("q", properties={"application.sort.policy": policy})), node("n"), *pods]
    assert by_letter(binds(simulate(tmp_path, *story))) == expected


def test_pods_waiting_for_a_node_count_against_the_maximum_for_their_reason(tmp_path):
    commands = simulate(tmp_path, queues(leaf("q", most=3)), node("n", cpu="1"), *many("q", 5))
    assert {uid: command["reason"] for uid, command in reports(commands).items()} == {
        "q1": "Unschedulable",
        "q2": "Unschedulable",
        "q3": "SchedulingSkipped",
        "q4": "SchedulingSkipped",
    }


def test_a_pod_that_fits_nowhere_keeps_no_quota_from_one_that_fits(tmp_path):
    story = [queues(leaf("q", most=4)), node("n", cpu="2"), queued("big", "q", cpu="4"), queued("small", "q")]
    assert list(binds(simulate(tmp_path, *story))) == ["small"]


def test_equal_shares_go_by_age(tmp_path):
    story = [queues(leaf("a"), leaf("b")), node("n", cpu="1"), queued("b0", "b"), queued("a0", "a")]
    assert list(binds(simulate(tmp_path, *story))) == ["b0"]


def test_max_applications_lets_the_next_start_when_one_ends(tmp_path):
    first, second = queued("x", "q", "x"), queued("y", "q", "y")
    story = [queues(leaf("q", maxapplications=1)), node("n"), first, second, event(9, "DELETED", first)]
    assert bind_times(simulate(tmp_path, *story)) == {"x": 0, "y": 9}


def test_a_guarantee_is_won_back_after_the_delay_and_no_further(tmp_path):
    story = [queues(leaf("a", 2), leaf("b", 2)), node("n"), *many("a", 6)]
    commands = simulate(tmp_path, *story, *(event(10, "ADDED", p) for p in many("b", 4)))
    assert [(c["uid"][0], c["at"]) for c in of_type(commands, "Evict")] == [("a", 40)] * 2
    assert by_letter(binds(commands)) == {"a": 4, "b": 2}


def test_two_reclaimers_do_not_take_one_hold_from_each_other(tmp_path):
    both = {"guaranteed": {"vcore": 1, "memory": "1Gi"}}
    story = [queues(leaf("a"), *({"name": name, "resources": both} for name in "bc")), node("n", cpu="1")]
    commands = simulate(tmp_path, *story, queued("a", "a"), *(event(1, "ADDED", queued(q, q)) for q in "bc"))
    assert bind_times(commands) == {"a": 0, "b": 61}
    assert not [command for command in of_type(commands, "Unschedulable") if "went to" in command["message"]]


def test_a_guarantee_is_won_back_inside_a_full_parent(tmp_path):
    parent = leaf("p", most=2, queues=[leaf("a", 1), leaf("b", 1)])
    story = [queues(parent), node("n", cpu="8"), *many("p.a", 2), event(10, "ADDED", queued("b", "p.b"))]
    commands = simulate(tmp_path, *story)
    assert (len(evicted(commands)), bind_times(commands)["b"]) == (1, 70)


@pytest.mark.parametrize(
    ("victims", "askers"),
    [
        (leaf("a", 4), leaf("b", 2)),
        (leaf("a", properties={"preemption.policy": "disabled"}), leaf("b", 2)),
        (leaf("a"), leaf("b", 2, properties={"preemption.policy": "fence"})),
    ],
)
def test_guarantees_and_fences_protect_even_from_higher_priority(tmp_path, victims, askers):
    story = [
        queues(victims, askers),
        node("n"),
        *many("a", 4),
        event(1, "ADDED", queued("b", "b", priority=9)),
    ]
    assert evicted(simulate(tmp_path, *story)) == []


def namespace(quota):
    metadata = {"name": "default", "annotations": {keys.NAMESPACE_QUOTA: quota}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def test_a_namespace_quota_applies_and_one_that_cannot_be_read_is_not_ignored(tmp_path):
    by_namespace = queues(rules=[{"name": "tag", "value": "namespace", "create": True}])
    mended = [event(at, "MODIFIED", namespace(f'{{"cpu": "{cpu}"}}')) for at, cpu in ((5, 1), (9, 2))]
    commands = simulate(tmp_path, by_namespace, node("n"), namespace("{cpu"), pod("a"), pod("b"), *mended)
    assert keys.NAMESPACE_QUOTA in commands[0]["message"]
    assert bind_times(commands) == {"a": 5, "b": 9}


def test_each_user_of_a_namespace_is_judged_by_the_acl(tmp_path):
    settings = queues(leaf("q", submitacl="ok"))
    settings["queues"]["partitions"][0]["queues"][0]["submitacl"] = ""
    pods = [
        pod(user, labels={"queue": "root.q"}, annotations={keys.USER_INFO: json.dumps({"user": user})})
        for user in ("ok", "other")
    ]
    commands = simulate(tmp_path, settings, node("n"), *pods)
    assert {(c["type"], c["uid"]) for c in commands} == {("Bind", "ok"), ("FailPod", "other")}


def test_a_running_job_whose_queue_is_edited_away_is_told_where_it_moves():
    def config(leaf):
        return load_config(None, [Document(queues({"name": leaf}), "test", 1)])

    scheduler = Scheduler(config("old"))
    running = decode_pod(queued("p", "old", node="n"), offline=True)
    play_round(scheduler, [PodSeen(pod=running)])
    scheduler.configure(config("new"))
    (notice,) = (each for each in play_round(scheduler, number=2) if isinstance(each, Notice))
    assert "root.old is no longer a leaf queue" in notice.message and "root.@recovery@" in notice.message
