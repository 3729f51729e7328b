"""Kubernetes Events, worded as kube-scheduler words them. Like its own, they are written as time allows."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Coroutine

from berth.kube.calls import EVENTS, Call
from berth.model.commands import (
    PREEMPTION,
    SCALE_DOWN,
    Bind,
    Command,
    Evict,
    FailPod,
    Notice,
    PodOrder,
    Unschedulable,
)
from berth.model.events import REFUSED
from berth.model.times import format_time
from berth.sink.attempt import Attempt, Result, is_transient, require
from berth.sink.dispatcher import Dispatcher, Lane

MAX_QUEUED = 50_000
_MAX_TRIES = 3
_RETRY_SECONDS = 1
_MAX_NOTE_BYTES = 1024
_MAX_REASON = 128
_MAX_NAME_STEM = 236

# The type, reason, action and note of an Event.
Wording = tuple[str, str, str, str]


def wording(command: Command, result: Result) -> Wording | None:
    """What to record about a finished command, if anything."""
    match command, result.applied:
        case Bind(namespace=namespace, name=name, node=node), True:
            return "Normal", "Scheduled", "Binding", f"Successfully assigned {namespace}/{name} to {node}"
        case Bind(), False if result.reason == REFUSED:
            return "Warning", "FailedScheduling", "Scheduling", f"Binding rejected: {result.message}"
        case Unschedulable(message=message), True:
            return "Warning", "FailedScheduling", "Scheduling", message
        case Evict(reason=reason, preemptor_uid=preemptor, node=node), True if reason == PREEMPTION:
            return "Normal", "Preempted", "Preempting", f"Preempted by pod {preemptor} on node {node}"
        case Evict(reason=reason, message=message), True:
            return "Warning" if reason != SCALE_DOWN else "Normal", reason, "Evicting", message
        case FailPod(reason=reason, message=message), True:
            return "Warning", reason, "Scheduling", message
    return None


def event_call(command: PodOrder, words: Wording, at_ms: int) -> Call:
    kind, reason, action, note = words
    # The name follows from the command, so one that is applied again records nothing twice.
    digest = hashlib.blake2b(
        f"{command.id} {command.at_ms} {command.uid}".encode(), digest_size=8
    ).hexdigest()
    pod = {"apiVersion": "v1", "kind": "Pod", "namespace": command.namespace, "name": command.name}
    body = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{command.name[:_MAX_NAME_STEM].rstrip('.-')}.{digest}"},
        "eventTime": format_time(at_ms, "microseconds"),
        "reportingController": "berth",
        "reportingInstance": "berth-sink",
        "type": kind,
        "reason": reason[:_MAX_REASON],
        "action": action,
        "note": note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
        "regarding": pod | {"uid": command.uid},
    }
    return Call("create", EVENTS, command.namespace, body=body)


async def record_notice(command: Notice, attempt: Attempt) -> None:
    words = ("Warning", command.reason, "Scheduling", command.message)
    reply = await attempt.send(event_call(command, words, attempt.now_ms()))
    if reply.status != 409:
        require(reply)


class Recorder:
    """A bounded queue of Events. When it is full, the oldest is dropped."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        spawn: Callable[[Coroutine[None, None, None]], None],
        dropped: Callable[[], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._spawn = spawn
        self._dropped = dropped
        self._queue: deque[tuple[PodOrder, Wording, int, int]] = deque(maxlen=MAX_QUEUED)
        self._writing = 0

    def __len__(self) -> int:
        return len(self._queue) + self._writing

    def record(self, command: PodOrder, words: Wording, at_ms: int, tries: int = 0) -> None:
        if len(self._queue) == MAX_QUEUED:
            self._dropped()
        self._queue.append((command, words, at_ms, tries))
        self._dispatcher.ask(Lane.EVENTS, self._take_turn)

    def _take_turn(self) -> None:
        self._writing += 1
        self._spawn(self._write(*self._queue.popleft()))
        if self._queue:
            self._dispatcher.ask(Lane.EVENTS, self._take_turn)

    async def _write(self, command: PodOrder, words: Wording, at_ms: int, tries: int) -> None:
        reply = await self._dispatcher.send(event_call(command, words, at_ms))
        if is_transient(reply) and tries + 1 < _MAX_TRIES:
            await asyncio.sleep(max(reply.retry_after, _RETRY_SECONDS))
            self.record(command, words, at_ms, tries + 1)
        elif not reply.ok and reply.status != 409:
            self._dropped()
        self._writing -= 1
