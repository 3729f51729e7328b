"""Label and node selectors, and what they match."""

import re
from collections.abc import Mapping

from berth.model.base import Frozen

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Frozen, frozen=True):
    """A test of one label. A malformed one matches nothing."""

    key: str
    """The label's key."""
    operator: str
    """In, NotIn, Exists or DoesNotExist; for nodes also Gt or Lt."""
    values: tuple[str, ...] = ()
    """At least one for In and NotIn, exactly one for Gt and Lt, and otherwise none."""

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value passes; None stands for an absent label."""
        match self.operator, len(self.values):
            case "In", _:
                return value in self.values
            case "NotIn", count if count:
                return value not in self.values
            case "Exists", 0:
                return value is not None
            case "DoesNotExist", 0:
                return value is None
            case "Gt" | "Lt", 1:
                have, limit = as_int64(value), as_int64(self.values[0])
                if have is None or limit is None:
                    return False
                return have > limit if self.operator == "Gt" else have < limit
        return False


class Selector(Frozen, frozen=True):
    """A label selector. matchLabels entries are written as In requirements."""

    requirements: tuple[Requirement, ...] = ()
    """All must hold, so an empty list matches everything."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.requirements)


class NodeTerm(Frozen, frozen=True):
    """One alternative of a node selector. All its tests must hold, and an empty term matches nothing."""

    expressions: tuple[Requirement, ...] = ()
    """Tests of the node's labels."""
    fields: tuple[Requirement, ...] = ()
    """Tests of metadata.name, with In or NotIn and one value."""


def as_int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None
