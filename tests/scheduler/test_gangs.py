import json
from collections import Counter

import pytest

from tests.scheduler.stories import bind_times, binds, config, evicted, gang, member, of_type, queues, reports
from tests.support.manifests import anti_affinity, event, node, pod
from tests.support.offline import simulate

TWO_NODES = (node("n1", cpu="2"), node("n2", cpu="2"))


def deletions(commands):
    return Counter((c["reason"], c["at"]) for c in of_type(commands, "DeletePlaceholder"))


def test_a_soft_gang_goes_one_by_one_after_its_timeout(tmp_path):
    commands = simulate(tmp_path, *TWO_NODES, *gang("a", 3, style="Soft"))
    assert bind_times(commands) == {"a0": 60, "a1": 60}
    assert deletions(commands) == {("Timeout", 60): 3}


# Three nodes, one of which is taken for good, so that a gang of three could run but must wait.
ONE_TAKEN = (*TWO_NODES, node("n3", cpu="2"), pod("resident", cpu="2", node="n3", priority=100))


def test_a_gang_that_holds_nothing_never_times_out(tmp_path):
    story = [*gang("a", 2), event(5000, "ADDED", node("n"))]
    assert bind_times(simulate(tmp_path, *story)) == {"a0": 5000, "a1": 5000}


def test_waiting_members_do_not_ask_for_nodes_but_their_placeholders_do(tmp_path):
    commands = simulate(tmp_path, *ONE_TAKEN, *gang("a", 3), options=("--until", "10"))
    assert Counter((c["pod"][8:10] == "tg", c["reason"]) for c in reports(commands).values()) == {
        (True, "Unschedulable"): 1,
        (False, "SchedulingSkipped"): 3,
    }


def test_extra_members_are_ordinary_pods_and_unused_places_time_out(tmp_path):
    story = [node("n", cpu="16"), *gang("a", 2), member("a2", 2), member("b0", 3, cpu="1", reserve="2")]
    commands = simulate(tmp_path, *story)
    assert set(binds(commands)) == {"a0", "a1", "a2", "b0"}
    assert deletions(commands) == {("Replaced", 0): 3, ("Timeout", 60): 2}


def test_a_displaced_holder_releases_everything(tmp_path):
    later = [event(10, "ADDED", m) for m in gang("b", 2, priority=5, preemptionPolicy="Never")]
    commands = simulate(tmp_path, *ONE_TAKEN, *gang("a", 3), *later)
    assert bind_times(commands) == {"b0": 10, "b1": 10}
    assert deletions(commands)["Displaced", 10] == 2
    assert not of_type(commands, "FailPod")


def test_a_small_gang_that_fits_whole_passes_one_that_cannot_use_the_room(tmp_path):
    commands = simulate(tmp_path, node("n", cpu="3"), *gang("a", 2), *gang("b", 1, cpu="1"))
    assert bind_times(commands) == {"b0": 0}


def test_a_lost_node_is_made_up_for(tmp_path):
    story = [
        *TWO_NODES,
        member("a0", 2),
        event(5, "DELETED", TWO_NODES[1]),
        event(6, "ADDED", node("n3", cpu="2")),
    ]
    commands = simulate(
        tmp_path, *story, event(7, "ADDED", pod("outsider")), event(9, "ADDED", member("a1", 2))
    )
    assert binds(commands) == {"a0": "n1", "a1": "n3"}
    assert len({command["pod"] for command in of_type(commands, "CreatePlaceholder")}) == 3


def test_groups_are_planned_together(tmp_path):
    groups = [
        {"name": "w", "minMember": 2, "minResource": {"cpu": "1"}},
        {"name": "big", "minMember": 1, "minResource": {"cpu": "4"}},
    ]
    story = [node("n1", cpu="4"), node("n2", cpu="2"), member("a0", 0, cpu="1", groups=json.dumps(groups))]
    assert binds(simulate(tmp_path, *story)) == {"a0": "n2"}


def test_members_keep_their_own_rules_when_they_replace(tmp_path):
    members = gang("a", 2, cpu="1", labels={"app": "a"}, affinity=anti_affinity("a"))
    commands = simulate(tmp_path, node("big", cpu="64"), node("small", cpu="1"), *members)
    assert binds(commands) == {"a0": "big", "a1": "small"}


def test_invalid_task_groups_hold_a_hard_gang_and_release_a_soft_one(tmp_path):
    story = [node("n"), member("a0", 1, groups="[{"), member("b0", 1, groups="[{", style="Soft")]
    commands = simulate(tmp_path, *story, pod("a1", labels={"applicationId": "a"}))
    assert list(binds(commands)) == ["b0"]
    assert all("invalid task groups" in reports(commands)[uid]["message"] for uid in ("a0", "a1"))


def test_preemption_is_for_the_whole_gang_or_not_at_all(tmp_path):
    residents = [pod(f"r{i}", cpu="2", node=f"n{i}") for i in (1, 2)]
    assert evicted(simulate(tmp_path, *TWO_NODES, *residents, *gang("a", 3, priority=9))) == []
    commands = simulate(tmp_path, *TWO_NODES, *residents, *gang("a", 2, priority=9))
    assert (evicted(commands), bind_times(commands)) == (["r1", "r2"], {"a0": 30, "a1": 30})


def test_a_gang_that_can_never_run_does_not_stop_the_next_from_preempting(tmp_path):
    residents = [pod(f"r{i}", cpu="2", node=f"n{i}") for i in (1, 2)]
    story = [*TWO_NODES, *residents, *gang("a", 3, priority=9), *gang("b", 2, priority=9)]
    assert bind_times(simulate(tmp_path, *story)) == {"b0": 30, "b1": 30}


@pytest.mark.parametrize("lag", [0, 3])
def test_a_later_pod_cannot_take_the_room_of_a_gang_that_is_still_forming(tmp_path, lag):
    story = [config(simulation={"lagSeconds": lag}), *TWO_NODES, *gang("a", 2), pod("later", cpu="2")]
    assert set(binds(simulate(tmp_path, *story))) == {"a0", "a1"}


def test_slow_placeholders_hold_later_pods_back_only_briefly(tmp_path):
    story = [config(simulation={"lagSeconds": 500}), node("n", cpu="8"), *gang("a", 2), pod("later")]
    assert bind_times(simulate(tmp_path, *story))["later"] == 10


def test_a_gang_does_not_time_out_while_its_victims_leave(tmp_path):
    victims = [
        pod(f"r{i}", cpu="2", node=f"n{i}", terminationGracePeriodSeconds=100 * i - 95) for i in (1, 2)
    ]
    assert bind_times(simulate(tmp_path, *TWO_NODES, *victims, *gang("a", 2, priority=9))) == {
        "a0": 105,
        "a1": 105,
    }


def test_room_that_comes_at_the_very_deadline_is_taken(tmp_path):
    story = [TWO_NODES[0], *gang("a", 2), event(60, "ADDED", TWO_NODES[1])]
    assert bind_times(simulate(tmp_path, *story)) == {"a0": 60, "a1": 60}


def test_a_reserving_gang_lets_go_once_its_last_pod_is_being_deleted(tmp_path):
    leaving = member("a0", 3)
    leaving["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:10Z"
    story = [*ONE_TAKEN, member("a0", 3), event(5, "ADDED", pod("p")), event(10, "MODIFIED", leaving)]
    assert bind_times(simulate(tmp_path, *story)) == {"p": 10}


@pytest.mark.parametrize(("priority", "victim"), [(0, "loner"), (5, "a0")])
def test_a_gang_is_broken_after_lone_pods_of_its_priority_and_before_higher_ones(tmp_path, priority, victim):
    later = [
        event(5, "ADDED", pod("loner", cpu="2", priority=priority)),
        event(9, "ADDED", pod("p", cpu="2", priority=9)),
    ]
    assert evicted(simulate(tmp_path, *TWO_NODES, *gang("a", 1), *later)) == [victim]


def test_a_gang_larger_than_its_queue_is_rejected(tmp_path):
    small = queues({"name": "q", "resources": {"max": {"vcore": 3}}})
    commands = simulate(tmp_path, small, *TWO_NODES, *gang("a", 2, labels={"queue": "root.q"}))
    assert [(c["type"], c["reason"]) for c in commands] == [("FailPod", "ApplicationRejected")] * 2


def test_a_stray_placeholder_goes_but_a_pod_with_only_the_old_label_stays(tmp_path):
    stray = pod("stray", node="n", annotations={"internal.yunikorn.apache.org/placeholder": "true"})
    commands = simulate(tmp_path, node("n"), stray, pod("spare", labels={"placeholder": "true"}))
    assert {(c["type"], c["uid"]) for c in commands} == {("DeletePlaceholder", "stray"), ("Bind", "spare")}
