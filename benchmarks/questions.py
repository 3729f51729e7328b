"""What a question costs on a log, and on one ten times as long: `python -m benchmarks.questions`."""

import asyncio
import gc
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import click
import psutil
from msgspec.structs import replace

from benchmarks.in_process import UNCAPPED, nodes, pod, spec
from berth.bus import archive
from berth.bus.connect import Location, open_log
from berth.bus.history import LATEST
from berth.bus.log import Log
from berth.bus.span import span_of
from berth.explain.historian import Historian
from berth.hindsight.inquiry import UnknownPodError, ask_jobs, ask_queues, ask_why
from berth.hindsight.playback import open_playback
from berth.localstack.ports import free_port
from berth.localstack.process import Process
from berth.model.events import Event, gone_event
from berth.simulation.run import Simulation, new_log

NODES, RUNNING, A_WAVE, WAVE_MS = 100, 200, 10, 10_000
_BERTH = [sys.executable, "-m", "berth"]


def workload(count: int, node_count: int = NODES, running: int = RUNNING) -> Iterator[Event]:
    """Pods come and go in waves, so the cluster keeps its size. Cordons change why the large ones wait."""
    hosts = list(nodes(node_count))
    yield from hosts
    yield from (pod(count, spec(cpu=5000), app="waiter"), pod(count + 1, spec(), app="settler"))
    for index in range(count):
        at_ms = index // A_WAVE * WAVE_MS
        yield replace(pod(index, spec()), at_ms=at_ms)
        if index >= running:
            yield gone_event(pod(index - running, spec()).pod, at_ms)
        if index % 100 == 0:
            cordoned = replace(hosts[0].node, unschedulable=index % 200 == 0)
            yield replace(hosts[0], node=cordoned, at_ms=at_ms)
    yield replace(pod(count + 2, spec(cpu=5000), app="latecomer"), at_ms=count // A_WAVE * WAVE_MS)


def questions(count: int, share: float = 0.5) -> dict[str, list[str]]:
    """Each as the arguments of `berth`. The past is at this share of the log."""
    old = round(count * share)
    then = ["--at", f"{old // A_WAVE * WAVE_MS // 1000}s"]
    return {
        "why: waits now": ["why", f"default/latecomer-{count + 2}"],
        "why: has waited throughout": ["why", f"default/waiter-{count}"],
        "why: bound long ago": ["why", f"default/settler-{count + 1}"],
        "why: deleted long ago": ["why", f"default/bench-{old}"],
        "why: by UID": ["why", pod(old // 2, spec()).pod.uid],
        "why: never existed": ["why", "default/nobody"],
        "why --at": ["why", f"default/waiter-{count}", *then],
        "jobs": ["jobs"],
        "jobs --at": ["jobs", *then],
        "queues": ["queues"],
        "queues --at": ["queues", *then],
        "the console's start": ["run", "console"],
    }


async def answer(log: Log, arguments: list[str]) -> object:
    """What the command does once it has started."""
    span = await span_of(log)
    at_ms = 1000 * int(arguments[-1].removesuffix("s")) if "--at" in arguments else None
    match arguments[0]:
        case "why":
            with suppress(UnknownPodError):
                return await ask_why(log, arguments[1], span.first_ms, at_ms)
        case "jobs":
            return await ask_jobs(log, span.first_ms, at_ms)
        case "queues":
            return await ask_queues(log, at_ms)
        case "run":
            async with open_playback(log, LATEST, Historian, followers=True) as playback:
                await playback.pass_over_heard()
                await playback.play()
    return None


async def copy_log(source: Location, target: Location) -> None:
    file = BytesIO()
    async with open_log(source) as log:
        await archive.export_log(log, file, lambda _: None)
    async with open_log(target, writes=True) as log:
        await archive.import_log(log, file, "export", archive.verify(file, "export"), lambda _: None)


def _in_process(location: Location, arguments: list[str]) -> float:
    async def ask() -> None:
        async with open_log(location) as log:
            await answer(log, arguments)

    gc.collect()
    began = time.process_time()
    asyncio.run(ask())
    return time.process_time() - began


def _as_command(location: Location, arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config.yaml")
        config.write_text(f"topicPrefix: {location.prefix}")
        where = ["--kafka", location.kafka] if location.kafka else ["--log", str(location.directory)]
        command = [*_BERTH, *arguments, *where, "--config", str(config)]
        if arguments[0] == "run":
            return _until_ready([*command, "--console-listen", str(free_port())], Path(scratch))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode and "nobody" not in arguments[1]:
        raise click.ClickException(result.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _until_ready(command: list[str], scratch: Path) -> float:
    console = Process("console", command, scratch)
    console.start()
    try:
        while console.alive and '"ready"' not in console.log_text():
            time.sleep(0.02)
        return sum(psutil.Process(console.pid).cpu_times()[:2])
    finally:
        console.stop()


@click.command()
@click.option("--pods", default=3000, show_default=True, help="How many come and go in the shorter log.")
@click.option("--runs", default=5, show_default=True)
@click.option("--kafka", metavar="HOST:PORT", help="Copy the logs to this broker, and ask there.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the logs here, for the next run.")
@click.option("--only", default="", help="Only the questions whose names hold this text.")
def main(pods: int, runs: int, kafka: str | None, keep: Path | None, only: str) -> None:
    gc.set_threshold(100_000)
    with tempfile.TemporaryDirectory() as scratch:
        logs = {
            count: _log_of(count, (keep or Path(scratch)) / str(count), kafka) for count in (pods, 10 * pods)
        }
        click.echo(
            "| Question | Command, s | At 10 times | Ratio | Without start-up, s | At 10 times | Ratio |"
        )
        click.echo("|---" * 7 + "|")
        for name in (name for name in questions(pods) if only in name):
            # A question costs more the further its moment lies from a snapshot, so each run takes another.
            shares = [(run + 1) / (runs + 1) for run in range(runs)]
            asked = [
                [(log, questions(count, share)[name]) for count, log in logs.items()] for share in shares
            ]
            _in_process(*asked[0][0])
            cells = []
            for measure in (_as_command, _in_process):
                times = [[measure(*each) for each in pair] for pair in asked]
                short, long = map(statistics.mean, zip(*times, strict=True))
                cells += [f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"]
            click.echo(f"| {' | '.join([name, *cells])} |")


def _log_of(count: int, directory: Path, kafka: str | None) -> Location:
    if not directory.exists():
        with new_log(directory) as log:
            deque(Simulation(UNCAPPED, workload(count), log=log).instants(), maxlen=0)
    if kafka is None:
        return Location(directory=directory)
    target = Location(kafka=kafka, prefix=f"questions-{count}")

    async def fill() -> None:
        async with open_log(target) as log:
            if (await span_of(log)).last_ms:
                return
        await copy_log(Location(directory=directory), target)

    asyncio.run(fill())
    return target


if __name__ == "__main__":
    main()
