"""Datasets whose rows lie in the file as they do in memory, and so are read without HDF5.

HDF5 serves one thread at a time, and takes longer over a small dataset than the read does.
"""

import math
from typing import Any

import numpy as np
from h5py import h5d, h5t

from ...sources.cache import Cache
from ...sources.source import Source
from ..boxes import Box, whole
from ..bp.array import BlockArray
from ..bp.block import Block
from ..sampling import middle
from .chunks import stored_chunks

_PLAIN = [np.dtype(code) for code in ("f8", "f4", "u8", "i8", "u4", "i4", "u2", "i2", "u1", "i1")]
# Listing more would slow down a look at the metadata alone.
_MOST_CHUNKS = 16
# By HDF5's own encoding of a type: the dtype with the same bytes, if there is one.
_dtypes: Cache[bytes, list[np.dtype]] = Cache(32)


class PlainArray(BlockArray):
    """All of it is written. How HDF5 has cut it up does not show."""

    def blocks(self) -> list[Box]:
        return [whole(self.shape)]

    def written_cells(self) -> int:
        return math.prod(self.shape)

    def sample(self) -> bytes:
        ranges = list(self.stored_ranges())
        file, start, size = ranges[len(ranges) // 2]
        return file.read(*middle(start, size))


def plain_array(file: Source, node: str, dataset: Any) -> PlainArray | None:
    """None unless the dataset is such. `file` has no user block, by which offsets would shift."""
    dtypes, shape = _plain_dtypes(dataset.get_type()), dataset.shape
    if not (dtypes and shape and all(shape)):
        return None
    start = dataset.get_offset()
    if start is None:
        runs = _runs_of_chunks(dataset, shape, dtypes[0].itemsize)
    else:
        runs = [(0, shape[0], start)]
    if not runs:
        return None
    corner, row = (0,) * (len(shape) - 1), shape[1:]
    blocks = [Block(Box((first, *corner), (rows, *row)), file, at) for first, rows, at in runs]
    return PlainArray(f"{file.path}: {node}", dtypes[0], shape, blocks)


def _plain_dtypes(stored: Any) -> list[np.dtype]:
    key = stored.encode()
    found = _dtypes.get(key)
    if found is None:
        found = _dtypes.put(key, [one for one in _PLAIN if stored.equal(h5t.py_create(one))])
    return found


def _runs_of_chunks(
    dataset: Any, shape: tuple[int, ...], item_bytes: int
) -> list[tuple[int, int, int]]:
    """The first row, the number of rows and the offset of each. Empty unless they hold it all."""
    properties = dataset.get_create_plist()
    if properties.get_layout() != h5d.CHUNKED or properties.get_nfilters():
        return []
    rows, *row = properties.get_chunk()
    firsts = range(0, shape[0], rows)
    if tuple(row) != shape[1:] or len(firsts) > _MOST_CHUNKS:
        return []
    chunks = stored_chunks(dataset) or []
    row_bytes = math.prod(row) * item_bytes
    listed = [(chunk.chunk_offset[0], chunk.size) for chunk in chunks]
    if listed != [(first, rows * row_bytes) for first in firsts]:
        return []
    runs: list[tuple[int, int, int]] = []
    for first, chunk in zip(firsts, chunks, strict=True):
        count, at = min(rows, shape[0] - first), chunk.byte_offset
        if runs and runs[-1][2] + runs[-1][1] * row_bytes == at:
            first, before, at = runs.pop()
            count += before
        runs.append((first, count, at))
    return runs
