"""A decider driven directly, with binds confirmed at once: what `core.py` and `growth.py` time."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from berth.bus.leader import ROUND_LIMIT
from berth.config.settings import Config, Sink
from berth.model.base import Map
from berth.model.events import NodeSeen, PodSeen
from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL, Node
from berth.model.pods import Pod, PodSpec
from berth.model.records import Decision, Record
from berth.model.rounds import Round
from berth.state.protocol import Decider

# No cap on outstanding binds: there is no sink to wait for.
UNCAPPED = Config(sink=Sink(qps=1_000_000))


def nodes(count: int) -> Iterator[NodeSeen]:
    room = Map({"cpu": 4000, "memory": 32 << 30, "pods": 110})
    for index in range(count):
        name = f"node-{index:05}"
        yield NodeSeen(node=Node(name, name, room, Map({HOSTNAME_LABEL: name, ZONE_LABEL: "abc"[index % 3]})))


def spec(cpu: int = 100, memory: int = 500 << 20, **rules: Any) -> PodSpec:
    return PodSpec(Map({"cpu": cpu, "memory": memory}), **rules)


def pod(index: int, spec: PodSpec, app: str = "bench", **fields: Any) -> PodSeen:
    uid = f"00000000-0000-4000-8000-{index:012}"
    return PodSeen(pod=Pod(uid, f"{app}-{index}", labels=Map({"app": app}), spec=spec, **fields))


def play_round(decider: Decider, inputs: Iterable[Record] = (), number: int = 1) -> list[Decision]:
    for record in inputs:
        decider.apply(record)
    decisions = decider.decide(0, ROUND_LIMIT)
    decider.apply(Round(service=decider.service, number=number, now_ms=0, events_offset=0, limit=ROUND_LIMIT))
    return decisions


def settle(decider: Decider, inputs: Iterable[Record] = ()) -> list[Decision]:
    decisions, number = play_round(decider, inputs), 1
    while more := play_round(decider, number=(number := number + 1)):
        decisions += more
    return decisions


@contextmanager
def cpu_seconds() -> Iterator[list[float]]:
    """The list holds the processor time of the block once it has ended."""
    spent, start = [], time.process_time()
    yield spent
    spent.append(time.process_time() - start)
