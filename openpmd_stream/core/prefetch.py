"""What a loop's body asks of an iteration, and the values that were read for it beforehand."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..storage.base import Array, Chunk
from ..storage.boxes import Box
from ..storage.bp.array import as_block_array, read_together
from ..storage.memory import MemoryArray

Picks = tuple[range, ...]
# Beyond this many parts of one array, no more are noted.
_MOST_PARTS = 16


class AccessPattern:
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

    def shared_with(self, other: "AccessPattern") -> "AccessPattern":
        """What both have asked for. A body that reads only now and then is no guide."""
        both = AccessPattern()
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


class PrefetchBuffer:
    def __init__(self) -> None:
        self.whole: dict[str, np.ndarray] = {}
        self.parts: dict[tuple[str, Picks], np.ndarray] = {}

    def fetch(self, arrays: Mapping[str, Array], accesses: AccessPattern, budget: int) -> None:
        """As much of `accesses` as fits in `budget` bytes."""
        together = []
        for path in filter(arrays.__contains__, accesses.whole):
            array = arrays[path]
            if bytes_of(array) > budget:
                continue
            budget -= bytes_of(array)
            blocked = as_block_array(array)
            if plain := None if blocked is None else blocked.stacked():
                together.append((path, plain.dtype, (plain.file, plain.shape, plain.pieces)))
            else:
                self.whole[path] = array.read_all()
        self.whole |= read_together(together)
        for path in filter(arrays.__contains__, accesses.parts):
            array = arrays[path]
            # For a part of a compressed array, a block of any size may have to be unpacked.
            if array.compressed and bytes_of(array) > budget:
                continue
            for picks, size in accesses.parts[path].items():
                if size <= budget and _lie_within(picks, array.shape):
                    self.parts[path, picks] = array.read(picks)
                    budget -= size


def _lie_within(picks: Picks, shape: tuple[int, ...]) -> bool:
    if len(picks) != len(shape):
        return False
    return all(pick[-1] < length for pick, length in zip(picks, shape, strict=True))


class WatchedArray(Array):
    """It notes which parts are read, and gives those that were fetched."""

    def __init__(
        self, array: Array, path: str, accesses: AccessPattern, fetched: PrefetchBuffer | None
    ) -> None:
        self._array, self._path, self._accesses, self._fetched = array, path, accesses, fetched
        self.shape, self.dtype, self.compressed = array.shape, array.dtype, array.compressed
        self.fault = array.fault

    def blocks(self) -> list[Box]:
        return self._array.blocks()

    def written_cells(self) -> int | None:
        return self._array.written_cells()

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        return self._array.parts(picks)

    def read(self, picks: Sequence[range]) -> np.ndarray:
        self._accesses.note_part(self._path, self._array, picks)
        if self._fetched is None:
            return self._array.read(picks)
        whole = self._fetched.whole.get(self._path)
        if whole is not None:
            return MemoryArray(whole).read(picks)
        part = self._fetched.parts.pop((self._path, tuple(picks)), None)
        return self._array.read(picks) if part is None else part
