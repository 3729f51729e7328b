"""What a pod's two trips through Kafka take with bare aiokafka in one process, and none of Berth."""

import asyncio
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from berth.localstack.kafka import Kafka

_RECORD = bytes(300)
_WARMING_WRITERS, _WARMING_TRIPS = 16, 200


async def _trips(address: str, count: int, interval: float, transactional: bool) -> list[float]:
    """Milliseconds from beginning a write to having read it."""
    topic = f"hop-{uuid.uuid4().hex[:10]}"
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([NewTopic(topic, 1, 1)])
    await admin.close()
    producer = AIOKafkaProducer(
        bootstrap_servers=address, enable_idempotence=True, transactional_id=topic if transactional else None
    )
    consumer = AIOKafkaConsumer(bootstrap_servers=address, isolation_level="read_committed")

    async def append() -> None:
        await producer.send_and_wait(topic, _RECORD, partition=0)

    async def commit() -> None:
        async with producer.transaction():
            await append()

    async def trip(write: Callable[[], Awaitable[None]]) -> float:
        began, writing = time.monotonic(), asyncio.ensure_future(write())
        await consumer.getone()
        took = time.monotonic() - began
        await writing
        await asyncio.sleep(max(0, began + interval - time.monotonic()))
        return 1000 * took

    async with producer, consumer:
        consumer.assign([partition := TopicPartition(topic, 0)])
        consumer.seek(partition, 0)
        return [await trip(commit if transactional else append) for _ in range(count)]


def warm_up(kafka: Kafka, share: float) -> None:
    """Java compiles a method only after many calls, as it long has in any broker that is in use."""

    async def load() -> None:
        trips = round(_WARMING_TRIPS * min(share, 1))
        await asyncio.gather(
            *(_trips(kafka.address, trips, 0, index > 0) for index in range(_WARMING_WRITERS))
        )

    uvloop.run(load())


async def bare_hops(address: str, count: int, per_second: float) -> tuple[float, float]:
    """The medians, in milliseconds, for a plain write and for a transaction."""
    plain, committed = [await _trips(address, count, 1 / per_second, each) for each in (False, True)]
    return statistics.median(plain), statistics.median(committed)
