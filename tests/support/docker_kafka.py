"""The broker from Apache's image, for machines on which a Docker engine answers."""

import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from berth.localstack.kafka import KAFKA_VERSION, SINGLE_NODE_PROPERTIES, commits
from berth.localstack.ports import LOOPBACK, free_port
from berth.localstack.process import START_SECONDS
from tests.support.waiting import wait_until


def docker_answers():
    if not os.environ.get("DOCKER_HOST") and not Path("/var/run/docker.sock").exists():
        return False
    from testcontainers.core.docker_client import DockerClient

    try:
        return DockerClient(timeout=2).client.ping()
    except Exception:
        return False


@contextmanager
def docker_kafka():
    from testcontainers.core.container import DockerContainer

    # The same port inside and out, so that the advertised address serves the broker and its clients alike.
    port = free_port()
    properties = SINGLE_NODE_PROPERTIES | {
        "controller.quorum.voters": f"1@{LOOPBACK}:9093",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://{LOOPBACK}:9093",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{port}",
        "log.dirs": "/tmp/kafka-data",
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}").with_bind_ports(port, (LOOPBACK, port))
    for key, value in properties.items():
        container.with_env("KAFKA_" + key.upper().replace(".", "_"), value)
    with container:
        address = f"{LOOPBACK}:{port}"
        wait_until(lambda: commits(address), "the broker's container", START_SECONDS)
        yield SimpleNamespace(address=address)
