"""How subcommands speak: answers on standard output, all else on standard error."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from berth.bus.log import OnProgress


def warn(message: str) -> None:
    click.echo(f"berth: warning: {message}", err=True)


def report_differences(differences: Sequence[str]) -> None:
    """Exits with 1 if there are any."""
    for difference in differences:
        click.echo(f"berth: expectation failed: {difference}", err=True)
    if differences:
        raise click.exceptions.Exit(1)


def echo_json(answer: object) -> None:
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(answer)))


@contextmanager
def record_progress(total: int | None = None) -> Iterator["OnProgress"]:
    from tqdm import tqdm

    with tqdm(total=total, unit=" records", unit_scale=True, delay=1, leave=False, disable=None) as bar:
        yield bar.update


def styled(text: str, *, bold: bool | None = None, colour: str | None = None) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, bold=bold, fg=colour)
