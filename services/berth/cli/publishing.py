"""Turns files into events for `berth log publish`, and sends them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from itertools import groupby, islice

from msgspec.structs import replace

from berth.bus.log import EVENTS, Log
from berth.cli.configuration import configured
from berth.cli.files import warn
from berth.config.settings import ANY_SCHEDULER, Config
from berth.kube.decode.pods import DEFAULT_SCHEDULER
from berth.model.events import Event, PodSeen
from berth.simulation.inputs import read_inputs

_PAGE_EVENTS = 5000


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def read_events(files: Sequence[str], config_path: str | None) -> tuple[list[Event], Config]:
    inputs = read_inputs(files, start_ms=_now_ms())
    config = configured(config_path, inputs.configs, from_files=True)
    for note in inputs.notes:
        warn(note)
    if ANY_SCHEDULER not in config.scheduler_names:
        return inputs.events, config
    return [_as_berths(event) for event in inputs.events], config


def _as_berths(event: Event) -> Event:
    """In files every pod is Berth's, but a running scheduler serves only the names that it is given."""
    if not isinstance(event, PodSeen) or event.pod.spec.scheduler_name != DEFAULT_SCHEDULER:
        return event
    spec = replace(event.pod.spec, scheduler_name=Config().scheduler_names[0])
    return replace(event, pod=replace(event.pod, spec=spec))


async def publish_events(
    log: Log, events: list[Event], timed: bool, progress: Callable[[int], object]
) -> None:
    now_ms = _now_ms()
    due = events if timed else (replace(event, at_ms=now_ms) for event in events)
    for at_ms, instant in groupby(due, lambda event: event.at_ms):
        await asyncio.sleep((at_ms - _now_ms()) / 1000)
        while page := list(islice(instant, _PAGE_EVENTS)):
            await log.append(EVENTS, page)
            progress(len(page))
