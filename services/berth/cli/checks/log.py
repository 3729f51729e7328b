"""Checks the broker or the directory that holds the log."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from berth.bus.connect import open_log
from berth.bus.log import Log, missing
from berth.bus.topics import SINK, commands_topic
from berth.cli.checks.finding import FAILED, OK, WARNING, Finding
from berth.cli.checks.kafka import check_kafka
from berth.cli.options import LogChoice
from berth.config.settings import Config
from berth.model.rounds import DECIDERS

# A healthy sink saves its offsets every second, so it trails by a few seconds' commands at most.
_SINK_LAG_SECONDS = 30


async def check_log(where: LogChoice, config: Config, of_sink: bool) -> AsyncIterator[Finding]:
    location = where.locate(config)
    if location.directory is None:
        async for finding in check_kafka(location):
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
