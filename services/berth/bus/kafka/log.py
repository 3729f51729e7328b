"""The log port on Kafka: every topic has one partition, and every name has the topic prefix."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from berth import __version__
from berth.bus import progress
from berth.bus.kafka import election
from berth.bus.kafka.admin import Topics
from berth.bus.kafka.broker import Broker
from berth.bus.kafka.endpoint import DeniedError, Endpoint
from berth.bus.kafka.identity import Identities
from berth.bus.kafka.reader import KafkaReader
from berth.bus.kafka.writer import Appender, KafkaCommitter
from berth.bus.location import Location
from berth.bus.log import Bounds, Committer, DeletedTopicError, LogUnavailableError, Term
from berth.bus.records import Barrier, Logged, Snapshot
from berth.bus.topics import DEAD_LETTERS, EVENTS, commands_topic, snapshots_topic, topics_of
from berth.model.errors import InputError
from berth.model.rounds import DECIDER_NAMES, DECIDERS, SCHEDULER, SHADOW

# A snapshots topic holds every index, and its last few records mostly say enough.
_LAST_RECORDS = 32


class KafkaLog:
    def __init__(self, location: Location, *, writes: bool) -> None:
        self._writes = writes
        self._endpoint = Endpoint(location)
        self._broker = Broker(self._endpoint)
        self.topics = Topics(self._endpoint, self._broker)
        self.identities = Identities(self._endpoint, self._broker, self._remake)
        self._appender = Appender(self._endpoint)
        self._sound: set[str] = set()

    @property
    def broker(self) -> Broker:
        return self._broker

    async def open(self) -> None:
        await self._broker.connect()
        if self._writes:
            # Whoever uses the log meets these again. But a service must start, and a reset must be possible.
            with suppress(LogUnavailableError, DeletedTopicError, InputError):
                await self._require([EVENTS])
                # A reader has to poll for a topic that is absent, so those that others read are made at once.
                await self.topics.offer([*map(commands_topic, DECIDERS)])

    async def _require(self, topics: Sequence[str]) -> None:
        if topics := [topic for topic in topics if topic not in self._sound]:
            if EVENTS in topics:
                await self.check_events_exist()
            await self.topics.require(topics)
            await self.identities.pin(topics)
            self._sound.update(topics)

    async def _remake(self, topic: str) -> None:
        if topic in self._sound:
            self._sound.remove(topic)
            await self._require([topic])

    async def check_events_exist(self) -> None:
        """Fails if rounds have outlived their events. This needs no stamp, which an old log lacks."""
        if await self._broker.absent([EVENTS]):
            for topic, found in (await self._broker.describe([*map(commands_topic, DECIDER_NAMES)])).items():
                used = not found.error_code and (await self._broker.bounds(topic, committed=False)).end
                if used and await self.identities.deleted({EVENTS: None}):
                    raise DeletedTopicError(self._endpoint.named(EVENTS))

    async def check_past(self, name: str) -> bool:
        """Fails if a decider's snapshots refer to a deleted topic. Returns whether any is stamped."""
        topic = snapshots_topic(name)
        start, end = await self._broker.bounds(topic)
        newest, stamped = await self._last_snapshot(topic, max(start, end - _LAST_RECORDS), end)
        if not stamped and end - start > _LAST_RECORDS:
            newest, stamped = await self._last_snapshot(topic, start, end)
        if newest is not None and not stamped:
            needed = {EVENTS: newest.round.events_offset, commands_topic(name): newest.commands_offset}
            for topic, offset in needed.items():
                if offset > (await self._broker.bounds(topic, committed=False)).end:
                    raise DeletedTopicError(self._endpoint.named(topic))
        return stamped

    async def _last_snapshot(self, topic: str, start: int, end: int) -> tuple[Snapshot | None, bool]:
        """Also returns whether any record there is stamped. The reader refuses an outdated stamp."""
        reader, newest = self.reader(topic, start), None
        reader.end = end
        try:
            while reader.position < end:
                for _, record in await reader.read():
                    newest = record if isinstance(record, Snapshot) else newest
        finally:
            await reader.close()
        return newest, reader.has_seen_stamp

    def _must_write(self) -> None:
        if not self._writes:
            raise RuntimeError("the log was opened for reading")

    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        self._must_write()
        if not records:
            return (await self.bounds(topic)).end
        with progress.step(f"a write to {topic}"):
            await self._require([topic])
            return await self._appender.append(topic, records)

    async def bounds(self, topic: str) -> Bounds:
        await self.identities.check()
        return await self._broker.bounds(topic)

    def reader(self, topic: str, offset: int, only: tuple[type, ...] = ()) -> KafkaReader:
        return KafkaReader(self._endpoint, self._broker, self.identities, topic, offset, only)

    async def fence(self, name: str) -> Committer:
        self._must_write()
        own = [*topics_of(name), *([DEAD_LETTERS] if name == SCHEDULER else [])]
        read = [EVENTS, *([] if name == SHADOW else [commands_topic(SCHEDULER)])]
        await self.identities.check(at_once=True)
        await self._require([EVENTS, *own])
        await self.identities.pin(read)
        stamped = await self.check_past(name)
        committer = KafkaCommitter(self._endpoint, name, lambda: self.identities.stamp([*read, *own]))
        await committer.start()
        try:
            if not stamped:
                # Until the first snapshot, nothing else would outlive the deletion of the decider's commands.
                await committer.commit({snapshots_topic(name): [Barrier(service=name, version=__version__)]})
        except BaseException:
            await committer.close()
            raise
        return committer

    @asynccontextmanager
    async def leadership(self, name: str, on_standby: Callable[[], None]) -> AsyncIterator[Term]:
        self._must_write()
        await self._require([EVENTS])
        async with election.leadership(self._endpoint, name, on_standby) as term:
            yield term

    async def is_led(self, name: str) -> bool | None:
        try:
            return await self._broker.has_members(name)
        except DeniedError:
            return None

    async def load_offsets(self, service: str) -> dict[str, int]:
        with progress.step("a read of saved offsets"):
            return await self._broker.load_offsets(service)

    async def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None:
        self._must_write()
        with progress.step("a write of saved offsets"):
            await self._broker.save_offsets(service, offsets)

    async def trim(self, topic: str, offset: int) -> None:
        self._must_write()
        await self.topics.trim(topic, offset)

    async def reset(self) -> None:
        self._must_write()
        self._sound.clear()
        self.identities.forget()
        await self.topics.delete_all()

    async def close(self) -> None:
        await asyncio.gather(*(close() for close in list(self._endpoint.unclosed)))
        await self._broker.close()
