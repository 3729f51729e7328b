"""Whatever passes as an event must be safe for every decider, since each restart meets it again."""

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS
from berth.config.loading import load_config
from berth.config.text import Document
from berth.model.base import Map
from berth.model.events import Event
from berth.model.rounds import DECIDERS
from tests.support.records import values_of
from tests.support.strategies import seeded
from tests.support.toy_decider import node_seen, pod_seen

WORDS = ["a", "a", "a", "b", "", "cpu", "pods", "Pod", "Node", "Bind", "In", "memory.available", "é\x00"]
NUMBERS = [0, 0, 1, 1, 7, 1000, 2**31, 2**63 - 1, -1, -(2**63)]
SETTINGS = {
    "schedulerNames": ["*"],
    "eviction": {"hard": {"memory.available": "10%"}},
    "scaleDown": {"afterSeconds": 0},
    "nodeGroups": [{"name": "a", "max": 2, "template": {"status": {"allocatable": {"cpu": 1, "pods": 9}}}}],
}
CONFIG = load_config(None, [Document(SETTINGS, "test", 1)])


@settings(
    seeded,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(
    st.lists(
        values_of(Event, {str: st.sampled_from(WORDS), int: st.sampled_from(NUMBERS)}), min_size=6, max_size=6
    )
)
def test_no_event_that_a_schema_allows_stops_a_decider(events):
    log = LocalLog(MemoryStore())
    leaders = [Leader(log, service, CONFIG) for service in DECIDERS]
    for leader in leaders:
        complete(leader.recover())
    log.store.append(EVENTS, [node_seen("a", allocatable=Map({"pods": 9, "cpu": 1000}))])
    for number, event in enumerate([*events, pod_seen("plain")]):
        log.store.append(EVENTS, [event])
        for leader in leaders:
            complete(leader.step(number * 1000, force=True))
    for leader in leaders:
        complete(leader.snapshot())
        restarted = Leader(log, leader.name, CONFIG)
        complete(restarted.recover())
        assert [*restarted.decider.snapshot()] == [*leader.decider.snapshot()]
