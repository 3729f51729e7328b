"""Loads the configuration for a subcommand."""

import json
from collections.abc import Sequence
from pathlib import Path

from berth.cli.output import warn
from berth.config.canonical import config_text
from berth.config.loading import load_config
from berth.config.settings import Config
from berth.config.text import Document
from berth.config.validation import config_warnings
from berth.placement.plugins import require


def configured(
    path: str | Path | None, documents: Sequence[Document] = (), *, from_files: bool = False
) -> Config:
    """`load_config`, with each key that has no effect reported on standard error."""
    config = load_config(path, documents, from_files=from_files)
    for warning in config_warnings(config):
        warn(warning)
    return config


def overridden(documents: Sequence[Document], recorded: Config) -> Config:
    """A recorded configuration with the documents' keys changed."""
    base = Document(json.loads(config_text(recorded)), "the recorded configuration", 1)
    config = load_config(None, [base, *documents])
    require(plugin for plugin in config.plugins if plugin not in recorded.plugins)
    return config


def naming_prefix(documents: Sequence[Document]) -> Config | None:
    """The documents' configuration, if they say where in Kafka the log is."""
    named = any(
        isinstance(document.value, dict) and "topicPrefix" in document.value for document in documents
    )
    return configured(None, documents) if named else None
