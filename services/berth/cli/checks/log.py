"""Checks the broker or the directory that holds the log."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from berth.bus.connect import Location, open_log
from berth.bus.kafka.admin import Topics
from berth.bus.kafka.broker import Broker
from berth.bus.kafka.endpoint import DeniedError, Endpoint
from berth.bus.log import Log, missing
from berth.bus.topics import SINK, TOPICS, commands_topic
from berth.cli.checks.finding import FAILED, OK, WARNING, Finding
from berth.cli.options import LogChoice
from berth.config.settings import Config
from berth.model.errors import BerthError
from berth.model.rounds import DECIDERS

# A healthy sink saves its offsets every second, so it trails by a few seconds' commands at most.
_SINK_LAG_SECONDS = 30


async def check_log(where: LogChoice, config: Config, of_sink: bool) -> AsyncIterator[Finding]:
    location = where.locate(config)
    if location.directory is None:
        async for finding in _check_kafka(location):
            yield finding
    else:
        yield _check_directory(location.directory)
        if not (location.directory.is_dir() and any(location.directory.iterdir())):
            return
    if of_sink:
        async with open_log(location) as log:
            yield await _check_sink_offsets(log, config)


def _check_directory(directory: Path) -> Finding:
    nearest = next(path for path in (directory, *directory.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return Finding("log", FAILED, f"{nearest} is not a writable directory", "Choose another --log.")
    return Finding(
        "log", OK, f"{directory} is writable" if nearest == directory else f"{directory} will be created"
    )


async def _check_kafka(location: Location) -> AsyncIterator[Finding]:
    endpoint = Endpoint(location)
    broker = Broker(endpoint)
    try:
        await broker.connect()
        yield Finding("broker", OK, f"{location.kafka} answers for {broker.size} broker(s)")
        absent = await broker.absent(TOPICS)
        present = [topic for topic in TOPICS if topic not in absent]
        faults = [
            fault for topic in present if (fault := await _topic_fault(Topics(endpoint, broker), topic))
        ]
        for fault in faults:
            yield fault
        if not faults:
            sound = f"{len(present)} under the prefix {location.prefix} keep their records and their order"
            unused = f"none under the prefix {location.prefix} yet; `berth run` creates them"
            yield Finding("topics", OK, sound if present else unused)
    finally:
        await broker.close()


async def _topic_fault(topics: Topics, topic: str) -> Finding | None:
    try:
        await topics.require([topic])
    except DeniedError as error:
        return Finding("topics", WARNING, str(error), "This matters only to a service that uses the topic.")
    except BerthError as error:
        return Finding("topics", FAILED, str(error))
    return None


async def _check_sink_offsets(log: Log, config: Config) -> Finding:
    saved, lag = await log.load_offsets(SINK), 0
    for topic in map(commands_topic, DECIDERS):
        bounds = await log.bounds(topic)
        offset = saved.get(topic, bounds.start)
        if not bounds.start <= offset <= bounds.end:
            return Finding("sink", FAILED, str(missing(topic, offset, bounds)))
        lag += bounds.end - offset
    detail = f"its oldest unfinished command is {lag} records back"
    if lag > _SINK_LAG_SECONDS * config.sink.qps:
        return Finding(
            "sink", WARNING, detail, "Check that a sink is running, and read its log for failed calls."
        )
    return Finding("sink", OK, detail)
