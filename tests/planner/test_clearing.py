"""Victims that keep a pod away by anti-affinity, on its node and beside it."""

import pytest

from tests.scheduler.stories import binds, evicted
from tests.support.manifests import HOST, ZONE, anti_affinity, node, pod
from tests.support.offline import simulate

NODES = [node(name, labels={ZONE: "z"}) for name in "ab"]
# Keywords for the preemptor, and for the pods that may not share its zone.
EITHER_WAY = pytest.mark.parametrize(
    ("own", "theirs"),
    [
        ({"affinity": anti_affinity("x", ZONE)}, {"labels": {"app": "x"}}),
        ({"labels": {"app": "p"}}, {"affinity": anti_affinity("p", ZONE)}),
    ],
    ids=["it shuns them", "they shun it"],
)


def play(directory, own, *residents):
    preemptor = pod("p", "2", priority=9, nodeSelector={HOST: "a"}, **own)
    commands = simulate(directory, *NODES, *residents, preemptor)
    return evicted(commands), binds(commands)


@EITHER_WAY
def test_every_rival_in_the_zone_goes_and_nobody_else(tmp_path, own, theirs):
    rivals = [pod(f"rival-{on}", node=on, priority=5, **theirs) for on in "ab"]
    bystanders = [pod(f"bystander-{on}", "2", node=on) for on in "ab"]
    assert play(tmp_path, own, *rivals, *bystanders) == (["rival-a", "rival-b"], {"p": "a"})


@EITHER_WAY
def test_a_rival_on_another_node_frees_no_room_on_this_one(tmp_path, own, theirs):
    residents = [pod(f"r{rank}", "2", node="a", priority=rank) for rank in range(2)]
    assert play(tmp_path, own, pod("rival", "4", node="b", **theirs), *residents) == (
        ["r0", "rival"],
        {"p": "a"},
    )


@EITHER_WAY
def test_nobody_goes_if_one_rival_must_stay(tmp_path, own, theirs):
    rivals = [pod("low", "4", node="a", **theirs), pod("high", node="b", priority=9, **theirs)]
    assert play(tmp_path, own, *rivals) == ([], {})
