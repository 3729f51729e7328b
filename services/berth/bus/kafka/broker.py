"""Single requests to the broker: which topics exist, where they end, and saved offsets."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.conn import create_conn
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from berth.bus.kafka.endpoint import Endpoint, close_quietly, raise_for
from berth.bus.log import Bounds
from berth.bus.topics import TOPICS
from berth.model.errors import UnavailableError

T = TypeVar("T")

_CONNECT_SECONDS = 10
_RETRY_SECONDS = 0.1
_EARLIEST, _LATEST = -2, -1
_NO_GENERATION = _BROKERS_RETENTION = _NOT_A_REPLICA = -1


class Topic(NamedTuple):
    partitions: int
    leader: int


class Broker:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client = AIOKafkaClient(**endpoint.options)

    async def connect(self) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._client.bootstrap()
        except TimeoutError:
            cause = "no answer in time"
        except (errors.KafkaError, OSError, EOFError):
            cause = await self._diagnose()
        else:
            return
        raise UnavailableError(f"cannot reach Kafka at {self._endpoint.address}: {cause}")

    async def _diagnose(self) -> str:
        """Bootstrapping keeps its reason to itself, so one connection is tried again."""
        host, port, _ = self._client.hosts[0]
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                (await create_conn(host, port, **self._endpoint.security)).close()
        except ConnectionRefusedError:
            return "connection refused. Check --kafka, or start a broker with `berth stack up`"
        except (errors.KafkaConnectionError, ConnectionResetError, EOFError):
            pass
        except (errors.KafkaError, OSError) as error:
            return str(error) or type(error).__name__
        return "it closed the connection. Check that it is a broker, and whether it wants TLS or SASL"

    async def _ask(self, doing: str, request: Callable[[], Awaitable[T]]) -> T:
        async with self._endpoint.attempt(doing):
            while True:
                try:
                    return await request()
                except errors.KafkaError as error:
                    if not error.retriable:
                        raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def _metadata(self, topics: Sequence[str]) -> Any:
        request = MetadataRequest([*map(self._endpoint.named, topics)], allow_auto_topic_creation=False)
        return await self._client.send(self._client.get_random_node(), request)

    async def _find(self, topic: str) -> Topic | None:
        error_code, _, _, partitions = (await self._metadata([topic])).topics[0]
        if error_code == errors.UnknownTopicOrPartitionError.errno:
            return None
        raise_for(error_code)
        if self._client.cluster.broker_metadata(leader := partitions[0][2]) is None:
            await self._client.force_metadata_update()
            raise errors.LeaderNotAvailableError()
        return Topic(len(partitions), leader)

    async def find(self, topic: str) -> Topic | None:
        return await self._ask(f"look up {self._endpoint.named(topic)}", lambda: self._find(topic))

    async def absent(self, topics: Sequence[str]) -> list[str]:
        """Those that this user can see do not exist."""
        response = await self._ask("look up topics", lambda: self._metadata(topics))
        unknown = {
            name for code, name, *_ in response.topics if code == errors.UnknownTopicOrPartitionError.errno
        }
        return [topic for topic in topics if self._endpoint.named(topic) in unknown]

    @property
    def size(self) -> int:
        return len(self._client.cluster.brokers())

    async def bounds(self, topic: str, *, committed: bool = True) -> Bounds:
        """The committed end is the start of the first open transaction."""
        name = self._endpoint.named(topic)

        async def offset(leader: int, which: int) -> int:
            request = OffsetRequest(_NOT_A_REPLICA, int(committed), [(name, [(0, which)])])
            _, error_code, _, found, *_ = (await self._client.send(leader, request)).topics[0][1][0]
            raise_for(error_code)
            return int(found)

        async def both() -> Bounds:
            found = await self._find(topic)
            if found is None:
                return Bounds(0, 0)
            return Bounds(await offset(found.leader, _EARLIEST), await offset(found.leader, _LATEST))

        return await self._ask(f"find the end of {name}", both)

    async def _to_coordinator(self, group: str, request: Any) -> Any:
        node = await self._client.coordinator_lookup(CoordinationType.GROUP, group)
        return await self._client.send(node, request)

    def _offsets_group(self, service: str) -> str:
        # Apart from the group that elects the service, which takes offsets only from its members.
        return self._endpoint.named(f"{service}.offsets")

    async def load_offsets(self, service: str) -> dict[str, int]:
        group = self._offsets_group(service)

        async def fetch() -> dict[str, int]:
            response = await self._to_coordinator(group, OffsetFetchRequest(group, None))
            raise_for(response.error_code)
            saved = {name: partitions[0][1] for name, partitions in response.topics}
            offsets = {topic: saved.get(self._endpoint.named(topic), -1) for topic in TOPICS}
            return {topic: offset for topic, offset in offsets.items() if offset >= 0}

        return await self._ask(f"read the offsets of the group {group}", fetch)

    async def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None:
        group = self._offsets_group(service)
        topics = [(self._endpoint.named(topic), [(0, offset, "")]) for topic, offset in offsets.items()]

        async def commit() -> None:
            request = OffsetCommitRequest(group, _NO_GENERATION, "", _BROKERS_RETENTION, topics)
            for _, partitions in (await self._to_coordinator(group, request)).topics:
                # A topic that does not exist yet has no progress to keep.
                if partitions[0][1] != errors.UnknownTopicOrPartitionError.errno:
                    raise_for(partitions[0][1])

        await self._ask(f"save the offsets of the group {group}", commit)

    async def close(self) -> None:
        await close_quietly(self._client.close())
