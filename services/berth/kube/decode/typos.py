"""Finds misspelt constraints in a manifest that no API server has checked. Skipping one would ignore it."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache, lru_cache

from berth.kube.decode.manifest import Closed, Shape

# High enough that no real field passes for a misspelling of another, such as restartPolicyRules.
_LIKENESS = 0.88


def unknown_fields(plain: object, shaped: object, path: str) -> Iterator[str]:
    """Walks plain data beside the shapes that were made of it."""
    if isinstance(plain, list) and isinstance(shaped, list):
        for item, shaped_item in zip([item for item in plain if item is not None], shaped, strict=False):
            yield from unknown_fields(item, shaped_item, path)
    elif isinstance(plain, dict) and isinstance(shaped, Shape):
        attributes = _attributes(type(shaped))
        for key, value in plain.items():
            if key in attributes:
                # Each volume type has fields of its own, and many look alike.
                if key != "volumes" and isinstance(inner := getattr(shaped, attributes[key]), Shape | list):
                    yield from unknown_fields(value, inner, f"{path}.{key}")
            elif value and (isinstance(shaped, Closed) or _resembles(key, tuple(attributes))):
                yield f"{path}.{key:.80} (unknown field)"


@cache
def _attributes(shape: type[Shape]) -> dict[str, str]:
    return dict(zip(shape.__struct_encode_fields__, shape.__struct_fields__, strict=True))


@lru_cache(maxsize=1024)
def _resembles(key: str, known: tuple[str, ...]) -> bool:
    return bool(get_close_matches(key.lower(), [name.lower() for name in known], 1, _LIKENESS))
