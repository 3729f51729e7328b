"""The log port on Kafka: every topic has one partition, and every name has the topic prefix."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from berth.bus.connect import Location
from berth.bus.kafka import election
from berth.bus.kafka.admin import Topics
from berth.bus.kafka.broker import Broker
from berth.bus.kafka.endpoint import Endpoint
from berth.bus.kafka.reader import KafkaReader
from berth.bus.kafka.writer import Appender, KafkaCommitter
from berth.bus.log import Bounds, Committer, Reader, Term
from berth.bus.records import Logged
from berth.bus.topics import DEAD_LETTERS, EVENTS, commands_topic, topics_of
from berth.model.rounds import DECIDERS, SCHEDULER


class KafkaLog:
    def __init__(self, location: Location, *, writes: bool) -> None:
        self._writes = writes
        self._endpoint = Endpoint(location)
        self._broker = Broker(self._endpoint)
        self._topics = Topics(self._endpoint, self._broker)
        self._appender = Appender(self._endpoint)

    async def open(self) -> None:
        await self._broker.connect()
        if self._writes:
            # A reader has to poll for a topic that is absent, so those that others read are made at once.
            await self._topics.offer([EVENTS, *map(commands_topic, DECIDERS)])
            await self._topics.require([EVENTS])

    def _must_write(self) -> None:
        if not self._writes:
            raise RuntimeError("the log was opened for reading")

    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        self._must_write()
        if not records:
            return (await self.bounds(topic)).end
        await self._topics.require([topic])
        return await self._appender.append(topic, records)

    async def bounds(self, topic: str) -> Bounds:
        return await self._broker.bounds(topic)

    def reader(self, topic: str, offset: int) -> Reader:
        return KafkaReader(self._endpoint, self._broker, topic, offset)

    async def fence(self, name: str) -> Committer:
        self._must_write()
        await self._topics.require([*topics_of(name), *([DEAD_LETTERS] if name == SCHEDULER else [])])
        committer = KafkaCommitter(self._endpoint, name)
        await committer.start()
        return committer

    @asynccontextmanager
    async def leadership(self, name: str, on_standby: Callable[[], None]) -> AsyncIterator[Term]:
        self._must_write()
        async with election.leadership(self._endpoint, name, on_standby) as term:
            yield term

    async def load_offsets(self, service: str) -> dict[str, int]:
        return await self._broker.load_offsets(service)

    async def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None:
        self._must_write()
        await self._broker.save_offsets(service, offsets)

    async def trim(self, topic: str, offset: int) -> None:
        self._must_write()
        await self._topics.trim(topic, offset)

    async def reset(self) -> None:
        self._must_write()
        await self._topics.delete_all()

    async def close(self) -> None:
        await self._appender.close()
        await self._broker.close()
