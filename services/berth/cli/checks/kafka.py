"""Checks that Kafka keeps the log whole: its topics' settings, their replicas, and that none was deleted."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress

from berth.bus.kafka import durability
from berth.bus.kafka.admin import REPLICAS
from berth.bus.kafka.broker import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Broker
from berth.bus.kafka.endpoint import DeniedError
from berth.bus.kafka.log import KafkaLog
from berth.bus.location import Location
from berth.bus.log import DeletedTopicError
from berth.bus.topics import TOPICS, commands_topic
from berth.cli.checks.finding import FAILED, OK, WARNING, Finding
from berth.model.errors import BerthError
from berth.model.rounds import DECIDER_NAMES

_INTERNAL = (OFFSETS_TOPIC, TRANSACTIONS_TOPIC)


async def check_kafka(location: Location) -> AsyncIterator[Finding]:
    log = KafkaLog(location, writes=False)
    try:
        await log.open()
        yield Finding("broker", OK, f"{location.kafka} answers for {log.broker.size} broker(s)")
        absent = await log.broker.absent(TOPICS)
        present = [topic for topic in TOPICS if topic not in absent]
        faults = [fault for topic in present if (fault := await _topic_fault(log, topic))]
        faults += await _deletions(log)
        sound = f"{len(present)} under the prefix {location.prefix} keep their records and their order"
        unused = f"none under the prefix {location.prefix} yet; `berth run` creates them"
        for finding in faults or [Finding("topics", OK, sound if present else unused)]:
            yield finding
        for finding in await _check_durability(log.broker, present):
            yield finding
    finally:
        await log.close()


async def _topic_fault(log: KafkaLog, topic: str) -> Finding | None:
    try:
        await log.topics.check(topic)
    except DeniedError as error:
        return Finding("topics", WARNING, str(error), "This matters only to a service that uses the topic.")
    except BerthError as error:
        return Finding("topics", FAILED, str(error))
    return None


async def _deletions(log: KafkaLog) -> list[Finding]:
    try:
        await log.check_events_exist()
        for name in DECIDER_NAMES:
            with suppress(DeniedError):
                await log.check_past(name)
                await _read_first_page(log, commands_topic(name))
    except DeletedTopicError as error:
        return [Finding("topics", FAILED, str(error))]
    return [
        Finding(
            "topics",
            WARNING,
            f"the topic {log.broker.name_of(topic)} has been deleted, and its records are lost",
            "Berth makes it again and goes on. If a decider reports a gap, run `berth log reset`.",
        )
        for topic in sorted(log.identities.lost)
    ]


async def _read_first_page(log: KafkaLog, topic: str) -> None:
    """A reader checks the stamps that it meets, and a decider's commands begin with one."""
    reader = log.reader(topic, (await log.bounds(topic)).start)
    try:
        await reader.read()
    finally:
        await reader.close()


async def _check_durability(broker: Broker, present: list[str]) -> list[Finding]:
    weak: dict[durability.Weakness, list[str]] = defaultdict(list)
    findings, sound = [], 0
    for topic in (*present, *_INTERNAL):
        name = broker.name_of(topic)
        try:
            found = await broker.find(topic)
            settings = await broker.settings(topic, durability.KEYS)
        except DeniedError:
            if topic in _INTERNAL:
                fix = "Run doctor as a user with DescribeConfigs on it."
                findings.append(Finding("durability", WARNING, f"this user may not check {name}", fix))
            continue
        if found is None:
            fix = "Kafka makes it on first use. Run doctor again once Berth has started."
            findings.append(Finding("durability", WARNING, f"{name} cannot be checked yet", fix))
            continue
        sound += 1
        for weakness in durability.weaknesses(found, settings):
            weak[weakness].append(name)
    if not present and broker.size < REPLICAS:
        detail = f"with {broker.size} broker(s), the log cannot both outlive any one and go on without it"
        findings.append(Finding("durability", WARNING, detail, f"Start {REPLICAS} brokers before Berth."))
    findings += [
        Finding("durability", FAILED if stops_writes else WARNING, f"{', '.join(names)}: {what}", fix)
        for (what, fix, stops_writes), names in weak.items()
    ]
    return findings or [
        Finding("durability", OK, f"an acknowledged record outlives any one broker in all {sound} topics")
    ]
