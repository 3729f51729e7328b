"""`berth shadow`: reports what a run in shadow mode has found."""

import json
from typing import TYPE_CHECKING

import click

from berth.cli.log_access import on_log
from berth.cli.moments import Moment, window_options
from berth.cli.options import LogChoice, config_option, directory_argument, log_options, output_option
from berth.cli.output import record_progress
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.bus.log import Log
    from berth.shadow.report import Report


@click.command()
@directory_argument
@log_options
@config_option
@window_options
@output_option
def shadow(
    directory: str | None,
    where: LogChoice,
    config_path: str | None,
    since: Moment | None,
    until: Moment | None,
    output: str,
) -> None:
    """Report where Berth disagrees with another scheduler.

    Reads what `berth run --shadow` has recorded: pods placed where Berth finds a rule broken, and pods
    left pending that Berth could place. Exits with 1 if there are any. --config only gives the topic prefix.
    """
    from berth.bus.history import recorded_deciders
    from berth.bus.span import span_of
    from berth.hindsight.disagreements import shadow_report
    from berth.model.rounds import SHADOW

    location = where.locate_by(config_path, directory)

    async def read(log: "Log") -> "Report":
        if SHADOW not in await recorded_deciders(log):
            raise InputError(f"no shadow has recorded anything in {location}; start `berth run --shadow`")
        span = await span_of(log)
        with record_progress() as progress:
            return await shadow_report(
                log, since and since.resolve(*span), until and until.resolve(*span), progress
            )

    report = on_log(location, read)
    click.echo(json.dumps(report.as_json()) if output == "json" else report.as_text())
    if report.counts.total():
        raise click.exceptions.Exit(1)
