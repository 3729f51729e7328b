"""Apache Kafka in KRaft mode, run from its jars: one broker, or a cluster of several."""

import asyncio
import base64
import json
import logging
import os
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError

from berth.localstack.blocking import run_coroutine
from berth.localstack.certificates import issue_certificate, write_secret
from berth.localstack.ports import LOOPBACK, accepts_connections, free_port
from berth.localstack.process import Process
from berth.localstack.tools import java, maven_classpath

KAFKA_VERSION = "4.1.1"
SASL_MECHANISM = "SCRAM-SHA-512"
SINGLE_NODE_PROPERTIES = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.dedupe.buffer.size": "8388608",
    "auto.create.topics.enable": "false",
}
# Kafka's own defaults for these suit three brokers.
_CLUSTER_PROPERTIES = {
    key: value
    for key, value in SINGLE_NODE_PROPERTIES.items()
    if not key.endswith((".replication.factor", ".min.isr"))
}
_QUICK_START_FLAGS = ("-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
# Java's optimising compiler would take half a core from what is measured, for minutes on end.
_BENCHMARK_FLAGS = ("-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_PROBE = "stack-ready"
_SILENCE = logging.NullHandler()


@dataclass(frozen=True)
class Security:
    """Adds a TLS listener on which these users sign in with SCRAM and may do only what ACLs allow."""

    users: Mapping[str, str]


@dataclass(frozen=True)
class Quorum:
    """The controllers of one cluster. The first port is that of node 1."""

    ports: tuple[int, ...]
    cluster_id: str = field(
        default_factory=lambda: base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    )


def kafka_classpath() -> list[Path]:
    # Kafka's own artifact brings no logging binding.
    return maven_classpath(f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")


class Kafka:
    """Keeps its port and its data over `stop` and `start`."""

    def __init__(
        self,
        directory: Path,
        *,
        benchmark: bool = False,
        security: Security | None = None,
        properties: Mapping[str, str] | None = None,
        defaults: Mapping[str, str] = SINGLE_NODE_PROPERTIES,
        port: int | None = None,
        detached: bool = False,
        quorum: Quorum | None = None,
        node_id: int = 1,
    ) -> None:
        self.node_id = node_id
        self._quorum = quorum or Quorum((free_port(),))
        self._directory = directory.absolute()
        self._port = port or free_port()
        self._users = security.users if security else {}
        self.address = f"{LOOPBACK}:{self._port}"
        self.secure_address = f"{LOOPBACK}:{free_port()}"
        self.ca_file = self._directory / "kafka-tls" / "ca.crt"
        self._settings = self._directory / "kafka.properties"
        self._data = self._directory / "kafka-data"
        self._write_settings(secure=security is not None, settings={**defaults, **(properties or {})})
        command = self._java(_BENCHMARK_FLAGS if benchmark else _QUICK_START_FLAGS, "kafka.Kafka")
        self.process = Process("kafka", [*command, self._settings], self._directory, detached=detached)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> Self:
        """Returns once a transaction has committed, since Kafka makes its own topics on first use."""
        try:
            self.launch()
            self.process.wait_ready(lambda: accepts_connections(self._port) and commits(self.address))
        except BaseException:
            self.kill()
            raise
        return self

    def launch(self) -> None:
        """Starts it without waiting, as a broker of a cluster cannot work before most of the others do."""
        if not (self._data / "meta.properties").exists():
            self._format()
        self.process.start()

    def controller_id(self) -> int:
        """The active controller, as far as this node knows."""
        state = json.loads((self._data / "__cluster_metadata-0" / "quorum-state").read_text())
        return int(state["leaderId"])

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def _write_settings(self, secure: bool, settings: Mapping[str, str]) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        voters = {node: f"{LOOPBACK}:{port}" for node, port in enumerate(self._quorum.ports, 1)}
        listeners = f"PLAINTEXT://{self.address}" + (f",SECURE://{self.secure_address}" if secure else "")
        properties = {
            "log.dirs": str(self._data),
            "controller.quorum.voters": ",".join(f"{node}@{address}" for node, address in voters.items()),
            "listeners": f"{listeners},CONTROLLER://{voters[self.node_id]}",
            "advertised.listeners": listeners,
            **(self._secure_properties() if secure else {}),
            **settings,
        }
        self._settings.write_text("".join(f"{key}={_escape(value)}\n" for key, value in properties.items()))

    def _secure_properties(self) -> dict[str, str]:
        certificate = issue_certificate(self.ca_file.parent)
        keystore = self.ca_file.with_name("keystore.pem")
        write_secret(keystore, certificate.key_file.read_text() + certificate.cert_file.read_text())
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(keystore),
            "sasl.enabled.mechanisms": SASL_MECHANISM,
            "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # The plaintext listeners are the broker's own, and the door through which ACLs are made.
            "super.users": "User:ANONYMOUS",
        }

    def _format(self) -> None:
        command = self._java(_QUICK_START_FLAGS, "kafka.tools.StorageTool")
        command += ["format", f"--cluster-id={self._quorum.cluster_id}", f"--config={self._settings}"]
        for name, password in self._users.items():
            command += ["--add-scram", f'{SASL_MECHANISM}=[name="{name}",password="{password}"]']
        tool = Process("kafka-format", command, self._directory).start()
        tool.wait_ready(lambda: tool.exit_status == 0)

    @staticmethod
    def _java(flags: tuple[str, ...], main_class: str) -> list[str]:
        classpath = os.pathsep.join(map(str, kafka_classpath()))
        log_flags = (
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
        )
        return [str(java()), *flags, *log_flags, "-cp", classpath, main_class]


class KafkaCluster:
    """Three brokers that are also the controllers, and replicate Kafka's own topics as it does by default."""

    def __init__(self, directory: Path, *, properties: Mapping[str, str] | None = None) -> None:
        quorum = Quorum((free_port(), free_port(), free_port()))
        self.brokers = {
            node: Kafka(
                directory / f"broker-{node}",
                defaults=_CLUSTER_PROPERTIES,
                properties={**(properties or {}), "node.id": str(node)},
                quorum=quorum,
                node_id=node,
            )
            for node in (1, 2, 3)
        }
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.push(self)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Kafka.launch, self.brokers.values()))
            for broker in self.brokers.values():
                broker.start()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers.values():
            broker.kill()


def _escape(value: str) -> str:
    """Java reads a properties file as Latin-1, so a path with other letters needs escapes."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 <= unit < 127 and unit != 92 else f"\\u{unit:04x}" for unit in units)


def commits(address: str) -> bool:
    """Whether the broker completes a transaction that holds a record and a group's offset."""
    # Failed attempts are expected here, and with no handler at all Python would print each one.
    logging.getLogger("aiokafka").addHandler(_SILENCE)
    try:
        run_coroutine(asyncio.wait_for(_commit_probe(address), 30))
    except (KafkaError, OSError):
        return False
    return True


async def _commit_probe(address: str) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    producer = AIOKafkaProducer(bootstrap_servers=address, transactional_id=_PROBE)
    try:
        await admin.start()
        await admin.create_topics([NewTopic(_PROBE, 1, 1)])
        await producer.start()
        async with producer.transaction():
            await producer.send_and_wait(_PROBE, b"", partition=0)
            await producer.send_offsets_to_transaction({TopicPartition(_PROBE, 0): 0}, _PROBE)
    finally:
        await admin.close()
        await producer.stop()
