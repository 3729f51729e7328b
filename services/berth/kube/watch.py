"""Follows one resource for ever: a paged list, then watches, and a new list when history has run out."""

import asyncio
import contextlib
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

import msgspec

from berth.kube.calls import NO_REPLY, Call, Reply, Resource
from berth.kube.client import Client, StreamError

PAGE_SIZE = 500
_WATCH_SECONDS = (120, 240)
_WATCH_SLACK_SECONDS = 15
_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 5
_MAX_LINE_BYTES = 2**25
# 410 says that our version is too old, and 504 that it is too new, as after a restore of etcd.
_NEEDS_LIST = (410, 504)


class Follower(Protocol):
    """Is told what happens to a resource. Objects come as JSON; those of a list lack their `kind`."""

    def list_started(self) -> None: ...

    def seen(self, raw: bytes) -> None: ...

    def deleted(self, raw: bytes) -> None: ...

    def list_ended(self) -> None: ...

    def connected(self) -> None: ...

    def failed(self, reply: Reply) -> None: ...


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


class _Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    code: int = 500


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_change = msgspec.json.Decoder(_Change).decode
_decode_versioned = msgspec.json.Decoder(_Versioned).decode


class Watch:
    """`drain` is awaited after each page and chunk, so that a slow reader holds the stream back."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        follower: Follower,
        drain: Callable[[], Awaitable[None]],
        namespace: str = "",
    ) -> None:
        self._client = client
        self._resource = resource
        self._follower = follower
        self._drain = drain
        self._namespace = namespace
        self._version = ""
        self._backoff_seconds = _FIRST_BACKOFF_SECONDS

    async def run(self) -> None:
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except StreamError as error:
                if error.reply.status in _NEEDS_LIST:
                    self._version = ""
                await self._back_off(error.reply)
            except (msgspec.DecodeError, RecursionError) as error:
                # A change may have been lost with the unreadable line, and only a list can tell.
                self._version = ""
                await self._back_off(Reply(NO_REPLY, f"unreadable reply: {error}".encode()))

    async def _list(self) -> None:
        # Without a resourceVersion the read is consistent, and every page comes from the same snapshot.
        page = await self._page("")
        self._follower.list_started()
        while True:
            token = page.metadata.next_page
            # The server prepares the next page while this one is decoded.
            following = asyncio.create_task(self._page(token)) if token else None
            try:
                await asyncio.sleep(0)
                for raw in page.items or ():
                    self._follower.seen(bytes(raw))
                await self._drain()
                if following is None:
                    break
                page = await following
            finally:
                if following is not None:
                    following.cancel()
        self._follower.list_ended()
        self._version = page.metadata.resource_version
        await self._drain()

    async def _page(self, token: str) -> _Page:
        call = Call(
            "list", self._resource, self._namespace, query=(("limit", str(PAGE_SIZE)), ("continue", token))
        )
        while not (reply := await self._client.send(call)).ok:
            if token and reply.status < 500 and reply.status not in (NO_REPLY, 429):
                raise StreamError(reply)
            await self._back_off(reply)
        return _decode_page(reply.body)

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        started = loop.time()
        async with contextlib.aclosing(self._lines()) as batches:
            async for lines in batches:
                for line in lines:
                    self._take(line)
                await self._drain()
        # A server that ends every watch at once must not be asked again without a pause.
        await asyncio.sleep(max(0, started + 1 - loop.time()))

    async def _lines(self) -> AsyncGenerator[list[bytes], None]:
        seconds = random.randint(*_WATCH_SECONDS)
        query = (
            ("watch", "true"),
            ("resourceVersion", self._version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", str(seconds)),
        )
        call = Call("list", self._resource, self._namespace, query=query)
        rest = b""
        async with contextlib.aclosing(self._client.stream(call, seconds + _WATCH_SLACK_SECONDS)) as chunks:
            async for chunk in chunks:
                self._follower.connected()
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _MAX_LINE_BYTES:
                    raise msgspec.DecodeError("a line of the watch has no end")
                yield [line for line in lines if line]

    def _take(self, line: bytes) -> None:
        change = _decode_change(line)
        raw = bytes(change.object)
        versioned = _decode_versioned(raw)
        if change.type == "ERROR":
            raise StreamError(Reply(versioned.code, raw))
        if change.type == "DELETED":
            self._follower.deleted(raw)
        elif change.type != "BOOKMARK":
            self._follower.seen(raw)
        self._version = versioned.metadata.resource_version or self._version
        self._backoff_seconds = _FIRST_BACKOFF_SECONDS

    async def _back_off(self, reply: Reply) -> None:
        self._follower.failed(reply)
        await self._drain()
        await asyncio.sleep(max(reply.retry_after, self._backoff_seconds * random.uniform(0.5, 1)))
        self._backoff_seconds = min(2 * self._backoff_seconds, _MAX_BACKOFF_SECONDS)
