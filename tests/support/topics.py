"""What an administrator does to topics behind Berth's back, and what `berth doctor` says of it."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from berth.bus.kafka.admin import KEEP_EVERYTHING
from berth.localstack.blocking import run_coroutine


@asynccontextmanager
async def admin_of(address):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


def create_topic(address, name, replicas=1, **settings):
    async def create():
        async with admin_of(address) as admin:
            await admin.create_topics([NewTopic(name, 1, replicas, topic_configs=KEEP_EVERYTHING | settings)])
            while name not in await admin.list_topics():
                await asyncio.sleep(0.05)

    run_coroutine(create())


def delete_topic(address, name):
    async def delete():
        async with admin_of(address) as admin:
            ((_, error_code),) = (await admin.delete_topics([name])).topic_error_codes
            assert error_code == 0

    run_coroutine(delete())


def diagnosis(services, check, *arguments):
    """The findings of one check, each as a line."""
    checks = json.loads(services.cli("doctor", "scheduler", "-o", "json", *arguments).stdout)["checks"]
    return [f"{each['status']} {each['detail']} {each['fix']}" for each in checks if each["check"] == check]
