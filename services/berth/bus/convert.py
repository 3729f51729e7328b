"""Turns model values into what fastavro writes, and what it reads back into model values.

A converter is built once a type. None stands for "as it is", so that plain fields cost nothing.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from berth.model.base import EMPTY, Map

NAMESPACE = "berth"
PRIMITIVES: dict[Any, str] = {str: "string", int: "long", float: "double", bool: "boolean", bytes: "bytes"}
_SHARED_MAPS = 4096

Converter = Callable[[Any], Any]


def full_name(struct: type) -> str:
    return f"{NAMESPACE}.{struct.__name__}"


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)


def _nested(struct: type, build: Callable[[Any], Converter | None]) -> list[tuple[str, Converter]]:
    converters = ((field.name, build(field.type)) for field in msgspec.structs.fields(struct))
    return [(name, convert) for name, convert in converters if convert is not None]


@cache
def struct_to_datum(struct: type, leave: tuple[str, ...] = ()) -> Converter:
    """`leave` is the path of a field that the caller deals with itself."""
    nested = [(name, convert) for name, convert in _nested(struct, _to_datum) if (name,) != leave[:1]]
    if len(leave) > 1:
        nested.append((leave[0], struct_to_datum(_field_type(struct, leave[0]), leave[1:])))
    asdict = msgspec.structs.asdict

    def convert_struct(value: Any) -> dict[str, Any]:
        datum = asdict(value)
        for name, convert in nested:
            datum[name] = convert(datum[name])
        return datum

    return convert_struct


@cache
def struct_from_datum(struct: type, leave: tuple[str, ...] = ()) -> Converter:
    """`leave` is the path of a field that already holds its model value."""
    nested = [(name, convert) for name, convert in _nested(struct, _from_datum) if (name,) != leave[:1]]
    if len(leave) > 1:
        nested.append((leave[0], struct_from_datum(_field_type(struct, leave[0]), leave[1:])))

    def convert_struct(datum: dict[str, Any]) -> Any:
        for name, convert in nested:
            # An older schema lacks the fields that were added since, which then take their defaults.
            if name in datum:
                datum[name] = convert(datum[name])
        return struct(**datum)

    return convert_struct


def _field_type(struct: type, name: str) -> Any:
    return next(field.type for field in msgspec.structs.fields(struct) if field.name == name)


def _to_datum(annotation: Any) -> Converter | None:
    if is_struct(annotation):
        return struct_to_datum(annotation)
    if is_union(annotation):
        return _union_to_datum(get_args(annotation))
    if get_origin(annotation) is tuple and (item := _to_datum(get_args(annotation)[0])):
        return lambda values: [item(value) for value in values]
    if get_origin(annotation) is Map and (entry := _to_datum(get_args(annotation)[0])):
        return lambda values: {key: entry(value) for key, value in values.items()}
    return None


def _union_to_datum(branches: tuple[Any, ...]) -> Converter | None:
    present = [branch for branch in branches if branch is not NoneType]
    if all(is_struct(branch) for branch in present):
        # Naming the branch spares fastavro from guessing it by shape.
        named = {branch: (full_name(branch), struct_to_datum(branch)) for branch in present}

        def convert_branch(value: Any) -> Any:
            if value is None:
                return None
            name, convert = named[type(value)]
            return name, convert(value)

        return convert_branch
    # In a union fastavro takes any tuple for a named branch.
    convert = _to_datum(present[0]) or (list if get_origin(present[0]) is tuple else None)
    return None if convert is None else lambda value: None if value is None else convert(value)


def _from_datum(annotation: Any) -> Converter | None:
    if is_struct(annotation):
        return struct_from_datum(annotation)
    if is_union(annotation):
        return _union_from_datum(get_args(annotation))
    if get_origin(annotation) is tuple:
        item = _from_datum(get_args(annotation)[0])
        return tuple if item is None else lambda values: tuple(map(item, values))
    if get_origin(annotation) is Map:
        return _map_from_datum(_from_datum(get_args(annotation)[0]))
    return None


def _map_from_datum(entry: Converter | None) -> Converter:
    if entry is not None:
        return lambda values: Map({key: entry(value) for key, value in values.items()})
    # Replicas have equal labels, and sharing them is most of a large cluster's memory.
    shared: Converter = lru_cache(maxsize=_SHARED_MAPS)(Map)
    return lambda values: shared(tuple(values.items())) if values else EMPTY


def _union_from_datum(branches: tuple[Any, ...]) -> Converter | None:
    present = [branch for branch in branches if branch is not NoneType]
    if all(is_struct(branch) for branch in present):
        named = {full_name(branch): struct_from_datum(branch) for branch in present}
        return lambda datum: None if datum is None else named[datum[0]](datum[1])
    convert = _from_datum(present[0])
    return None if convert is None else lambda datum: None if datum is None else convert(datum)
