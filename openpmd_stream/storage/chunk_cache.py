"""One pass over a compressed array, in pieces of any shape, that unpacks each chunk once."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from ..sources.descriptors import access_error
from ..sources.source import Request
from . import limits
from .base import Array, Chunk, fill_value
from .boxes import Box, as_slices, overlap
from .bp.blocks import StridedReads

USUAL_MEMORY = 64 << 20
_LEAST_MEMORY = 4 << 20


class Spilled(NamedTuple):
    position: int
    extent: tuple[int, ...]
    is_shuffled: bool


class Spill:
    """The file has no name, so not even a killed process leaves it behind. For one thread."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._end = 0
        self._in_use = 0
        self._has_failed = False

    def has_room(self, size: int) -> bool:
        """Other programs need the folder too, so half of its free space is left to them."""
        try:
            free = shutil.disk_usage(tempfile.gettempdir()).free
        except OSError:
            return False
        return not self._has_failed and self._end + 2 * size <= free

    def add(
        self, pieces: Iterable[bytes | memoryview], extent: tuple[int, ...], is_shuffled: bool
    ) -> Spilled | None:
        """None if the file cannot be written. What `pieces` raises is passed on."""
        end = self._end
        for piece in pieces:
            if not self._write(end, memoryview(piece)):
                self._has_failed = True
                return None
            end += len(piece)
        spilled = Spilled(self._end, extent, is_shuffled)
        self._end, self._in_use = end, self._in_use + 1
        return spilled

    def _write(self, position: int, data: memoryview) -> bool:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - see below
                weakref.finalize(self, self._file.close)
            self._file.seek(position)
            while len(data):
                data = data[self._file.write(data) :]
        except OSError:
            return False
        return True

    def release_one(self) -> None:
        """When all that was added is released, its space is used again."""
        self._in_use -= 1
        if not self._in_use:
            self._end = 0

    def read(self, spilled: Spilled, picks: Sequence[range], out: np.ndarray) -> None:
        position, extent, is_shuffled = spilled
        batch = StridedReads()
        if is_shuffled:
            bytes_of_cells = out[..., None].view(np.uint8)
            for byte in range(out.itemsize):
                start = position + byte * math.prod(extent)
                batch.add(self, start, extent, picks, bytes_of_cells[..., byte])
        else:
            batch.add(self, position, extent, picks, out)
        batch.fetch()

    def read_many(self, requests: Sequence[Request]) -> None:
        assert self._file is not None
        try:
            for position, target in requests:
                self._file.seek(position)
                while len(target):
                    count = self._file.readinto(target)  # type: ignore[attr-defined]
                    if not count:
                        raise OSError("a temporary file ends too early")
                    target = target[count:]
        except OSError as error:
            raise access_error(tempfile.gettempdir(), error) from error


def with_chunk_cache(array: Array, memory: int = USUAL_MEMORY, in_order: bool = False) -> Array:
    """`array` for one thread that reads each cell at most once. Other reads are only slower.

    `memory` is the most bytes that are kept between reads, unless one part alone is larger.
    `in_order` promises that no read begins in an earlier row than the read before it.
    """
    if not array.compressed or array.dtype.hasobject or not array.shape:
        return array
    return _ChunkCache(array, max(memory, _LEAST_MEMORY), in_order)


@dataclass
class _Kept:
    values: np.ndarray | Spilled
    unread_cells: int
    end_row: int


class _ChunkCache(Array):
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

    def _read_part(self, part: Chunk, picks: list[range], out: np.ndarray) -> None:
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

    def _unpack(self, part: Chunk) -> np.ndarray | Spilled:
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
