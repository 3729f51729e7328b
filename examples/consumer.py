"""The smallest sink: it prints each bind, and tells Berth that it was applied.

Usage: python examples/consumer.py HOST:PORT [PREFIX]
"""

import asyncio
import io
import json
import sys

import fastavro
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from producer import SCHEMAS, encode

FILES = json.loads((SCHEMAS / "index.json").read_text())["schemas"]
BY_FINGERPRINT = {key: fastavro.schema.load_schema(str(SCHEMAS / file)) for key, file in FILES.items()}


def decode(value: bytes) -> tuple[str, dict]:
    schema = BY_FINGERPRINT.get(value[2:10].hex())
    if schema is None:
        # It is from a newer Berth. No such record is a command for a sink that has announced no format.
        return "unknown", {}
    return schema["name"], fastavro.schemaless_reader(io.BytesIO(value[10:]), schema)


async def main(broker: str, prefix: str = "berth") -> None:
    consumer = AIOKafkaConsumer(
        f"{prefix}.commands.scheduler",
        bootstrap_servers=broker,
        group_id=f"{prefix}.example",
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    async with consumer, AIOKafkaProducer(bootstrap_servers=broker, enable_idempotence=True) as producer:
        async for message in consumer:
            name, bind = decode(message.value)
            if name == "berth.Bind":
                print(f"{bind['namespace']}/{bind['name']} -> {bind['node']}", flush=True)
                outcome = {"command_id": bind["id"], "command_type": "Bind", "target": bind["uid"]}
                await producer.send_and_wait(
                    f"{prefix}.events", encode("Outcome", outcome | {"applied": True})
                )
                await consumer.commit()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
