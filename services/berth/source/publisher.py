"""The source's voice in the log: its claim, its epoch, and its reports of lists and objects."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import cache

import msgspec
import structlog

from berth.bus.batching import Batcher
from berth.bus.log import Log
from berth.bus.topics import EVENTS
from berth.hosting.clock import now_ms
from berth.hosting.context import Context
from berth.kube.calls import Reply
from berth.model import markers
from berth.model.devices import ResourceClaim
from berth.model.errors import InputError, UnavailableError
from berth.model.events import (
    SOURCE_PRODUCER,
    Event,
    ListEnded,
    ListStarted,
    ObjectGone,
    Outcome,
    ProducerClaimed,
    UsageSampled,
    seen_event,
)
from berth.model.objects import KINDS, Item, NodeGroup, key_of
from berth.model.pods import Pod
from berth.model.usage import Usage
from berth.source.oversized import shrunk

# Well inside the limit of a record, so that a snapshot or a command can hold the object too.
MAX_OBJECT_BYTES = 512 * 1024
_GROUPS = KINDS[NodeGroup]
_READ_SECONDS = 5
_CLAIM_CHECK_SECONDS = 0.25
_TROUBLES_SHOWN = 3

log = structlog.get_logger()
_pack = msgspec.msgpack.Encoder().encode


class Publisher:
    def __init__(self, context: Context, kinds: Sequence[str], refused: Callable[[str], None]) -> None:
        """`refused` is told each kind that the API server denies having, or denies to this account."""
        self._refused = refused
        self._context = context
        self._log: Log = context.log
        self._kinds = tuple(kinds)
        # Random, and not the claim's offset, so that a log means the same after export and import.
        self._epoch = markers.vouching_epoch(secrets.randbits(39))
        self._claim_offset = 0
        self._questions: asyncio.Queue[int] = asyncio.Queue()
        self.batcher = Batcher(self._write)
        # For each kind, a hash of what was last published of each UID. The objects are not kept.
        self._published: dict[str, dict[str, int]] = {kind: {} for kind in kinds}
        self._unlisted = set(kinds)
        self._troubles: dict[str, str] = {}
        self._status: str | None = None
        counter = context.metrics.counter
        self._events = cache(
            counter("source_events_total", "Objects published as seen or gone.", ("kind",)).labels
        )
        self._lists = counter("source_lists_total", "Full lists published.", ("kind",))
        self._errors = counter("source_errors_total", "Failed lists and watches.", ("kind",))
        self._malformed = counter("source_malformed_total", "Objects that could not be read.", ("kind",))
        self._forbidden = context.metrics.gauge(
            "source_forbidden", "1 for a kind that may not be read.", ("kind",)
        )
        self._forbidden.clear()

    async def claim(self, restored: bool) -> None:
        claim = ProducerClaimed(
            at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, kinds=self._kinds
        )
        marker = markers.marker(markers.RESTORE, SOURCE_PRODUCER, claim.at_ms, self._epoch)
        self._claim_offset = await self._log.append(EVENTS, [claim, marker] if restored else [claim])

    async def until_replaced(self, answered: Callable[[Outcome], None]) -> None:
        """The latest claim wins, and deciders ignore every record of an earlier one's that follows it."""
        reader = self._log.reader(EVENTS, self._claim_offset + 1, (Outcome, ListEnded, ProducerClaimed))
        try:
            while True:
                for offset, record in await reader.read(_READ_SECONDS):
                    if isinstance(record, Outcome):
                        answered(record)
                    elif isinstance(record, ListEnded) and record.kind == markers.ASK:
                        self._questions.put_nowait(offset)
                    elif isinstance(record, ProducerClaimed) and record.producer == SOURCE_PRODUCER:
                        raise UnavailableError("another source has taken over")
                # Deciders are safe meanwhile and questions are rare, so this need not fetch every write.
                if reader.position >= reader.end:
                    await asyncio.sleep(_CLAIM_CHECK_SECONDS)
        finally:
            await reader.close()

    async def keep_vouching(self, checks: Sequence[Callable[[], Awaitable[None]]]) -> None:
        """Answers the sink's latest question, behind whatever the checks have had published."""
        while True:
            offset = await self._questions.get()
            if self._questions.empty():
                await asyncio.gather(*(check() for check in checks))
                self.batcher.put(markers.answer(offset))

    def list_started(self, kind: str) -> None:
        # Deciders drop what a list leaves out, so nothing may be skipped as unchanged.
        self._published[kind].clear()
        self.batcher.put(ListStarted(at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, kind=kind))

    def list_ended(self, kind: str) -> None:
        self.batcher.put(ListEnded(at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, kind=kind))
        self._lists.labels(kind).inc()
        self._unlisted.discard(kind)
        self._report_health()

    def go_without(self, kind: str, if_forbidden: str) -> None:
        """An empty list lets the deciders start, and drops what they knew of the kind."""
        if if_forbidden:
            self._forbidden.labels(kind).set(1)
            self._troubles[kind] = f"may not list and watch {kind}, so {if_forbidden}"
        self.list_started(kind)
        self.list_ended(kind)

    def seen(self, item: Item) -> None:
        kind = KINDS[type(item)]
        packed = _pack(item)
        if len(packed) > MAX_OBJECT_BYTES:
            self.malformed(kind, InputError(f"{kind} {key_of(item)} is larger than {MAX_OBJECT_BYTES} bytes"))
            cause = f"a spec and metadata of over {MAX_OBJECT_BYTES} bytes"
            if not isinstance(item, Pod) or (smaller := shrunk(item, cause)) is None:
                return
            item = smaller
        published = self._published[kind]
        if published.get(item.uid) != (digest := hash(packed)):
            published[item.uid] = digest
            # Most events confirm a bind or follow a running pod, and neither gives a decider work.
            settled = isinstance(item, Pod) and bool(item.node) and not item.finished
            settled |= isinstance(item, ResourceClaim) and bool(item.reserved_for)
            self.batcher.put(seen_event(item, now_ms(), SOURCE_PRODUCER, self._epoch), urgent=not settled)
            self._events(kind).inc()

    def gone(self, kind: str, uid: str, name: str, namespace: str = "") -> None:
        self._published[kind].pop(uid, None)
        self.batcher.put(
            ObjectGone(
                at_ms=now_ms(),
                producer=SOURCE_PRODUCER,
                epoch=self._epoch,
                kind=kind,
                uid=uid,
                name=name,
                namespace=namespace,
            )
        )
        self._events(kind).inc()

    def sampled(self, usage: Usage) -> None:
        self.batcher.put(
            UsageSampled(at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, usage=usage)
        )

    def malformed(self, kind: str, error: Exception) -> None:
        self._malformed.labels(kind).inc()
        log.warning("object cannot be read in full", kind=kind, cause=str(error))

    def connected(self, kind: str) -> None:
        if self._troubles.pop(kind, None) is not None:
            self._report_health()

    def failed(self, kind: str, reply: Reply) -> None:
        self._errors.labels(kind).inc()
        if reply.status in (403, 404):
            self._refused(kind)
            # Node groups are made of other kinds. With none known, none is scaled but those configured.
            if kind not in self._kinds and _GROUPS in self._unlisted:
                self.go_without(_GROUPS, "")
        # Running out of history is routine: the list that follows mends it.
        if reply.status != 410:
            self._troubles.setdefault(kind, f"cannot follow {kind}: {reply.message}")
            self._report_health()

    def _report_health(self) -> None:
        status = "; ".join(list(self._troubles.values())[:_TROUBLES_SHOWN]) or (
            None if self._unlisted else ""
        )
        if status and status != self._status:
            self._context.not_ready(status)
        elif status == "" != self._status:
            self._context.ready()
        self._status = status

    async def _write(self, events: Sequence[Event]) -> None:
        await self._log.append(EVENTS, events)
