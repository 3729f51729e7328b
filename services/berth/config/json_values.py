"""JSON as plain values, with the limits that YAML is held to."""

import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from berth.config.yaml_values import MAX_NESTING, yaml_values
from berth.model.errors import InputError

_BLANK = re.compile(r"\s*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class _DuplicateKeyError(Exception):
    pass


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen = iter(mapping)
        raise _DuplicateKeyError(next(key for key, _ in pairs if key != next(seen, None)))
    return mapping


def _finite(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text


_JSON = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=str)


def json_values(text: str, source: str) -> Iterator[tuple[Any, int]]:
    """Values one after another, as `kubectl get -w` prints them, each with its line."""
    line, counted, end = 1, 0, 0
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        value, end = _json_value(text, start, source, line)
        yield value, line


def _json_value(text: str, start: int, source: str, line: int) -> tuple[Any, int]:
    too_deep = f"{source}:{line}: nested more than {MAX_NESTING} levels deep"
    try:
        value, end = _JSON.raw_decode(text, start)
        if _SURROGATE_ESCAPE.search(text, start, end):
            json.dumps(value, ensure_ascii=False).encode()
    except _DuplicateKeyError as error:
        raise _located(error.args[0], "\n" * (line - 1) + text[start:], source, line) from None
    except RecursionError:
        raise InputError(too_deep) from None
    except UnicodeError:
        raise InputError(f"{source}:{line}: a \\u escape is half of a surrogate pair") from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InputError(
            f"{source}:{line}: a number has over {sys.get_int_max_str_digits()} digits"
        ) from None
    if _nesting(value) > MAX_NESTING:
        raise InputError(too_deep)
    return value, end


def _located(key: str, text: str, source: str, line: int) -> InputError:
    """The JSON parser gives no position for a duplicate key, so the YAML parser is asked."""
    complaint = f"duplicate key {key!r:.60}"
    try:
        next(yaml_values(text, source))
    except InputError as error:
        if str(error).endswith(complaint):
            return error
    return InputError(f"{source}:{line}: {complaint}")


def _nesting(value: Any) -> int:
    depth, level = -1, [[value]]
    while level:
        depth += 1
        level = [
            item
            for container in level
            for item in (container.values() if isinstance(container, dict) else container)
            if type(item) in (dict, list)
        ]
    return depth
