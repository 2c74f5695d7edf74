"""NumPy's indexing on an array that is still on disk."""

import itertools
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import PositionError
from ..storage import limits
from ..storage.base import Array

# Listed cells this close to each other are read in one request, of at most so many cells.
_NEAR = 512
_LONGEST_RUN = 1 << 20

Pick = range | np.ndarray


def read_index(array: Array, key: Any, label: str) -> Any:
    """`array[key]`, reading only the rows, columns and planes that `key` touches."""
    if isinstance(key, slice) and len(array.shape) == 1:
        with suppress(TypeError, ValueError):  # the general path says what is wrong
            key = range(*key.indices(array.shape[0])) if key.step is None else key
        if isinstance(key, range):
            return read_outer(array, [key], label)
    picks: list[Pick] = []
    afterwards: list[Any] = []  # the same selection, on what has been read
    for item in _expand(key, array.shape, label):
        if item is None or item is Ellipsis:
            afterwards.append(item)
            continue
        length = array.shape[len(picks)]
        if isinstance(item, slice):
            chosen = range(*item.indices(length))
            picks.append(chosen if chosen.step > 0 else chosen[::-1])
            afterwards.append(slice(None, None, 1 if chosen.step > 0 else -1))
            continue
        if item.size and not -length <= int(item.min()) <= int(item.max()) < length:
            worst = item.max() if item.max() >= length else item.min()
            raise PositionError(f"{label}: index {worst} is outside an axis of length {length}.")
        item = item.astype(np.int64)
        unique, inverse = np.unique(np.where(item < 0, item + length, item), return_inverse=True)
        picks.append(unique)
        afterwards.append(inverse.reshape(item.shape) if item.ndim else 0)
    try:
        return read_outer(array, picks, label)[tuple(afterwards)]
    except IndexError as error:
        raise PositionError(f"{label}: {error}") from error


def _expand(key: Any, shape: tuple[int, ...], label: str) -> list[Any]:
    """One slice or integer array for each axis, with any None and Ellipsis left in place."""
    items = [_as_index(item, label) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(_axes_used(item) for item in items)
    ellipses = sum(item is Ellipsis for item in items)
    if used > len(shape) or ellipses > 1:
        raise PositionError(
            f"{label} has the shape {shape}, which {key!r} has too many indices for."
        )
    rest = [slice(None)] * (len(shape) - used)
    expanded: list[Any] = []
    for item in items:
        if item is Ellipsis:
            expanded += [*rest, item]
            rest = []
        elif _is_mask(item):
            axis = sum(done is not None and done is not Ellipsis for done in expanded)
            if item.shape != shape[axis : axis + item.ndim]:
                raise PositionError(f"{label} has the shape {shape}, and the mask {item.shape}.")
            expanded += item.nonzero()
        else:
            expanded.append(item)
    return expanded + rest


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_mask(item) else 1


def _as_index(item: Any, label: str) -> Any:
    if item is None or item is Ellipsis:
        return item
    try:
        if isinstance(item, slice):
            item.indices(0)
            return item
        values = np.asarray(item)
        if values.dtype.kind in "iu" or (values.dtype.kind == "b" and values.ndim):
            return values
        if not values.size:
            return values.astype(np.int64)
        if values.dtype.kind != "b":
            return np.asarray(operator.index(item))
    except (TypeError, ValueError):
        pass
    raise PositionError(
        f"{label} is an array, so index it with integers, slices or masks, not with {item!r}."
    )


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "b"


def read_outer(array: Array, picks: Sequence[Pick], label: str) -> np.ndarray:
    """The cells at every combination of `picks`: ascending ranges, or sorted unique indices."""
    shape = [len(pick) for pick in picks]
    if not math.prod(shape):
        return np.empty(shape, array.dtype)
    ranges = [pick for pick in picks if isinstance(pick, range)]
    if len(ranges) == len(picks):
        return array.read(ranges)
    out = limits.allocate(shape, array.dtype, label)
    # Only along the last axis are neighbours close on disk.
    pieces = [_pieces(pick, _NEAR if k == len(picks) - 1 else 1) for k, pick in enumerate(picks)]
    for combination in itertools.product(*pieces):
        values = array.read([run for run, _, _ in combination])
        for axis, (_, _, keep) in enumerate(combination):
            if keep is not None:
                values = values.take(keep, axis)
        out[tuple(target for _, target, _ in combination)] = values
    return out


def _pieces(pick: Pick, near: int) -> list[tuple[range, slice, np.ndarray | None]]:
    """What to read, where it goes, and which of the cells read to keep."""
    if isinstance(pick, range):
        return [(pick, slice(None), None)]
    breaks = (np.diff(pick) > near) | (np.diff(pick // _LONGEST_RUN) > 0)
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(pick)]
    pieces = []
    for first, end in itertools.pairwise(edges):
        run = range(int(pick[first]), int(pick[end - 1]) + 1)
        keep = None if len(run) == end - first else pick[first:end] - run.start
        pieces.append((run, slice(first, end), keep))
    return pieces
