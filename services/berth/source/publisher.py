"""The source's voice in the log: its claim, its epoch, and its reports of lists and objects."""

import asyncio
import secrets
from collections.abc import Sequence

import msgspec
import structlog

from berth.bus.batching import Batcher
from berth.bus.log import Log
from berth.bus.topics import EVENTS
from berth.hosting.clock import now_ms
from berth.hosting.context import Context
from berth.kube.calls import Reply
from berth.model.base import EMPTY
from berth.model.errors import InputError, UnavailableError
from berth.model.events import (
    SOURCE_PRODUCER,
    Event,
    ListEnded,
    ListStarted,
    ObjectGone,
    ProducerClaimed,
    UsageSampled,
    seen_event,
)
from berth.model.objects import KINDS, Item, key_of
from berth.model.pods import Pod, PodSpec
from berth.model.usage import Usage

# Well inside the limit of a record, so that a snapshot or a command can hold the object too.
MAX_OBJECT_BYTES = 512 * 1024
_READ_SECONDS = 5
_CLAIM_CHECK_SECONDS = 1

log = structlog.get_logger()
_pack = msgspec.msgpack.Encoder().encode


class Publisher:
    def __init__(self, context: Context, kinds: Sequence[str]) -> None:
        self._context = context
        self._log: Log = context.log
        self._kinds = tuple(kinds)
        # Random, and not the claim's offset, so that a log means the same after export and import.
        self._epoch = secrets.randbelow(2**63 - 1) + 1
        self._claim_offset = 0
        self.batcher = Batcher(self._write)
        # For each kind, a hash of what was last published of each UID. The objects are not kept.
        self._published: dict[str, dict[str, int]] = {kind: {} for kind in kinds}
        self._unlisted = set(kinds)
        self._troubles: dict[str, str] = {}
        self._status: str | None = None
        counter = context.metrics.counter
        self._events = counter("source_events_total", "Objects published as seen or gone.", ("kind",))
        self._lists = counter("source_lists_total", "Full lists published.", ("kind",))
        self._errors = counter("source_errors_total", "Failed lists and watches.", ("kind",))
        self._malformed = counter("source_malformed_total", "Objects that could not be read.", ("kind",))

    async def claim(self) -> None:
        claim = ProducerClaimed(
            at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, kinds=self._kinds
        )
        self._claim_offset = await self._log.append(EVENTS, [claim])

    async def until_replaced(self) -> None:
        """The latest claim wins, and deciders ignore every record of an earlier one's that follows it."""
        reader = self._log.reader(EVENTS, self._claim_offset + 1)
        try:
            while True:
                for _, record in await reader.read(_READ_SECONDS):
                    if isinstance(record, ProducerClaimed) and record.producer == SOURCE_PRODUCER:
                        raise UnavailableError("another source has taken over")
                # Deciders are safe meanwhile, so this need not cost a fetch for every write.
                if reader.position >= reader.end:
                    await asyncio.sleep(_CLAIM_CHECK_SECONDS)
        finally:
            await reader.close()

    def list_started(self, kind: str) -> None:
        # Deciders drop what a list leaves out, so nothing may be skipped as unchanged.
        self._published[kind].clear()
        self.batcher.put(ListStarted(at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, kind=kind))

    def list_ended(self, kind: str) -> None:
        self.batcher.put(ListEnded(at_ms=now_ms(), producer=SOURCE_PRODUCER, epoch=self._epoch, kind=kind))
        self._lists.labels(kind).inc()
        self._unlisted.discard(kind)
        self._report_health()

    def seen(self, item: Item) -> None:
        kind = KINDS[type(item)]
        packed = _pack(item)
        if len(packed) > MAX_OBJECT_BYTES:
            self.malformed(kind, InputError(f"{kind} {key_of(item)} is larger than {MAX_OBJECT_BYTES} bytes"))
            if not isinstance(item, Pod) or len(_pack(item := _shrunk(item))) > MAX_OBJECT_BYTES:
                return
        published = self._published[kind]
        if published.get(item.uid) != (digest := hash(packed)):
            published[item.uid] = digest
            # Most events confirm a bind or follow a running pod, and neither gives a decider work.
            settled = isinstance(item, Pod) and bool(item.node) and not item.finished
            self.batcher.put(seen_event(item, now_ms(), SOURCE_PRODUCER, self._epoch), urgent=not settled)
            self._events.labels(kind).inc()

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
        self._events.labels(kind).inc()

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
        # Running out of history is routine: the list that follows mends it.
        if reply.status != 410:
            self._troubles.setdefault(kind, f"cannot follow {kind}: {reply.message}")
            self._report_health()

    def _report_health(self) -> None:
        status = next(iter(self._troubles.values()), None if self._unlisted else "")
        if status and status != self._status:
            self._context.not_ready(status)
        elif status == "" != self._status:
            self._context.ready()
        self._status = status

    async def _write(self, events: Sequence[Event]) -> None:
        await self._log.append(EVENTS, events)


def _shrunk(pod: Pod) -> Pod:
    """Still charged if it is bound, and refused if it is not."""
    cause = f"a spec and metadata of over {MAX_OBJECT_BYTES} bytes"
    spec = PodSpec(
        requests=pod.spec.requests,
        scheduler_name=pod.spec.scheduler_name,
        priority=pod.spec.priority,
        unsupported=(cause,),
    )
    return msgspec.structs.replace(pod, spec=spec, labels=EMPTY, annotations=EMPTY)
