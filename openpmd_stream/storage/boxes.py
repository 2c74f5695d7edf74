"""Geometry of rectangular parts of an array."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_MOST_GRID_CELLS = 50_000_000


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


def covered_cells(boxes: Sequence[Box]) -> int | None:
    """The size of the union of `boxes`, or None if they are too irregular to tell cheaply."""
    if len(boxes) <= 1:
        return sum(math.prod(box.extent) for box in boxes)
    starts = np.array([box.offset for box in boxes], np.int64)
    ends = starts + np.array([box.extent for box in boxes], np.int64)
    edges = [np.union1d(low, high) for low, high in zip(starts.T, ends.T, strict=True)]
    if not edges:
        return 1
    if math.prod(len(axis) for axis in edges) > _MOST_GRID_CELLS:
        return None
    grid = np.zeros([len(axis) - 1 for axis in edges], bool)
    lows = np.array([axis.searchsorted(starts[:, k]) for k, axis in enumerate(edges)]).T
    highs = np.array([axis.searchsorted(ends[:, k]) for k, axis in enumerate(edges)]).T
    for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
        grid[tuple(map(slice, low, high))] = True
    cells = grid
    for axis in reversed(edges):
        cells = np.einsum("...i,i->...", cells, np.diff(axis))
    return int(cells)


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
