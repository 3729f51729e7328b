"""The broker from Apache's image, which the tests use when BERTH_TEST_DOCKER is 1."""

from contextlib import contextmanager
from types import SimpleNamespace

from berth.localstack.kafka import KAFKA_VERSION, SINGLE_NODE_PROPERTIES, commits
from berth.localstack.ports import LOOPBACK, free_port
from berth.localstack.process import START_SECONDS
from tests.support.waiting import wait_until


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
