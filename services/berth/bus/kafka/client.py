"""aiokafka's clients, made to get past a broker that falls silent with its connections open.

aiokafka connects to one broker at a time, asks one at a time who leads, and waits out a whole timeout on
each. This client puts such questions to a second broker when the first is slow, keeps asking which brokers
are alive, and hangs up on one as soon as the cluster drops it. aiokafka offers no hook for any of this, so
its version is pinned.
"""

import asyncio
import random
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import CloseReason
from aiokafka.protocol.metadata import MetadataRequest

from berth.bus.kafka.endpoint import Endpoint, close_quietly
from berth.bus.kafka.login import CLOSED, Connection

REQUEST_MS = 20_000
_DEFAULTS = {"request_timeout_ms": REQUEST_MS, "metadata_max_age_ms": 2000}
_CONNECT_SECONDS = 8
_CHANGE_SECONDS = 4
_HEDGE_SECONDS = 0.5
# A broker answers each connection in order, so metadata must not queue behind a fetch, a write or a change.
_CHANGES, _METADATA = max(ConnectionGroup) + 1, max(ConnectionGroup) + 2
# A lone address is often a load balancer, which may pass another connection to another broker.
_TRIES_OF_A_LONE_ADDRESS = 3


class _Route(NamedTuple):
    host: str
    port: int
    group: int


class Client(AIOKafkaClient):  # type: ignore[misc]
    def _attach(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._routes: dict[_Route, asyncio.Task[Connection]] = {}
        self._listed: frozenset[tuple[str, int]] = frozenset()
        self._answered: tuple[str, int] | None = None
        self._is_closed = False

    async def bootstrap(self) -> None:
        self._learn(await self.ask_any(MetadataRequest([])))
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def close(self) -> None:
        self._is_closed = True
        for route in list(self._routes):
            self._hang_up(route)
        await super().close()

    def get_random_node(self) -> Any:
        """The one that answered last, as any other may be silent."""
        nodes = {(broker.host, broker.port): broker.nodeId for broker in self.cluster.brokers()}
        return nodes[self._answered] if self._answered in nodes else super().get_random_node()

    async def ready(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT) -> bool:
        try:
            await self._connection(self._route_to(node_id, group))
        except errors.KafkaConnectionError:
            self.force_metadata_update()
            return False
        return True

    async def send(self, node_id: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        try:
            return await self._send(self._route_to(node_id, group), request)
        except errors.KafkaConnectionError as error:
            self.force_metadata_update()
            # The one failure that every part of aiokafka retries.
            raise errors.NodeNotReadyError(*error.args) from None

    async def ask_any(self, request: Any) -> Any:
        """The first answer to a question that any broker can answer."""
        return await self._first_answer(self._candidates(), request)

    async def ask_controller(self, request: Any) -> Any:
        """For a request that may be made twice. Under KRaft every broker passes it on to the controller.

        One that last spoke to a silent controller waits out a timeout, so all are made to begin that at once.
        """
        brokers = sorted(self.cluster.brokers(), key=lambda broker: broker != self.cluster.controller)
        routes = [_Route(broker.host, broker.port, _CHANGES) for broker in brokers]
        try:
            async with asyncio.timeout(_CHANGE_SECONDS):
                return await self._first_answer(list(routes), request)
        except TimeoutError:
            # What was queued behind that timeout may never be answered, though a new request is at once.
            for route in routes:
                if route in self._routes and self._routes[route].done():
                    self._hang_up(route)
            raise errors.KafkaConnectionError("its controller does not answer") from None

    async def _first_answer(self, waiting: list[_Route], request: Any) -> Any:
        asked: dict[asyncio.Task[Any], _Route] = {}
        try:
            while True:
                if waiting:
                    route = waiting.pop(0)
                    asked[asyncio.create_task(self._send(route, request))] = route
                done, _ = await asyncio.wait(
                    asked, timeout=_HEDGE_SECONDS if waiting else None, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    if task.exception() is None:
                        self._note_answer(asked[task], [*asked.values()])
                        return task.result()
                    del asked[task]
                    if not (asked or waiting):
                        task.result()
        finally:
            for task in asked:
                if not task.cancel() and not task.cancelled():
                    task.exception()

    def _candidates(self) -> list[_Route]:
        listed = [_Route(*address, _METADATA) for address in self._endpoint.brokers]
        listed.sort(key=lambda route: (route not in self._routes, random.random()))
        # Two take turns, since a broker that is cut off from the others answers with old news.
        listed[:2] = random.sample(listed[:2], len(listed[:2]))
        servers = self._endpoint.servers
        tries = range(_TRIES_OF_A_LONE_ADDRESS if len(servers) == 1 else 1)
        given = [_Route(*address, _METADATA + number) for number in tries for address in servers]
        return list(dict.fromkeys([*listed, *given]))

    def _note_answer(self, winner: _Route, asked: list[_Route]) -> None:
        self._answered = winner.host, winner.port
        for overtaken in asked[: asked.index(winner)]:
            self._hang_up(overtaken)

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        try:
            # Some brokers would otherwise create a topic that is absent, with the wrong retention.
            self._learn(await self.ask_any(MetadataRequest(list(topics), allow_auto_topic_creation=False)))
        except errors.KafkaError:
            await asyncio.sleep(self._retry_backoff)
            return False
        return True

    def _learn(self, metadata: Any) -> None:
        listed = frozenset((host, port) for _, host, port, *_ in metadata.brokers)
        if not listed:
            raise errors.KafkaConnectionError("it lists no broker that is alive")
        self.cluster.update_metadata(metadata)
        dropped, self._listed = self._listed - listed, listed
        self._endpoint.brokers = listed
        if dropped:
            for route in list(self._routes):
                # A sound broker may be holding a request while it waits for the one that was dropped.
                if (route.host, route.port) in dropped or route.group == ConnectionGroup.DEFAULT:
                    self._hang_up(route)

    def _route_to(self, node_id: int, group: int) -> _Route:
        broker = self.cluster.broker_metadata(node_id)
        if broker is None:
            raise errors.KafkaConnectionError(f"broker {node_id} is down")
        return _Route(broker.host, broker.port, group)

    async def _send(self, route: _Route, request: Any) -> Any:
        connection = await self._connection(route)
        try:
            return await connection.send(request)
        except TimeoutError:
            connection.close(CloseReason.CONNECTION_TIMEOUT)
            raise errors.KafkaConnectionError("no answer in time") from None
        except errors.KafkaConnectionError as error:
            # With no cause, it was this client that hung up.
            raise errors.KafkaConnectionError(CLOSED if error.__cause__ else "no answer in time") from None

    async def _connection(self, route: _Route) -> Connection:
        if self._is_closed:
            raise errors.KafkaConnectionError("the client is closed")
        opening = self._routes.get(route)
        if opening is None or (opening.done() and not opening.result().connected()):
            opening = self._routes[route] = asyncio.create_task(self._open(route))
            opening.add_done_callback(lambda done: done.cancelled() or done.exception())
        if not opening.done():
            # Others may be waiting for it too, so a caller that gives up does not cancel it.
            await asyncio.wait([opening])
        if opening.cancelled():
            raise errors.KafkaConnectionError("no answer in time")
        return opening.result()

    async def _open(self, route: _Route) -> Connection:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await self._endpoint.login.connect(
                    route.host, route.port, self._request_timeout_ms, self._on_connection_closed
                )
        except Exception as error:
            self._routes.pop(route, None)
            if isinstance(error, TimeoutError):
                raise errors.KafkaConnectionError("no answer in time") from None
            raise

    def _hang_up(self, route: _Route) -> None:
        opening = self._routes.pop(route, None)
        if opening is not None and not opening.cancel():
            opening.result().close(CloseReason.SHUTDOWN)


def _adopt(client: Any, endpoint: Endpoint) -> Client:
    """A producer or consumer builds its own client, and hands it to its parts, before it connects."""
    client.__class__ = Client
    adopted: Client = client
    adopted._attach(endpoint)
    return adopted


def make_client(endpoint: Endpoint) -> Client:
    return _adopt(AIOKafkaClient(**_DEFAULTS), endpoint)


def make_producer(endpoint: Endpoint, **options: Any) -> Any:
    producer = AIOKafkaProducer(**_DEFAULTS | options)
    _adopt(producer.client, endpoint)
    return producer


def make_consumer(endpoint: Endpoint, *topics: str, **options: Any) -> Any:
    consumer = AIOKafkaConsumer(*topics, **_DEFAULTS | options)
    _adopt(consumer._client, endpoint)
    return consumer


async def stop_consumer(consumer: Any) -> None:
    try:
        await close_quietly(consumer.stop())
    finally:
        await close_quietly(consumer._client.close())
