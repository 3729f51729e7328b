"""Example values of every record type, made from the types themselves so that none is forgotten."""

from types import NoneType
from typing import get_args, get_origin

import msgspec
from hypothesis import strategies as st

from berth.bus.convert import is_struct, is_union
from berth.model.base import EMPTY, Map

LEAVES = {
    NoneType: st.none(),
    str: st.sampled_from(["", "a", "é\x00", "\U0001f6a2" * 40]),
    int: st.integers(-(2**63), 2**63 - 1),
    float: st.floats(allow_nan=False),
    bool: st.booleans(),
    bytes: st.binary(max_size=4),
}


def filled(annotation, name="x"):
    """No field is left at its default. A value depends only on its field's name and type."""
    arguments = [argument for argument in get_args(annotation) if argument is not NoneType]
    if is_struct(annotation):
        fields = msgspec.structs.fields(annotation)
        return annotation(**{field.name: _unlike_default(field) for field in fields})
    if is_union(annotation):
        return filled(arguments[0], name)
    if get_origin(annotation) is tuple:
        return (filled(arguments[0], name),)
    if get_origin(annotation) is Map:
        return Map({"k": filled(arguments[0], name)})
    number = sum(name.encode())
    return {str: name[:4], int: number, float: number / 4, bool: True, bytes: name.encode()}[annotation]


def _unlike_default(field):
    return False if field.default is True else filled(field.type, field.name)


def values_of(annotation, leaves=EMPTY):
    """`leaves` gives other strategies for plain types."""
    if is_struct(annotation):
        fields = msgspec.structs.fields(annotation)
        return st.builds(annotation, **{field.name: values_of(field.type, leaves) for field in fields})
    inner = [values_of(argument, leaves) for argument in get_args(annotation) if argument is not ...]
    if is_union(annotation):
        return st.one_of(inner)
    if get_origin(annotation) is tuple:
        return st.lists(inner[0], max_size=2).map(tuple)
    if get_origin(annotation) is Map:
        return st.dictionaries(values_of(str, leaves), inner[0], max_size=2).map(Map)
    return (LEAVES | leaves)[annotation]
