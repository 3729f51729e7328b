"""`berth demo`."""

import json
import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from berth.cli.files import keep_log_option, report_differences
from berth.cli.options import output_option

if TYPE_CHECKING:
    from berth.simulation.run import Simulation


@click.command()
@keep_log_option
@output_option
def demo(directory: Path | None, output: str) -> None:
    """Watch Berth handle a short story, with no broker or cluster.

    The scheduler, the autoscaler and the evictor run on a file log and a simulated cluster.
    """
    from berth.simulation.command_json import command_json
    from berth.simulation.demo import play

    with ExitStack() as stack:
        log = directory or Path(stack.enter_context(TemporaryDirectory(prefix="berth-demo-")))
        simulation, differences = play(log)
        if output == "json":
            for command in simulation.ledger.commands:
                click.echo(json.dumps(command_json(command)))
        else:
            _tell(simulation, directory)
        report_differences(differences)


def _tell(simulation: "Simulation", directory: Path | None) -> None:
    from berth.simulation.demo import chapters
    from berth.simulation.summary import summary

    for chapter, lines in chapters(simulation):
        title = f"{chapter.title}."
        click.echo(
            f"{title if os.environ.get('NO_COLOR') else click.style(title, bold=True)} {chapter.opening}"
        )
        click.echo("\n".join(lines) + "\n")
    click.echo("\n".join(summary(simulation)) + "\n")
    if directory is None:
        click.echo("Next: berth demo --log demo-log && berth why default/cache --log demo-log")
    else:
        kept = shlex.quote(str(directory))
        click.echo(f"Next: berth why default/cache --log {kept}, or berth replay {kept}")
