"""A bounded cache for values that their owner builds and can always build again."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._items: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        value = self._items.get(key)
        if value is not None:
            self._items.move_to_end(key)
        return value

    def peek(self, key: K) -> V | None:
        return self._items.get(key)

    def put(self, key: K, value: V) -> K | None:
        """Returns the key that made way, if one had to."""
        self._items[key] = value
        return self._items.popitem(last=False)[0] if len(self._items) > self._size else None

    def clear(self) -> None:
        self._items.clear()
