"""An array that writers stored as blocks, anywhere in the data files."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from ...errors import DamagedError, UnsupportedError
from ...sources.source import Request, Source
from .. import limits
from ..base import Array, Chunk, DeferredArray, Pieces, fill_value
from ..boxes import Box, BoxIndex, as_slices, covered_cells, overlap
from ..memory import UnreadableArray
from .blocks import Block, StridedReads

JOINED = 2**64 - 2
_MANY_BLOCKS = 32
# For fewer, memory is taken before it is known that the file has them.
FEW_CELLS = 1 << 16


class BlockArray(Array):
    """Where blocks overlap, the later one wins."""

    def __init__(
        self, label: str, dtype: np.dtype, shape: tuple[int, ...], blocks: Iterable[Block]
    ) -> None:
        self.label, self.dtype = label, dtype
        self._blocks = [block for block in blocks if 0 not in block.box.extent]
        self.declared_shape = shape
        self._is_filled = False
        if len(self._blocks) == 1:  # the usual case, which leaves nothing to check
            (offset, extent), _, _, stored_bytes, _ = self._blocks[0]
            if extent == shape and stored_bytes is None and not any(offset):
                self.shape, self._is_filled = shape, math.prod(shape) <= limits.CELLS
                if self._is_filled:
                    return
        if JOINED in shape:
            shape = self._stack(shape.index(JOINED))
        self.shape = shape
        cells = math.prod(length or 1 for length in shape)
        if cells > limits.CELLS:
            limits.check(label, "cells", cells, limits.CELLS)
        for block in self._blocks:
            self.compressed = self.compressed or block.stored_bytes is not None
            offset, extent = block.box
            is_whole = extent == shape and not any(offset)
            if not is_whole and not _fits(block.box, shape):
                raise DamagedError(
                    f"{label} has a block of {extent} at {offset}, outside its shape {shape}. "
                    "The metadata is damaged: restore a backup into another folder."
                )

    def _stack(self, axis: int) -> tuple[int, ...]:
        shape, length = list(self.declared_shape), 0
        for position, block in enumerate(self._blocks):
            offset = tuple(length if k == axis else 0 for k in range(len(shape)))
            self._blocks[position] = block._replace(box=Box(offset, block.box.extent))
            length += block.box.extent[axis]
        shape[axis] = length
        return tuple(shape)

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
        blocks = [block for part in parts for block in part.stored_blocks]
        limits.check(last.label, "blocks", len(blocks), limits.BLOCKS)
        shape = tuple(max(lengths) for lengths in zip(*shapes, strict=True))
        return BlockArray(last.label, last.dtype, shape, blocks)

    @property
    def stored_blocks(self) -> Sequence[Block]:
        return self._blocks

    def blocks(self) -> list[Box]:
        return [block.box for block in self._blocks]

    @property
    def is_joined(self) -> bool:
        """Whether its blocks have no place of their own, and are stacked as they come."""
        return JOINED in self.declared_shape

    def _stored_bytes(self, block: Block) -> int:
        return block.stored_bytes or math.prod(block.box.extent) * self.dtype.itemsize

    def ends(self) -> list[tuple[str, int]]:
        """Each block's file, and where in it the block ends."""
        return [(b.file.path, b.position + self._stored_bytes(b)) for b in self._blocks]

    def stored_ranges(self) -> Iterator[tuple[Source, int, int]]:
        """Each block's file, with its start and size there."""
        return ((block.file, block.position, self._stored_bytes(block)) for block in self._blocks)

    def require_bytes(self) -> None:
        for file, start, size in self.stored_ranges():
            file.require(start, size)

    def written_cells(self) -> int | None:
        return math.prod(self.shape) if self._is_filled else self._covered_cells

    @cached_property
    def _covered_cells(self) -> int | None:
        return covered_cells(self.blocks())

    @cached_property
    def _may_overlap(self) -> bool:
        return self.written_cells() != sum(math.prod(b.box.extent) for b in self._blocks)

    @cached_property
    def _index(self) -> BoxIndex:
        return BoxIndex([block.box for block in self._blocks])

    def _near(self, picks: Sequence[range]) -> list[Block]:
        if len(self._blocks) < _MANY_BLOCKS:
            return self._blocks
        return [self._blocks[position] for position in self._index.near(picks)]

    def stacked(self) -> "Stacked | None":
        """The same array, if it is one plain block."""
        if not (self._is_filled and self.shape):
            return None
        _, file, position, _, _ = self._blocks[0]
        return Stacked(self.label, self.dtype, self.shape, file, [(position, self.shape[0])])

    def read(self, picks: Sequence[range]) -> np.ndarray:
        shape = tuple(map(len, picks))
        if shape == self.shape and (stacked := self.stacked()):
            return stacked.read_all()
        out = limits.allocate(shape, self.dtype, self.label)
        if self.has_holes():
            out[...] = fill_value(self.dtype)
        hits = [(block, hit) for block in self._near(picks) if (hit := overlap(picks, block.box))]
        batch = StridedReads(len(hits))
        for block, (in_block, in_result) in hits:
            target = out[in_result] if shape else out
            if block.stored_bytes is None:
                batch.add(block.file, block.position, block.box.extent, in_block, target)
            else:
                from .operators import decompress_or_recall

                target[...] = decompress_or_recall(self.label, block, self.dtype)[
                    as_slices(in_block)
                ]
            if len(hits) > 1 and self._may_overlap:
                batch.fetch()
        batch.fetch()
        return out

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        blocks = self._near(picks)
        if not self._may_overlap:  # in this order, a pass ends one block before it begins the next
            blocks = sorted(blocks, key=lambda block: block.box.offset)
        for block in blocks:
            is_packed = block.stored_bytes is not None
            yield Chunk(id(block), block.box, partial(self._read_block, block), is_packed)

    def _read_block(self, block: Block, picks: Sequence[range]) -> np.ndarray:
        if block.stored_bytes is not None:
            from .operators import decompress

            return decompress(self.label, block, self.dtype)[as_slices(picks)]
        out = limits.allocate([len(pick) for pick in picks], self.dtype, self.label)
        batch = StridedReads()
        batch.add(block.file, block.position, block.box.extent, picks, out)
        batch.fetch()
        return out


class Stacked(BlockArray):
    """The usual array: its blocks fill it in order along the first axis, and lie in one file.

    It is mostly just read whole, so its list of blocks is made on demand. `pieces` has the position
    and the number of rows of each. Its maker has checked its number of cells.
    """

    _is_filled = True

    def __init__(
        self, label: str, dtype: np.dtype, shape: tuple[int, ...], file: Source,
        pieces: Sequence[tuple[int, int]],
    ) -> None:  # fmt: skip
        self.label, self.dtype, self.file, self.pieces = label, dtype, file, pieces
        self.shape = self.declared_shape = shape

    @cached_property
    def _blocks(self) -> list[Block]:  # type: ignore[override]
        blocks, first, rest = [], 0, self.shape[1:]
        for position, rows in self.pieces:
            box = Box((first, *(0 for _ in rest)), (rows, *rest))
            blocks.append(Block(box, self.file, position))
            first += rows
        return blocks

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


def _fits(box: Box, shape: tuple[int, ...]) -> bool:
    return len(box.extent) == len(box.offset) == len(shape) and all(
        at + n <= length for at, n, length in zip(*box, shape, strict=True)
    )


def as_block_array(array: Array) -> BlockArray | None:
    """The array with its blocks decoded, or None if it has none in the data files."""
    decoded = array.decoded if isinstance(array, DeferredArray) else array
    return decoded if isinstance(decoded, BlockArray) else None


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
    parts = [part.decoded if isinstance(part, DeferredArray) else part for part in parts]
    blocked = [part for part in parts if isinstance(part, BlockArray)]
    return BlockArray.join(blocked) if len(blocked) == len(parts) else parts[-1]
