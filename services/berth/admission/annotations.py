"""The annotations of every object of one kind, kept fresh from the API server."""

import asyncio
import contextlib
from collections.abc import Mapping

import msgspec
import structlog

from berth.kube.calls import Call, Reply, Resource
from berth.kube.client import Client
from berth.kube.decode.metadata import Manifest
from berth.kube.watch import Watch
from berth.model.base import EMPTY

# Two look-ups must end well within the API server's own wait for a webhook.
_LOOKUP_SECONDS = 2

_decode = msgspec.json.Decoder(Manifest).decode
log = structlog.get_logger()


class AnnotationCache:
    def __init__(self, client: Client, resource: Resource) -> None:
        self._client = client
        self._resource = resource
        self._by_name: dict[str, Mapping[str, str]] = {}
        # While a list is under way it fills this map, and the old one goes on answering.
        self._filling = self._by_name
        self._failing = False

    async def follow(self) -> None:
        await Watch(self._client, self._resource, self, lambda: asyncio.sleep(0)).run()

    async def of(self, name: str) -> Mapping[str, str]:
        """Empty if the API server cannot say in time. A pod may come before the watch shows its namespace."""
        if name in self._by_name or not name:
            return self._by_name.get(name, EMPTY)
        with contextlib.suppress(TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                reply = await self._client.send(Call("get", self._resource, name=name))
            if reply.ok:
                return _decode(reply.body).metadata.read_annotations()
        return EMPTY

    def list_started(self) -> None:
        self._filling = {}

    def seen(self, raw: bytes) -> None:
        metadata = _decode(raw).metadata
        self._filling[metadata.name] = metadata.read_annotations()

    def deleted(self, raw: bytes) -> None:
        self._filling.pop(_decode(raw).metadata.name, None)

    def list_ended(self) -> None:
        self._by_name = self._filling

    def connected(self) -> None:
        self._failing = False

    def failed(self, reply: Reply) -> None:
        if not self._failing:
            log.warning("annotations may be out of date", kind=self._resource.kind, cause=reply.message)
        self._failing = True
