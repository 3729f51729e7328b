"""Says whether a topic's acknowledged records would outlive any one broker, and what to change if not."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from berth.bus.kafka.admin import IN_SYNC, REPLICAS
from berth.bus.kafka.metadata import Topic

_MIN_IN_SYNC, _UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"
KEYS = (_MIN_IN_SYNC, _UNCLEAN)
_LOST = "so an acknowledged record would not outlive any one broker"
_ALTER = "Run for each: kafka-configs.sh --alter --topic TOPIC --add-config"
_ADD_REPLICAS = f"Give each {REPLICAS} replicas, on as many brokers, with kafka-reassign-partitions.sh"


class Weakness(NamedTuple):
    what: str
    fix: str
    stops_writes: bool = False


def weaknesses(topic: Topic, settings: Mapping[str, str]) -> Iterator[Weakness]:
    wanted = int(settings.get(_MIN_IN_SYNC, 1))
    if topic.replicas == 1:
        yield Weakness(f"one replica, {_LOST}", f"{_ADD_REPLICAS}, and then set {_MIN_IN_SYNC}={IN_SYNC}.")
        return
    if wanted < IN_SYNC:
        yield Weakness(f"{_MIN_IN_SYNC}={wanted}, {_LOST}", f"{_ALTER} {_MIN_IN_SYNC}={IN_SYNC}")
    if settings.get(_UNCLEAN) == "true":
        yield Weakness(f"{_UNCLEAN}=true, {_LOST}", f"{_ALTER} {_UNCLEAN}=false")
    if wanted >= topic.replicas:
        yield Weakness(
            f"{topic.replicas} replicas and {_MIN_IN_SYNC}={wanted}, so writes stop while any one is down",
            f"{_ADD_REPLICAS}." if topic.replicas < REPLICAS else f"{_ALTER} {_MIN_IN_SYNC}={IN_SYNC}",
        )
    if topic.in_sync < topic.replicas:
        stopped = topic.in_sync < min(wanted, topic.replicas)
        yield Weakness(
            f"{topic.in_sync} of {topic.replicas} replicas in sync{', so writes are refused' * stopped}",
            "Bring back the broker that is down or behind.",
            stopped,
        )
