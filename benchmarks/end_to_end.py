"""Berth against the real kube-scheduler: python -m benchmarks.end_to_end"""

import compileall
import gc
import json
import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import click
import psutil
import uvloop

import berth
from benchmarks.harness import hops, measure, report
from benchmarks.harness.measure import BERTH, COURIERS, LOGGED, PEER, SIDES, Figures
from benchmarks.harness.planes import fresh_plane, prepared
from benchmarks.harness.report import LATENCY
from benchmarks.harness.scratch import scratch
from benchmarks.harness.workloads import TRACES, WORKLOADS, Workload, has_trace, zoned_nodes
from berth.localstack.kafka import Kafka

NAMES = (*WORKLOADS, LATENCY)
_BRIEF = ("plain", "anti-affinity", "spread", "trace", "preemption", "gangs", LATENCY)
# Blind binds are no yardstick for these, so kube-scheduler is.
_NO_FLOOR = ("preemption", LATENCY)
_WITH_KAFKA = (BERTH, LOGGED)
RESULTS = Path(__file__).parent / "results" / "end_to_end.json"
FILE = click.Path(dir_okay=False, path_type=Path)
# So that the broker does not take its own pause for a failure.
_PATIENT = {"broker.session.timeout.ms": "86400000", "controller.quorum.fetch.timeout.ms": "86400000"}

Key = tuple[str, str, int]


class Series:
    """The runs so far, by workload, side and number. They are saved after each one."""

    def __init__(self, path: Path, scale: float) -> None:
        self._path = path
        self._scale = scale
        self.runs: dict[Key, Figures] = {}

    def load(self, path: Path) -> None:
        for run in json.loads(path.read_text()):
            if run["scale"] != self._scale:
                raise click.UsageError(f"{path} holds runs at scale {run['scale']:g}; choose other --results")
            self.runs[run["workload"], run["side"], run["run"]] = run

    def add(self, key: Key, figures: Figures) -> None:
        about = {
            "scale": self._scale,
            "machine": _machine(),
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self.runs[key] = dict(zip(("workload", "side", "run"), key, strict=True)) | about | figures
        self.save()

    def save(self) -> None:
        runs, partial = list(self.runs.values()), self._path.with_suffix(".partial")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text("[\n" + ",\n".join(map(json.dumps, runs)) + "\n]\n")
        partial.replace(self._path)
        self._path.with_suffix(".md").write_text(report.markdown(runs))
        self._path.with_suffix(".svg").write_text(report.chart(runs))


def _machine() -> str:
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    memory = round(psutil.virtual_memory().total / 2**30)
    cores = f"{os.cpu_count()} cores ({model[1] if model else platform.machine()})"
    return f"{cores}, {memory} GiB, {platform.system()}, Python {platform.python_version()}"


def _schedule(names: tuple[str, ...], sides: tuple[str, ...], runs: int, brief: bool) -> Iterator[Key]:
    """Every workload gets its first run before any gets a second, and the sides take turns to go first."""
    for number in range(1, runs + 1):
        for name in names:
            for side in sides if number % 2 else reversed(sides):
                if (
                    side in (BERTH, PEER)
                    if name in _NO_FLOOR
                    else not (brief and side == PEER and number > 1)
                ):
                    yield name, side, number


@contextmanager
def _awake(kafka: Kafka | None) -> Iterator[None]:
    """The broker stays warm from run to run, but is paused so that it takes nothing from the other sides."""
    if kafka:
        kafka.process.resume()
    yield
    if kafka:
        kafka.process.pause()


def _run(key: Key, workload: Workload, scale: float, kafka: Kafka | None, directory: Path) -> Figures:
    name, side, _ = key
    with _awake(kafka), fresh_plane(directory, workload) as plane:
        if name == LATENCY:
            return uvloop.run(measure.latency(plane, directory, side, kafka, scale))
        return uvloop.run(measure.throughput(plane, directory, side, kafka, workload))


@click.command()
@click.option("--workload", "-w", "names", type=click.Choice(NAMES), multiple=True, help="By default, all.")
@click.option(
    "--side",
    "sides",
    type=click.Choice((*SIDES, *COURIERS)),
    multiple=True,
    help="By default, the first three.",
)
@click.option(
    "--runs", type=click.IntRange(0), default=3, show_default=True, help="0 only prepares and reports."
)
@click.option(
    "--brief", is_flag=True, help="Fewer workloads, and kube-scheduler only once on those that have a floor."
)
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies every count.")
@click.option("--results", type=FILE, default=RESULTS, help="Runs that it holds are not repeated.")
@click.option("--again", is_flag=True, help="Repeat the chosen runs even so.")
@click.option(
    "--merge",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Take in the runs of another results file.",
)
def main(
    names: tuple[str, ...],
    sides: tuple[str, ...],
    runs: int,
    brief: bool,
    scale: float,
    results: Path,
    again: bool,
    merge: tuple[Path, ...],
) -> None:
    """Time Berth, kube-scheduler and blind binds, each on a fresh etcd and API server.

    Tables and a chart are written beside the results. Exits with 1 if any placement is invalid.
    """
    names, series = names or (_BRIEF if brief else NAMES), Series(results, scale)
    if "trace" in names and not has_trace():
        click.echo(f"Skipping the trace, which is not in {TRACES}", err=True)
        names = tuple(name for name in names if name != "trace")
    for path in filter(Path.exists, (results, *merge)):
        series.load(path)
    todo = [key for key in _schedule(names, sides or SIDES, runs, brief) if again or key not in series.runs]
    workloads = {
        name: Workload(zoned_nodes(5000, scale), []) if name == LATENCY else WORKLOADS[name](scale)
        for name in names
    }
    # As an installer would, so that no process compiles its source while it is timed.
    compileall.compile_dir(Path(berth.__file__).parent, quiet=1)
    # The harness must not stop to scan these while it is timing.
    gc.freeze()
    with scratch() as directory, ExitStack() as stack:
        for name, workload in workloads.items():
            click.echo(f"Preparing {name}", err=True)
            prepared(workload)
        kafka = None
        if any(side in _WITH_KAFKA for _, side, _ in todo):
            kafka = stack.enter_context(Kafka(directory, benchmark=True, properties=_PATIENT))
            hops.warm_up(kafka, scale)
            kafka.process.pause()
        for index, key in enumerate(todo, 1):
            name, side, number = key
            figures = _run(
                key, workloads[name], scale, kafka if side in _WITH_KAFKA else None, directory / str(index)
            )
            series.add(key, figures)
            click.echo(f"[{index}/{len(todo)}] {name}, {side}, run {number}: {json.dumps(figures)}", err=True)
    series.save()
    click.echo(report.markdown(list(series.runs.values())), nl=False)
    if any(run["problems"] for run in series.runs.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
