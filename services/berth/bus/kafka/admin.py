"""Creates, checks, trims and deletes topics."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from berth.bus.codec import MAX_RECORD_BYTES
from berth.bus.kafka.broker import Broker
from berth.bus.kafka.endpoint import Endpoint, close_quietly, raise_for
from berth.bus.topics import TOPICS
from berth.model.errors import InputError

# The log is the only state, so the broker must never drop any of it unasked.
KEEP_EVERYTHING = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
# The broker undoes any producer's compression, so no codec that a reader lacks can hold it up.
_SETTINGS = KEEP_EVERYTHING | {
    "max.message.bytes": str(2 * MAX_RECORD_BYTES),
    "compression.type": "uncompressed",
}
_REPLICAS = 3
_SPREAD_SECONDS = 0.05


class Topics:
    def __init__(self, endpoint: Endpoint, broker: Broker) -> None:
        self._endpoint = endpoint
        self._broker = broker
        self._sound: set[str] = set()

    @asynccontextmanager
    async def _admin(self, doing: str) -> AsyncIterator[Any]:
        admin = AIOKafkaAdminClient(**self._endpoint.options)
        try:
            async with self._endpoint.attempt(doing):
                await admin.start()
                yield admin
        finally:
            await close_quietly(admin.close())

    async def offer(self, topics: Sequence[str]) -> None:
        """Creates those that are absent and that this user may create."""
        if absent := await self._broker.absent(topics):
            async with self._admin("create topics") as admin:
                await self._create(admin, absent)

    async def require(self, topics: Sequence[str]) -> None:
        """Creates those that are absent, and refuses any that could lose records or their order."""
        topics = [topic for topic in topics if topic not in self._sound]
        if not topics:
            return
        async with self._admin(f"create or check {', '.join(map(self._endpoint.named, topics))}") as admin:
            if absent := await self._broker.absent(topics):
                for error_code in await self._create(admin, absent):
                    if error_code != errors.TopicAlreadyExistsError.errno:
                        raise_for(error_code)
            for topic in topics:
                await self._check(admin, topic)
        self._sound.update(topics)

    async def _create(self, admin: Any, topics: Sequence[str]) -> list[int]:
        replicas = min(_REPLICAS, self._broker.size)
        wanted = [
            NewTopic(self._endpoint.named(topic), 1, replicas, topic_configs=_SETTINGS) for topic in topics
        ]
        return [error_code for _, error_code, *_ in (await admin.create_topics(wanted)).topic_errors]

    async def _check(self, admin: Any, topic: str) -> None:
        name = self._endpoint.named(topic)
        # News of a topic takes a moment to reach every broker.
        while (found := await self._broker.find(topic)) is None or not (have := await _settings(admin, name)):
            await asyncio.sleep(_SPREAD_SECONDS)
        if found.partitions != 1:
            raise InputError(
                f"the topic {name} has {found.partitions} partitions, and its records need one order. "
                "Delete it and let Berth create it, or choose another topicPrefix"
            )
        if wrong := [
            f"{key}={have.get(key)}" for key, value in KEEP_EVERYTHING.items() if have.get(key) != value
        ]:
            right = ",".join(f"{key}={value}" for key, value in KEEP_EVERYTHING.items())
            raise InputError(
                f"the topic {name} has {', '.join(wrong)}, so Kafka would drop records that Berth needs. "
                f"Set it right with: kafka-configs.sh --alter --topic {name} --add-config {right}"
            )

    async def trim(self, topic: str, offset: int) -> None:
        name = self._endpoint.named(topic)
        start, end = await self._broker.bounds(topic)
        if min(offset, end) > start:
            async with self._admin(f"trim {name}") as admin:
                await admin.delete_records({TopicPartition(name, 0): RecordsToDelete(min(offset, end))})

    async def delete_all(self) -> None:
        """The broker drops a topic's saved offsets with it."""
        self._sound.clear()
        async with self._admin("delete topics") as admin:
            response = await admin.delete_topics([*map(self._endpoint.named, TOPICS)])
            for _, error_code, *_ in response.topic_error_codes:
                if error_code != errors.UnknownTopicOrPartitionError.errno:
                    raise_for(error_code)
            while len(await self._broker.absent(TOPICS)) < len(TOPICS):
                await asyncio.sleep(_SPREAD_SECONDS)


async def _settings(admin: Any, name: str) -> dict[str, str]:
    resource = ConfigResource(ConfigResourceType.TOPIC, name, dict.fromkeys(KEEP_EVERYTHING))
    error_code, _, _, _, entries = (await admin.describe_configs([resource]))[0].resources[0]
    if error_code != errors.UnknownTopicOrPartitionError.errno:
        raise_for(error_code)
    return {key: value for key, value, *_ in entries}
