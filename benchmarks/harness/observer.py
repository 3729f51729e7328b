"""The independent watch that times binds and every other write.

It asks for metadata only. That is cheap, and it is an encoding that neither scheduler's watch shares. A bind
shows as a pod that leaves the watch of unbound pods.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from benchmarks.harness.workloads import Workload
from berth.model.errors import UnavailableError

_PODS = "/api/v1/namespaces/default/pods"
_EVENTS = "/api/v1/namespaces/default/events"
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_POLL_SECONDS = 0.1
_CONNECTING_SECONDS = 0.2
STALL_SECONDS = 120
# Events may be dropped, so a count that falls short is given up on.
_MISSING_EVENTS_SECONDS = 5
_TRAILING_SECONDS = 0.5


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata
    message: str = ""


class _Change(msgspec.Struct):
    type: str
    object: _Object


_DECODER = msgspec.json.Decoder(_Change)


class Observer:
    def __init__(self) -> None:
        self.bound_at: dict[str, float] = {}
        # Unbound pods whose status has been written.
        self.marked: set[str] = set()
        self.status_writes = self.event_writes = 0
        self.last_write = time.monotonic()
        self.first_write = math.inf
        self.watches: list[asyncio.Task[None]] = []

    def pod_changed(self, change: _Change, now: float) -> None:
        name, self.last_write = change.object.metadata.name, now
        self.first_write = min(self.first_write, now)
        if change.type == "DELETED":
            self.bound_at[name] = now
            self.marked.discard(name)
        elif change.type == "MODIFIED":
            self.marked.add(name)
            self.status_writes += 1

    def event_changed(self, change: _Change, now: float) -> None:
        self.event_writes += 1
        self.first_write, self.last_write = min(self.first_write, now), now

    @property
    def silence(self) -> float:
        return time.monotonic() - self.last_write

    async def until(self, condition: Callable[[], object], what: str) -> None:
        while not condition():
            if ended := next((watch for watch in self.watches if watch.done()), None):
                raise UnavailableError(f"the watch ended while waiting for {what}: {ended.exception()}")
            if self.silence > STALL_SECONDS:
                raise UnavailableError(
                    f"nothing was written for {STALL_SECONDS} s while waiting for {what}: "
                    f"{len(self.bound_at)} pods are bound and {len(self.marked)} marked"
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def until_finished(self, workload: Workload) -> None:
        """Every pod is bound or marked, and there is an Event for each of them and for each victim."""
        binds, backlog = len(workload.pods) if workload.all_fit else 0, workload.backlog
        await self.until(lambda: len(self.bound_at) >= binds, "the binds")
        await self.until(lambda: len(self.bound_at) + len(self.marked) >= backlog, "the conditions")
        # A preemptor has two: it fails before it is bound.
        events = backlog + (workload.victims + binds if workload.victims else 0)
        await self.until(
            lambda: (
                self.silence > (_TRAILING_SECONDS if self.event_writes >= events else _MISSING_EVENTS_SECONDS)
            ),
            "the Events",
        )


async def _follow(
    session: aiohttp.ClientSession, path: str, query: dict[str, str], handle: Callable[[_Change, float], None]
) -> None:
    """The server drops a watch that falls behind in a burst, so it resumes where it was."""
    while True:
        rest = b""
        async with session.get(path, params=query, headers=_METADATA_ONLY, raise_for_status=True) as response:
            async for chunk in response.content.iter_any():
                now = time.monotonic()
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                for change in _DECODER.decode_lines(lines):
                    if change.type == "ERROR":
                        raise UnavailableError(change.object.message)
                    query["resourceVersion"] = change.object.metadata.resource_version
                    handle(change, now)


@asynccontextmanager
async def observing(session: aiohttp.ClientSession) -> AsyncIterator[Observer]:
    observer = Observer()
    watched = ((_PODS, "spec.nodeName=", observer.pod_changed), (_EVENTS, "", observer.event_changed))
    try:
        for path, fields, handle in watched:
            async with session.get(path, params={"limit": 1}, raise_for_status=True) as listed:
                version = (await listed.json())["metadata"]["resourceVersion"]
            query = {"watch": "true", "resourceVersion": version, "fieldSelector": fields}
            observer.watches.append(asyncio.create_task(_follow(session, path, query, handle)))
        await asyncio.sleep(_CONNECTING_SECONDS)
        yield observer
    finally:
        for watch in observer.watches:
            watch.cancel()
        await asyncio.gather(*observer.watches, return_exceptions=True)
