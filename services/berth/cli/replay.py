"""`berth replay`: decides a log's rounds again."""

import json
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from berth import __version__
from berth.bus.connect import Location
from berth.cli.log_access import on_log
from berth.cli.moments import Moment, window_options
from berth.cli.options import LogChoice, directory_argument, log_options, output_option
from berth.cli.output import record_progress
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.bus.log import Log
    from berth.bus.machine import Adjust
    from berth.bus.replay import Difference, Tally

_SHOWN_TO_PEOPLE = 20
_SHOWN_IN_JSON = 10_000


@click.command()
@directory_argument
@log_options
@click.option("--config", "config_path", metavar="FILE", help="Decide with these keys changed.")
@window_options
@click.option("--show", type=click.IntRange(min=0), metavar="N", help="List at most this many differences.")
@output_option
def replay(
    directory: str | None,
    where: LogChoice,
    config_path: str | None,
    since: Moment | None,
    until: Moment | None,
    show: int | None,
    output: str,
) -> None:
    """Decide again, and compare with the recorded commands.

    Each round is judged from its recorded state, so one difference causes no others. With --config it
    shows which decisions another configuration would have changed. It reaches no cluster and writes
    nothing. Exits with 1 if anything differs.
    """
    from berth.cli.configuration import naming_prefix, overridden
    from berth.config.text import read_documents

    documents = None if config_path is None else list(read_documents(config_path))
    adjust = None if documents is None else partial(overridden, documents)
    location = where.locate(naming_prefix(documents or []), directory)
    most = show if show is not None else _SHOWN_IN_JSON if output == "json" else _SHOWN_TO_PEOPLE
    start_ms, tallies, listed = on_log(
        location, lambda log: _replay(log, location, adjust, since, until, most)
    )
    for doubt in _other_code(tallies):
        click.echo(f"berth: {doubt}", err=True)
    click.echo(
        json.dumps(_json(start_ms, tallies, listed)) if output == "json" else _text(start_ms, tallies, listed)
    )
    if any(tally.differences for tally in tallies.values()):
        raise click.exceptions.Exit(1)


def _other_code(tallies: dict[str, "Tally"]) -> Iterator[str]:
    """Where the code that made the log is not the code that has decided again."""
    from berth.placement.plugins import installed

    if others := sorted({each for tally in tallies.values() for each in tally.versions} - {__version__}):
        yield (
            f"the log is from version {', '.join(others)} and this is {__version__}, "
            "so differences may come from a change in the algorithm"
        )
    for logged in sorted({each for tally in tallies.values() for each in tally.plugins}):
        if (here := installed([logged])[0]) != logged:
            found = f"this is {here}" if "==" in here else "it is not installed here"
            yield f"the log was made with the plugin {logged} and {found}, so differences may come from that"


async def _replay(
    log: "Log",
    location: Location,
    adjust: "Adjust | None",
    since: Moment | None,
    until: Moment | None,
    most: int,
) -> tuple[int, dict[str, "Tally"], list["Difference"]]:
    from berth.bus.history import recorded_deciders
    from berth.bus.replay import Replay, Tally
    from berth.bus.span import span_of

    listed: list[Difference] = []
    tallies = {name: Tally() for name in await recorded_deciders(log)}
    if not tallies:
        raise InputError(f"no decider has recorded anything in {location}")
    span = await span_of(log)
    since_ms, until_ms = (None if moment is None else moment.resolve(*span) for moment in (since, until))
    with record_progress() as progress:
        again = Replay(
            since_ms,
            until_ms,
            adjust,
            on_step=lambda step: progress(len(step.inputs) + len(step.decisions)),
        )
        for name, tally in tallies.items():
            async for difference in again.differences(log, name, tally):
                if len(listed) < most:
                    listed.append(difference)
    if (since or until) and not any(tally.rounds for tally in tallies.values()):
        length = (span.last_ms - span.first_ms) / 1000
        raise InputError(f"no round falls in that window; the log covers {length:g} s")
    return span.first_ms, tallies, listed


def _json(start_ms: int, tallies: dict[str, "Tally"], listed: list["Difference"]) -> dict[str, Any]:
    from berth.cli.listing import record_json
    from berth.model.times import seconds

    return {
        "identical": not any(tally.differences for tally in tallies.values()),
        "deciders": {
            name: {
                "firstRound": tally.first_round,
                "rounds": tally.rounds,
                "records": tally.records,
                "decisions": tally.decisions,
                "differences": tally.differences,
                "versions": sorted(tally.versions),
                "plugins": sorted(tally.plugins),
            }
            for name, tally in tallies.items()
        },
        "differences": [
            {
                "service": round.service,
                "round": round.number,
                "at": seconds(round.now_ms - start_ms),
                "recorded": [record_json(decision, start_ms) for decision in recorded],
                "replayed": [record_json(decision, start_ms) for decision in again],
            }
            for round, recorded, again in listed
        ],
    }


def _text(start_ms: int, tallies: dict[str, "Tally"], listed: list["Difference"]) -> str:
    from berth.cli.listing import record_text
    from berth.model.times import seconds

    lines = []
    for round, recorded, again in listed:
        lines.append(f"{round.service} round {round.number}, at {seconds(round.now_ms - start_ms)} s")
        for label, decisions in (("recorded", recorded), ("replayed", again)):
            lines += [f"  {label}: {text}" for text in [*map(record_text, decisions)] or ["nothing"]]
    total = sum(tally.differences for tally in tallies.values())
    if total > len(listed):
        lines.append(f"... and {total - len(listed):,} more (see --show)")
    for name, tally in tallies.items():
        verdict = f"{tally.differences:,} different" if tally.differences else "identical"
        begins = f" from round {tally.first_round:,}" if tally.first_round > 1 else ""
        lines.append(f"{name}: {tally.rounds:,} rounds{begins}, {tally.decisions:,} decisions, {verdict}")
    return "\n".join(lines)
