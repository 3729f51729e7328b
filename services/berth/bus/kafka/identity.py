"""Notices a topic that has been deleted, even if another of its name has since grown to the same length.

Records refer to other topics by offset, which means nothing in a new topic. So a process remembers the id of
each topic that it uses, and a decider stamps those ids, as a header, on each `Barrier` and `Snapshot`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

import msgspec
import structlog

from berth.bus.kafka.broker import UNKNOWN_TOPIC, Broker
from berth.bus.kafka.endpoint import Endpoint, raise_for
from berth.bus.log import DeletedTopicError
from berth.bus.topics import EVENTS, TOPICS, commands_topic
from berth.model.rounds import DECIDER_NAMES

STAMP_HEADER = "berth-topic-ids"
# The others hold what can be done without, or what says by itself that it is missing.
_ESSENTIAL = (EVENTS, *map(commands_topic, DECIDER_NAMES))
_FRESH_SECONDS = 1
# News of a topic takes a moment to reach every broker, so a loss is believed only if it lasts.
_LOOKS, _LOOK_SECONDS = 5, 0.4


class _Stamp(msgspec.Struct):
    cluster: str
    topics: dict[str, str]


class Identities:
    def __init__(self, endpoint: Endpoint, broker: Broker, remake: Callable[[str], Awaitable[None]]) -> None:
        self._endpoint = endpoint
        self._broker = broker
        self._remake = remake
        self._ids: dict[str, str] = {}
        self._checked = 0.0
        self._checking = asyncio.Lock()
        self._stamps: set[bytes] = set()
        # The deleted topics that the log can do without.
        self.lost: set[str] = set()

    async def pin(self, topics: Sequence[str]) -> list[str]:
        """Remembers the ids of those that exist, and returns them."""
        present = []
        for topic, found in (await self._broker.describe(topics)).items():
            if found.error_code != UNKNOWN_TOPIC:
                with self._endpoint.explaining(f"look up {self._endpoint.named(topic)}"):
                    raise_for(found.error_code)
                self._ids.setdefault(topic, found.id)
                present.append(topic)
        return present

    def forget(self) -> None:
        self._ids.clear()
        self._stamps.clear()

    async def check(self, *, at_once: bool = False) -> None:
        """Fails if a topic that this process has used, and that the log needs, has been deleted."""
        if not self._ids or (not at_once and time.monotonic() < self._checked + _FRESH_SECONDS):
            return
        async with self._checking:
            asked = time.monotonic()
            for topic in await self.deleted(dict(self._ids)):
                self._note_loss(topic)
                self._ids.pop(topic, None)
                await self._remake(topic)
            self._checked = asked

    def stamp(self, topics: Iterable[str]) -> bytes:
        ids = {topic: self._ids[topic] for topic in topics if self._ids.get(topic)}
        return msgspec.json.encode(_Stamp(self._broker.cluster_id, ids))

    async def check_stamp(self, header: bytes) -> None:
        if header in self._stamps:
            return
        try:
            stamp = msgspec.json.decode(header, type=_Stamp)
        except (msgspec.DecodeError, UnicodeError):
            return
        # A log that was mirrored from another Kafka has new ids throughout.
        if stamp.cluster == self._broker.cluster_id:
            known = {topic: id for topic, id in stamp.topics.items() if topic in TOPICS}
            for topic in await self.deleted({t: id for t, id in known.items() if t not in self.lost}):
                self._note_loss(topic)
        self._stamps.add(header)

    async def deleted(self, ids: Mapping[str, str | None]) -> list[str]:
        """Those that are absent or have another id, with what the log needs first. None stands for any id."""
        suspects = list(ids)
        for look in range(_LOOKS):
            if not suspects:
                break
            await asyncio.sleep(_LOOK_SECONDS if look else 0)
            suspects = [
                topic
                for topic, found in (await self._broker.describe(suspects)).items()
                if found.error_code == UNKNOWN_TOPIC or (found.id and ids[topic] and found.id != ids[topic])
            ]
        return sorted(suspects, key=lambda topic: (topic not in _ESSENTIAL, topic != EVENTS))

    def _note_loss(self, topic: str) -> None:
        name = self._endpoint.named(topic)
        if topic in _ESSENTIAL:
            raise DeletedTopicError(name)
        self.lost.add(topic)
        structlog.get_logger().warning("a topic has been deleted; going on without its records", topic=name)
