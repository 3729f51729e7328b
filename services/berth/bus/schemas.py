"""Finds the published Avro schemas, by record name or by fingerprint."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from berth.bus.convert import is_struct
from berth.model.errors import BerthError

INDEX_FILE = "index.json"

Schema = dict[str, Any]


class Index(NamedTuple):
    format: int
    """Goes up with each release that adds or changes a schema."""
    files: dict[bytes, str]
    """By fingerprint. Current schemas are `<Name>.avsc`; those that they replaced are under `retired/`."""
    since: dict[str, int]
    """By file, the first format that had it."""


@cache
def schema_directory() -> Path:
    """Inside the package when installed from a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "schemas"
    return installed if installed.is_dir() else package.parent.parent / "schemas"


@cache
def schema_index() -> Index:
    index = json.loads((schema_directory() / INDEX_FILE).read_text(encoding="utf-8"))
    files = index["schemas"]
    return Index(
        index["format"],
        {bytes.fromhex(key): file for key, file in files.items()},
        {file: index["since"].get(key, 1) for key, file in files.items()},
    )


def current_file(name: str) -> str:
    return f"{name}.avsc"


def read_schema(file: str) -> Schema:
    schema: Schema = json.loads((schema_directory() / file).read_text(encoding="utf-8"))
    return schema


def check_in_step(struct: type) -> None:
    """Refuses a schema that lags behind its type, since a field that it lacks would be dropped silently."""
    file = current_file(struct.__name__)
    schema = read_schema(file) if file in schema_index().files.values() else {}
    if missing := _fields_in_type(struct) - _fields_in_schema(schema):
        raise BerthError(f"{file} lacks {min(missing)}: run `python -m berth.bus.schemagen`")


@cache
def _fields_in_type(annotation: Any) -> frozenset[str]:
    if not is_struct(annotation):
        return frozenset().union(*map(_fields_in_type, get_args(annotation)))
    fields = msgspec.structs.fields(annotation)
    own = frozenset(f"{annotation.__name__}.{field.name}" for field in fields)
    return own.union(*(_fields_in_type(field.type) for field in fields))


def _fields_in_schema(part: Any) -> set[str]:
    if isinstance(part, list):
        return set().union(*map(_fields_in_schema, part))
    if not isinstance(part, dict):
        return set()
    own = {f"{part['name']}.{field['name']}" for field in part.get("fields", ())}
    return own.union(*(_fields_in_schema(part.get(key)) for key in ("fields", "type", "items", "values")))
