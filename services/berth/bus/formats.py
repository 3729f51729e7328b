"""Which of a type's released schemas can hold a value, so that it is written in the oldest that does."""

from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from berth.bus.convert import full_name, is_struct, is_union
from berth.bus.schemas import Schema, current_file, read_schema, schema_index
from berth.model.base import Map, default_of

# None stands for a test that every value passes, so that a type that never changed costs nothing.
Holds = Callable[[Any], bool] | None


class Version(NamedTuple):
    format: int
    file: str
    holds: Holds


def version_of(record: Any) -> Version:
    struct: type = type(record)
    for version in versions(struct):
        if version.holds is None or version.holds(record):
            break
    return version


@cache
def versions(struct: type) -> tuple[Version, ...]:
    """Oldest first. The last is the current schema, which holds every value."""
    index, current = schema_index(), current_file(struct.__name__)
    retired = [file for file in index.files.values() if file.startswith(f"retired/{struct.__name__}.")]
    older = (Version(index.since[file], file, _holds(struct, read_schema(file), {})) for file in retired)
    return (*sorted(older), Version(index.since.get(current, index.format), current, None))


def _holds(annotation: Any, schema: Any, named: dict[str, Holds]) -> Holds:
    """`named` gathers the records that the schema has defined so far, which it then only names."""
    if is_struct(annotation):
        if isinstance(schema, dict):
            named[full_name(annotation)] = _struct_holds(annotation, schema, named)
        return named[full_name(annotation)]
    arguments = get_args(annotation)
    if is_union(annotation):
        return _union_holds(arguments, schema, named)
    if get_origin(annotation) is tuple and (item := _holds(arguments[0], schema["items"], named)):
        return lambda values: all(map(item, values))
    if get_origin(annotation) is Map and (entry := _holds(arguments[0], schema["values"], named)):
        return lambda values: all(map(entry, values.values()))
    return None


def _struct_holds(struct: type, schema: Schema, named: dict[str, Holds]) -> Holds:
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    known = {old["name"]: _holds(fields[old["name"]].type, old["type"], named) for old in schema["fields"]}
    nested = [(name, holds) for name, holds in known.items() if holds]
    added = [(name, default_of(field)) for name, field in fields.items() if name not in known]
    if not nested and not added:
        return None

    def holds_struct(value: Any) -> bool:
        for name, default in added:
            if getattr(value, name) != default:
                return False
        return all(holds(getattr(value, name)) for name, holds in nested)

    return holds_struct


def _union_holds(branches: tuple[Any, ...], schema: list[Any], named: dict[str, Holds]) -> Holds:
    present = [branch for branch in branches if branch is not NoneType]
    if not is_struct(present[0]):
        inner = _holds(present[0], schema[-1], named)
        return inner and (lambda value: value is None or inner(value))
    by_name = {full_name(branch): branch for branch in present} | {"null": NoneType}
    known: dict[type, Holds] = {}
    for part in schema:
        branch = by_name[part if isinstance(part, str) else f"{part['namespace']}.{part['name']}"]
        known[branch] = _holds(branch, part, named)
    if len(known) == len(branches) and not any(known.values()):
        return None
    return lambda value: type(value) in known and ((holds := known[type(value)]) is None or holds(value))
