"""Creates, checks, trims and deletes topics."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from berth.bus.codec import MAX_RECORD_BYTES
from berth.bus.kafka.broker import OFFSETS_TOPIC, Broker
from berth.bus.kafka.endpoint import DeniedError, Endpoint
from berth.bus.log import LogUnavailableError
from berth.bus.topics import SINK, TOPICS
from berth.model.errors import InputError
from berth.model.rounds import DECIDER_NAMES

# The log is the only state, so the broker must never drop any of it unasked.
KEEP_EVERYTHING = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
# The broker undoes any producer's compression, so no codec that a reader lacks can hold it up.
_SETTINGS = KEEP_EVERYTHING | {
    "max.message.bytes": str(2 * MAX_RECORD_BYTES),
    "compression.type": "uncompressed",
    "unclean.leader.election.enable": "false",
}
REPLICAS, IN_SYNC = 3, 2
# Every user that writes may see one of these.
_GROUPS = (*DECIDER_NAMES, "source", SINK, f"{SINK}.offsets")
_SPREAD_SECONDS = 0.05


class Topics:
    def __init__(self, endpoint: Endpoint, broker: Broker) -> None:
        self._endpoint = endpoint
        self._broker = broker

    async def offer(self, topics: Sequence[str]) -> None:
        """Creates those that are absent and that this user may create."""
        replicas = REPLICAS
        for topic in await self._broker.absent(topics):
            with suppress(DeniedError):
                replicas = await self._create(topic, replicas)

    async def require(self, topics: Sequence[str]) -> None:
        """Creates those that are absent, and refuses any that could lose records or their order."""
        replicas = REPLICAS
        for topic in await self._broker.absent(topics):
            replicas = await self._create(topic, replicas)
        for topic in topics:
            await self.check(topic)

    async def _create(self, topic: str, most: int) -> int:
        """Returns its replicas. Only the controller can say how many fit: it counts brokers that are down."""
        if await self._try(topic, most):
            return most
        # A new Kafka's brokers come one by one. It has a coordinator once there are as many as it expects.
        await self._broker.await_coordinator(_GROUPS)
        expected = (await self._broker.describe([OFFSETS_TOPIC]))[OFFSETS_TOPIC].replicas
        least = min(REPLICAS, expected or 1)
        for replicas in range(most, least - 1, -1):
            if await self._try(topic, replicas):
                return replicas
        raise LogUnavailableError(
            f"cannot create {self._endpoint.named(topic)} on fewer than {least} brokers"
        )

    async def _try(self, topic: str, replicas: int) -> bool:
        in_sync = {"min.insync.replicas": str(min(IN_SYNC, replicas))}
        return await self._broker.create(topic, replicas, _SETTINGS | in_sync)

    async def check(self, topic: str) -> None:
        name, broker = self._endpoint.named(topic), self._broker
        async with self._endpoint.attempt(f"check {name}"):
            # News of a topic takes a moment to reach every broker.
            while not (
                (found := await broker.find(topic))
                and (have := await broker.settings(topic, KEEP_EVERYTHING))
            ):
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
        start, end = await self._broker.bounds(topic)
        if min(offset, end) > start:
            await self._broker.trim(topic, min(offset, end))

    async def delete_all(self) -> None:
        """The broker drops a topic's saved offsets with it."""
        before = await self._broker.describe(TOPICS)
        await self._broker.delete(TOPICS)
        async with self._endpoint.attempt("delete topics"):
            # A service that keeps restarting may make one anew at any moment, so absence is not waited for.
            while any(
                not found.error_code and found.id == before[topic].id
                for topic, found in (await self._broker.describe(TOPICS)).items()
            ):
                await asyncio.sleep(_SPREAD_SECONDS)
