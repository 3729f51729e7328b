"""Polls each kubelet's stats summary, and publishes the samples that can matter."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import structlog

from berth.config.eviction import SIGNALS
from berth.config.settings import Eviction
from berth.hosting.clock import now_ms
from berth.hosting.context import Context
from berth.kube.calls import NODES, Call, Json, Reply
from berth.kube.client import Client
from berth.kube.decode.usage import decode_usage
from berth.model.errors import InputError
from berth.policy.thresholds import pressed_signals
from berth.source.mirror import Mirror, address_of
from berth.source.publisher import Publisher

CONCURRENCY = 32
_TIMEOUT_SECONDS = 5
_KUBELET_PORT = 10250

log = structlog.get_logger()


class _Status(msgspec.Struct, rename="camel"):
    addresses: list[dict[str, str]] = []
    daemon_endpoints: dict[str, dict[str, int]] = {}


class _Node(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


class _Summary(msgspec.Struct):
    """Without the pods, which are most of a summary and matter only under pressure."""

    node: Json


@dataclass(slots=True)
class _Kubelet:
    host: str = ""
    port: int = _KUBELET_PORT
    direct: bool = False
    failing: bool = False
    # An earlier source may have logged pressure here. Assuming that it did makes the first sample go out.
    pressed: tuple[str, ...] = SIGNALS


class Kubelets(Mirror):
    """Publishes nodes, and keeps where their kubelets listen, which the model has no use for."""

    def __init__(self, publisher: Publisher) -> None:
        super().__init__(NODES.kind, publisher)
        self.by_node: dict[str, _Kubelet] = {}
        self._unconfirmed: set[str] = set()

    def list_started(self) -> None:
        super().list_started()
        self._unconfirmed = set(self.by_node)

    def seen(self, raw: bytes) -> None:
        super().seen(raw)
        name, status = address_of(raw).name, msgspec.json.decode(raw, type=_Node).status
        hosts = {address.get("type"): address.get("address") for address in status.addresses}
        kubelet = self.by_node.setdefault(name, _Kubelet())
        kubelet.host = hosts.get("InternalIP") or hosts.get("Hostname") or hosts.get("ExternalIP") or ""
        kubelet.port = status.daemon_endpoints.get("kubeletEndpoint", {}).get("Port") or _KUBELET_PORT
        self._unconfirmed.discard(name)

    def deleted(self, raw: bytes) -> None:
        super().deleted(raw)
        self.by_node.pop(address_of(raw).name, None)

    def list_ended(self) -> None:
        super().list_ended()
        while self._unconfirmed:
            self.by_node.pop(self._unconfirmed.pop(), None)


class Poller:
    def __init__(
        self, context: Context, eviction: Eviction, client: Client, kubelets: Kubelets, publisher: Publisher
    ) -> None:
        self._eviction = eviction
        self._client = client
        self._kubelets = kubelets
        self._publisher = publisher
        self._polls = context.metrics.counter("source_usage_polls_total", "Kubelets polled.", ("result",))

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            due = loop.time() + self._eviction.poll_seconds
            # Kubelets that did not answer last time go last, where their timeouts delay no other.
            nodes = iter(sorted(self._kubelets.by_node.items(), key=lambda item: item[1].failing))
            await asyncio.gather(*(self._work(nodes) for _ in range(CONCURRENCY)))
            await asyncio.sleep(max(0, due - loop.time()))

    async def _work(self, nodes: Iterator[tuple[str, _Kubelet]]) -> None:
        for node, kubelet in nodes:
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    summary = await self._fetch(node, kubelet)
                result = "published" if self._consider(node, kubelet, summary) else "healthy"
            except (InputError, TimeoutError, ValueError, msgspec.DecodeError, RecursionError) as error:
                result = "failed"
                if not kubelet.failing:
                    log.warning("no usage sample", node=node, cause=str(error) or "timed out")
            kubelet.failing = result == "failed"
            self._polls.labels(result).inc()
            await self._publisher.batcher.drain()

    async def _fetch(self, node: str, kubelet: _Kubelet) -> bytes:
        via = self._eviction.poll_via
        if via == "direct" or kubelet.direct:
            reply = await self._ask_directly(kubelet)
            kubelet.direct = reply.ok
        else:
            reply = await self._client.send(Call("get", NODES, name=node, subresource="proxy/stats/summary"))
            # The proxy refuses loopback addresses with 400, and whoever lacks nodes/proxy with 403.
            if via == "auto" and reply.status in (400, 403):
                reply = await self._ask_directly(kubelet)
                kubelet.direct = reply.ok
        if not reply.ok:
            raise InputError(reply.message)
        return reply.body

    async def _ask_directly(self, kubelet: _Kubelet) -> Reply:
        if not kubelet.host:
            raise InputError("the node has no address")
        return await self._client.get_from_kubelet(kubelet.host, kubelet.port, "/stats/summary")

    def _consider(self, node: str, kubelet: _Kubelet, summary: bytes) -> bool:
        usage = decode_usage({"node": msgspec.json.decode(summary, type=_Summary).node}, node=node)
        pressed = pressed_signals(self._eviction, usage, kubelet.pressed)
        if not pressed and not kubelet.pressed:
            return False
        if pressed:
            usage = decode_usage(summary, node=node)
        # A kubelet's clock that runs ahead must not make old figures look newer than a victim's end.
        taken_ms = min(usage.taken_ms or now_ms(), now_ms())
        self._publisher.sampled(msgspec.structs.replace(usage, taken_ms=taken_ms))
        kubelet.pressed = pressed
        return True
