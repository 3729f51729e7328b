"""The usual shape of a Kubernetes controller: a copy of one resource, and a queue of objects to look at."""

import asyncio
from collections.abc import Callable

import msgspec
import structlog

from berth.kube.calls import Call, Json, Reply, Resource
from berth.kube.client import Client
from berth.kube.watch import Watch

Key = tuple[str, str]
_WORKERS = 8
_RETRY_SECONDS = 1

log = structlog.get_logger()


class _Refused(Exception):
    pass


class Controller:
    """Calls `reconcile` for each object that changed, never twice at once for the same one."""

    def __init__(self, client: Client, resource: Resource, namespace: str = "") -> None:
        self.listed = asyncio.Event()
        self.listeners: list[Callable[[Json, bool], None]] = []
        self._client = client
        self._watch = Watch(client, resource, self, lambda: asyncio.sleep(0), namespace)
        # Kept as JSON text, which is a fraction of the size of its parsed form.
        self._objects: dict[Key, bytes] = {}
        self._unlisted: set[Key] = set()
        self._queue: asyncio.Queue[Key] = asyncio.Queue()
        self._waiting: set[Key] = set()
        self._working: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    async def reconcile(self, manifest: Json) -> float | None:
        """Acts on the object, and returns the seconds after which to look again, if any."""
        raise NotImplementedError

    async def run(self) -> None:
        await asyncio.gather(self._watch.run(), *(self._work() for _ in range(_WORKERS)))

    def get(self, key: Key) -> Json | None:
        raw = self._objects.get(key)
        return None if raw is None else msgspec.json.decode(raw, type=Json)

    def touch(self, key: Key) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._working:
                self._queue.put_nowait(key)

    async def send(self, call: Call) -> Reply:
        """Gives up this pass unless the call works. The object is looked at again shortly."""
        reply = await self._client.send(call)
        if reply.ok:
            return reply
        if reply.status not in (404, 409):
            log.warning("request failed", path=call.path, cause=reply.message)
        raise _Refused

    def list_started(self) -> None:
        self._unlisted = set(self._objects)

    def seen(self, raw: bytes) -> None:
        key = self._announce(raw, present=True)
        self._objects[key] = raw
        self._unlisted.discard(key)
        self.touch(key)

    def deleted(self, raw: bytes) -> None:
        key = self._announce(raw, present=False)
        self._objects.pop(key, None)
        self._cancel_timer(key)

    def list_ended(self) -> None:
        while self._unlisted:
            self.deleted(self._objects[self._unlisted.pop()])
        self.listed.set()

    def connected(self) -> None:
        pass

    def failed(self, reply: Reply) -> None:
        log.warning("watch failed", cause=reply.message)

    def _announce(self, raw: bytes, present: bool) -> Key:
        manifest = msgspec.json.decode(raw, type=Json)
        for listener in self.listeners:
            listener(manifest, present)
        return key_of(manifest)

    def _cancel_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._waiting.discard(key)
            self._working.add(key)
            self._cancel_timer(key)
            try:
                manifest = self.get(key)
                delay = await self.reconcile(manifest) if manifest else None
            except _Refused:
                delay = _RETRY_SECONDS
            self._working.discard(key)
            if key in self._waiting:
                self._queue.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.touch, key)


def key_of(manifest: Json) -> Key:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]
