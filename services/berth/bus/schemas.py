"""Finds the published Avro schemas, by record name or by fingerprint."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

INDEX_FILE = "index.json"

Schema = dict[str, Any]


class Index(NamedTuple):
    format: int
    """Goes up with each release that adds or changes a schema."""
    files: dict[bytes, str]
    """By fingerprint. Current schemas are `<Name>.avsc`; those that they replaced are under `retired/`."""


@cache
def schema_directory() -> Path:
    """Inside the package when installed from a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "schemas"
    return installed if installed.is_dir() else package.parent.parent / "schemas"


@cache
def schema_index() -> Index:
    index = json.loads((schema_directory() / INDEX_FILE).read_text(encoding="utf-8"))
    return Index(index["format"], {bytes.fromhex(key): file for key, file in index["schemas"].items()})


def current_file(name: str) -> str:
    return f"{name}.avsc"


def read_schema(file: str) -> Schema:
    schema: Schema = json.loads((schema_directory() / file).read_text(encoding="utf-8"))
    return schema
