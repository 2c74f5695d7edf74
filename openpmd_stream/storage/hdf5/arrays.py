"""The values of datasets whose chunks we have found, and what all chunked arrays share."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...errors import DamagedError
from ...sources.ahead import do_for_each
from ...sources.source import Source
from .. import limits
from ..base import Array, Chunk, Stream
from ..boxes import Box, as_slices, split, tiles, whole
from ..bp.array import BlockArray, Stacked
from ..bp.blocks import Block, Blocks, StridedReads
from ..memory import MemoryArray, middle
from .datasets import DEFLATE, SHUFFLE, Chunks, Dataset

_PIECE_BYTES = 1 << 20
# Small chunks are unpacked together, up to this size.
_PART_BYTES = 1 << 20
# HDF5 takes some kB of memory for each chunk that one read touches.
MOST_CHUNKS_AT_ONCE = 1024
# An array in more pieces than this keeps them as columns.
_MOST_PIECES = 256

# For one axis and one chunk along it: which that is, its picked cells, and where they belong.
_Hit = tuple[int, range, slice]


class InChunks(Array):
    # None if it is not chunked after all.
    chunk: tuple[int, ...] | None = None

    def stream(self, corner: tuple[int, ...]) -> Stream | None:
        """Of the chunk that begins there. None unless that is gzip, shuffled or not."""
        raise NotImplementedError

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        if self.chunk is None:
            yield from super().parts(picks)
            return
        count = _PART_BYTES // (math.prod(self.chunk) * self.dtype.itemsize)
        # A copy reads only the written chunks, so it would never finish a group with gaps.
        count = 1 if self.has_holes() else min(count, MOST_CHUNKS_AT_ONCE)
        grid = tuple(-(-n // size) for n, size in zip(self.shape, self.chunk, strict=True))
        counts = next(split(whole(grid), count)).extent
        extent = tuple(n * size for n, size in zip(counts, self.chunk, strict=True))
        for box in tiles(picks, extent, self.shape):
            part = Chunk(box.offset, box, partial(self._read_from, box.offset), self.compressed)
            if extent == self.chunk:
                part = part._replace(stream=partial(self.stream, box.offset))
            yield part

    def _read_from(self, corner: tuple[int, ...], picks: Sequence[range]) -> np.ndarray:
        moved = zip(corner, picks, strict=True)
        return self.read([range(at + p.start, at + p.stop, p.step) for at, p in moved])


class PlainArray(Stacked):
    """All of it is written, in runs of whole rows. How HDF5 has cut it up does not show."""

    def blocks(self) -> list[Box]:
        return [whole(self.shape)]

    def sample(self) -> bytes:
        ranges = list(self.stored_ranges())
        file, start, size = ranges[len(ranges) // 2]
        return file.read(*middle(start, size))


class ChunkedArray(InChunks):
    """All of its chunks are there."""

    chunk: tuple[int, ...]

    def __init__(self, label: str, file: Source, dataset: Dataset, chunks: Chunks) -> None:
        assert dataset.chunk is not None
        self._label, self._file, self._dataset = label, file, dataset
        self.shape, self.dtype, self.chunk = dataset.shape, dataset.dtype, dataset.chunk
        self.compressed = bool(dataset.filters)
        # The address, the size and the mask of each chunk, by its place in the grid.
        self._table = np.stack(chunks[:3], axis=-1).reshape(*dataset.grid, 3)

    def written_cells(self) -> int:
        return math.prod(self.shape)

    def read(self, picks: Sequence[range]) -> np.ndarray:
        out = limits.allocate([len(pick) for pick in picks], self.dtype, self._label)
        axes = list(map(_hits, picks, self.chunk))
        hits = (tuple(zip(*hit, strict=True)) for hit in itertools.product(*axes))
        if self.compressed:

            def fill(hit: tuple[tuple, ...]) -> None:
                out[hit[2]] = self._unpacked(hit[0])[as_slices(hit[1])]

            do_for_each(fill, hits, writes=True)
            return out
        batch, addresses = StridedReads(math.prod(map(len, axes))), self._table[..., 0]
        for index, in_chunk, in_result in hits:
            batch.add(self._file, int(addresses[index]), self.chunk, in_chunk, out[in_result])
        batch.fetch()
        return out

    def _stream_of(self, index: tuple[int, ...]) -> Stream:
        address, size, mask = self._table[index].tolist()
        used = [code for bit, code in enumerate(self._dataset.filters) if not mask >> bit & 1]
        wanted = self._dataset.chunk_bytes
        if DEFLATE in used:
            pieces = inflate(self._label, self._file, address, size, wanted)
        elif size == wanted:
            starts = range(address, address + size, _PIECE_BYTES)
            pieces = (self._file.read(at, min(_PIECE_BYTES, starts.stop - at)) for at in starts)
        else:
            raise _damaged(self._label, "its size differs from the metadata's")
        return Stream(pieces, self.chunk, SHUFFLE in used)

    def _unpacked(self, index: tuple[int, ...]) -> np.ndarray:
        pieces, _, is_shuffled = self._stream_of(index)
        values, at = limits.allocate(self.chunk, self.dtype, self._label), 0
        cells = values.reshape(-1, 1).view(np.uint8)
        # Shuffled bytes fill one column after the other.
        columns = cells.T if is_shuffled else cells.reshape(1, -1)
        for piece in pieces:
            rest = np.frombuffer(piece, np.uint8)
            while len(rest):
                column, start = divmod(at, columns.shape[1])
                target = columns[column, start : start + len(rest)]
                target[...], rest, at = rest[: len(target)], rest[len(target) :], at + len(target)
        return values

    def stream(self, corner: tuple[int, ...]) -> Stream | None:
        index = tuple(at // size for at, size in zip(corner, self.chunk, strict=True))
        return self._stream_of(index) if self.compressed else None

    def sample(self) -> bytes:
        """Raw bytes, since one value may take unpacking a whole chunk."""
        address, size, _ = self._table[tuple(n // 2 for n in self._table.shape[:-1])].tolist()
        return self._file.read(*middle(address, size))


def _hits(pick: range, size: int) -> list[_Hit]:
    hits, first = [], 0
    while first < len(pick):
        index, start = divmod(pick[first], size)
        cells = range(start, size, pick.step)[: len(pick) - first]
        hits.append((index, cells, slice(first, first := first + len(cells))))
    return hits


def runs_of_rows(dataset: Dataset, rows: int, addresses: Sequence[int]) -> list[tuple[int, int]]:
    """The position and the number of rows of each. Chunks that follow each other make one."""
    each, size = (dataset.chunk or dataset.shape)[0], dataset.chunk_bytes
    runs, start, count, end = [], addresses[0], 0, addresses[0]
    for address in addresses:
        if address != end:
            runs.append((start, count))
            start, count, rows = address, 0, rows - count
        count, end = count + each, address + size
    return [*runs, (start, rows)]


def inline_array(dataset: Dataset) -> Array:
    assert dataset.inline is not None
    return MemoryArray(np.frombuffer(dataset.inline, dataset.dtype).reshape(dataset.shape))


def array_of(label: str, file: Source, dataset: Dataset, chunks: Chunks) -> Array:
    array = _array_of(label, file, dataset, chunks)
    if dataset.is_filled_with_nan:
        array.nan_is_unwritten = True
    return array


def _array_of(label: str, file: Source, dataset: Dataset, chunks: Chunks) -> Array:
    dtype, shape = dataset.dtype, dataset.shape
    if not shape:
        return BlockArray(label, dtype, (), Blocks.of(0, [Block(whole(()), file, dataset.address)]))
    if not dataset.filters and (dataset.chunk or shape)[1:] == shape[1:]:
        runs = runs_of_rows(dataset, shape[0], chunks.addresses.tolist())
        if len(runs) <= _MOST_PIECES:
            return PlainArray(label, dtype, shape, file, runs)
    return ChunkedArray(label, file, dataset, chunks)


def inflate(label: str, file: Source, position: int, stored: int, size: int) -> Iterator[bytes]:
    """The `size` bytes of a gzip chunk, a few at a time."""
    inflater, done, end = zlib.decompressobj(), 0, position + stored
    while not inflater.eof:
        packed = inflater.unconsumed_tail
        if not packed:
            packed = file.read(position, min(_PIECE_BYTES, end - position))
            position += len(packed)
        try:
            piece = inflater.decompress(packed, _PIECE_BYTES)
        except zlib.error as error:
            raise _damaged(label, str(error)) from error
        done += len(piece)
        if done > size or not (packed or piece):
            break
        yield piece
    if done != size or not inflater.eof:
        raise _damaged(label, "its size differs from the metadata's")


def _damaged(label: str, cause: str) -> DamagedError:
    return DamagedError(
        f"{label} has a compressed chunk that cannot be unpacked: {cause}. "
        "Restore a backup into another folder."
    )
