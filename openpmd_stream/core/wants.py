"""What a loop's body asks of an iteration, from which the next iterations are fetched ahead."""

import math
from collections.abc import Sequence

from ..storage.base import Array

Picks = tuple[range, ...]
# Beyond this many parts of one array, no more are noted.
_MOST_PARTS = 16


class Wants:
    """Any thread may add to a loader's, so `note_part` and `shared_with` go through copies."""

    __slots__ = ("attrs", "content", "found", "parts", "whole")

    def __init__(self) -> None:
        # Each by path. The dicts stand for sets that keep their order.
        self.found: dict[str, None] = {}
        self.attrs: dict[str, None] = {}
        self.content = False
        # With the bytes of each array, and of each part.
        self.whole: dict[str, int] = {}
        self.parts: dict[str, dict[Picks, int]] = {}

    def note_part(self, path: str, array: Array, picks: Sequence[range]) -> None:
        if path in self.whole:
            return
        parts = self.parts.setdefault(path, {})
        if len(parts) < _MOST_PARTS:
            parts[tuple(picks)] = math.prod(map(len, picks)) * array.dtype.itemsize
        # A bunch loses particles, so its pieces differ from turn to turn. The whole does not.
        if 2 * sum(parts.copy().values()) > bytes_of(array):
            self.whole[path] = bytes_of(array)
            self.parts.pop(path, None)

    def shared_with(self, other: "Wants") -> "Wants":
        """What both have asked for. A body that reads only now and then is no guide."""
        both = Wants()
        both.found = {path: None for path in self.found.copy() if path in other.found}
        both.attrs = {path: None for path in self.attrs.copy() if path in other.attrs}
        both.content = self.content and other.content
        both.whole = {path: n for path, n in self.whole.copy().items() if path in other.whole}
        for path, parts in self.parts.copy().items():
            others = other.parts.get(path, {})
            both.parts[path] = {one: size for one, size in parts.copy().items() if one in others}
        return both

    def bytes(self, largest: int) -> int:
        """Of the values, leaving out any read that is larger than `largest`."""
        sizes = list(self.whole.values())
        sizes += [size for parts in self.parts.values() for size in parts.values()]
        return sum(size for size in sizes if size <= largest)


def bytes_of(array: Array) -> int:
    return math.prod(array.shape) * array.dtype.itemsize
