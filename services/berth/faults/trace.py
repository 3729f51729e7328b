"""Records as single lines, for following a run."""

import msgspec

_LEFT_OUT = ("at_ms", "manifest", "version", "config_digest", "configured", "text", "annotations", "data")


def describe(what: object) -> str:
    """Fields that have their default are left out."""
    if isinstance(what, tuple):
        return f"[{' '.join(map(describe, what))}]"
    if not isinstance(what, msgspec.Struct):
        return str(what)
    shown = (
        f"{field.name}={describe(value)}"
        for field in msgspec.structs.fields(what)
        if field.name not in _LEFT_OUT and (value := getattr(what, field.name)) != field.default
    )
    return f"{type(what).__name__}({' '.join(shown)})"
