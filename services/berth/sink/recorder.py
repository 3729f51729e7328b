"""Writes Kubernetes Events. Like kube-scheduler's, they go as time allows."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine

from berth.model.commands import (
    Notice,
    PodOrder,
)
from berth.sink.attempt import Attempt, require
from berth.sink.dispatcher import Dispatcher
from berth.sink.event_wording import Wording, event_call
from berth.sink.lanes import Flow, Lane
from berth.sink.replies import is_transient

MAX_QUEUED = 50_000
_MAX_TRIES = 3
_RETRY_SECONDS = 1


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
        self._dispatcher.ask(Flow(Lane.EVENTS), self._take_turn)

    def _take_turn(self, _: Lane) -> None:
        self._writing += 1
        self._spawn(self._write(*self._queue.popleft()))
        if self._queue:
            self._dispatcher.ask(Flow(Lane.EVENTS), self._take_turn)

    async def _write(self, command: PodOrder, words: Wording, at_ms: int, tries: int) -> None:
        reply = await self._dispatcher.send(Lane.EVENTS, event_call(command, words, at_ms))
        if is_transient(reply) and tries + 1 < _MAX_TRIES:
            await asyncio.sleep(max(reply.retry_after, _RETRY_SECONDS))
            self.record(command, words, at_ms, tries + 1)
        elif not reply.ok and reply.status != 409:
            self._dropped()
        self._writing -= 1
