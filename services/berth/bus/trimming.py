"""Works out how much of the log can go: only what snapshots cover and nobody still needs."""

from collections.abc import Callable, Collection
from contextlib import aclosing
from typing import NamedTuple, cast

from berth.bus import snapshots
from berth.bus.chunks import Span
from berth.bus.cursor import Cursor
from berth.bus.history import recorded_deciders
from berth.bus.log import Entry, Log
from berth.bus.notes import notes_span
from berth.bus.records import DeadLetter, Snapshot
from berth.bus.span import span_of
from berth.bus.topics import (
    DEAD_LETTERS,
    EVENTS,
    SINK,
    TOPICS,
    chunks_topic,
    commands_topic,
    snapshots_topic,
    topics_of,
)
from berth.bus.unanswered import find_unanswered, newest_state
from berth.model.events import SINK_FORMAT, SINK_PRODUCER, Fact
from berth.model.rounds import DECIDERS, SCHEDULER, Round
from berth.model.state import ProducerState


class Cut(NamedTuple):
    topic: str
    start: int
    offset: int
    """The first that stays."""
    held_by: str
    """What keeps it from going further."""


async def plan_trim(log: Log, keep_ms: int, forget: Collection[str] = ()) -> list[Cut]:
    """In an order that is safe to stop at any point: no snapshot outlasts the records after it.

    `forget` names deciders that no longer run. All their records go, and they hold nothing back.
    """
    holds: dict[str, list[tuple[int, str]]] = {topic: [] for topic in TOPICS}
    horizon_ms = (await span_of(log)).last_ms - keep_ms
    for name in await recorded_deciders(log):
        if name in forget:
            for topic in topics_of(name):
                holds[topic].append(((await log.bounds(topic)).end, "nothing"))
        else:
            for topic, offset, why in await _decider_holds(log, name, horizon_ms):
                holds[topic].append((offset, why))
    for topic, offset in (await _sink_holds(log, forget)).items():
        if holds[topic]:
            holds[topic].append((offset, "the sink's offset"))
    events_offset = min(holds[EVENTS], default=(0, ""))[0]
    holds[DEAD_LETTERS].append((await _first_letter_from(log, events_offset), "the events that stay"))
    cuts = []
    for topic in reversed(TOPICS):
        start, end = await log.bounds(topic)
        offset, why = min(holds[topic], default=(start, "there being no decider"))
        if end > start:
            cuts.append(Cut(topic, start, max(start, min(offset, end)), why))
    return cuts


async def _sink_holds(log: Log, forget: Collection[str]) -> dict[str, int]:
    topics = [commands_topic(name) for name in DECIDERS if name not in forget]
    saved = await log.load_offsets(SINK)
    if not saved:
        if not await _has_had_a_sink(log):
            return {}
        # Its offsets have expired, and its open commands are still owed.
        bounds = {topic: await log.bounds(topic) for topic in (*topics, EVENTS)}
        return (await find_unanswered(log, bounds, {})).offsets
    holds = {topic: saved.get(topic, 0) for topic in (EVENTS, *map(commands_topic, DECIDERS))}
    # Should they expire, only a round whose events are all there proves that its commands are open.
    for topic in filter(saved.__contains__, topics):
        if round := await _first(log, topic, saved[topic], lambda record: isinstance(record, Round)):
            holds[EVENTS] = min(holds[EVENTS], cast(Round, round.record).events_offset)
    return holds


async def _has_had_a_sink(log: Log) -> bool:
    """Without one, only the window protects whoever else reads the commands."""

    def is_the_sinks(record: object) -> bool:
        return isinstance(record, Fact | ProducerState) and record.producer in (SINK_PRODUCER, SINK_FORMAT)

    if await _first(log, EVENTS, 0, is_the_sinks):
        return True
    return any(map(is_the_sinks, await newest_state(log, SCHEDULER)))


async def _decider_holds(log: Log, name: str, horizon_ms: int) -> list[tuple[str, int, str]]:
    found = await _oldest_needed(log, name, horizon_ms)
    if isinstance(found, str):
        return [(topic, 0, found) for topic in (EVENTS, commands_topic(SCHEDULER), *topics_of(name))]
    offset, manifest = found
    round, why = manifest.round, f"the {name}'s snapshot at round {manifest.round.number}"
    holds = [
        (EVENTS, round.events_offset, why),
        (commands_topic(name), manifest.commands_offset, why),
        (chunks_topic(name), manifest.first_chunk_offset, why),
        (snapshots_topic(name), offset, why),
    ]
    # One that has read events but none of the scheduler's rounds does not follow them.
    if round.scheduler_offset or not round.events_offset:
        holds.append((commands_topic(SCHEDULER), round.scheduler_offset, why))
        # Those rounds' notes lie among the scheduler's chunks.
        noted = await _first(log, commands_topic(SCHEDULER), round.scheduler_offset, _notes_of)
        if span := noted and _notes_of(noted.record):
            holds.append((chunks_topic(SCHEDULER), span.first, why))
    return holds


def _notes_of(record: object) -> Span | None:
    return notes_span(record) if isinstance(record, Round) else None


async def _oldest_needed(log: Log, name: str, horizon_ms: int) -> tuple[int, Snapshot] | str:
    """The newest sound snapshot before the window with a sound one after it, or why there is none."""
    has_successor = False
    for offset, manifest in reversed((await snapshots.list_snapshots(log, name)).items()):
        if has_successor and manifest.round.now_ms > horizon_ms:
            continue
        if await snapshots.read_chunks(log, name, manifest) is not None:
            if has_successor:
                return offset, manifest
            has_successor = True
    return f"the {name} lacking two snapshots, one from before the window"


async def _first_letter_from(log: Log, events_offset: int) -> int:
    end = (await log.bounds(DEAD_LETTERS)).end
    kept = await _first(
        log, DEAD_LETTERS, 0, lambda it: isinstance(it, DeadLetter) and it.offset >= events_offset
    )
    return kept.offset if kept else end


async def _first(log: Log, topic: str, offset: int, wanted: Callable[[object], object]) -> Entry | None:
    start, end = await log.bounds(topic)
    async with aclosing(Cursor(log, topic, max(start, offset))) as cursor:
        async for page in cursor.pages_before(end):
            for entry in page:
                if wanted(entry.record):
                    return entry
    return None
