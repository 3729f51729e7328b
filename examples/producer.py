"""Publishes one node and one pod for Berth to decide on. It uses schemas/ and none of Berth's code.

Usage: python examples/producer.py HOST:PORT [PREFIX]
"""

import asyncio
import io
import json
import sys
import uuid
from pathlib import Path

import fastavro
from aiokafka import AIOKafkaProducer
from fastavro.schema import fingerprint, to_parsing_canonical_form

SCHEMAS = Path(__file__).resolve().parent.parent / "schemas"


def encode(name: str, record: dict) -> bytes:
    """Avro single-object encoding. Fields that are left out take the schema's defaults."""
    schema = json.loads((SCHEMAS / f"{name}.avsc").read_text())
    value = io.BytesIO()
    value.write(b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")))
    fastavro.schemaless_writer(value, schema, record)
    return value.getvalue()


async def main(broker: str, prefix: str = "berth") -> None:
    node = {"name": "lathe", "uid": "lathe", "allocatable": {"cpu": 4000, "memory": 8 << 30, "pods": 110}}
    pod = {"name": "order", "uid": str(uuid.uuid4()), "spec": {"requests": {"cpu": 500}}}
    async with AIOKafkaProducer(bootstrap_servers=broker, enable_idempotence=True) as producer:
        await producer.send_and_wait(f"{prefix}.events", encode("NodeSeen", {"node": node}))
        await producer.send_and_wait(f"{prefix}.events", encode("PodSeen", {"pod": pod}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
