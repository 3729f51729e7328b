"""Users' YAML and JSON files, as editors and shells really save them."""

import codecs
import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from berth.config.yaml_values import MAX_NESTING, yaml_values
from berth.model.base import Frozen
from berth.model.errors import InputError

MAX_FILE_BYTES = 512 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024

# UTF-32 goes first, because its mark begins like that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLANK = re.compile(r"\s*")
_JSON_START = re.compile(r'\s*(\[|\{\s*["}])')
_YAML_SEPARATOR = re.compile(r"^---", re.MULTILINE)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Document(Frozen, frozen=True):
    value: Any
    source: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}"


def read_documents(path: str | Path) -> Iterator[Document]:
    return parse_documents(read_text(path), source_name(path))


def source_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_text(path: str | Path) -> str:
    """A file's text; "-" is standard input."""
    data = bytearray()
    try:
        with open(0 if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
            while len(data) <= MAX_FILE_BYTES and (chunk := file.read(_CHUNK_BYTES)):
                data += chunk
    except OSError as error:
        raise InputError(f"{source_name(path)}: {error.strerror or error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{source_name(path)}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return decode_text(bytes(data), source_name(path))


def decode_text(data: bytes, source: str) -> str:
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{source}:{line}: not {encoding.upper()} text; save the file as UTF-8") from None
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined keep their byte order marks, and DOS tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8"


def parse_documents(text: str, source: str) -> Iterator[Document]:
    """Each document that is not empty. Keys are always strings, and timestamps stay as written."""
    if not _JSON_START.match(text):
        return _yaml_documents(text, source)
    try:
        return iter(list(_json_documents(text, source)))
    except json.JSONDecodeError as error:
        fault = InputError(f"{source}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}")
    # What begins like JSON may be YAML in flow style, or JSON with comments or trailing commas.
    try:
        return iter(list(_yaml_documents(text, source)))
    except InputError:
        if _YAML_SEPARATOR.search(text):
            raise
        raise fault from None


def _yaml_documents(text: str, source: str) -> Iterator[Document]:
    return (Document(value, source, line) for value, line in yaml_values(text, source) if value is not None)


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


def _json_documents(text: str, source: str) -> Iterator[Document]:
    """JSON values one after another, as `kubectl get -w` prints them."""
    line, counted, end = 1, 0, 0
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        value, end = _json_value(text, start, source, line)
        if value is not None:
            yield Document(value, source, line)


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
