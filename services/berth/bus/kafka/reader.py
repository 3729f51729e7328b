"""Reads one topic's committed records from an offset. It joins no group and commits nothing."""

import asyncio
from typing import Any

from aiokafka import TopicPartition, errors

from berth.bus import progress
from berth.bus.codec import decode_or_keep, headers_of
from berth.bus.kafka.broker import Broker
from berth.bus.kafka.client import make_consumer, stop_consumer
from berth.bus.kafka.endpoint import FORMAT_HEADER, Endpoint
from berth.bus.kafka.identity import STAMP_HEADER, Identities
from berth.bus.log import Entry, missing
from berth.bus.topics import EVENTS

# Pages grow with what has been read, so that one who wants a few records does not decode thousands.
_FIRST_PAGE_RECORDS, _PAGE_RECORDS = 100, 5000
# The broker answers as soon as it has a record, so a long wait costs no latency and saves idle work.
_FETCH_WAIT_MS = 10_000
# Passing a transaction's marker does not end aiokafka's wait, so a reader that is behind waits in slices.
_SLICE_SECONDS = 0.01
_PATIENCE_SECONDS = 1
_ABSENT_POLL_SECONDS = 1


def _declared_format(headers: list[tuple[str, bytes | None]]) -> int:
    for key, value in headers:
        if key == FORMAT_HEADER and value and value.isdigit() and len(value) <= 4:
            return int(value)
    return 0


class KafkaReader:
    def __init__(
        self,
        endpoint: Endpoint,
        broker: Broker,
        identities: Identities,
        topic: str,
        offset: int,
        only: tuple[type, ...],
    ) -> None:
        self.position = self.end = offset
        self.has_seen_stamp = False
        self._endpoint = endpoint
        self._broker = broker
        self._identities = identities
        self._topic = topic
        self._partition = TopicPartition(endpoint.named(topic), 0)
        self._headers = headers_of(only)
        self._consumer: Any = None
        self._page = _FIRST_PAGE_RECORDS

    async def read(self, wait_seconds: float = 0) -> list[Entry]:
        with progress.step(f"a read of {self._topic}", wait_seconds):
            return await self._read(wait_seconds)

    async def _read(self, wait_seconds: float) -> list[Entry]:
        if self._consumer is None and not await self._start():
            await asyncio.sleep(min(wait_seconds, _ABSENT_POLL_SECONDS))
            return []
        # aiokafka does not yield when it has records at hand, and others share this loop.
        await asyncio.sleep(0)
        if self.position < self.end and (entries := await self._catch_up()):
            return entries
        return await self._poll(wait_seconds)

    async def _start(self) -> bool:
        exists = bool(await self._identities.pin([self._topic]))
        await self._check_reach()
        if not exists:
            return False
        self.end = max(self.end, (await self._broker.bounds(self._topic)).end)
        consumer = make_consumer(
            self._endpoint,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            consumer_timeout_ms=_FETCH_WAIT_MS,
        )
        try:
            async with self._endpoint.attempt(f"read {self._partition.topic}"):
                await consumer.start()
        except BaseException:
            await stop_consumer(consumer)
            raise
        consumer.assign([self._partition])
        consumer.seek(self._partition, self.position)
        self._consumer = consumer
        self._endpoint.unclosed.add(self.close)
        return True

    async def _check_reach(self) -> None:
        bounds = await self._broker.bounds(self._topic, committed=False)
        if self.position < bounds.start or self.end > bounds.end:
            await self._identities.check(at_once=True)
        if self.position < bounds.start:
            raise missing(self._partition.topic, self.position, bounds)
        if self.end > bounds.end:
            raise missing(self._partition.topic, self.end - 1, bounds)

    async def _catch_up(self) -> list[Entry]:
        loop = asyncio.get_running_loop()
        before, deadline = self.position, loop.time() + _PATIENCE_SECONDS
        entries = await self._poll(0)
        while self.position == before and loop.time() < deadline:
            entries = await self._poll(_SLICE_SECONDS)
        if self.position == before:
            await self._check_reach()
        return entries

    async def _poll(self, seconds: float) -> list[Entry]:
        consumer, partition = self._consumer, self._partition
        async with self._endpoint.attempt(f"read {partition.topic}", None):
            try:
                fetched = await consumer.getmany(timeout_ms=seconds * 1000, max_records=self._page)
            except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError):
                await self._identities.check(at_once=True)
                raise missing(
                    partition.topic, self.position, await self._broker.bounds(self._topic)
                ) from None
            position = await consumer.position(partition)
        if records := fetched.get(partition, ()):
            try:
                await self._vouch_for(records)
            except BaseException:
                # A read that is cancelled must lose nothing.
                consumer.seek(partition, self.position)
                raise
        self.position, self._page = position, min(_PAGE_RECORDS, self._page + len(records) // 4)
        self.end = max(self.end, position, consumer.last_stable_offset(partition) or 0)
        return [
            Entry(record.offset, decode_or_keep(record.value or b"", _declared_format(record.headers)))
            for record in records
            if not self._headers or (record.value or b"").startswith(self._headers)
        ]

    async def _vouch_for(self, records: list[Any]) -> None:
        """A fetch names its topic by name alone, and so would read on in a new topic of that name."""
        await self._identities.check()
        # Anyone may write events, and must not be able to stop their readers with a header.
        if self._topic != EVENTS:
            for stamp in {
                value for record in records for key, value in record.headers if key == STAMP_HEADER
            }:
                await self._identities.check_stamp(stamp or b"")
                self.has_seen_stamp = True

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._endpoint.unclosed.discard(self.close)
        if consumer is not None:
            await stop_consumer(consumer)
