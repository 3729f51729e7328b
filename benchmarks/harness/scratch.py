"""A command's working directory."""

import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from berth.model.errors import BerthError


@contextmanager
def scratch() -> Iterator[Path]:
    """It is kept after a failure, for the servers' logs. SIGTERM unwinds like Ctrl-C, so that they stop."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    directory = Path(tempfile.mkdtemp(prefix="berth-benchmark-"))
    try:
        yield directory
    except BerthError as error:
        raise click.ClickException(f"{error}\nThe logs are in {directory}") from None
    shutil.rmtree(directory)
