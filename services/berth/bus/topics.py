"""The names of the topics. They are short here: Kafka puts the topic prefix in front."""

from berth.model.rounds import DECIDER_NAMES

EVENTS = "events"
DEAD_LETTERS = "dead-letters"
SINK = "sink"


def commands_topic(name: str) -> str:
    return f"commands.{name}"


def snapshots_topic(name: str) -> str:
    return f"snapshots.{name}"


def chunks_topic(name: str) -> str:
    return f"chunks.{name}"


def topics_of(name: str) -> tuple[str, ...]:
    """The topics that one decider alone writes."""
    return commands_topic(name), chunks_topic(name), snapshots_topic(name)


# A record refers only to topics that come before its own here.
TOPICS = (EVENTS, DEAD_LETTERS, *(topic for name in DECIDER_NAMES for topic in topics_of(name)))
