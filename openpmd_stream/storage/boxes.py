"""Geometry of rectangular parts of an array."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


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
