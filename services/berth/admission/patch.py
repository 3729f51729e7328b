"""A JSON Patch that sets values and leaves their neighbours alone."""

from collections.abc import Iterator, Mapping
from typing import Any


def patch_for(
    document: Mapping[str, Any], wanted: Mapping[str, Any], pointer: str = ""
) -> Iterator[dict[str, Any]]:
    """The operations that merge `wanted` into the document. A value already in place needs none."""
    for key, value in wanted.items():
        path = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
        present = document.get(key)
        if isinstance(value, dict) and isinstance(present, dict):
            yield from patch_for(present, value, path)
        elif value not in (present, {}):
            yield {"op": "add", "path": path, "value": value}
