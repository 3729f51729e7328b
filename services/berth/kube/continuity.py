"""Finds out whether the cluster still has the history that a watch has followed.

After a restore of etcd, a watch resumes without an error from a version that is yet to come, or that now
means something else. So the object that changed last is read again from etcd: if any change was undone,
that one was.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from berth.hosting.racing import pause
from berth.kube.calls import Call, Resource
from berth.kube.client import Client, StreamError

# How long a watch may deliver nothing while it owes a change.
_DEAF_SECONDS = 3
_LISTEN_SECONDS = 0.05
# A watch that resumes from a compacted version is told so within this time, and a list follows.
_RESUME_SECONDS = 0.2


class WentBackError(Exception):
    """Unless it is `proven`, the watch may only have missed a change, and a new list will tell."""

    def __init__(self, cause: str, *, proven: bool = True) -> None:
        super().__init__(cause)
        self.proven = proven


class Metadata(msgspec.Struct, rename="camel", gc=False):
    """Of an object or of a list."""

    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")

    @property
    def version(self) -> int:
        """0 from a server whose versions are not numbers, which then never seem to go back."""
        return int(self.resource_version) if self.resource_version.isdecimal() else 0


class Page(msgspec.Struct):
    metadata: Metadata
    items: list[msgspec.Raw] | None = None


class _Versioned(msgspec.Struct):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    code: int = 500


decode_page = msgspec.json.Decoder(Page).decode
decode_versioned = msgspec.json.Decoder(_Versioned).decode

Address = tuple[str, str]


class _Sighting(NamedTuple):
    metadata: Metadata
    deleted: bool = False

    @property
    def address(self) -> Address:
        return self.metadata.namespace, self.metadata.name


async def read_one(
    client: Client, resource: Resource, namespace: str, name: str, cached: bool = False
) -> Page:
    """A list of one name, or else of the first object. It needs no permission to get, and has a version."""
    query = (("fieldSelector", f"metadata.name={name}") if name else ("limit", "1"),)
    reply = await client.send(
        Call("list", resource, namespace, query=(*query, ("resourceVersion", "0")) if cached else query)
    )
    if not reply.ok:
        raise StreamError(reply)
    return decode_page(reply.body)


class Continuity:
    def __init__(
        self, client: Client, resource: Resource, namespace: str, drain: Callable[[], Awaitable[None]]
    ) -> None:
        self._client = client
        self._resource = resource
        self._namespace = namespace
        self._drain = drain
        self._askers: list[asyncio.Event] = []
        self._asked = asyncio.Event()
        self.forget()

    async def checked(self) -> None:
        """Returns when a check that began after the call has found nothing wrong."""
        self._askers.append(done := asyncio.Event())
        self._asked.set()
        await done.wait()

    @contextmanager
    def checking(self) -> Iterator[None]:
        """If the body raises, those who asked wait for the next check."""
        count = len(self._askers)
        yield
        for done in self._askers[:count]:
            done.set()
        del self._askers[:count]
        if not self._askers:
            self._asked.clear()

    def forget(self) -> None:
        # The newest version seen.
        self.position = 0
        self._latest: _Sighting | None = None
        # What the next check reads. It was the latest at the last check, so news cannot crowd it out.
        self._witnesses: dict[Address, _Sighting] = {}

    def listed(self, whole: Metadata, newest: Metadata | None) -> None:
        self.position, self._latest = whole.version, _Sighting(newest) if newest else None
        self._witnesses = {self._latest.address: self._latest} if self._latest else {}

    def saw(self, change: str, metadata: Metadata) -> None:
        self.position = max(self.position, metadata.version)
        if change != "BOOKMARK":
            self._latest = latest = _Sighting(metadata, change == "DELETED")
            if latest.address in self._witnesses:
                self._witnesses[latest.address] = latest

    def require_no_older(self, whole: Metadata, position: int | None = None) -> None:
        """`position` is ours from before the list was asked for."""
        if whole.version < (position := self.position if position is None else position):
            raise WentBackError(
                f"the version of {self._resource.plural} went back from {position} to {whole.version}"
            )

    async def cached_version(self) -> int:
        """How far the API server's cache has come, from which watches are served."""
        namespace, name = self._latest.address if self._latest else (self._namespace, "none")
        return (await read_one(self._client, self._resource, namespace, name, cached=True)).metadata.version

    async def cache_is_ahead(self) -> bool:
        cached = await self.cached_version()
        return cached > (await read_one(self._client, self._resource, self._namespace, "")).metadata.version

    async def check_before_resuming(self) -> None:
        if not self.position:
            return
        self._call_latest()
        for known in list(self._witnesses.values()):
            _, found = await self._read_again(known)
            if not known.deleted and (found is None or found.uid != known.metadata.uid):
                raise self._unexplained(known)
        if not self._witnesses:
            await self._check_still_empty()

    async def keep_checking(self, seconds: float) -> None:
        cache_checked = False
        await asyncio.sleep(_RESUME_SECONDS)
        while True:
            await pause(self._asked, seconds)
            try:
                if not cache_checked and await self.cache_is_ahead():
                    raise WentBackError(f"the API server's cache of {self._resource.plural} is ahead of etcd")
                cache_checked = True
                with self.checking():
                    if self._askers:
                        self._call_latest()
                    await self._check()
            except StreamError as error:
                # A busy server is no reason to give up a watch that works.
                if error.reply.status != 429:
                    raise
                await asyncio.sleep(max(error.reply.retry_after, _RESUME_SECONDS))

    async def _check(self) -> None:
        addresses, following = list(self._witnesses), self._call_latest()
        if following is None:
            await self._check_still_empty()
        for address in addresses:
            version, found = await self._read_again(known := self._witnesses[address])
            if found != (None if known.deleted else known.metadata):
                await self._expect_change(known, version)
            if address != following:
                del self._witnesses[address]

    def _call_latest(self) -> Address | None:
        if self._latest is None:
            return None
        self._witnesses[self._latest.address] = self._latest
        return self._latest.address

    async def _read_again(self, known: _Sighting) -> tuple[int, Metadata | None]:
        position, was = self.position, known.metadata
        page = await read_one(self._client, self._resource, *known.address)
        self.require_no_older(page.metadata, position)
        items = (decode_versioned(item).metadata for item in page.items or ())
        found = next((item for item in items if item.name == was.name), None)
        if found is not None and found.uid == was.uid and (known.deleted or found.version < was.version):
            raise WentBackError(f"a change to {self._resource.kind} {was.name} has been undone")
        return page.metadata.version, found

    async def _expect_change(self, known: _Sighting, version: int) -> None:
        """The object is not as the watch last showed it, so the watch must say why by that version."""
        position = None
        while self._witnesses[known.address] is known:
            if self.position >= version or self.position == position:
                raise self._unexplained(known)
            # A watch that its reader holds back is not deaf.
            await self._drain()
            position = self.position
            for _ in range(round(_DEAF_SECONDS / _LISTEN_SECONDS)):
                if self._witnesses[known.address] is known:
                    await asyncio.sleep(_LISTEN_SECONDS)

    async def _check_still_empty(self) -> None:
        position = self.position
        page = await read_one(self._client, self._resource, self._namespace, "")
        self.require_no_older(page.metadata, position)
        for found in (decode_versioned(item).metadata for item in page.items or ()):
            if 0 < found.version <= position and self._latest is None:
                raise WentBackError(f"{self._resource.kind} {found.name} is back")

    def _unexplained(self, known: _Sighting) -> WentBackError:
        cause = f"{self._resource.kind} {known.metadata.name} has changed, and no watch has said so"
        return WentBackError(cause, proven=False)
