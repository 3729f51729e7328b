"""Turns files, or a watch that never ends, into events for `berth log publish`, and sends them."""

import asyncio
import json
import os
import select
from collections.abc import AsyncIterator, Sequence
from itertools import groupby, islice

from msgspec.structs import replace

from berth.bus.log import Log, OnProgress
from berth.bus.topics import EVENTS
from berth.cli.configuration import configured
from berth.cli.output import warn
from berth.config.settings import ANY_SCHEDULER, Config
from berth.config.text import parse_documents
from berth.hosting.clock import now_ms
from berth.model.errors import InputError
from berth.model.events import Event, PodSeen
from berth.model.pods import DEFAULT_SCHEDULER
from berth.simulation.files.classes import Classes
from berth.simulation.files.entries import Contents
from berth.simulation.files.timeline import Timeline
from berth.simulation.inputs import read_inputs

_PAGE_EVENTS = 5000
_MAX_DOCUMENT_BYTES = 16 * 1024 * 1024
# A blocked read could not be interrupted, so the wait for input is in slices.
_WAIT_SECONDS = 0.5


def read_events(files: Sequence[str], config_path: str | None) -> tuple[list[Event], Config]:
    inputs = read_inputs(files, start_ms=now_ms())
    config = configured(config_path, inputs.configs, from_files=True)
    for note in inputs.notes:
        warn(note)
    return [_as_berths(event, config) for event in inputs.events], config


def _as_berths(event: Event, config: Config) -> Event:
    """In files every pod is Berth's, but a running scheduler serves only the names that it is given."""
    if ANY_SCHEDULER not in config.scheduler_names or not isinstance(event, PodSeen):
        return event
    if event.pod.spec.scheduler_name != DEFAULT_SCHEDULER:
        return event
    spec = replace(event.pod.spec, scheduler_name=Config().scheduler_names[0])
    return replace(event, pod=replace(event.pod, spec=spec))


async def publish_events(log: Log, events: list[Event], timed: bool, progress: OnProgress) -> int:
    start_ms = now_ms()
    due = events if timed else (replace(event, at_ms=start_ms) for event in events)
    for at_ms, instant in groupby(due, lambda event: event.at_ms):
        await asyncio.sleep((at_ms - now_ms()) / 1000)
        while page := list(islice(instant, _PAGE_EVENTS)):
            await log.append(EVENTS, page)
            progress(len(page))
    return len(events)


async def publish_stream(log: Log, descriptor: int, config: Config, progress: OnProgress) -> int:
    count = 0
    async for text in _whole_documents(descriptor):
        contents = Contents()
        contents.add_file(parse_documents(text, f"standard input after {count:,} events"))
        timeline = Timeline(Classes(contents.entries), now_ms())
        for entry in contents.entries:
            timeline.add(entry)
        count += await publish_events(
            log, [_as_berths(each, config) for each in timeline.events], False, progress
        )
    return count


async def _whole_documents(descriptor: int) -> AsyncIterator[str]:
    """The JSON documents that have arrived, a burst at a time."""
    text, partial_line = "", b""
    while True:
        while not (await asyncio.to_thread(select.select, [descriptor], [], [], _WAIT_SECONDS))[0]:
            pass
        data = os.read(descriptor, 1 << 20)
        lines, newline, partial_line = (partial_line + (data or b"\n")).rpartition(b"\n")
        try:
            text += (lines + newline).decode("utf-8-sig")
        except UnicodeError:
            raise InputError("standard input: --follow reads JSON in UTF-8") from None
        length = _whole_length(text) if data else len(text)
        yield text[:length]
        text = text[length:]
        if not data:
            return
        if len(text) + len(partial_line) > _MAX_DOCUMENT_BYTES:
            raise InputError(f"standard input: a document is over {_MAX_DOCUMENT_BYTES:,} bytes")


def _whole_length(text: str) -> int:
    length, decoder = 0, json.JSONDecoder()
    while rest := text[length:].lstrip():
        try:
            length = len(text) - len(rest) + decoder.raw_decode(rest)[1]
        except json.JSONDecodeError as error:
            # No token spans lines, so a document that is only unfinished fails at the very end.
            if error.pos >= len(rest.rstrip()):
                break
            raise InputError(f"standard input: --follow reads JSON, and this is not: {error.msg}") from None
        except (ValueError, RecursionError):
            return len(text)  # The parser has words for these.
    return length
