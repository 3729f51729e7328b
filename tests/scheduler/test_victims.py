"""Who goes when a job must preempt or reclaim."""

from tests.scheduler.stories import bind_times, binds, evicted, gang, member, of_type, queued, queues
from tests.support.manifests import daemon_pod, event, node, pod
from tests.support.offline import simulate


def later(*pods):
    return [event(10, "ADDED", each) for each in pods]


def test_a_surplus_member_goes_before_a_lone_pod_of_lower_priority(tmp_path):
    running = [*(member(f"a{i}", 2, node="n", priority=5) for i in range(3)), pod("lone", "2", node="n")]
    commands = simulate(tmp_path, node("n", cpu="8"), *running, *later(pod("urgent", "2", priority=9)))
    (victim,) = evicted(commands)
    assert victim.startswith("a") and "urgent" in binds(commands)


def test_a_pod_that_can_move_goes_before_a_daemon(tmp_path):
    running = [pod("movable", "2", node="n"), daemon_pod("agent", "n", "2")]
    for order in (running, running[::-1]):
        commands = simulate(tmp_path, node("n"), *order, *later(pod("urgent", "2", priority=9)))
        assert evicted(commands) == ["movable"]


def test_a_guarantee_is_won_back_from_a_borrower_of_higher_priority(tmp_path):
    tree = queues({"name": "owed", "resources": {"guaranteed": {"vcore": "2"}}}, {"name": "other"})
    borrowers = [queued(f"b{i}", "other", cpu="2", node="n", priority=1000) for i in range(2)]
    askers = [queued(f"a{i}", "owed", cpu="2") for i in range(2)]
    commands = simulate(tmp_path, tree, node("n"), *borrowers, *askers)
    assert [command["at"] for command in of_type(commands, "Evict")] == [30]
    assert bind_times(commands) == {"a0": 60}


def test_a_guarantee_is_won_back_from_a_borrower_that_comes_after_the_delay(tmp_path):
    tree = queues({"name": "owed", "resources": {"guaranteed": {"vcore": "8"}}}, {"name": "other"})
    own = queued("own", "owed", cpu="2", node="n")
    story = [
        *(tree, node("n"), own, queued("large", "owed", cpu="4")),
        event(100, "ADDED", queued("borrower", "other", cpu="1")),
        event(200, "DELETED", own),
    ]
    assert bind_times(simulate(tmp_path, *story)) == {"borrower": 100, "large": 230}


def test_a_lost_members_room_is_kept_for_30_seconds_and_no_longer(tmp_path):
    members = gang("a", 2, node="n")
    story = [node("n"), *members, pod("next", "2"), event(10, "DELETED", members[0])]
    assert bind_times(simulate(tmp_path, *story)) == {"next": 40}
