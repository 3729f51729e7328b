"""What Berth relies on from aiokafka, shown on the pinned broker."""

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import ProducerFenced


@pytest.fixture
async def topic(kafka, topic_prefix):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    await admin.start()
    await admin.create_topics([NewTopic(topic_prefix, 1, 1)])
    await admin.close()
    return topic_prefix


async def committed_up_to(address, topic, last):
    values = []
    async with AIOKafkaConsumer(bootstrap_servers=address, isolation_level="read_committed") as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek(TopicPartition(topic, 0), 0)
        while last not in values:
            values.append((await consumer.getone()).value)
    return values


async def test_readers_see_committed_transactions_and_not_aborted_ones(kafka, topic):
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as producer:
        for value in (b"first", b"aborted", b"last"):
            await producer.begin_transaction()
            await producer.send_and_wait(topic, value)
            await (producer.abort_transaction() if value == b"aborted" else producer.commit_transaction())

    assert await committed_up_to(kafka.address, topic, b"last") == [b"first", b"last"]


async def test_a_new_producer_fences_the_old_and_aborts_its_open_transaction(kafka, topic):
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as old:
        await old.begin_transaction()
        await old.send_and_wait(topic, b"stale")
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as new:
            with pytest.raises(ProducerFenced):
                await old.commit_transaction()
            async with new.transaction():
                await new.send_and_wait(topic, b"fresh")

    assert await committed_up_to(kafka.address, topic, b"fresh") == [b"fresh"]
