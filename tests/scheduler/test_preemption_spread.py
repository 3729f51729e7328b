"""A nominee's skew is judged when there is room, and is never broken."""

from tests.support.manifests import ZONE, event, node, pod, spread
from tests.support.offline import simulate


def test_a_nominee_whose_zone_has_filled_meanwhile_preempts_in_another(tmp_path):
    zones = {"a1": "a", "a2": "a", "b1": "b"}
    cluster = [node(name, "2", labels={ZONE: zone}) for name, zone in zones.items()]
    low = [pod("low-a", "2", node="a1", priority=-5), pod("low-b", "2", node="b1")]
    fellow = pod("fellow", "0", node="a2", priority=9, labels=spread()["labels"])
    story = [*cluster, *low, pod("top", "2", node="a2", priority=9), pod("p", "2", priority=5, **spread())]
    commands = simulate(tmp_path, *story, event(10, "ADDED", fellow))
    acts = [(c["at"], c["pod"], c["node"]) for c in commands if c["type"] in ("Evict", "Bind")]
    assert acts == [(0, "default/low-a", "a1"), (30, "default/low-b", "b1"), (60, "default/p", "b1")]
