"""Records as `log tail` and `replay` print them, and the filters of `log tail`."""

import json
from dataclasses import dataclass, field
from typing import Any

import msgspec

from berth.bus.log import Entry
from berth.bus.records import Barrier, DeadLetter, Logged
from berth.bus.topics import EVENTS
from berth.bus.vetting import objection
from berth.model.commands import Command, CreatePlaceholder, Evict, PodOrder
from berth.model.events import (
    CommandDeferred,
    NodeSeen,
    ObjectGone,
    ObjectSeen,
    Outcome,
    PodSeen,
    UsageSampled,
)
from berth.model.objects import KINDS, key_of, object_key
from berth.model.rounds import Configured, Round
from berth.model.times import seconds
from berth.simulation.command_json import command_json

_FRAMING = (Round, Configured, Barrier)
_LEFT_OUT_OF_TEXT = ("at", "type", "id", "uid", "manifest", "ranking", "at_ms", "producer", "epoch", "text")


def as_deciders_see(topic: str, entry: Entry) -> Logged:
    cause = objection(entry.record) if topic == EVENTS else ""
    return DeadLetter(offset=entry.offset, cause=cause) if cause else entry.record


def time_of(record: Logged) -> int | None:
    return record.now_ms if isinstance(record, Round) else getattr(record, "at_ms", None)


def record_json(record: Logged, start_ms: int) -> dict[str, Any]:
    """Commands as `simulate` prints them. Other records have their schema's field names."""
    if isinstance(record, Command):
        return command_json(record, start_ms)
    time_ms = time_of(record)
    # A producer that does not know the time gives 0.
    known = time_ms is not None and (time_ms or not start_ms)
    line = {"at": seconds((time_ms or 0) - start_ms) if known else None, "type": type(record).__name__}
    fields: dict[str, Any] = msgspec.to_builtins(record, enc_hook=dict)
    if isinstance(record, ObjectSeen):
        fields["kind"] = KINDS[type(record.object)]
    return line | fields


def record_text(record: Logged) -> str:
    words = (f"{key}={_word(value)}" for key, value in _brief(record).items() if value not in ("", (), None))
    return " ".join([type(record).__name__, *words])


def _brief(record: Logged) -> dict[str, Any]:
    match record:
        case PodSeen(pod=pod):
            leaving = pod.terminating or None
            return {"pod": pod.key, "phase": pod.phase, "node": pod.node, "terminating": leaving}
        case NodeSeen(node=node):
            return {"node": node.name, "ready": node.ready, "cordoned": node.unschedulable or None}
        case ObjectSeen(object=item):
            return {"kind": KINDS[type(item)], "name": key_of(item)}
        case ObjectGone():
            return {"kind": record.kind, "name": object_key(record.namespace, record.name)}
        case UsageSampled(usage=usage):
            return {"node": usage.node} | {reading.signal: reading.available for reading in usage.readings}
    return {key: value for key, value in record_json(record, 0).items() if key not in _LEFT_OUT_OF_TEXT}


def _word(value: object) -> str:
    """Quoting also keeps a name's control characters from reaching the terminal."""
    plain = isinstance(value, str) and value.isprintable() and " " not in value
    return str(value) if plain else json.dumps(value, separators=(",", ":"))


@dataclass
class Selection:
    pod: str | None = None
    node: str | None = None
    types: frozenset[str] = frozenset()
    """In lower case."""
    framing: bool = False
    # Outcomes name a pod only by its UID, and a node only by way of their command.
    _uids: set[str] = field(default_factory=set)
    _open_commands: set[str] = field(default_factory=set)

    def admits(self, record: Logged) -> bool:
        if (self.pod or self.node) and not self._concerns(record):
            return False
        if self.types:
            return type(record).__name__.lower() in self.types
        return self.framing or not isinstance(record, _FRAMING)

    def _concerns(self, record: Logged) -> bool:
        if isinstance(record, Outcome | CommandDeferred):
            ours = record.command_id in self._open_commands or (not self.node and record.target in self._uids)
            if isinstance(record, Outcome):
                self._open_commands.discard(record.command_id)
            return ours
        ours = (not self.pod or self._about_pod(record)) and (not self.node or self.node in _nodes(record))
        if ours and isinstance(record, Command):
            self._open_commands.add(record.id)
        return ours

    def _about_pod(self, record: Logged) -> bool:
        subject = record.pod if isinstance(record, PodSeen) else record
        if isinstance(record, Evict) and self.pod in (record.preemptor, record.preemptor_uid):
            return True
        if isinstance(record, ObjectGone) and record.kind != "Pod":
            return False
        if not isinstance(record, PodSeen | PodOrder | CreatePlaceholder | ObjectGone):
            return False
        namespace, name, uid = (getattr(subject, key, "") for key in ("namespace", "name", "uid"))
        ours = self.pod in (uid, name, f"{namespace}/{name}")
        if ours and uid:
            self._uids.add(uid)
        return ours


def _nodes(record: Logged) -> tuple[str, ...]:
    match record:
        case PodSeen():
            return (record.pod.node,)
        case NodeSeen():
            return (record.node.name,)
        case ObjectGone(kind="Node"):
            return (record.name,)
        case UsageSampled():
            return (record.usage.node,)
    named = (getattr(record, key, "") for key in ("node", "nominated_node", "member_node"))
    return (*named, *getattr(record, "remove", ()))
