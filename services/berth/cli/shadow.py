"""`berth shadow`: reports what a run in shadow mode has found."""

import json
from typing import TYPE_CHECKING, cast

import click

from berth.bus.connect import Location, open_log
from berth.cli.options import LogChoice, Moment, log_options, output_option, window_options
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.shadow.report import Report


@click.command()
@click.argument("directory", metavar="[DIR]", required=False)
@log_options
@window_options
@output_option
def shadow(
    directory: str | None, where: LogChoice, since: Moment | None, until: Moment | None, output: str
) -> None:
    """Report where Berth disagrees with another scheduler.

    Reads what `berth run --shadow` has recorded: pods placed where Berth finds a rule broken, and pods
    left pending that Berth could place. Exits with 1 if there are any.
    """
    import asyncio

    from berth.hosting.logs import configure_logging

    configure_logging()
    report = asyncio.run(_read(where.locate(None, directory), since, until))
    click.echo(json.dumps(report.as_json()) if output == "json" else report.as_text())
    if report.counts.total():
        raise click.exceptions.Exit(1)


async def _read(location: Location, since: Moment | None, until: Moment | None) -> "Report":
    from berth.bus.history import LATEST, open_history, recorded_deciders
    from berth.bus.span import span_of
    from berth.model.rounds import SHADOW
    from berth.shadow.decider import Shadow
    from berth.shadow.report import Report

    report = Report()
    async with open_log(location) as log:
        if SHADOW not in await recorded_deciders(log):
            raise InputError(f"no shadow has recorded anything in {location}; start `berth run --shadow`")
        span = await span_of(log)
        since_ms = since.resolve(*span) if since else None
        until_ms = until.resolve(*span) if until else LATEST
        async with open_history(log, SHADOW, since_ms) as history:
            machine = history.machine()
            async for step in history:
                if step.round.now_ms > until_ms:
                    break
                machine.configure(step.setup)
                decider = cast(Shadow, machine.decider)
                judged = decider.totals.judged
                machine.fold(step)
                if since_ms is None or step.round.now_ms >= since_ms:
                    report.judged += decider.totals.judged - judged
                    report.add(step.decisions)
    return report
