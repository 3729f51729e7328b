"""Evaluates CEL selectors, once for all the devices that a selector cannot tell apart."""

import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from berth.model.devices import Attribute, Capacity, Device
from berth.placement.devices import values

if TYPE_CHECKING:
    from berth.placement.devices.cel import Program

V = TypeVar("V")
# What one selector may cost over all of a cluster's devices. A step is about a fifth of a microsecond.
SELECTOR_STEPS = 20_000_000
# The API server's limit on an expression, and the runtime's on its loops and on lists.range.
_MAX_LENGTH = 10 * 1024
_MAX_ITERATIONS = 10_000
_MAX_RANGE = 1_000_000
# No device has more attributes and capacities.
_MAX_ENTRIES = 32
_MAX_RESULTS = 50_000

_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_PLAIN_USE = re.compile(
    rf"device\.(?:driver|allowMultipleAllocations)\b"
    rf"|device\.(?:attributes|capacity)\[(?:{_STRING}|device\.driver)\]\.\??(\w+)\b(?!\s*\()"
)
_OF_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*("[\w./-]*"|'[\w./-]*')\s*(?:&&|$)""")
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter|sortBy)\s*\(")
_RANGE = re.compile(r"\brange\s*\(\s*(?:([0-9]{1,7})\s*\))?")
_REWRITTEN = re.compile(
    rf"""{_STRING}|(?P<map>\.(?:attributes|capacity))(?=\s*\[)|(?P<field>\]\.\w+)(?=\s*[!=]=\s*["'])"""
)


class Selector:
    def __init__(self, expression: str) -> None:
        self.expression = expression
        text = expression if len(expression) <= _MAX_LENGTH else ""
        plain = not re.search(r"\bdevice\b", _PLAIN_USE.sub("", text))
        # The only attributes and capacities that it reads, where that is plain to see.
        self._names = sorted(set(filter(None, _PLAIN_USE.findall(text)))) if plain else None
        self._domains = [literal[1:-1] for literal in re.findall(_STRING, text)]
        # The only driver whose devices can pass, where that is plain to see.
        opening = None if re.search(r"\|\||\?", text) else _OF_DRIVER.match(text)
        self.driver = opening[1][1:-1] if opening else None
        self._results: dict[Hashable, bool | str] = {}
        # At most what one evaluation costs.
        self.steps = _steps(text)

    @property
    def fault(self) -> str:
        """Why it can be evaluated on no device, if so."""
        return self._program if isinstance(self._program, str) else ""

    def view(self, driver: str, device: Device) -> Hashable:
        """Equal for devices that it cannot tell apart."""
        if self._names is None:
            return driver, device.shareable, device.attributes, device.capacity
        read = (
            entry
            for entries in (device.attributes, device.capacity)
            for entry in entries.items()
            if entry[0].rpartition("/")[2] in self._names
        )
        return (driver, device.shareable, *read) if self._names else (driver, device.shareable)

    def __call__(self, driver: str, device: Device) -> bool | str:
        """A string is an error."""
        result = self._results.get(view := self.view(driver, device))
        if result is None:
            if len(self._results) >= _MAX_RESULTS:
                self._results.clear()
            program = self._program
            result = program if isinstance(program, str) else program(self._variable(driver, device))
            self._results[view] = result
        return result

    @cached_property
    def _program(self) -> "Program | str":
        if len(self.expression) > _MAX_LENGTH:
            return f"it is longer than {_MAX_LENGTH:,} characters"
        if self.steps > SELECTOR_STEPS:
            return "it takes too many steps"
        from berth.placement.devices.cel import compiled

        return compiled(_REWRITTEN.sub(_rewrite, self.expression))

    def _variable(self, driver: str, device: Device) -> dict[str, Any]:
        attributes = _by_domain(driver, {name: _plain(value) for name, value in device.attributes.items()})
        capacity = _by_domain(driver, {name: _quantity(value) for name, value in device.capacity.items()})
        empty: dict[str, Any] = {domain: {} for domain in (driver, *self._domains)}
        return {
            "driver": driver,
            "allowMultipleAllocations": device.shareable,
            "attributes": attributes,
            "capacity": capacity,
            "attributesOrEmpty": empty | attributes,
            "capacityOrEmpty": empty | capacity,
        }


@lru_cache(maxsize=4096)
def selector(expression: str) -> Selector:
    return Selector(expression)


def passes(expressions: Iterable[str], driver: str, device: Device) -> bool | str:
    """The first result that is not true. A string is an error."""
    for expression in expressions:
        if (result := selector(expression)(driver, device)) is not True:
            return result
    return True


def named(entries: Mapping[str, V], driver: str, name: str) -> V | None:
    """An attribute or capacity, with or without its driver's domain on either side."""
    bare = name.removeprefix(f"{driver}/")
    return entries.get(bare, entries.get(f"{driver}/{bare}"))


def _rewrite(match: re.Match[str]) -> str:
    """As in Kubernetes, an unknown domain is an empty map, and a version never equals a string quietly."""
    return match[0] + ("OrEmpty" if match["map"] else ".plain()" if match["field"] else "")


def _steps(text: str) -> int:
    ranges = [int(size or _MAX_RANGE) for size in _RANGE.findall(text)]
    longest = max(_MAX_ENTRIES, text.count(","), *ranges)
    iterations: int = min(longest ** min(len(_LOOP.findall(text)), 3), _MAX_ITERATIONS)
    return iterations * (1 + len(text) // 8 + sum(ranges))


def _by_domain(driver: str, entries: dict[str, Any]) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for name, value in entries.items():
        domain, _, bare = name.rpartition("/")
        if value is not None:
            domains.setdefault(domain or driver, {})[bare] = value
    return domains


def _plain(attribute: Attribute) -> object:
    """None for one that is malformed, which a selector then finds missing."""
    with suppress(ValueError):
        match attribute.type:
            case "int" if -(2**63) <= int(attribute.value) < 2**63:
                return int(attribute.value)
            case "bool":
                return attribute.value == "true"
            case "version":
                return values.semver(attribute.value)
            case "string":
                return attribute.value
    return None


def _quantity(capacity: Capacity) -> values.Tagged:
    return values.tagged_quantity(Fraction(capacity.value, 1000))
