"""The configuration as the log records it."""

import hashlib
from typing import Any

import msgspec

from berth.config.settings import Config
from berth.config.validation import build_config
from berth.model.errors import InputError


def config_text(config: Config) -> str:
    """Every key with its value, defaults included, so that equal configurations give equal text."""
    # The detour makes 600 and 600.0 alike wherever a key takes fractions.
    typed = msgspec.convert(msgspec.to_builtins(config), Config)
    return msgspec.json.encode(typed, order="sorted").decode()


def config_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def config_from_text(text: str) -> Config:
    try:
        return build_config(msgspec.json.decode(text, type=dict[str, Any]))
    except (msgspec.DecodeError, RecursionError, InputError) as error:
        raise InputError(
            f"the logged configuration cannot be read, and may be from a newer version of Berth: {error}"
        ) from None
