"""Follows one resource for ever: a paged list, then watches, and a new list when history has run out.

A watch can also go wrong in silence, when etcd is restored. `Continuity` is asked about that every few
seconds, and before anything is resumed after a failure.
"""

import asyncio
import contextlib
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

import msgspec
import structlog

from berth.bus.pace import Pace
from berth.hosting.racing import first_of
from berth.kube.calls import NO_REPLY, Call, Reply, Resource
from berth.kube.client import Client, StreamError
from berth.kube.continuity import Continuity, Metadata, Page, WentBackError, decode_page, decode_versioned

PAGE_SIZE = 500
CHECK_SECONDS = 10
_POLL_SECONDS = 1
# Polling takes at most a fifth of the time.
_POLL_REST = 4
_WATCH_SECONDS = (120, 240)
_WATCH_SLACK_SECONDS = 15
_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 5
_MAX_LINE_BYTES = 2**25
# A flood of changes costs less in bunches.
_CHANGES_PER_SECOND, _LONGEST_PAUSE_SECONDS = 400, 0.05
_BUNCH = 100
# 410 says that our version is too old, and 504 that it is too new, as after a restore of etcd.
_NEEDS_LIST = (410, 504)

log = structlog.get_logger()


class Follower(Protocol):
    """Is told what happens to a resource. Objects come as JSON; those of a list lack their `kind`."""

    def list_started(self) -> None: ...

    def seen(self, raw: bytes) -> None: ...

    def deleted(self, raw: bytes) -> None: ...

    def list_ended(self) -> None: ...

    def connected(self) -> None: ...

    def failed(self, reply: Reply) -> None: ...


class _Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_change = msgspec.json.Decoder(_Change).decode


class Watch:
    """`drain` is awaited after each page and chunk, so that a slow reader holds the stream back."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        follower: Follower,
        drain: Callable[[], Awaitable[None]],
        namespace: str = "",
        check_seconds: float = CHECK_SECONDS,
    ) -> None:
        self._client = client
        self._resource = resource
        self._follower = follower
        self._drain = drain
        self._namespace = namespace
        self._check_seconds = check_seconds
        self._continuity = Continuity(client, resource, namespace, drain)
        self._version = ""
        self._backoff_seconds = _FIRST_BACKOFF_SECONDS

    async def run(self) -> None:
        """Lists again if the cluster goes back in time."""
        wary = False
        while True:
            try:
                await self.follow(wary)
            except WentBackError as error:
                log.warning("listing again", cause=str(error))
                wary = True

    async def checked(self) -> None:
        """Returns once the follower is known to have been told of any restore before the call."""
        await self._continuity.checked()

    async def follow(self, wary: bool) -> None:
        """Raises WentBackError. `wary` is for when the API server's cache may date from before a restore."""
        self._version = ""
        self._continuity.forget()
        while True:
            try:
                await self._continuity.check_before_resuming()
                if not self._version:
                    await (self._list_until_watchable() if wary else self._list())
                await first_of(self._keep_watching(), self._continuity.keep_checking(self._check_seconds))
            except StreamError as error:
                if error.reply.status in _NEEDS_LIST:
                    self._version = ""
                await self._back_off(error.reply)
            except (msgspec.DecodeError, RecursionError) as error:
                # A change may have been lost with the unreadable line, and only a list can tell.
                self._version = ""
                await self._back_off(Reply(NO_REPLY, f"unreadable reply: {error}".encode()))

    async def _list(self, listed: dict[str, Metadata] | None = None) -> None:
        # Without a resourceVersion the read is consistent, and every page comes from the same snapshot.
        first = await self._page("")
        self._follower.list_started()

        def take(raw: bytes, metadata: Metadata) -> None:
            self._follower.seen(raw)
            if listed is not None:
                listed[metadata.uid] = metadata

        await self._read(first, take)
        self._follower.list_ended()
        self._version = first.metadata.resource_version
        await self._drain()

    async def _list_until_watchable(self) -> None:
        """An API server that outlived a restore serves watches from a cache that is ahead of etcd.

        Such a watch repeats changes that were undone and misses new ones, so lists stand in for it.
        """
        loop, known = asyncio.get_running_loop(), dict[str, Metadata]()
        cached, started = await self._continuity.cached_version(), loop.time()
        await self._list(known)
        if cached > self._continuity.position:
            log.warning(
                "polling, as the API server's cache is ahead of etcd; restart the API servers",
                kind=self._resource.kind,
            )
        while cached > self._continuity.position:
            # A failure from here on must not lead to a watch.
            self._version = ""
            self._follower.connected()
            await asyncio.sleep(max(_POLL_SECONDS, _POLL_REST * (loop.time() - started)))
            cached, started = await self._continuity.cached_version(), loop.time()
            with self._continuity.checking():
                known = await self._poll(known)

    async def _poll(self, known: dict[str, Metadata]) -> dict[str, Metadata]:
        first, listed = await self._page(""), {}

        def take(raw: bytes, metadata: Metadata) -> None:
            listed[metadata.uid] = metadata
            if known.pop(metadata.uid, None) != metadata:
                self._follower.seen(raw)

        await self._read(first, take)
        for metadata in known.values():
            self._follower.deleted(msgspec.json.encode({"metadata": metadata}))
        self._version = first.metadata.resource_version
        return listed

    async def _read(self, page: Page, take: Callable[[bytes, Metadata], None]) -> None:
        self._continuity.require_no_older(page.metadata)
        whole, newest = page.metadata, None
        while True:
            token = page.metadata.next_page
            # The server prepares the next page while this one is decoded.
            following = asyncio.create_task(self._page(token)) if token else None
            try:
                await asyncio.sleep(0)
                for raw in map(bytes, page.items or ()):
                    take(raw, metadata := decode_versioned(raw).metadata)
                    if newest is None or metadata.version > newest.version:
                        newest = metadata
                await self._drain()
                if following is None:
                    break
                page = await following
            finally:
                if following is not None:
                    following.cancel()
        self._continuity.listed(whole, newest)

    async def _page(self, token: str) -> Page:
        call = Call(
            "list", self._resource, self._namespace, query=(("limit", str(PAGE_SIZE)), ("continue", token))
        )
        while not (reply := await self._client.send(call)).ok:
            # A first page is asked for again only after the check that follows every failure.
            if not token or (reply.status < 500 and reply.status not in (NO_REPLY, 429)):
                raise StreamError(reply)
            await self._back_off(reply)
        return decode_page(reply.body)

    async def _keep_watching(self) -> None:
        while True:
            await self._watch()

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        started, pace = loop.time(), Pace(_CHANGES_PER_SECOND, _LONGEST_PAUSE_SECONDS)
        async with contextlib.aclosing(self._lines()) as batches:
            async for lines in batches:
                for line in lines:
                    self._take(line)
                await self._drain()
                if 0 < len(lines) < _BUNCH and (seconds := pace.pause_after(len(lines), loop.time())):
                    await asyncio.sleep(seconds)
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
        versioned = decode_versioned(raw)
        if change.type == "ERROR":
            raise StreamError(Reply(versioned.code, raw))
        if change.type == "DELETED":
            self._follower.deleted(raw)
        elif change.type != "BOOKMARK":
            self._follower.seen(raw)
        self._continuity.saw(change.type, versioned.metadata)
        self._version = versioned.metadata.resource_version or self._version
        self._backoff_seconds = _FIRST_BACKOFF_SECONDS

    async def _back_off(self, reply: Reply) -> None:
        self._follower.failed(reply)
        await self._drain()
        await asyncio.sleep(max(reply.retry_after, self._backoff_seconds * random.uniform(0.5, 1)))
        self._backoff_seconds = min(2 * self._backoff_seconds, _MAX_BACKOFF_SECONDS)
