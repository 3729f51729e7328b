"""What every model type is built from."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

V = TypeVar("V")


class Frozen(msgspec.Struct, frozen=True, gc=False):
    """An immutable value. It holds no cycles, so the garbage collector need not track it."""


class NamesPod:
    """For a record with a pod's namespace and name. It adds no field, so it leaves schemas alone."""

    __slots__ = ()
    namespace: str
    name: str

    @property
    def pod_key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Map(dict[str, V]):
    """A hashable map in key order, so that equal maps iterate and encode alike. Never mutate one."""

    __slots__ = ("_hash",)
    _hash: int

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        super().__init__(sorted(dict(items).items()))

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(tuple(self.items()))
            return self._hash


EMPTY: Map[Any] = Map()


def default_of(field: msgspec.structs.FieldInfo) -> Any:
    return field.default_factory() if field.default is msgspec.NODEFAULT else field.default
