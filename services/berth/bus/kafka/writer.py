"""Writes records: plainly and idempotently, or in transactions that fence."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.producer import sender

from berth.bus.codec import encode, format_of
from berth.bus.kafka.client import make_producer
from berth.bus.kafka.endpoint import FORMAT_HEADER, Endpoint, close_quietly
from berth.bus.kafka.identity import STAMP_HEADER
from berth.bus.records import Barrier, Logged, Snapshot
from berth.bus.topics import commands_topic
from berth.model.errors import UnavailableError

_BATCH_BYTES = 512 * 1024
# A dead leader's open transaction holds readers back for this long, unless a successor ends it.
_TRANSACTION_TIMEOUT_MS = 30_000
# While commits come within this time of each other, each transaction is opened before it is needed.
_AHEAD_SECONDS = 2
# Kafka opens none until it has written the markers of the last, which takes about as long as its commit did.
_MARKERS_IN_COMMITS = 3
# How long aiokafka sleeps when it has asked too soon. Its own 20 ms are several times what markers take.
sender.BACKOFF_OVERRIDE = 0.004


class _Sent(NamedTuple):
    records: int
    receipt: "asyncio.Future[Any]"


class _Producer:
    def __init__(self, endpoint: Endpoint, **options: Any) -> None:
        self.client = make_producer(endpoint, enable_idempotence=True, max_batch_size=_BATCH_BYTES, **options)
        self._endpoint = endpoint
        endpoint.unclosed.add(self.abandon)

    def batches(self, records: Sequence[Logged], stamp: Callable[[], bytes] | None = None) -> list[Any]:
        batches = [self.client.create_batch()]
        for record in records:
            headers = [(FORMAT_HEADER, b"%d" % format_of(record))]
            # Every restore reads one of these, so rounds need carry nothing.
            if stamp and isinstance(record, Barrier | Snapshot):
                headers.append((STAMP_HEADER, stamp()))
            value = encode(record)
            while batches[-1].append(timestamp=None, key=None, value=value, headers=headers) is None:
                batches.append(self.client.create_batch())
        return batches

    async def send(self, topic: str, batches: list[Any]) -> list[_Sent]:
        sent = []
        for batch in batches:
            receipt = await self.client.send_batch(batch, self._endpoint.named(topic), partition=0)
            # Only the first failure is awaited, and the rest need not be reported again.
            receipt.add_done_callback(lambda done: done.cancelled() or done.exception())
            sent.append(_Sent(batch.record_count(), receipt))
        return sent

    async def abandon(self) -> None:
        """`stop` would wait for ever on records that cannot be delivered, so its sender is ended first."""
        await close_quietly(self.client._sender.close())
        await close_quietly(self.client.stop())
        await close_quietly(self.client.client.close())
        self._endpoint.unclosed.discard(self.abandon)


async def _delivered(sent: list[_Sent]) -> range:
    """From the first record's offset to the one after the last."""
    offsets = [(await batch.receipt).offset for batch in sent]
    return range(offsets[0], offsets[-1] + sent[-1].records)


class Appender:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._producer: _Producer | None = None
        self._turn = asyncio.Lock()

    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        producer = None
        try:
            async with self._endpoint.attempt(f"write to {self._endpoint.named(topic)}"):
                async with self._turn:
                    producer = self._producer or await self._start()
                    sent = await producer.send(topic, producer.batches(records))
                return (await _delivered(sent)).start
        except UnavailableError:
            # A rejected batch has used up its sequence numbers, so this producer can write no more.
            if producer is self._producer:
                await self.close()
            raise

    async def _start(self) -> _Producer:
        producer = _Producer(self._endpoint)
        try:
            await producer.client.start()
        except BaseException:
            await producer.abandon()
            raise
        self._producer = producer
        return producer

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await producer.abandon()


class KafkaCommitter:
    def __init__(self, endpoint: Endpoint, name: str, stamp: Callable[[], bytes]) -> None:
        self._endpoint = endpoint
        self._stamp = stamp
        self._name = endpoint.named(name)
        self._producer = _Producer(
            endpoint, transactional_id=self._name, transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS
        )
        self._turn = asyncio.Lock()
        self._commands = TopicPartition(endpoint.named(commands_topic(name)), 0)
        self._committed_at = float("-inf")
        self._opening: asyncio.Task[None] | None = None

    async def start(self) -> None:
        try:
            async with self._endpoint.attempt(f"take the transactional id {self._name}"):
                await self._producer.client.start()
        except BaseException:
            await self.close()
            raise

    async def commit(self, records: Mapping[str, Sequence[Logged]]) -> dict[str, int]:
        producer, loop = self._producer, asyncio.get_running_loop()
        batches = {topic: producer.batches(batch, self._stamp) for topic, batch in records.items()}
        async with self._turn, self._endpoint.attempt(f"commit a transaction as {self._name}"):
            if self._opening is not None and not self._opening.cancel():
                self._opening.result()
            # Any other transaction that is open is that of a failed commit, and must not be finished.
            opened_ahead, self._opening, began = self._opening is not None, None, loop.time()
            await self._begin(may_be_open=opened_ahead)
            sent = {topic: await producer.send(topic, batch) for topic, batch in batches.items()}
            # aiokafka would commit the rest of a transaction whose batch the broker has rejected.
            ends = {topic: (await _delivered(batch)).stop for topic, batch in sent.items()}
            await producer.client.commit_transaction()
            before, self._committed_at = self._committed_at, loop.time()
            if self._committed_at - before < _AHEAD_SECONDS:
                self._opening = asyncio.create_task(self._open_ahead(self._committed_at - began))
                self._opening.add_done_callback(lambda done: done.cancelled() or done.exception())
        return ends

    async def _begin(self, *, may_be_open: bool) -> None:
        client = self._producer.client
        # Only its sender knows why a transaction that was opened ahead has failed.
        if client._sender.sender_task.done():
            client._sender.sender_task.result()
        if not (may_be_open and client._txn_manager.is_in_transaction()):
            await client.begin_transaction()

    async def _open_ahead(self, commit_seconds: float) -> None:
        """Saves the next commit a round trip. A transaction with no record holds no reader back."""
        client = self._producer.client
        await asyncio.sleep(_MARKERS_IN_COMMITS * commit_seconds)
        async with self._turn, self._endpoint.attempt(f"open a transaction as {self._name}"):
            await self._begin(may_be_open=False)
            client._txn_manager.maybe_add_partition_to_txn(self._commands)
        await asyncio.sleep(_AHEAD_SECONDS)
        # Left open, it would time out, and Kafka would fence this producer.
        async with self._turn, self._endpoint.attempt(f"commit a transaction as {self._name}"):
            await self._begin(may_be_open=True)
            await client.commit_transaction()

    async def close(self) -> None:
        if self._opening is not None:
            self._opening.cancel()
            # Or Kafka would write its marker half a minute later, perhaps into a new topic of that name.
            await close_quietly(self._producer.client.abort_transaction())
        await self._producer.abandon()
