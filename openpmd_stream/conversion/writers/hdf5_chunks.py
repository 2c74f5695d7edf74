"""The chunks of an HDF5 dataset: their shape, and which of them an array with gaps fills."""

import math
from collections.abc import Iterator

import numpy as np

from ...storage.base import Array
from ...storage.boxes import Box, corners, split, tiles, whole

_CHUNK_BYTES = 1 << 20
# Writing and finding one more chunk costs about as much as this many bytes.
_OVERHEAD_BYTES = 4 << 10
# Whole rows suit most readers, so another shape has to be this many times cheaper.
_CLEAR_GAIN = 4


def chunk_shape(array: Array) -> tuple[int, ...]:
    """Whole rows, unless the array is so sparse that those would be mostly filling."""
    most_cells = _CHUNK_BYTES // array.dtype.itemsize
    rows = next(split(whole(array.shape), most_cells)).extent
    blocks = array.blocks() if array.has_holes() else []
    if not blocks:
        return rows
    starts, ends = corners(blocks)

    def cost(chunk: tuple[int, ...]) -> float:
        touched = ((ends - 1) // chunk - starts // chunk + 1).prod(axis=1, dtype=np.float64).sum()
        existing = math.prod(-(-n // size) for n, size in zip(array.shape, chunk, strict=True))
        chunk_bytes = math.prod(chunk) * array.dtype.itemsize
        return min(float(touched), existing) * (chunk_bytes + _OVERHEAD_BYTES)

    by_size = sorted(blocks, key=lambda box: math.prod(box.extent))
    models = by_size[len(by_size) // 2], by_size[-1]
    like_a_block = min((next(split(box, most_cells)).extent for box in models), key=cost)
    return like_a_block if _CLEAR_GAIN * cost(like_a_block) < cost(rows) else rows


def filled_chunks(array: Array, chunk: tuple[int, ...]) -> Iterator[Box]:
    """Each chunk that holds a written cell, once, in C order."""
    touched = {tile for box in array.blocks() for tile in tiles(box.ranges, chunk, array.shape)}
    return iter(sorted(touched))
