"""A pod that a rule keeps out is woken by each change that lets it in. Others pass meanwhile."""

import pytest

from benchmarks.rules import REQUIRED, claim, claiming, manifest, storage_class, volume
from berth.planner import watching
from tests.scheduler.stories import bind_times, binds
from tests.support.manifests import ZONE, affinity, anti_affinity, event, node, pod, spread, term
from tests.support.offline import simulate

A, B = node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"})
X = pod("x", node="a", labels={"app": "x"})
SHUNNING = pod("shunning", node="a", affinity=anti_affinity("p"))
FILLER = pod("filler", "4", node="b")
LOCAL = storage_class("fast", "kubernetes.io/no-provisioner")
IN_TEAM = {"podAffinity": {REQUIRED: [term("x") | {"namespaceSelector": {"matchLabels": {"team": "t"}}}]}}
AVOIDS_X = pod("p", affinity=anti_affinity("x", ZONE))

# What is there, and the change at 9 s that lets p in.
STORIES = {
    "a partner comes": ([A, pod("p", affinity=affinity("x"))], "ADDED", X),
    "a partner's node comes": ([B, X, pod("p", affinity=affinity("x"))], "ADDED", A),
    "a namespace is labelled": (
        [A, X, pod("p", affinity=IN_TEAM)],
        "ADDED",
        manifest("Namespace", "default", labels={"team": "t"}),
    ),
    "a rival goes": ([A, X, AVOIDS_X], "DELETED", X),
    "a rival is relabelled": ([A, X, AVOIDS_X], "MODIFIED", pod("x", node="a")),
    "a zone comes": ([A, X, AVOIDS_X], "ADDED", B),
    "room is freed away from a rival": ([A, B, X, FILLER, AVOIDS_X], "DELETED", FILLER),
    "a pod that shuns it goes": ([A, SHUNNING, pod("p", labels={"app": "p"})], "DELETED", SHUNNING),
    "the emptiest zone fills": (
        [A, B, X, FILLER, pod("p", **spread())],
        "ADDED",
        pod("y", "0", node="b", labels={"app": "x"}),
    ),
    "its claim comes": ([A, storage_class("fast"), claiming("p", "c")], "ADDED", claim("c")),
    "its class comes": ([A, claim("c"), claiming("p", "c")], "ADDED", storage_class("fast")),
    "a volume comes": ([A, LOCAL, claim("c"), claiming("p", "c")], "ADDED", volume("v", "a")),
    "a node is labelled": ([node("b"), pod("p", nodeSelector={ZONE: "b"})], "MODIFIED", B),
}


@pytest.mark.parametrize("story", STORIES)
def test_it_is_bound_at_the_change_that_lets_it_in(tmp_path, story):
    before, kind, changed = STORIES[story]
    passing = [event(3, "ADDED", pod("passing", "0")), event(5, "DELETED", pod("passing", "0"))]
    assert bind_times(simulate(tmp_path, *before, *passing, event(9, kind, changed)))["p"] == 9


@pytest.mark.parametrize("lower", [[], [pod("low", "0", node="a", priority=-1)]])
def test_room_on_one_of_many_nodes_goes_to_the_first_that_may_use_them(tmp_path, monkeypatch, lower):
    monkeypatch.setattr(watching, "_FEW_NODES", 0)
    waiting = [pod(name, "3", affinity=anti_affinity("x", ZONE), labels={"name": name}) for name in "pqr"]
    commands = simulate(tmp_path, A, B, X, FILLER, *lower, *waiting, event(9, "DELETED", FILLER))
    assert bind_times(commands) == {"p": 9}


def test_a_pod_behind_its_partner_follows_it_before_later_pods_take_the_room(tmp_path):
    gated = {"labels": {"app": "x"}, "priority": 5}
    story = [
        node("a", cpu="2"),
        pod("x", schedulingGates=[{"name": "g"}], **gated),
        pod("p", affinity=affinity("x")),
    ]
    later = [event(9, "MODIFIED", pod("x", **gated)), event(9, "ADDED", pod("late"))]
    assert list(binds(simulate(tmp_path, *story, *later))) == ["x", "p"]
