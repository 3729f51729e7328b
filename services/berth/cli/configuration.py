"""Loads the configuration for a subcommand."""

from collections.abc import Sequence
from pathlib import Path

import click

from berth.config.loading import load_config
from berth.config.settings import Config
from berth.config.text import Document
from berth.config.validation import config_warnings


def configured(
    path: str | Path | None, documents: Sequence[Document] = (), *, from_files: bool = False
) -> Config:
    """`load_config`, with each key that has no effect reported on standard error."""
    config = load_config(path, documents, from_files=from_files)
    for warning in config_warnings(config):
        click.echo(f"berth: warning: {warning}", err=True)
    return config
