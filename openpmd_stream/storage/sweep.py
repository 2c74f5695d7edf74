"""One pass over a compressed array, in pieces of any shape, that unpacks each part once."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from . import limits
from .base import Array, fill_value
from .boxes import Box, as_slices, overlap
from .parts import Part
from .spill import Spill, Spilled

USUAL_MEMORY = 64 << 20
_LEAST_MEMORY = 4 << 20


def sweep(array: Array, memory: int = USUAL_MEMORY, in_order: bool = False) -> Array:
    """`array` for one thread that reads each cell at most once. Other reads are only slower.

    `memory` is the most bytes that are kept between reads, unless one part alone is larger.
    `in_order` promises that no read begins in an earlier row than the read before it.
    """
    if not array.compressed or array.dtype.hasobject or not array.shape:
        return array
    return _Sweep(array, max(memory, _LEAST_MEMORY), in_order)


@dataclass
class _Kept:
    values: np.ndarray | Spilled
    unread_cells: int
    end_row: int


class _Sweep(Array):
    """It keeps a part until all its cells were read: in memory, or else in a temporary file.

    It does not call itself compressed, since callers need no longer care how they read it.
    """

    def __init__(self, array: Array, memory: int, in_order: bool) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._array, self._memory, self._in_order = array, memory, in_order
        self._kept: dict[Hashable, _Kept] = {}
        self._bytes_in_memory = 0
        self._spill = Spill()

    def blocks(self) -> list[Box]:
        return self._array.blocks()

    def written_cells(self) -> int | None:
        return self._array.written_cells()

    def read(self, picks: Sequence[range]) -> np.ndarray:
        if self._in_order:
            for key in [key for key, kept in self._kept.items() if kept.end_row <= picks[0].start]:
                self._release(key)
        out = limits.allocate([len(pick) for pick in picks], self.dtype, "A piece of an array")
        if self.has_holes():
            out[...] = fill_value(self.dtype)
        for part in self._array.parts(picks):
            hit = overlap(picks, part.box)
            if hit is not None:
                in_part, in_result = hit
                self._read_part(part, in_part, out[in_result])
        return out

    def _read_part(self, part: Part, picks: list[range], out: np.ndarray) -> None:
        kept = self._kept.get(part.key)
        if kept is None:
            if out.shape == part.box.extent or not part.is_packed:
                out[...] = part.read(picks)
                return
            end_row = part.box.offset[0] + part.box.extent[0]
            kept = _Kept(self._unpack(part), math.prod(part.box.extent), end_row)
            self._kept[part.key] = kept
        if isinstance(kept.values, Spilled):
            self._spill.read(kept.values, picks, out)
        else:
            out[...] = kept.values[as_slices(picks)]
        kept.unread_cells -= out.size
        if kept.unread_cells <= 0:
            self._release(part.key)

    def _unpack(self, part: Part) -> np.ndarray | Spilled:
        size = math.prod(part.box.extent) * self.dtype.itemsize
        fits = self._bytes_in_memory + size <= self._memory
        may_spill = not fits and self._spill.has_room(size)
        stream = part.stream() if may_spill and size > self._memory else None
        spilled = None if stream is None else self._spill.add(*stream)
        if spilled is not None:
            return spilled
        values = part.read([range(length) for length in part.box.extent])
        # A part that is alone in memory stays there: its peak has been reached anyway.
        if may_spill and self._bytes_in_memory:
            raw = values.reshape(-1).view(np.uint8).data
            spilled = self._spill.add([raw], values.shape, is_shuffled=False)
            if spilled is not None:
                return spilled
        self._make_room(size)
        self._bytes_in_memory += size
        return values

    def _make_room(self, size: int) -> None:
        """Without a temporary file, the memory limit holds and parts are unpacked again."""
        while self._bytes_in_memory and self._bytes_in_memory + size > self._memory:
            newest_first = reversed(self._kept.items())
            self._release(next(k for k, v in newest_first if isinstance(v.values, np.ndarray)))

    def _release(self, key: Hashable) -> None:
        values = self._kept.pop(key).values
        if isinstance(values, Spilled):
            self._spill.release_one()
        else:
            self._bytes_in_memory -= values.nbytes
