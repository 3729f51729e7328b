"""Files that may also be - for standard input or output."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from berth.model.errors import InputError


@contextmanager
def whole_or_absent(path: str) -> Iterator[IO[bytes]]:
    """A file takes its name only once it is whole."""
    if path == "-":
        yield sys.stdout.buffer
        return
    target = Path(path)
    draft = target if target.exists() and not target.is_file() else Path(f"{path}.partial")
    try:
        with draft.open("wb") as file:
            yield file
        if draft != target:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft != target and draft.is_file():
            draft.unlink()


def rereadable(path: str) -> IO[bytes]:
    try:
        if Path(path).is_file():
            return open(path, "rb")
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with click.open_file(path, "rb") as stream:
            shutil.copyfileobj(stream, copy)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return copy
