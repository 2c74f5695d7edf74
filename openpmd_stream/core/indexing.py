"""NumPy's indexing on an array that is still on disk."""

import itertools
import math
import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import PositionError
from ..storage import limits
from ..storage.base import Array, fill_value
from ..storage.chunk_cache import with_chunk_cache

# Listed cells this close to each other on disk are read in one request, of at most so many cells.
_NEAR = 4096
_LONGEST_RUN = 1 << 20

Pick = range | np.ndarray
# What to read, where it goes, and which of the cells read to keep.
_Piece = tuple[range, slice, np.ndarray | None]


def read_index(array: Array, key: Any, label: str) -> Any:
    """`array[key]`, reading only the rows, columns and planes that `key` touches."""
    if array.fault and not array.shape:
        array.read([])  # raises the cause, and not that the key has too many indices
    if isinstance(key, slice) and len(array.shape) == 1:
        with suppress(TypeError, ValueError):  # the general path says what is wrong
            key = range(*key.indices(array.shape[0])) if key.step is None else key
        if isinstance(key, range):
            return read_outer(array, [key], label)
    picks: list[Pick] = []
    afterwards: list[Any] = []  # the same selection, on what has been read
    listed: dict[int, int] = {}  # for each axis with a list, the list's place in `afterwards`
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
        if item.ndim:
            listed[len(picks)] = len(afterwards)
        picks.append(unique)
        afterwards.append(inverse.reshape(item.shape) if item.ndim else 0)
    try:
        if _are_scattered_points(picks, {axis: afterwards[at] for axis, at in listed.items()}):
            lists = np.broadcast_arrays(*(afterwards[at] for at in listed.values()))
            points, inverse = _distinct_points(lists)
            # The points lie along the first of their axes, and the others have one cell.
            for at in listed.values():
                afterwards[at] = 0
            afterwards[min(listed.values())] = inverse.reshape(lists[0].shape)
            source = with_chunk_cache(array, in_order=0 in listed)
            values = _read_points(source, picks, dict(zip(listed, points, strict=True)), label)
        else:
            values = read_outer(array, picks, label)
        return values[tuple(afterwards)]
    except IndexError as error:
        raise PositionError(f"{label}: {error}") from error


def _are_scattered_points(picks: Sequence[Pick], lists: dict[int, np.ndarray]) -> bool:
    """Whether lists that NumPy pairs up pick far fewer cells than all their combinations are."""
    if len(lists) < 2:
        return False
    try:
        points = math.prod(np.broadcast_shapes(*(values.shape for values in lists.values())))
    except ValueError:
        return False  # NumPy says what is wrong, once the cells are read
    combinations = math.prod(len(picks[axis]) for axis in lists)
    cells = math.prod(len(pick) for pick in picks)
    return points > 0 and cells > _NEAR and combinations > 16 * points


def _distinct_points(lists: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The points in C order, with one row for each list, and where each given point is in them."""
    given = np.array([values.ravel() for values in lists])
    order = np.lexsort(given[::-1])
    ordered = given[:, order]
    is_new = np.concatenate([[True], np.diff(ordered).any(axis=0)])
    inverse = np.empty(len(order), np.intp)
    inverse[order] = np.cumsum(is_new) - 1
    return ordered[:, is_new], inverse


def _read_points(
    array: Array, picks: Sequence[Pick], points: dict[int, np.ndarray], label: str
) -> np.ndarray:
    """`points` has, for some axes, positions in their picks. The points are in C order."""
    axes = list(points)
    shape = [1 if axis in points else len(pick) for axis, pick in enumerate(picks)]
    shape[axes[0]] = len(points[axes[0]])
    out = limits.allocate(shape, array.dtype, label)
    front = list(range(len(axes)))
    by_point = np.moveaxis(out, axes, front).squeeze(tuple(front[1:]))
    cells = np.array([np.asarray(picks[axis])[points[axis]] for axis in axes])
    strides = np.array([math.prod(array.shape[axis + 1 :]) for axis in axes])
    for group in _close_points(cells, 0, strides, out.size // len(by_point)):
        members = cells[:, group]
        low, high = members.min(axis=1), members.max(axis=1)
        bounds = list(picks)
        for axis, first, last in zip(axes, low.tolist(), high.tolist(), strict=True):
            bounds[axis] = range(first, last + 1)
        values = np.moveaxis(read_outer(array, bounds, label), axes, front)
        by_point[group] = values[tuple(members - low[:, None])]
    return out


def _close_points(
    cells: np.ndarray, first: int, strides: np.ndarray, cells_per_point: int
) -> Iterator[slice]:
    """Runs of the points, counted from `first`, whose bounds are worth reading whole."""
    count, spread = cells.shape[1], np.ptp(cells, axis=1)
    is_small = math.prod((spread + 1).tolist()) * cells_per_point <= _LONGEST_RUN
    if count == 1 or (is_small and int(spread @ strides) <= (count - 1) * _NEAR):
        yield slice(first, first + count)
        return
    half = count // 2
    yield from _close_points(cells[:, :half], first, strides, cells_per_point)
    yield from _close_points(cells[:, half:], first + half, strides, cells_per_point)


def _expand(key: Any, shape: tuple[int, ...], label: str) -> list[Any]:
    """One slice or integer array for each axis, with any None and Ellipsis left in place."""
    given = key if isinstance(key, tuple) else (key,)
    for item in given:  # before NumPy lists it
        if isinstance(item, range) and item and max(abs(item[0]), abs(item[-1])) > sum(shape):
            raise PositionError(f"{label} has the shape {shape}, and {item} reaches outside it.")
    items = [_as_index(item, label) for item in given]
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
    pieces = _pieces_of_each_axis(picks, array.shape)
    if array.compressed and any(len(of_axis) > 1 for of_axis in pieces):
        _read_part_by_part(array, picks, out)
        return out
    for combination in itertools.product(*pieces):
        values = array.read([run for run, _, _ in combination])
        for axis, (_, _, keep) in enumerate(combination):
            if keep is not None:
                values = values.take(keep, axis)
        out[tuple(target for _, target, _ in combination)] = values
    return out


def _read_part_by_part(array: Array, picks: Sequence[Pick], out: np.ndarray) -> None:
    """Run by run, a compressed part would be unpacked again for each run in it."""
    if array.has_holes():
        out[...] = fill_value(array.dtype)
    for part in array.parts([range(int(pick[0]), int(pick[-1]) + 1) for pick in picks]):
        target = tuple(
            slice(bisect_left(pick, cells.start), bisect_left(pick, cells.stop))
            for pick, cells in zip(picks, part.box.ranges, strict=True)
        )
        if not out[target].size:
            continue
        inside = [pick[where] for pick, where in zip(picks, target, strict=True)]
        runs = [p if isinstance(p, range) else range(int(p[0]), int(p[-1]) + 1) for p in inside]
        moved = zip(runs, part.box.offset, strict=True)
        values = part.read([range(run.start - at, run.stop - at, run.step) for run, at in moved])
        for axis, pick in enumerate(inside):
            if not isinstance(pick, range):
                values = values.take(pick - pick[0], axis)
        out[target] = values


def _pieces_of_each_axis(picks: Sequence[Pick], shape: tuple[int, ...]) -> list[list[_Piece]]:
    pieces: list[list[_Piece]] = []
    # Of one step along the axis: the cells that it passes on disk, and the most that it reads.
    stored_cells = read_cells = 1
    for pick, length in zip(reversed(picks), reversed(shape), strict=True):
        near, longest = max(1, _NEAR // stored_cells), max(1, _LONGEST_RUN // read_cells)
        pieces.insert(0, _pieces(pick, near, longest))
        stored_cells *= length
        read_cells *= max(len(run) for run, _, _ in pieces[0])
    return pieces


def _pieces(pick: Pick, near: int, longest: int) -> list[_Piece]:
    if isinstance(pick, range):
        cuts = (slice(first, first + longest) for first in range(0, len(pick), longest))
        return [(pick[cut], cut, None) for cut in cuts]
    breaks = (np.diff(pick) > near) | (np.diff(pick // longest) > 0)
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(pick)]
    pieces = []
    for first, end in itertools.pairwise(edges):
        run = range(int(pick[first]), int(pick[end - 1]) + 1)
        keep = None if len(run) == end - first else pick[first:end] - run.start
        pieces.append((run, slice(first, end), keep))
    return pieces
