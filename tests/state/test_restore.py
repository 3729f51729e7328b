"""What deciders believe once the cluster has gone back to a backup."""

import pytest
from msgspec.structs import replace

from berth.bus.codec import decode, encode
from berth.config.settings import Config
from berth.model import markers
from berth.model.base import Map
from berth.model.commands import (
    DRAIN_TAINT,
    Bind,
    CreatePlaceholder,
    Evict,
    ScaleGroup,
    TaintNode,
    Unschedulable,
)
from berth.model.events import ListEnded, ListStarted, ProducerClaimed, gone_event, outcome_of, seen_event
from berth.model.nodes import Node, Taint
from berth.model.objects import KINDS, Budget, NodeGroup
from berth.model.pods import Pod, PodSpec
from berth.model.rounds import Round
from berth.model.selectors import Selector
from berth.scheduler.decider import Scheduler
from tests.support import scaling

NODE = Node("n", "n", Map({"cpu": 1000, "pods": 10}))
LISTED = ("Node", "Pod", "PodDisruptionBudget", "NodeGroup")


def pod(uid, priority=0, **fields):
    return Pod(uid, uid, spec=PodSpec(Map({"cpu": 1000}), priority=priority), **fields)


def lists(items, epoch, marked=False, producer="source"):
    """A producer's claim, and its lists of these objects."""
    stamp = {"producer": producer, "epoch": epoch}
    events = [ProducerClaimed(kinds=LISTED, **stamp)]
    events += [markers.marker(markers.RESTORE, **stamp)] * marked
    for kind in LISTED:
        seen = [seen_event(item, **stamp) for item in items if KINDS[type(item)] == kind]
        events += [ListStarted(kind=kind, **stamp), *seen, ListEnded(kind=kind, **stamp)]
    return events


class Story:
    """A scheduler that is rebuilt from its snapshot after every record, so that nothing is left out of it."""

    def __init__(self, *items, producer="source"):
        self.scheduler, self.epoch, self.producer = Scheduler(Config()), 0, producer
        self.first = self.relist(*items)

    def relist(self, *items, marked=False):
        self.epoch += 1
        return self.feed(*lists((NODE, *items), self.epoch, marked, self.producer))

    def see(self, item):
        return self.feed(seen_event(item, 0, self.producer, self.epoch))

    def lose(self, item):
        return self.feed(gone_event(item, 0, self.producer, self.epoch))

    def feed(self, *events):
        for event in events:
            self.scheduler.apply(event)
            records, self.scheduler = list(self.scheduler.snapshot()), Scheduler(Config())
            for record in records:
                self.scheduler.restore(decode(encode(record)))
        number = self.scheduler.round + 1
        decisions = self.scheduler.decide(number, 100)
        self.scheduler.apply(
            Round(service="scheduler", number=number, now_ms=number, events_offset=0, limit=9)
        )
        return decisions


def uids(decisions, kind=Bind):
    return [decision.uid for decision in decisions if isinstance(decision, kind)]


@pytest.mark.parametrize("confirmed", [True, False])
def test_a_pod_whose_bind_was_undone_is_bound_again(confirmed):
    story = Story(pod("a"))
    story.feed(outcome_of(story.first[0], 0))
    if confirmed:
        story.see(pod("a", node="n"))
    assert uids(story.relist(pod("a"))) == ["a"]


@pytest.mark.parametrize("ending", [{"phase": "Succeeded"}, {"terminating": True}, None])
def test_a_pod_that_is_back_takes_its_room_again(ending):
    story = Story(old := pod("old", node="n"))
    story.see(replace(old, **ending)) if ending else story.lose(old)
    decisions = story.relist(old, pod("new"))
    assert (uids(decisions), uids(decisions, Unschedulable)) == ([], ["new"])
    assert not story.scheduler.world.pods.by_uid["old"].leaving


@pytest.mark.parametrize("sighting", ["none", "bound", "gone"])
def test_a_bind_without_an_outcome_keeps_its_room_until_it_has_one(sighting):
    story = Story(pod("a"))
    if sighting == "bound":
        story.see(pod("a", node="n"))
    elif sighting == "gone":
        story.lose(pod("a"))
    assert uids(story.relist(pod("b"), pod("a"), marked=True)) == []
    assert uids(story.feed(outcome_of(story.first[0], 0, "Refused"))) == ["b"]


def test_a_bind_applied_after_the_claim_may_be_newer_than_the_list():
    story = Story(pod("a"))
    claim, *rest = lists((NODE, pod("a"), pod("b")), 2)
    assert uids(story.feed(claim, outcome_of(story.first[0], 0), *rest)) == []
    assert uids(story.feed(*lists((NODE, pod("a"), pod("b")), 3))) == ["a"]


@pytest.mark.parametrize("confirmed", [True, False])
def test_an_eviction_that_was_undone_spends_no_budget_and_is_made_again(confirmed):
    budget, victim = Budget("b", "default", "b", Selector(), allowed=1), pod("victim", node="n")
    story = Story(budget, victim, pod("urgent", 10))
    (eviction,) = [decision for decision in story.first if isinstance(decision, Evict)]
    story.feed(outcome_of(eviction, 0))
    if confirmed:
        story.see(replace(victim, terminating=True))
    story.relist(budget, victim)
    assert story.scheduler.world.budgets.remaining(budget) == 1
    assert uids(story.see(pod("urgent2", 10)), Evict) == ["victim"]


def test_reasons_for_waiting_are_written_again_after_a_restore_only():
    story = Story(*(pods := (pod("a", node="n"), pod("b"))))
    assert story.relist(*pods) == []
    assert uids(story.relist(*pods, marked=True), Unschedulable) == ["b"]
    assert story.relist(*pods) == []


def test_a_watch_or_another_producers_list_undoes_nothing_without_the_marker():
    assert Story(pod("a", node="n")).see(pod("a")) == []
    story = Story(pod("a", node="n"), producer="mine")
    assert story.relist(pod("a")) == []
    assert uids(story.relist(pod("a"), marked=True)) == ["a"]


def test_entries_that_an_older_release_has_carried_along_are_dropped():
    story = Story(pod("a"))
    story.see(pod("a", node="n"))
    progress, *records = story.scheduler.snapshot()
    story.scheduler = Scheduler(Config())
    for record in (replace(progress, now_ms=progress.now_ms + 1), *records):
        story.scheduler.restore(record)
    assert uids(story.relist(pod("a"))) == ["a"]


def test_a_gang_that_had_started_reserves_again():
    members = [scaling.decoded(member) for member in scaling.gang("g", ("w", 2, {"cpu": "500m"}))]
    members = [replace(member, spec=replace(member.spec, scheduler_name="berth")) for member in members]
    story = Story(*(replace(member, node="n") for member in members))
    assert not any(isinstance(decision, CreatePlaceholder) for decision in story.first)
    decisions = story.relist(*members)
    assert (sum(isinstance(decision, CreatePlaceholder) for decision in decisions), uids(decisions)) == (
        2,
        [],
    )


def test_a_size_that_was_granted_and_undone_is_asked_for_again():
    rig, items = scaling.Rig(scaling.config()), (NodeGroup("g", "g", max_size=10), pod("a"))
    rig.publish(*lists(items, 1))
    (grown,) = rig.run() + rig.run(30)
    rig.answer(grown)
    rig.publish(*lists(items, 2))
    assert rig.run(30) + rig.run(30) == []
    rig.publish(*lists(items, 3, marked=True))
    assert [(type(again), again.size) for again in rig.run(30) + rig.run(30)] == [(ScaleGroup, 1)]


def test_room_that_was_held_for_a_pod_is_given_up():
    story = Story(victim := pod("victim", node="n"), urgent := pod("urgent", 10))
    assert story.scheduler.world.pods.by_uid["urgent"].held_node == "n"
    for event in lists((NODE, victim, urgent), 2, marked=True):
        story.scheduler.apply(event)
    assert "urgent" not in story.scheduler.world.cluster.occupants


@pytest.mark.parametrize(
    ("answered", "marked", "undone_after"), [(True, True, 0), (True, False, 900), (False, True, None)]
)
def test_a_node_whose_removal_was_undone_is_given_back_unless_the_command_may_still_land(
    answered, marked, undone_after
):
    rig, group = (
        scaling.Rig(scaling.config(scaleDown={"afterSeconds": 1})),
        NodeGroup("g", "g", size=1, max_size=10),
    )
    node = scaling.decoded(scaling.member("n"))
    rig.publish(*lists((group, node), 1))
    (taint,) = rig.run() + rig.run(30)
    rig.answer(taint)
    rig.publish(*lists(backup := (group, replace(node, taints=(Taint(DRAIN_TAINT),))), 2))
    (shrink,) = rig.run(30)
    if answered:
        rig.answer(shrink)
    rig.publish(*lists(backup, 3, marked))
    undone = {seconds: rig.run(max(30, seconds)) for seconds in (0, 900)}
    times = [
        seconds for seconds, made in undone.items() if any(isinstance(command, TaintNode) for command in made)
    ]
    assert next(iter(times), None) == undone_after
