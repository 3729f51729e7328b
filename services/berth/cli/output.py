"""How subcommands speak: answers on standard output, all else on standard error."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from berth.bus.log import OnProgress

FIRST_LINE_SECONDS = 2.0
_LONGEST_SILENCE_SECONDS = 10.0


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
    """Quick work shows none. A terminal gets a bar, and a pipe or a file a whole line now and then."""
    if not sys.stderr.isatty():
        yield _ProgressLines(total).update
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=" records", unit_scale=True, delay=1, leave=False) as bar:
        yield bar.update


class _ProgressLines:
    def __init__(self, total: int | None) -> None:
        self._total = total
        self._done = 0
        self._began = time.monotonic()
        self._due = self._began + FIRST_LINE_SECONDS

    def update(self, count: int) -> None:
        self._done += count
        if (now := time.monotonic()) >= self._due:
            self._due = now + min(max(now - self._began, FIRST_LINE_SECONDS), _LONGEST_SILENCE_SECONDS)
            of = f" of {self._total:,}" if self._total else ""
            click.echo(f"berth: {self._done:,}{of} records after {now - self._began:.0f} s", err=True)


def styled(text: str, *, bold: bool | None = None, colour: str | None = None) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, bold=bold, fg=colour)
