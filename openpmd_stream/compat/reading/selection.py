"""The two ways in which openpmd-api takes a part of an array, each turned into a NumPy index."""

import operator
from collections.abc import Sequence
from typing import Any

# What `load_chunk` takes for "from the start" and "to the end", whatever the rank.
START, REST = (0,), (2**32 - 1,)


def from_subscript(key: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    """For ``component[key]``. It refuses what openpmd-api refuses, with the same errors."""
    if not isinstance(key, tuple | slice | int):
        raise TypeError(f"A record component takes an int, a slice or a tuple, not {key!r}.")
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    unnamed = len(shape) - len(items) + len(ellipses)
    if unnamed < 0:
        raise IndexError("too many indices for dimension of record component!")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * unnamed
    return tuple(_on_axis(item, axis, shape[axis]) for axis, item in enumerate(items))


def _on_axis(item: Any, axis: int, length: int) -> slice | int:
    if isinstance(item, slice):
        if item.indices(length)[2] != 1:
            raise IndexError("strides in selection are inefficient, not implemented!")
        return item
    if item is None:
        raise IndexError("None (newaxis) not implemented!")
    try:
        position = operator.index(item)
    except TypeError:
        raise IndexError(f"unknown index type passed: {item}") from None
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {length}")
    return int(position)


def from_chunk(offset: Any, extent: Any, shape: Sequence[int]) -> tuple[slice, ...]:
    """For ``load_chunk(offset, extent)``."""
    starts, counts = _sizes(offset), _sizes(extent)
    if starts == START:
        starts = (0,) * len(shape)
    if counts == REST and len(starts) == len(shape):
        counts = tuple(length - start for start, length in zip(starts, shape, strict=True))
    if not len(starts) == len(counts) == len(shape):
        raise RuntimeError(
            f"Dimensionality of chunk (offset={len(starts)}D, extent={len(counts)}D) and record "
            f"component ({len(shape)}D) do not match."
        )
    if min(counts) < 0:
        raise ValueError(f"The offset {list(starts)} lies beyond the shape {list(shape)}.")
    for axis, (start, count, length) in enumerate(zip(starts, counts, shape, strict=True)):
        if start + count > length:
            raise RuntimeError(
                f"Chunk does not reside inside dataset (Dimension on index {axis}. "
                f"DS: {length} - Chunk: {start + count})"
            )
    return tuple(slice(start, start + count) for start, count in zip(starts, counts, strict=True))


def _sizes(values: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, values))
    if any(size < 0 for size in sizes):
        raise TypeError(f"An offset or an extent has no negative numbers, and {values} does.")
    return sizes
