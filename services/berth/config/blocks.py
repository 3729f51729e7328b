"""Reads the loosely typed blocks of a queues.yaml, and keeps track of each one's key."""

from collections.abc import Collection, Iterator
from typing import Any

from berth.config.hints import near_miss
from berth.config.values import with_cpu
from berth.model.base import Map
from berth.model.errors import InputError, located
from berth.model.quantities import parse_resources

_MAX_COUNT = 2**63 - 1


class Block:
    """A mapping at a known key. An absent or null entry reads as empty, as it does in Go."""

    def __init__(self, value: object, key: str, warnings: list[str]) -> None:
        if value is not None and not isinstance(value, dict):
            raise InputError(f"{key} must be a mapping, not {value!r:.40}")
        self.entries: dict[str, Any] = {name: one for name, one in (value or {}).items() if one is not None}
        self.key = key
        self._warnings = warnings

    def expect(self, *honoured: str, unhonoured: Collection[str] = ()) -> None:
        """Reports every other key. A near miss is refused, because it would silently drop a limit."""
        for name in self.entries:
            if name in honoured:
                continue
            if name not in unhonoured and (meant := near_miss(name, honoured, 0.8)):
                raise self.fault(name, f"is not a known key; did you mean {meant}?")
            self.warn(name, "is not honoured")

    def warn(self, name: str, complaint: str) -> None:
        self._warnings.append(f"{self.key}.{name} {complaint}")

    def fault(self, name: str, complaint: str) -> InputError:
        return InputError(f"{self.key}.{name} {complaint}")

    def block(self, name: str) -> "Block":
        return Block(self.entries.get(name), f"{self.key}.{name}", self._warnings)

    def blocks(self, name: str) -> Iterator["Block"]:
        """Each is known by its own name, where it has one."""
        for index, item in enumerate(self._list(name)):
            label = item.get("name", index) if isinstance(item, dict) else index
            yield Block(item, f"{self.key}.{name}[{label!s:.70}]", self._warnings)

    def text(self, name: str) -> str:
        return self._scalar(name, self.entries.get(name, ""))

    def texts(self, name: str) -> tuple[str, ...]:
        return tuple(self._scalar(name, item) for item in self._list(name))

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.text(name).lower()
        if text not in ("", "true", "false"):
            raise self.fault(name, f"must be true or false, not {text!r:.40}")
        return text == "true" if text else default

    def count(self, name: str) -> int:
        text = self.text(name) or "0"
        if not (text.isascii() and text.isdigit()) or len(text) > 19 or int(text) > _MAX_COUNT:
            raise self.fault(name, f"must be a whole number of 0 or more, not {text:.40}")
        return int(text)

    def resources(self, name: str) -> Map[int]:
        quantities = self.block(name).entries
        with located(f"{self.key}.{name}"):
            return parse_resources(with_cpu(quantities))

    def _list(self, name: str) -> list[Any]:
        items = self.entries.get(name, [])
        if not isinstance(items, list):
            raise self.fault(name, f"must be a list, not {items!r:.40}")
        return items

    def _scalar(self, name: str, value: object) -> str:
        if not isinstance(value, str | int | float):
            raise self.fault(name, f"must be a single value, not {value!r:.40}")
        return str(value).lower() if isinstance(value, bool) else str(value)
