"""Rectangular parts of an array: their geometry, which touch a region, and what they cover."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_SMALLEST_GROUP = 256


# The boxes' edges form a grid. Where that is much finer than the boxes, they are halved first.
_SMALL_GRID_CELLS = 1 << 18
_GRID_CELLS_PER_BOX = 64
# Halving cuts some boxes in two. Boxes that all cross each other would never get fewer.
_MOST_HALVINGS_PER_BOX = 2


class Box(NamedTuple):
    offset: tuple[int, ...]
    extent: tuple[int, ...]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.offset, self.extent, strict=True))

    @property
    def ranges(self) -> list[range]:
        return [range(at, at + n) for at, n in zip(self.offset, self.extent, strict=True)]


def overlap(picks: Sequence[range], box: Box) -> tuple[list[range], tuple[slice, ...]] | None:
    """The picked cells that lie in `box`: counted from its corner, and as slices of the result."""
    local, target = [], []
    for pick, at, extent in zip(picks, box.offset, box.extent, strict=True):
        first = max(0, -((pick.start - at) // pick.step))
        end = min(len(pick), -((pick.start - at - extent) // pick.step))
        if first >= end:
            return None
        inside = pick[first:end]
        local.append(range(inside.start - at, inside.stop - at, pick.step))
        target.append(slice(first, end))
    return local, tuple(target)


def whole(shape: tuple[int, ...]) -> Box:
    return Box((0,) * len(shape), shape)


def as_slices(picks: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(pick.start, pick.stop, pick.step) for pick in picks)


def corners(boxes: Sequence[Box]) -> tuple[np.ndarray, np.ndarray]:
    """Where the boxes start and end, with one row for each box."""
    starts = np.array([box.offset for box in boxes], np.int64)
    return starts, starts + np.array([box.extent for box in boxes], np.int64)


def tiles(picks: Sequence[range], tile: Sequence[int], shape: Sequence[int]) -> Iterator[Box]:
    """The boxes, in C order, of a regular grid over `shape` that lie in the bounds of `picks`."""
    offsets = [range(p[0] // n * n, p[-1] + 1, n) for p, n in zip(picks, tile, strict=True)]
    for offset in _product(offsets):
        axes = zip(offset, tile, shape, strict=True)
        yield Box(offset, tuple(min(n, length - at) for at, n, length in axes))


def split(box: Box, most_cells: int) -> Iterator[Box]:
    """Cut `box`, in C order, into boxes of at most `most_cells` cells."""
    cells = math.prod(box.extent)
    if cells <= max(most_cells, 1):
        if cells:
            yield box
        return
    axis, inner = len(box.extent) - 1, 1
    while axis > 0 and inner * box.extent[axis] <= most_cells:
        inner *= box.extent[axis]
        axis -= 1
    rows, ranges = max(1, most_cells // inner), box.ranges
    for corner in _product(ranges[:axis]):
        for row in ranges[axis][::rows]:
            yield Box(
                (*corner, row, *box.offset[axis + 1 :]),
                (*[1] * axis, min(rows, ranges[axis].stop - row), *box.extent[axis + 1 :]),
            )


def _product(ranges: Sequence[range]) -> Iterator[tuple[int, ...]]:
    """Unlike `itertools.product`, this does not first list each range, which may be huge."""
    if not ranges:
        yield ()
        return
    for first in ranges[0]:
        for rest in _product(ranges[1:]):
            yield first, *rest


class BoxIndex:
    """Neighbours form groups, and a search looks only into the groups whose bounds it touches."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        starts, ends = corners(boxes)
        size = max(_SMALLEST_GROUP, math.isqrt(len(boxes)))
        # The arrays have one row for each axis, since NumPy is slow along short rows.
        self._groups = [
            (members, starts[members].T.copy(), ends[members].T.copy())
            for members in _neighbours(np.arange(len(boxes)), starts, ends, size)
        ]
        self._starts = np.array([low.min(axis=1) for _, low, _ in self._groups]).T.copy()
        self._ends = np.array([high.max(axis=1) for _, _, high in self._groups]).T.copy()

    def near(self, picks: Sequence[range]) -> list[int]:
        """The positions, ascending, of the boxes that reach into the bounds of `picks`."""
        first = np.array([pick[0] for pick in picks], np.int64)[:, None]
        last = np.array([pick[-1] for pick in picks], np.int64)[:, None]
        found: list[int] = []
        for group in _touching(self._starts, self._ends, first, last).tolist():
            members, starts, ends = self._groups[group]
            found += members[_touching(starts, ends, first, last)].tolist()
        return sorted(found)


def _touching(
    starts: np.ndarray, ends: np.ndarray, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    return np.flatnonzero(((starts <= last) & (ends > first)).all(axis=0))


def _neighbours(
    members: np.ndarray, starts: np.ndarray, ends: np.ndarray, size: int
) -> Iterator[np.ndarray]:
    """Halve `members` until they are few, along the axis on which most lie side by side."""
    if len(members) <= size or not starts.shape[1]:
        yield members
        return
    low, high = starts[members], ends[members]
    side_by_side = np.ptp(low, axis=0) / np.maximum((high - low).mean(axis=0), 1)
    order = np.argsort(low[:, side_by_side.argmax()], kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _neighbours(half, starts, ends, size)


def covered_cells(boxes: Sequence[Box]) -> int | None:
    """The size of the union of `boxes`, or None if they are too irregular to tell cheaply."""
    if len(boxes) <= 1:
        return sum(math.prod(box.extent) for box in boxes)
    return _count(*corners(boxes)) if boxes[0].extent else 1


def without_overlap(boxes: Sequence[Box]) -> Iterator[Box]:
    """Boxes that cover the same cells, each of them once."""
    waiting = [corners(boxes)]
    while waiting:
        starts, ends = waiting.pop()
        low, high = starts.min(axis=0), ends.max(axis=0)
        bounds = Box(tuple(low.tolist()), tuple((high - low).tolist()))
        if len(starts) == 1 or _count(starts, ends) == math.prod(bounds.extent):
            yield bounds
        else:
            waiting += reversed(_halves(starts, ends, _edges(starts, ends)))


def _count(starts: np.ndarray, ends: np.ndarray) -> int | None:
    cells, halvings_left = 0, _MOST_HALVINGS_PER_BOX * len(starts)
    waiting = [(starts, ends)]
    while waiting:
        starts, ends = waiting.pop()
        edges = _edges(starts, ends)
        grid_cells = math.prod(len(axis) - 1 for axis in edges)
        if grid_cells <= max(_SMALL_GRID_CELLS, _GRID_CELLS_PER_BOX * len(starts)):
            cells += _count_on_grid(starts, ends, edges)
        elif halvings_left:
            halvings_left -= 1
            waiting += _halves(starts, ends, edges)
        else:
            return None
    return cells


def _edges(starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    return [np.union1d(low, high) for low, high in zip(starts.T, ends.T, strict=True)]


def _count_on_grid(starts: np.ndarray, ends: np.ndarray, edges: list[np.ndarray]) -> int:
    grid = np.zeros([len(axis) - 1 for axis in edges], bool)
    lows = np.array([axis.searchsorted(starts[:, k]) for k, axis in enumerate(edges)]).T
    highs = np.array([axis.searchsorted(ends[:, k]) for k, axis in enumerate(edges)]).T
    for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
        grid[tuple(map(slice, low, high))] = True
    cells = grid
    for axis in reversed(edges):
        cells = np.einsum("...i,i->...", cells, np.diff(axis))
    return int(cells)


def _halves(
    starts: np.ndarray, ends: np.ndarray, edges: list[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """What lies before and after the middle edge, on the axis where that cuts the fewest boxes."""
    middles = {k: axis[len(axis) // 2] for k, axis in enumerate(edges) if len(axis) > 2}
    cut = {k: np.sum((starts[:, k] < at) & (ends[:, k] > at)) for k, at in middles.items()}
    axis = min(cut, key=cut.__getitem__)
    middle = middles[axis]
    before, after = starts[:, axis] < middle, ends[:, axis] > middle
    early_ends, late_starts = ends[before], starts[after]
    early_ends[:, axis] = np.minimum(early_ends[:, axis], middle)
    late_starts[:, axis] = np.maximum(late_starts[:, axis], middle)
    return [(starts[before], early_ends), (late_starts, ends[after])]
