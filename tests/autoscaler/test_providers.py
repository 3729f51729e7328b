"""Refusals, late reports and races, with the test playing the cluster and the sink."""

import json

from msgspec.structs import replace

from berth.model.commands import (
    DRAIN_TAINT,
    Bind,
    CreatePlaceholder,
    Evict,
    ScaleGroup,
    TaintNode,
    Unschedulable,
)
from berth.model.events import ListEnded, ListStarted
from berth.model.nodes import Taint
from berth.model.objects import NodeGroup
from berth.model.scaling import ScaleVerdict
from tests.support.manifests import apart, node, pod, pods
from tests.support.scaling import Rig, config, decoded, gang, group, member

SHRINK = config(scaleDown={"afterSeconds": 100})
CLUSTER_API = {"autoscaler": {"clusterApi": True}, "scaleDown": {"afterSeconds": 100}}


def deployment(size, *members, **fields):
    return NodeGroup("default/md", "md-uid", "clusterapi", size, 0, 9, members, **fields)


def tainted(manifest):
    return replace(decoded(manifest), taints=(Taint(DRAIN_TAINT),))


def asked(commands):
    return [(command.group, command.size) for command in commands if isinstance(command, ScaleGroup)]


def test_a_refused_group_backs_off_for_longer_each_time():
    rig = Rig(config())
    rig.see(pod("p"))
    (command,) = rig.run()
    for wait in (300, 600, 1200, 1800, 1800):
        rig.answer(command, "Refused")
        assert rig.run() == []
        assert rig.autoscaler.next_deadline() == rig.now_ms + wait * 1000
        assert "backing off" in rig.verdict("p").message
        assert rig.run(wait - 1) == []
        (command,) = rig.run(1)
        assert command.size == 1


def test_a_refusal_sends_the_pods_to_another_group():
    rig = Rig(config(group("a"), group("b")))
    rig.see(pod("p"))
    rig.answer(*rig.run(), "Refused")
    assert asked(rig.run()) == [("b", 1)]


def test_a_refused_increase_leaves_the_earlier_one_standing():
    rig = Rig(config(group("a"), group("b")))
    rig.see(pod("p", cpu="4"))
    rig.answer(*rig.run())
    rig.see(pod("q", cpu="4"))
    (second,) = rig.run(1)
    assert asked([second]) == [("a", 2)]
    rig.answer(second, "Refused")
    assert asked(rig.run()) == [("b", 1)]


def test_a_stale_report_does_not_undo_what_was_asked():
    rig = Rig(CLUSTER_API)
    report = deployment(0, template=decoded(node("t")))
    rig.see(report, *pods(2, **apart()))
    (command,) = rig.run()
    assert (command.size, command.provider, command.group_uid) == (2, "clusterapi", "md-uid")
    rig.answer(command)
    rig.see(report)
    assert rig.run(30) == []
    rig.see(replace(report, size=2))
    assert rig.run(30) == []


def test_nodes_that_someone_else_asked_for_are_upcoming_until_they_are_late():
    rig = Rig(CLUSTER_API)
    rig.see(deployment(1, template=decoded(node("t")), provision_seconds=50), pod("p"))
    assert rig.run() == []
    assert rig.verdict("p").reason == "Upcoming"
    (command,) = rig.run(50)
    assert (command.size, command.reason) == (0, "ProvisionTimeout")


def test_a_real_node_is_the_template_and_is_remembered_at_size_zero():
    rig = Rig(CLUSTER_API)
    real = node("n1", labels={"disk": "ssd"}, taints=[{"key": "node.kubernetes.io/disk-pressure"}])
    rig.see(deployment(1, "n1"), real)
    rig.run()
    rig.lose(real)
    rig.see(deployment(0), pod("p", nodeSelector={"disk": "ssd"}))
    assert asked(rig.run(1)) == [("default/md", 1)]


def test_a_group_with_nothing_to_copy_says_so():
    rig = Rig(CLUSTER_API)
    rig.see(deployment(0), pod("p"))
    assert rig.run() == []
    assert "has no node to copy" in rig.verdict("p").message


def test_a_node_that_joined_unready_is_upcoming_and_counted_once():
    rig = Rig(config())
    rig.see(pod("p", cpu="4"))
    rig.answer(*rig.run())
    joining = member("n1", ready=False, taints=[{"key": "node.kubernetes.io/not-ready"}])
    rig.see(replace(decoded(joining), created_ms=rig.now_ms))
    assert rig.run(5) == []
    rig.see(pod("q", cpu="4"))
    assert asked(rig.run(5)) == [("g", 2)]


def test_pods_from_a_watch_are_gathered_into_one_purchase():
    rig = Rig(config())
    rig.publish(ListStarted(kind="Pod"), ListEnded(kind="Pod"))
    for replica in pods(3, **apart()):
        rig.see(replica)
        assert rig.run(1) == []
    assert asked(rig.run(2)) == [("g", 3)]


def test_an_endless_stream_of_pods_is_not_gathered_for_ever():
    rig = Rig(config(group(max=99)))
    rig.publish(ListStarted(kind="Pod"), ListEnded(kind="Pod"))
    for replica in pods(25, **apart()):
        rig.see(replica)
        rig.run(1)
    assert asked(rig.logged(ScaleGroup)) == [("g", 11), ("g", 22)]


def test_a_backlog_reported_over_several_rounds_is_one_purchase():
    rig = Rig(config(), limit=4)
    rig.see(*pods(10, **apart()))
    assert asked(rig.run()) == [("g", 10)]


def test_a_gang_that_is_only_partly_reported_buys_nothing():
    rig = Rig(config(), limit=2)
    rig.see(*gang("a", ("w", 5, {"cpu": "4"})))
    rig.run()
    for command in rig.logged(CreatePlaceholder):
        rig.see(replace(decoded(json.loads(command.manifest)), uid=command.name))
    while not rig.logged(Unschedulable):
        rig.step("scheduler")
    assert rig.run(60, ["autoscaler"]) == []
    assert asked(rig.run()) == [("g", 5)]
    story = [
        verdict
        for verdict in rig.logged(ScaleVerdict)
        if "a-w0" in verdict.uids or verdict.application == "a"
    ]
    assert {"GangIncomplete", "Bought"} <= {verdict.reason for verdict in story}


def test_verdicts_name_each_cause_and_are_logged_only_on_change():
    rig = Rig(config(group("full", cpu="8", max=0), group("small")))
    rig.see(pod("fits"), pod("large", cpu="8"))
    rig.answer(*rig.run())
    rig.see(node("tiny", cpu="1m"))
    rig.run(5)
    assert [(v.uids, v.message) for v in rig.logged(ScaleVerdict)] == [
        (
            ("large",),
            "no node group can help: full is at its maximum of 0; small does not suit it (Insufficient cpu)",
        ),
        (("fits",), "group small grows from 0 to 1 for it"),
    ]
    rig.see(member("n1", "small"))
    rig.run(5)
    assert rig.verdict("fits") is None
    assert [verdict.reason for verdict in rig.logged(ScaleVerdict) if "fits" in verdict.uids] == ["Bought"]


def draining(rig, *items):
    rig.see(*items)
    rig.run()
    (taint,) = rig.run(100)
    rig.answer(taint)
    return taint


def test_a_node_is_not_removed_before_the_scheduler_has_read_its_taint():
    rig = Rig(SHRINK)
    draining(rig, member("n1"))
    assert rig.run(1) == []
    rig.see(tainted(member("n1")))
    assert rig.run(1, ["autoscaler"]) == []
    (command,) = rig.run()
    assert (command.size, command.remove) == (0, ("n1",))


def test_a_node_is_not_removed_while_a_bind_to_it_is_open():
    rig = Rig(SHRINK)
    draining(rig, member("n1"))
    rig.see(pod("p", owner="web"))
    rig.run(1, ["scheduler"])
    (bind,) = rig.logged(Bind)
    rig.see(tainted(member("n1")), node("spare"))
    assert rig.run(1) == []
    rig.answer(bind, "Refused")
    assert asked(rig.run()) == [("g", 0)]


def test_a_refused_eviction_is_tried_again_later():
    rig = Rig(SHRINK)
    draining(rig, member("n1"), node("spare"), pod("p", node="n1", owner="web"))
    rig.see(tainted(member("n1")))
    (first,) = rig.run()
    assert isinstance(first, Evict) and first.respect_budgets
    rig.answer(first, "BudgetRefused")
    assert rig.run() == []
    assert [command.uid for command in rig.run(5)] == ["p"]


def test_a_refused_removal_gives_the_node_back_and_backs_off():
    rig = Rig(SHRINK)
    draining(rig, member("n1"))
    rig.see(tainted(member("n1")))
    rig.answer(*rig.run(), "Refused")
    (untaint,) = rig.run()
    assert isinstance(untaint, TaintNode) and not untaint.tainted
    rig.see(member("n1"))
    assert rig.run(180) == rig.run(119) == []
    assert [command.tainted for command in rig.run(1)] == [True]


def test_an_untaint_that_did_not_land_is_repeated():
    rig = Rig(SHRINK)
    draining(rig, member("n1"))
    rig.see(tainted(member("n1")), pod("bare", node="n1"))
    rig.answer(*rig.run(), "Refused")
    assert rig.run() == []
    assert [command.tainted for command in rig.run(180)] == [False]


def test_a_node_that_is_slow_to_go_is_not_counted_or_removed_twice():
    rig = Rig(CLUSTER_API)
    draining(rig, deployment(1, "n1"), node("n1"))
    rig.see(tainted(node("n1")))
    rig.answer(*rig.run())
    rig.see(deployment(0, "n1"))
    assert rig.run(5000) == []
    rig.see(pod("p"))
    assert asked(rig.run(1)) == [("default/md", 1)]


def test_a_machine_deployment_in_mid_rollout_is_not_shrunk():
    rig = Rig(CLUSTER_API)
    rig.see(deployment(1, "n1", "n2"), node("n1"), node("n2"))
    assert rig.run() == rig.run(5000) == []


def test_the_groups_of_other_clusters_that_an_older_source_published_are_left_alone():
    rig = Rig({"autoscaler": {"clusterApi": True, "cluster": "default/here"}})
    template = decoded(node("t"))
    abroad = NodeGroup("other/md", "abroad", "clusterapi", 0, 0, 9, (), template)
    rig.see(abroad, deployment(2, "far-1", "far-2", template=template), pod("p"))
    assert rig.run() == rig.run(5000) == []
    assert rig.verdict("p").reason == "NoGroup"


def test_a_group_whose_machine_outlasts_its_last_node_is_still_ours():
    rig = Rig(CLUSTER_API)
    rig.see(deployment(1, "n1"), node("n1"))
    rig.run()
    rig.lose(node("n1"))
    rig.see(deployment(0, "n1"), pod("p"))
    assert asked(rig.run(1)) == [("default/md", 1)]
