"""A bounded cache for values that their owner builds and can always build again."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._items: OrderedDict[K, V] = OrderedDict()
        self._newest: V | None = None

    def get(self, key: K) -> V | None:
        value = self._items.get(key)
        # Hashing a key can cost more than all the rest, so the newest is not moved again.
        if value is not None and value is not self._newest:
            self._items.move_to_end(key)
            self._newest = value
        return value

    def peek(self, key: K) -> V | None:
        return self._items.get(key)

    def put(self, key: K, value: V) -> K | None:
        """Returns the key that made way, if one had to."""
        self._items[key] = self._newest = value
        return self._items.popitem(last=False)[0] if len(self._items) > self._size else None

    def clear(self) -> None:
        self._items.clear()
        self._newest = None
