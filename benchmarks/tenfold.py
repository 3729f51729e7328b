"""Runs workloads through `berth simulate` at one size and at ten times that.

A workload is a function from a size to a list of input documents.
"""

import gc
import json
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import click
from click.testing import CliRunner

from berth.bus.machine import Machine
from berth.cli.main import berth
from tests.support.manifests import event, node, pod

AT_ONCE = {"terminationGracePeriodSeconds": 0}


def nodes(count, cpu):
    return [node(f"n{index}", cpu=str(cpu), memory="256Gi") for index in range(count)]


def ending(pods, start=1, every=1.0):
    return [event(start + index * every, "DELETED", each) for index, each in enumerate(pods)]


def simulator(story, directory):
    """A function that simulates the story, and returns the commands as text."""
    path = directory / "story.json"
    path.write_text("".join(f"{json.dumps(document)}\n" for document in story))
    arguments = ["simulate", str(path), "--output", "json"]

    def run():
        result = CliRunner().invoke(berth, arguments, catch_exceptions=False)
        if result.exit_code:
            raise click.ClickException(result.output)
        return result.stdout

    return run


def seconds(story):
    """The processor time of the whole run, and of the longest round of any decider."""
    decide, rounds = Machine.decide, []

    def timed(*arguments):
        start = time.process_time()
        step = decide(*arguments)
        rounds.append(time.process_time() - start)
        return step

    # Or a round would pay for freeing the last run's cluster.
    gc.collect()
    with tempfile.TemporaryDirectory() as directory, patch.object(Machine, "decide", timed):
        run, start = simulator(story, Path(directory)), time.process_time()
        run()
        return time.process_time() - start, max(rounds)


def command(sizes):
    """A command that prints a table for these workloads, each with its N."""

    @click.command()
    @click.argument("names", nargs=-1, type=click.Choice([workload.__name__ for workload in sizes]))
    @click.option("--scale", default=1.0, help="Multiplies each N.")
    def main(names, scale):
        """Prints processor seconds at N and at 10 N, for the workloads named or for all."""
        seconds([*nodes(1, 1), pod("first")])
        click.echo("| Workload | N | At N | At 10 N | Ratio | Longest round |\n|---|---|---|---|---|---|")
        for workload, size in sizes.items():
            if not names or workload.__name__ in names:
                n = round(size * scale)
                (small, _), (large, longest) = seconds(workload(n)), seconds(workload(10 * n))
                figures = f"{small:.2f} s | {large:.1f} s | {large / small:.1f}\u00d7 | {longest:.2f} s"
                click.echo(f"| `{workload.__name__}` | {n:,} | {figures} |")

    return main
