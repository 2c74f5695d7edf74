"""An array that writers stored as blocks, anywhere in the data files."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from ...errors import DamagedError, UnsupportedError
from ...sources.source import Request, Source
from .. import limits
from ..base import Array, Chunk, DeferredArray, Pieces, fill_value
from ..boxes import Box, BoxIndex, Corners, as_slices, corners, covered_cells, overlap
from ..memory import UnreadableArray
from .blocks import Block, Blocks, StridedReads, read_small_blocks

JOINED = 2**64 - 2
# Up to so many blocks are quicker to take one by one than as columns.
_FEW_BLOCKS = 64
# The columns that plan a read take a few hundred bytes for each block.
_BLOCKS_AT_ONCE = 1 << 14
# For fewer, memory is taken before it is known that the file has them.
FEW_CELLS = 1 << 16


class BlockArray(Array):
    """Where blocks overlap, the later one wins."""

    def __init__(self, label: str, dtype: np.dtype, shape: tuple[int, ...], blocks: Blocks) -> None:
        self.label, self.dtype, self.declared_shape = label, dtype, shape
        if np.count_nonzero(blocks.extents) < blocks.extents.size:
            blocks = blocks.take(np.flatnonzero(blocks.extents.all(axis=1)))
        if JOINED in shape:
            shape, blocks = _stack(shape, blocks)
        self.shape, self._blocks = shape, blocks
        cells = math.prod(length or 1 for length in shape)
        if cells > limits.CELLS:
            limits.check(label, "cells", cells, limits.CELLS)
        lengths, extents = np.array(shape, np.uint64), blocks.extents
        is_outside = (extents > lengths) | (blocks.offsets > lengths - extents)
        if np.count_nonzero(is_outside):
            offset, extent = next(iter(blocks.take(np.flatnonzero(is_outside.any(axis=1))))).box
            raise DamagedError(
                f"{label} has a block of {extent} at {offset}, outside its shape {shape}. "
                "The metadata is damaged: restore a backup into another folder."
            )
        self.compressed = bool(np.count_nonzero(blocks.are_packed))
        self._is_filled = len(blocks) == 1 and tuple(extents[0].tolist()) == shape

    @staticmethod
    def join(parts: Sequence["BlockArray"]) -> "BlockArray":
        """One array from what several ranks or steps wrote. A dataset can only have grown."""
        last = parts[-1]
        if any(part.dtype != last.dtype or len(part.shape) != len(last.shape) for part in parts):
            raise DamagedError(
                f"{last.label} was written with different types or ranks, so its parts cannot be "
                "joined. Read them with adios2."
            )
        shapes = [part.declared_shape for part in parts]
        blocks = [part.stored_blocks for part in parts]
        limits.check(last.label, "blocks", sum(map(len, blocks)), limits.BLOCKS)
        shape = tuple(max(lengths) for lengths in zip(*shapes, strict=True))
        return BlockArray(last.label, last.dtype, shape, Blocks.join(blocks))

    @property
    def stored_blocks(self) -> Blocks:
        return self._blocks

    def blocks(self) -> list[Box]:
        return self._blocks.corners().boxes()

    @property
    def is_joined(self) -> bool:
        """Whether its blocks have no place of their own, and are stacked as they come."""
        return JOINED in self.declared_shape

    def ends(self) -> list[tuple[Source, int]]:
        """The files of its blocks, each with the place at which the last block there ends."""
        files, starts, sizes = self._blocks.ranges(self.dtype.itemsize)
        ends = np.zeros(len(self._blocks.files), np.int64)
        np.maximum.at(ends, files, starts + sizes)
        pairs = zip(self._blocks.files, ends.tolist(), strict=True)
        return [(file, end) for (file, _), end in pairs if end]

    def stored_ranges(self) -> Iterator[tuple[Source, int, int]]:
        """Each block's file, with its start and size there."""
        for file, start, size in zip(*self._blocks.ranges(self.dtype.itemsize), strict=True):
            yield self._blocks.files[file][0], int(start), int(size)

    def require_bytes(self) -> None:
        for file, end in self.ends():
            file.require(0, end)

    def written_cells(self) -> int | None:
        return math.prod(self.shape) if self._is_filled else self._covered_cells

    @cached_property
    def _covered_cells(self) -> int | None:
        return covered_cells(self._blocks.corners())

    @cached_property
    def may_overlap(self) -> bool:
        return self.written_cells() != self._blocks.corners().cells()

    @cached_property
    def _index(self) -> BoxIndex:
        return BoxIndex(self._blocks.corners())

    def _near(self, picks: Sequence[range]) -> np.ndarray:
        count = len(self._blocks)
        is_all = count <= _FEW_BLOCKS // 8 or tuple(map(len, picks)) == self.shape
        return np.arange(count) if is_all else self._index.near(picks)

    def stacked(self) -> "Stacked | None":
        """The same array, if it is one plain block."""
        if self.compressed or not (self._is_filled and self.shape):
            return None
        ((_, file, position, _, _),) = self._blocks
        return Stacked(self.label, self.dtype, self.shape, file, [(position, self.shape[0])])

    def read(self, picks: Sequence[range]) -> np.ndarray:
        shape = tuple(map(len, picks))
        if shape == self.shape and (stacked := self.stacked()):
            return stacked.read_all()
        out = limits.allocate(shape, self.dtype, self.label)
        if self.has_holes():
            out[...] = fill_value(self.dtype)
        rows = self._near(picks)
        if len(rows) <= _FEW_BLOCKS or not shape:
            self._read_each(rows, picks, out)
            return out
        for first in range(0, len(rows), _BLOCKS_AT_ONCE):
            part = rows[first : first + _BLOCKS_AT_ONCE]
            others = read_small_blocks(self._blocks.take(part), picks, out, self.may_overlap)
            self._read_each(part[others], picks, out)
        return out

    def _read_each(self, rows: np.ndarray, picks: Sequence[range], out: np.ndarray) -> None:
        is_in_turn = len(rows) > 1 and self.may_overlap
        batch = StridedReads(len(rows))
        for row, block in zip(rows.tolist(), self._blocks.take(rows), strict=True):
            if (hit := overlap(picks, block.box)) is None:
                continue
            in_block, target = hit[0], out[hit[1]] if picks else out
            if block.stored_bytes is None:
                batch.add(block.file, block.position, block.box.extent, in_block, target)
            else:
                from .operators import decompress_or_recall

                values = decompress_or_recall(self.label, block, self.dtype, (self._blocks, row))
                target[...] = values[as_slices(in_block)]
            if is_in_turn:
                batch.fetch()
        batch.fetch()

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        rows = self._near(picks)
        # In this order, a pass ends one block before it begins the next.
        if len(rows) > 1 and not self.may_overlap:
            rows = rows[np.lexsort(self._blocks.offsets[rows].T[::-1])]
        for row, block in zip(rows.tolist(), self._blocks.take(rows), strict=True):
            is_packed = block.stored_bytes is not None
            yield Chunk(row, block.box, partial(self._read_block, block), is_packed)

    def _read_block(self, block: Block, picks: Sequence[range]) -> np.ndarray:
        if block.stored_bytes is not None:
            from .operators import decompress

            return decompress(self.label, block, self.dtype)[as_slices(picks)]
        out = limits.allocate([len(pick) for pick in picks], self.dtype, self.label)
        batch = StridedReads()
        batch.add(block.file, block.position, block.box.extent, picks, out)
        batch.fetch()
        return out


def _stack(shape: tuple[int, ...], blocks: Blocks) -> tuple[tuple[int, ...], Blocks]:
    """The shape of a joined array, and its blocks at their places."""
    axis, placed = shape.index(JOINED), Blocks(blocks.table.copy("F"), blocks.files)
    lengths = placed.extents[:, axis]
    placed.offsets[...] = 0
    placed.offsets[1:, axis] = lengths[:-1].cumsum()
    return (*shape[:axis], sum(lengths.tolist()), *shape[axis + 1 :]), placed


class Stacked(BlockArray):
    """The usual array: its blocks fill it in order along the first axis, and lie in one file.

    It is mostly just read whole, so its table is made on demand. `pieces` has the position
    and the number of rows of each block. Its maker has checked its number of cells.
    """

    _is_filled = True

    def __init__(
        self, label: str, dtype: np.dtype, shape: tuple[int, ...], file: Source,
        pieces: Sequence[tuple[int, int]],
    ) -> None:  # fmt: skip
        self.label, self.dtype, self.file, self.pieces = label, dtype, file, pieces
        self.shape = self.declared_shape = shape

    @cached_property
    def _blocks(self) -> Blocks:  # type: ignore[override]
        # Not `self.blocks()`: HDF5's subclass shows its pieces as one block.
        places = zip(Stacked.blocks(self), self.pieces, strict=True)
        blocks = [Block(box, self.file, position) for box, (position, _) in places]
        return Blocks.of(len(self.shape), blocks)

    def blocks(self) -> list[Box]:
        boxes, first, rest = [], 0, self.shape[1:]
        for _, rows in self.pieces:
            boxes.append(Box((first, *(0 for _ in rest)), (rows, *rest)))
            first += rows
        return boxes

    def stacked(self) -> "Stacked":
        return self

    def read_all(self) -> np.ndarray:
        if math.prod(self.shape) < FEW_CELLS:
            out = np.empty(self.shape, self.dtype)
        else:
            self.require_bytes()
            out = limits.allocate(self.shape, self.dtype, self.label)
        self.file.read_many(_requests(self.pieces, out))
        return out

    def stored_ranges(self) -> Iterator[tuple[Source, int, int]]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        return ((self.file, position, rows * row_bytes) for position, rows in self.pieces)

    def ends(self) -> list[tuple[Source, int]]:
        return [(self.file, max(start + size for _, start, size in self.stored_ranges()))]


def read_together(arrays: Iterable[tuple[str, np.dtype, Pieces]]) -> dict[str, np.ndarray]:
    """The values of these by their keys, with one batch of requests for each file."""
    values: dict[str, np.ndarray] = {}
    batches: dict[Source, list[Request]] = {}
    for key, dtype, (file, shape, pieces) in arrays:
        out = values[key] = np.empty(shape, dtype)
        if len(pieces) == 1 == len(shape):
            batches.setdefault(file, []).append((pieces[0][0], out))
        else:
            batches.setdefault(file, []).extend(_requests(pieces, out))
    for file, requests in batches.items():
        file.read_many(requests)
    return values


def _requests(pieces: Sequence[tuple[int, int]], out: np.ndarray) -> list[Request]:
    requests, at = [], 0
    for position, rows in pieces:
        part = out[at : (at := at + rows)]
        requests.append((position, part if part.ndim == 1 else part.reshape(-1)))
    return requests


def as_block_array(array: Array) -> BlockArray | None:
    """The array with its blocks decoded, or None if it has none in the data files."""
    decoded = array.decoded if isinstance(array, DeferredArray) else array
    return decoded if isinstance(decoded, BlockArray) else None


def corners_of(array: Array) -> Corners:
    """Those of `array.blocks()`, without an object for each block where they may be many."""
    blocked = as_block_array(array)
    if blocked is None or isinstance(blocked, Stacked):
        return corners(array.blocks())
    return blocked.stored_blocks.corners()


def first_block(array: Array) -> tuple[Source, int, int] | None:
    """The file, start and size of an array's first block, if it has one in a data file."""
    blocked = as_block_array(array)
    return None if blocked is None else next(blocked.stored_ranges(), None)


def unsupported_array(label: str, kind: str) -> Array:
    return UnreadableArray(_unsupported(label, kind))


def _unsupported(label: str, kind: str) -> UnsupportedError:
    return UnsupportedError(f"{label} is {kind}, which openPMD does not use. Read it with adios2.")


class SingleText(UnreadableArray):
    """A string variable. It is no array, but in the withdrawn schema it is an attribute."""

    def __init__(self, label: str, text: str) -> None:
        super().__init__(_unsupported(label, "a single string value"))
        self.text = text


def join_arrays(parts: Sequence[Array]) -> Array:
    """Arrays of one name, in the order written. Only blocks add up; otherwise the last stands."""
    if len(parts) == 1:
        return parts[0]
    last = parts[-1]
    if isinstance(last, DeferredArray) and all(isinstance(one, DeferredArray) for one in parts):
        return DeferredArray(last.label, last.dtype, partial(_join_now, parts))
    return _join_now(parts)


def _join_now(parts: Sequence[Array]) -> Array:
    parts = [part.decoded if isinstance(part, DeferredArray) else part for part in parts]
    blocked = [part for part in parts if isinstance(part, BlockArray)]
    return BlockArray.join(blocked) if len(blocked) == len(parts) else parts[-1]
