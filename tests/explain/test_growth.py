"""A question reads about as many records of a long log as of a short one."""

import os
from collections import deque

import pytest

from benchmarks.in_process import UNCAPPED
from benchmarks.questions import answer, copy_log, questions, workload
from berth.bus import files, frames
from berth.bus.connect import Location, open_log
from berth.bus.kafka import reader
from berth.bus.topics import EVENTS
from berth.simulation.run import Simulation, new_log

SHORT, LONG = 200, 2000


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    made = {count: tmp_path_factory.mktemp("log") for count in (SHORT, LONG)}
    for count, directory in made.items():
        with new_log(directory) as log:
            events = workload(count, node_count=5, running=20)
            deque(Simulation(UNCAPPED, events, log=log, snapshot_every=300).instants(), maxlen=0)
    return {count: Location(directory=directory) for count, directory in made.items()}


async def test_in_a_directory(logs, monkeypatch):
    decoded, decode = [], files.decode_or_keep
    monkeypatch.setattr(files, "decode_or_keep", lambda *given: decoded.append(1) or decode(*given))
    for name in questions(SHORT):
        counts = []
        for count, location in logs.items():
            decoded.clear()
            async with open_log(location) as log:
                await answer(log, questions(count)[name])
            counts.append(len(decoded))
        assert 0 < counts[1] <= 2 * counts[0], name


@pytest.mark.real
async def test_on_kafka(logs, kafka, topic_prefix, monkeypatch):
    copies = {count: Location(kafka=kafka.address, prefix=f"{topic_prefix}-{count}") for count in logs}
    for count, copy in copies.items():
        await copy_log(logs[count], copy)
    decoded, decode = [], reader.decode_or_keep
    monkeypatch.setattr(reader, "decode_or_keep", lambda *given: decoded.append(1) or decode(*given))
    for name in ("why: has waited throughout", "why: deleted long ago", "why: never existed", "jobs --at"):
        counts = []
        for count, copy in copies.items():
            decoded.clear()
            async with open_log(copy) as log:
                given = await answer(log, questions(count)[name])
            counts.append(len(decoded))
        async with open_log(logs[LONG]) as log:
            assert given == await answer(log, questions(LONG)[name])
        assert 0 < counts[1] <= 2 * counts[0], name


async def test_opening_a_directory_reads_only_the_end_of_a_file(logs, monkeypatch):
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: read.append(1) or pread(*given))
    async with open_log(logs[LONG]) as log:
        await log.bounds(EVENTS)
    marked = len(read)
    monkeypatch.setattr(frames, "read_marks", lambda path: [])
    async with open_log(logs[LONG]) as log:
        await log.bounds(EVENTS)
    assert 10 * marked < len(read)
