"""What is beyond a limit of size is refused by name, and costs no other pod anything."""

import pytest

from benchmarks.rules import REQUIRED, claim, claiming, expression, on_nodes, storage_class
from berth.bus.codec import encode
from berth.model.base import Map
from berth.model.events import seen_event
from berth.model.pods import HostPort, Pod, PodSpec, PodTerm
from berth.model.selectors import Requirement, Selector
from berth.placement import sizes
from berth.placement.rules import volume_binding
from berth.source.oversized import shrunk
from tests.scheduler.stories import binds, reports
from tests.support.manifests import HOST, node, pod, spread, term
from tests.support.offline import simulate


def avoiding(count):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(f"a{at}") for at in range(count)]}}}


LISTS = {
    "pod affinity terms": lambda n: pod("long", **avoiding(n)),
    "node affinity terms": lambda n: pod("long", affinity=on_nodes(*[[expression(HOST, "Exists")]] * n)),
    "topology spread constraints": lambda n: pod(
        "long", topologySpreadConstraints=spread(HOST)["topologySpreadConstraints"] * n
    ),
    "resources in its requests": lambda n: pod(
        "long", None, requests={f"a.io/r{at}": "1" for at in range(n)}
    ),
    "volumes": lambda n: claiming("long", *(f"c{at}" for at in range(n))),
}


@pytest.fixture
def limits_of_three(monkeypatch):
    for name in ("MAX_ITEMS", "MAX_SPREAD_CONSTRAINTS", "MAX_RESOURCES"):
        monkeypatch.setattr(sizes, name, 3)


@pytest.mark.parametrize("what", LISTS)
def test_a_list_is_taken_up_to_its_limit_and_refused_beyond(tmp_path, limits_of_three, what):
    cluster = [node("n", resources={f"a.io/r{at}": "1" for at in range(4)}), storage_class("fast")]
    cluster += [claim(f"c{at}") for at in range(4)]
    assert list(binds(simulate(tmp_path, *cluster, LISTS[what](3), pod("p")))) == ["long", "p"]
    commands = simulate(tmp_path, *cluster, LISTS[what](4), pod("p"))
    assert list(binds(commands)) == ["p"]
    assert reports(commands)["long"]["message"].endswith(f"pod has 4 {what}; the limit is 3.")


def test_too_many_unbound_claims_are_refused(tmp_path):
    names = [f"c{at}" for at in range(volume_binding.MAX_UNBOUND_CLAIMS + 1)]
    story = [node("n"), storage_class("fast"), *map(claim, names), claiming("long", *names)]
    others = [f"d{name}" for name in names[1:]]
    commands = simulate(tmp_path, *story, *map(claim, others), claiming("shorter", *others))
    assert list(binds(commands)) == ["shorter"]
    assert "pod has 129 unbound claims; the limit is 128" in reports(commands)["long"]["message"]


def test_a_bound_pod_beyond_a_limit_holds_its_room_and_keeps_others_away(tmp_path, limits_of_three):
    story = [node("n"), pod("long", "2", node="n", **avoiding(5)), pod("shunned", labels={"app": "a4"})]
    assert list(binds(simulate(tmp_path, *story, pod("large", "3"), pod("small", "2")))) == ["small"]


def test_a_bound_pod_that_is_too_large_to_publish_keeps_what_others_must_heed():
    def bound(length):
        apart = PodTerm(HOST, Selector((Requirement("app", "In", ("x" * length,)),)))
        spec = PodSpec(
            Map({"cpu": 1}), anti_affinity=(apart,), host_ports=(HostPort(80),), gates=("g" * 2**21,)
        )
        return Pod("p", "p", node="n", labels=Map({"app": "a"}), spec=spec)

    kept, widened = (shrunk(bound(length), "its size") for length in (2**20, 2**21))
    assert kept.spec.anti_affinity == bound(2**20).spec.anti_affinity
    assert widened.spec.anti_affinity == (PodTerm(HOST, Selector(), namespace_selector=Selector()),)
    for each in (kept, widened):
        assert (each.labels, each.spec.requests, each.spec.host_ports) == (
            {"app": "a"},
            {"cpu": 1},
            (HostPort(80),),
        )
        assert encode(seen_event(each))
    waiting = shrunk(Pod("p", "p", spec=bound(1).spec), "its size")
    assert (waiting.spec.unsupported, waiting.spec.anti_affinity) == (("its size",), ())
