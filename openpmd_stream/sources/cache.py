"""A small cache that threads can share without a lock, and that pickles as empty.

A library's LRU cache needs a lock, which a fork can inherit while it is held.
"""

from typing import Any, Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class Cache(Generic[Key, Item]):
    """Keeps the `size` items that were used last. A race can only cost a second computation."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: dict[Key, Item] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._size,)

    def get(self, key: Key) -> Item | None:
        item = self._items.pop(key, None)
        if item is not None:
            self._items[key] = item
        return item

    def put(self, key: Key, item: Item) -> Item:
        self._items[key] = item
        try:
            while len(self._items) > self._size:
                del self._items[next(iter(self._items))]
        except (KeyError, RuntimeError, StopIteration):
            pass  # another thread is changing it, and the next call will make the room
        return item

    def keys(self) -> list[Key]:
        return list(self._items)

    def discard(self, key: Key) -> None:
        self._items.pop(key, None)

    def clear(self) -> None:
        self._items.clear()
