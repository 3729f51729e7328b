"""Producers and consumers that share nothing with Berth but schemas/."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer

from berth.localstack.kafka import KAFKA_VERSION
from berth.localstack.process import Process
from berth.localstack.tools import conda_tool, maven_classpath
from tests.support.places import REPOSITORY
from tests.support.waiting import wait_until


@pytest.fixture
def scheduler(services):
    process = services.start("scheduler")
    wait_until(lambda: '"ready"' in process.log_text(), "the scheduler")


@pytest.mark.usefixtures("scheduler")
def test_the_example_producer_and_consumer_get_a_pod_bound(services, kafka, topic_prefix, tmp_path):
    def example(name):
        return [sys.executable, REPOSITORY / "examples" / name, kafka.address, topic_prefix]

    def outcomes():
        return services.cli("log", "tail", "--type", "Outcome", "--pod", "order", "-o", "json").stdout

    async def write_unknown_record():
        async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
            await producer.send_and_wait(f"{topic_prefix}.commands.scheduler", b"\xc3\x01of a later release")

    asyncio.run(write_unknown_record())
    consumer = Process("consumer", example("consumer.py"), tmp_path).start()
    services.processes.append(consumer)
    subprocess.run(example("producer.py"), check=True, timeout=120)
    wait_until(lambda: "default/order -> lathe" in consumer.log_text(), "the bind")
    assert json.loads(wait_until(outcomes, "its outcome"))["applied"] is True


@pytest.mark.usefixtures("scheduler")
def test_the_java_client_and_apache_avro_get_a_pod_bound(kafka, topic_prefix):
    jars = maven_classpath("org.apache.avro:avro:1.12.0", f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}")
    # Running from source takes a whole JDK.
    java = conda_tool("javac").resolve().with_name("java")
    command = [java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", os.pathsep.join(map(str, jars))]
    command += [
        Path(__file__).with_name("Outsider.java"),
        REPOSITORY / "schemas",
        kafka.address,
        topic_prefix,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.stdout == "default/java-pod -> java-node\n", done.stderr
