"""`berth log`: reads and moves logs."""

import json
import sys
from typing import TYPE_CHECKING

import click

from berth.bus.connect import Location
from berth.cli.files import files_argument
from berth.cli.log_access import on_log
from berth.cli.moments import parse_duration_ms
from berth.cli.options import LogChoice, config_option, directory_argument, log_options, output_option
from berth.cli.output import record_progress
from berth.cli.streams import rereadable, whole_or_absent
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.bus.log import Log


@click.group()
def log() -> None:
    """Read and move logs.

    Each command takes a directory (--log DIR) or a broker (--kafka HOST:PORT).
    """


def _must_exist(location: Location) -> None:
    """Opening for writing would create a log where a name was mistyped."""
    from berth.bus.topics import TOPICS

    async def holds_records(opened: "Log") -> bool:
        return any([(await opened.bounds(topic)).end for topic in TOPICS])

    if not on_log(location, holds_records):
        raise InputError(f"there is no log in {location}")


@log.command()
@directory_argument
@log_options
@config_option
@click.option("--pod", metavar="NAMESPACE/NAME", help="Only this pod's records. A name or a UID works too.")
@click.option("--node", metavar="NAME", help="Only this node's records.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only these, such as Bind or PodSeen.")
@click.option("--rounds", is_flag=True, help="Also the records that frame rounds.")
@click.option("--lines", "-n", type=click.IntRange(min=0), metavar="N", help="Only the last N.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing records as they come.")
@output_option
def tail(
    directory: str | None,
    where: LogChoice,
    config_path: str | None,
    pod: str | None,
    node: str | None,
    types: tuple[str, ...],
    rounds: bool,
    lines: int | None,
    follow: bool,
    output: str,
) -> None:
    """Print events and decisions, each decision after the events behind it."""
    from berth.bus.records import RECORD_TYPES
    from berth.cli.listing import Selection
    from berth.cli.tailing import print_log

    wanted = frozenset(name.strip().lower() for names in types for name in names.split(","))
    if unknown := sorted(wanted - {name.lower() for name in RECORD_TYPES}):
        known = ", ".join(sorted(RECORD_TYPES))
        raise click.BadParameter(f"{unknown[0]!r} is not one of {known}", param_hint="--type")
    selection = Selection(pod, node, wanted, rounds)
    location = where.locate_by(config_path, directory)
    on_log(location, lambda opened: print_log(opened, selection, lines, follow, output == "json"))


def _directory_and_file(paths: tuple[str, ...], file_index: int) -> tuple[str | None, str]:
    if len(paths) > 2:
        raise click.UsageError("give one file, and at most one directory")
    return (paths[-1 - file_index] if len(paths) == 2 else None), paths[file_index]


@log.command("export")
@click.argument("paths", metavar="[DIR] FILE", nargs=-1, required=True)
@log_options
@config_option
def export_command(paths: tuple[str, ...], where: LogChoice, config_path: str | None) -> None:
    """Write the whole log to an Avro container file, or to - for standard output."""
    from berth.bus.archive import export_log

    directory, path = _directory_and_file(paths, -1)
    location = where.locate_by(config_path, directory)
    _must_exist(location)
    with whole_or_absent(path) as file, record_progress() as progress:
        count = on_log(location, lambda opened: export_log(opened, file, progress))
    click.echo(f"Exported {count:,} records.", err=path == "-")


@log.command("import")
@click.argument("paths", metavar="FILE [DIR]", nargs=-1, required=True)
@log_options
@config_option
def import_command(paths: tuple[str, ...], where: LogChoice, config_path: str | None) -> None:
    """Fill an empty log from an exported file, or from - for standard input."""
    from berth.bus.archive import import_log, verify
    from berth.config.text import source_name

    directory, path = _directory_and_file(paths, 0)
    location, source = where.locate_by(config_path, directory), source_name(path)
    with rereadable(path) as file:
        end = verify(file, source)
        with record_progress(end.records) as progress:
            on_log(location, lambda opened: import_log(opened, file, source, end, progress), writes=True)
    click.echo(f"Imported {end.records:,} records.")


@log.command()
@files_argument
@log_options
@config_option
@click.option("--timed", is_flag=True, help="Wait for each event's time. Otherwise all go at once.")
@click.option("--follow", "-f", is_flag=True, help="Send each JSON document on standard input as it comes.")
def publish(
    files: tuple[str, ...], where: LogChoice, config_path: str | None, timed: bool, follow: bool
) -> None:
    """Send manifests or watch events to the log, for a running scheduler to decide on.

    A FILE is anything that `berth simulate` reads. Unless the configuration sets schedulerNames, pods
    of the default scheduler are published as Berth's.

    \b
    Examples:
      berth log publish nodes.yaml pods.yaml
      kubectl get pods -w --output-watch-events -o json | berth log publish --follow -
    """
    from berth.cli.publishing import publish_events, publish_stream, read_events
    from berth.config.loading import load_config

    if follow and (timed or files != ("-",)):
        raise click.UsageError("--follow takes - as its only file, and no --timed")
    events, config = (
        ([], load_config(config_path, from_files=True)) if follow else read_events(files, config_path)
    )

    async def send(opened: "Log") -> int:
        with record_progress(len(events) or None) as progress:
            if follow:
                return await publish_stream(opened, sys.stdin.fileno(), config, progress)
            return await publish_events(opened, events, timed, progress)

    click.echo(f"Published {on_log(where.locate(config), send, writes=True):,} events.")


@log.command()
@directory_argument
@log_options
@config_option
@click.option(
    "--keep", default="7d", show_default=True, metavar="TIME", help="How far back why and replay must reach."
)
@click.option(
    "--forget",
    multiple=True,
    type=click.Choice(["autoscaler", "evictor", "shadow"]),
    help="Drop all records of a decider that no longer runs, which would hold the rest back.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@output_option
def trim(
    directory: str | None,
    where: LogChoice,
    config_path: str | None,
    keep: str,
    forget: tuple[str, ...],
    dry_run: bool,
    output: str,
) -> None:
    """Remove old records that snapshots cover.

    It never passes a decider's second-newest snapshot or the sink's offsets. On Kafka it is safe while
    Berth runs. A directory has one writer, so stop Berth first.
    """
    from berth.bus.trimming import Cut, plan_trim

    keep_ms = parse_duration_ms(keep)
    if keep_ms is None:
        raise click.BadParameter(f"{keep!r} is not a length of time: write 7d, 12h or 0", param_hint="--keep")

    async def cut(opened: "Log") -> list[Cut]:
        cuts = await plan_trim(opened, keep_ms, forget)
        for topic, _, offset, _ in [] if dry_run else cuts:
            await opened.trim(topic, offset)
        return cuts

    location = where.locate_by(config_path, directory)
    _must_exist(location)
    for topic, start, offset, held_by in reversed(on_log(location, cut, writes=not dry_run)):
        if output == "json":
            click.echo(
                json.dumps({"topic": topic, "removed": offset - start, "start": offset, "heldBy": held_by})
            )
        else:
            verb = "would remove" if dry_run else "removed"
            click.echo(f"{topic}: {verb} {offset - start:,} offsets; the rest is held by {held_by}")


@log.command()
@click.argument("producer")
@log_options
@config_option
@click.option("--unclaim", is_flag=True, help="Also void its claim, so that its events of any epoch count.")
def release(producer: str, where: LogChoice, config_path: str | None, unclaim: bool) -> None:
    """Stop the deciders waiting for a producer's lists.

    Nothing is dropped: they go on with what they know, which lacks whatever the lists had yet to bring.
    `berth doctor` names the producer. Write '' for one that has no name.
    """
    from berth.cli import unblocking

    location = where.locate_by(config_path, None)
    _must_exist(location)
    kinds = on_log(location, lambda opened: unblocking.release(opened, producer, unclaim), writes=True)
    if kinds:
        click.echo(f"The deciders no longer wait for {producer!r} to list {', '.join(kinds)}.")
    if unclaim:
        click.echo(f"The claim of {producer!r} is void. Have it send again what was ignored.")


@log.command()
@directory_argument
@log_options
@config_option
@click.option("--dry-run", is_flag=True, help="Only say which events would be set aside.")
def skip(directory: str | None, where: LogChoice, config_path: str | None, dry_run: bool) -> None:
    """Set aside the events so far that only a newer Berth could read.

    Deciders stop at such an event. If a newer Berth did write it, upgrade instead. The events stay in the
    log, and any that comes later stops the deciders again.
    """
    from berth.cli import unblocking

    location = where.locate_by(config_path, directory)
    _must_exist(location)
    newer = on_log(location, lambda opened: unblocking.skip(opened, dry_run), writes=not dry_run)
    if not newer:
        click.echo("No event stops the deciders.")
        return
    verb = "Would set" if dry_run else "Set"
    click.echo(f"{verb} aside {len(newer):,} event(s), at offsets {newer[0].offset} to {newer[-1].offset}.")


@log.command()
@directory_argument
@log_options
@config_option
@click.confirmation_option(prompt="Delete the whole log, with its history and snapshots?")
def reset(directory: str | None, where: LogChoice, config_path: str | None) -> None:
    """Delete the whole log, to start afresh from the cluster.

    Stop every service first. When they start again the source lists the cluster, and running pods
    stay where they are. The history is lost, so export it first if it can still be read.
    """
    location = where.locate_by(config_path, directory)
    _must_exist(location)
    on_log(location, lambda opened: opened.reset(), writes=True)
    click.echo(f"Deleted the log in {location}.")
