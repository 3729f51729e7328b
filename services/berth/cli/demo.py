"""`berth demo`."""

import json
import shlex
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from berth.cli.files import keep_log_option
from berth.cli.options import output_option
from berth.cli.output import report_differences, styled

if TYPE_CHECKING:
    from berth.simulation.run import Simulation


@click.command()
@keep_log_option
@click.option("--console", is_flag=True, help="Then serve the console on the story's log, until Ctrl-C.")
@click.option(
    "--console-port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="By default, a free one."
)
@output_option
def demo(directory: Path | None, console: bool, console_port: int, output: str) -> None:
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
        if console or console_port:
            _serve_console(simulation, log, console_port)


def _serve_console(simulation: "Simulation", directory: Path, port: int) -> None:
    import asyncio
    import signal

    from berth.bus.connect import Location, open_log
    from berth.console.service import serve
    from berth.hosting.context import Context, Listen
    from berth.hosting.logs import configure_logging

    async def until_stopped() -> None:
        async with open_log(Location(directory=directory)) as log:
            context = Context("console", simulation.config, log, listen=Listen(port=port))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, context.stop.set)
            await serve(context, lambda url: click.echo(f"Console: {url} (Ctrl-C ends it)", err=True))

    configure_logging(None, "warning")
    asyncio.run(until_stopped())


def _tell(simulation: "Simulation", directory: Path | None) -> None:
    from berth.simulation.demo import chapters
    from berth.simulation.summary import summary

    for chapter, lines in chapters(simulation):
        click.echo(f"{styled(f'{chapter.title}.', bold=True)} {chapter.opening}")
        click.echo("\n".join(lines) + "\n")
    click.echo("\n".join(summary(simulation)) + "\n")
    if directory is None:
        click.echo("Next: berth demo --log demo-log && berth why default/cache --log demo-log")
    else:
        kept = shlex.quote(str(directory))
        click.echo(f"Next: berth why default/cache --log {kept}, or berth replay {kept}")
