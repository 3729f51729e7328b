"""Finds which broker of a cluster does what for Berth."""

from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from berth.localstack.blocking import run_coroutine
from berth.localstack.kafka import Kafka, KafkaCluster

ROLES = (
    "first address",
    "leader of events",
    "leader of commands",
    "group coordinator",
    "transaction coordinator",
    "active controller",
)


def holders(cluster: KafkaCluster, prefix: str) -> dict[str, Kafka]:
    """By role. All the brokers must be up."""
    nodes = (1, *run_coroutine(_ask(cluster.address, prefix)), cluster.brokers[1].controller_id())
    return {role: cluster.brokers[node] for role, node in zip(ROLES, nodes, strict=True)}


def in_sync(cluster: KafkaCluster) -> bool:
    """Whether every broker is listed and holds every record."""
    return run_coroutine(_in_sync(cluster.address, len(cluster.brokers)))


async def _ask(address: str, prefix: str) -> list[int]:
    client = AIOKafkaClient(bootstrap_servers=address)
    try:
        await client.bootstrap()
        metadata = await client.fetch_all_metadata()
        partitions = [TopicPartition(f"{prefix}.{topic}", 0) for topic in ("events", "commands.scheduler")]
        coordinators = [
            await client.coordinator_lookup(kind, f"{prefix}.scheduler")
            for kind in (CoordinationType.GROUP, CoordinationType.TRANSACTION)
        ]
        return [*map(metadata.leader_for_partition, partitions), *coordinators]
    finally:
        await client.close()


async def _in_sync(address: str, size: int) -> bool:
    client = AIOKafkaClient(bootstrap_servers=address)
    try:
        await client.bootstrap()
        # A broker that has just woken believes that it never left, so each one is asked.
        views = [await client.send(broker.nodeId, MetadataRequest()) for broker in client.cluster.brokers()]
    except KafkaError:
        return False
    finally:
        await client.close()
    partitions = [
        part for view in views for topic in view.to_object()["topics"] for part in topic["partitions"]
    ]
    listed = all(len(view.brokers) == size for view in views)
    return listed and all(len(part["isr"]) == len(part["replicas"]) for part in partitions)
