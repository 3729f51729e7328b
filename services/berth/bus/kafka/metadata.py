"""Version 10 of Kafka's Metadata request, the first that gives a topic's id. aiokafka stops at version 5."""

import base64
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v5
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)
_ID_BYTES = 16


class _Id:
    @staticmethod
    def encode(_: None) -> bytes:
        return bytes(_ID_BYTES)

    @staticmethod
    def decode(data: BytesIO) -> str:
        """As Kafka's own tools print it."""
        value = data.read(_ID_BYTES)
        return base64.urlsafe_b64encode(value).decode().rstrip("=") if any(value) else ""


def _rows(**fields: Any) -> Any:
    return CompactArray(*fields.items(), tagged_fields=())


def _message(**fields: Any) -> Any:
    return Schema(*fields.items(), tagged_fields=())


class _Response10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _message(
        throttle_time_ms=Int32,
        brokers=_rows(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=_rows(
            error_code=Int16,
            topic=_TEXT,
            topic_id=_Id,
            is_internal=Boolean,
            partitions=_rows(
                error_code=Int16,
                partition=Int32,
                leader=Int32,
                leader_epoch=Int32,
                replicas=_NODES,
                isr=_NODES,
                offline_replicas=_NODES,
            ),
            operations=Int32,
        ),
        operations=Int32,
    )


class _Request10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _Response10
    SCHEMA = _message(
        topics=_rows(topic_id=_Id, topic=_TEXT),
        create=Boolean,
        cluster_operations=Boolean,
        topic_operations=Boolean,
    )


class DescribeTopics(Request[MetadataRequest_v5 | _Request10]):  # type: ignore[misc]
    """It creates none. Brokers before Kafka 2.8 have no ids to give."""

    API_KEY = 3

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, version: Any) -> Any:
        if version is _Request10:
            return version([(None, name) for name in self._names], False, False, False)
        return version(self._names, False)


class Topic(NamedTuple):
    error_code: int
    id: str
    """A topic that is deleted and made again has a new one."""
    partitions: int
    leader: int
    replicas: int
    """Of the partition that has fewest, as is `in_sync`."""
    in_sync: int

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Topic":
        partitions = row["partitions"]
        return cls(
            row["error_code"],
            row.get("topic_id", ""),
            len(partitions),
            partitions[0]["leader"] if partitions else -1,
            min((len(partition["replicas"]) for partition in partitions), default=0),
            min((len(partition["isr"]) for partition in partitions), default=0),
        )
