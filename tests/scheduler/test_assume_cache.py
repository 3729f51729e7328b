"""What the fold does with late, repeated and failed things, which the simulated cluster never sends."""

import pytest
from msgspec.structs import replace

from berth.config.settings import Config
from berth.model import keys
from berth.model.base import Map
from berth.model.commands import Bind, CreatePlaceholder, DeletePlaceholder, Evict, FailPod
from berth.model.events import (
    ListEnded,
    ListStarted,
    NodeSeen,
    ObjectGone,
    PodSeen,
    ProducerClaimed,
    outcome_of,
)
from berth.model.nodes import Node
from berth.model.pods import DELETION_MS, Pod, PodSpec
from berth.model.rounds import Round
from berth.planner.planner import Planner
from berth.scheduler.decider import Scheduler
from berth.state.world import World

NODE = Node("n", "n", Map({"cpu": 1000, "pods": 10}))


def a_pod(uid, name="", **fields):
    return Pod(uid, name or uid, spec=PodSpec(Map({"cpu": 1000})), **fields)


def failure(command, reason="Refused", **fields):
    return outcome_of(command, 0, reason, **fields)


@pytest.fixture
def feed():
    scheduler = Scheduler(Config())

    def feed(*events, at=0, only=Bind):
        for event in events:
            scheduler.apply(PodSeen(pod=event) if isinstance(event, Pod) else event)
        decisions = scheduler.decide(at * 1000, 100)
        number = scheduler.round + 1
        scheduler.apply(
            Round(service="scheduler", number=number, now_ms=at * 1000, events_offset=0, limit=100)
        )
        return [decision for decision in decisions if isinstance(decision, only)]

    feed(NodeSeen(node=NODE))
    return feed


def test_a_failed_bind_is_tried_again_after_a_backoff_and_its_failure_frees_the_room_only_once(feed):
    (first,) = feed(a_pod("a"))
    assert feed(failure(first)) == []
    assert [bind.uid for bind in feed(at=1)] == ["a"]
    assert feed(failure(first), a_pod("b"), at=100) == []


def test_a_pod_bound_elsewhere_takes_its_charge_along(feed):
    (first,) = feed(a_pod("a"))
    other = NodeSeen(node=replace(NODE, name="m", uid="m"))
    binds = feed(other, failure(first, "BoundElsewhere", node="m"), a_pod("b"), a_pod("c"))
    assert [(bind.uid, bind.node) for bind in binds] == [("b", "n")]


def test_a_late_record_brings_no_pod_back_and_unbinds_none(feed):
    old, new = a_pod("old", "web"), a_pod("new", "web")
    feed(old, ObjectGone(kind="Pod", uid="old", name="web", namespace="default"), replace(new, node="n"))
    assert feed(old, new, a_pod("other")) == []


def test_nothing_is_decided_during_a_list_and_it_drops_only_its_own_pods(feed):
    first, second = {"producer": "p", "epoch": 1}, {"producer": "p", "epoch": 2}
    feed(ProducerClaimed(**first), PodSeen(pod=a_pod("listed", node="n"), **first), a_pod("mine"))
    assert feed(ProducerClaimed(kinds=("Pod",), **second), ListStarted(kind="Pod", **second)) == []
    late = PodSeen(pod=a_pod("listed", node="n"), **first)
    assert [bind.uid for bind in feed(late, ListEnded(kind="Pod", **second))] == ["mine"]


def test_a_member_is_free_again_when_the_deletion_of_its_unbound_placeholder_is_refused():
    world = World(Config())
    for uid in ("member", "spare"):
        world.apply(PodSeen(pod=a_pod(uid)))
    address = {"id": "1", "at_ms": 0, "uid": "spare", "namespace": "default", "name": "spare"}
    world.apply(command := DeletePlaceholder(reason="Replaced", member_uid="member", **address))
    assert world.pods.by_uid["member"].partner_uid == "spare"
    world.apply(failure(command))
    assert world.pods.by_uid["member"].partner_uid == ""


@pytest.mark.parametrize("reason", ["Refused", "OutOfScope"])
def test_a_gang_whose_placeholders_are_refused_starts_without_them(feed, reason):
    annotations = {
        keys.TASK_GROUPS: '[{"name": "w", "minMember": 1, "minResource": {"cpu": 1}}]',
        keys.TASK_GROUP_NAME: "w",
        keys.PARAMETERS: "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=60",
    }
    (creation,) = feed(a_pod("a", annotations=Map(annotations)), only=CreatePlaceholder)
    assert [bind.uid for bind in feed(failure(creation, reason), only=Bind)] == ["a"]
    assert feed(at=60, only=CreatePlaceholder | FailPod) == []


def test_a_victim_that_begins_to_terminate_has_no_other_preemptor_planned_again(feed, monkeypatch):
    nodes = [replace(NODE, name=name, uid=name) for name in "nopqrs"]
    victims = [a_pod(f"low-{node.name}", node=node.name) for node in nodes]
    urgent = [Pod(name, name, spec=PodSpec(Map({"cpu": 1000}), priority=9)) for name in "abcdef"]
    assert len(feed(*(NodeSeen(node=node) for node in nodes), *victims, *urgent, only=Evict)) == 6
    feed()
    planned, plan = set(), Planner.plan
    monkeypatch.setattr(
        Planner, "plan", lambda self, job, means: planned.add(job.key) or plan(self, job, means)
    )
    feed(replace(victims[0], terminating=True, annotations=Map({DELETION_MS: "30000"})))
    assert len(planned) == 1
