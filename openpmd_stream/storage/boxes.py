"""Rectangular parts of an array: their geometry, which touch a region, and what they cover."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_SMALLEST_GROUP = 256


# The boxes' edges form a grid. Where that is much finer than the boxes, they are halved first.
_SMALL_GRID_CELLS = 1 << 18
_GRID_CELLS_PER_BOX = 64
# Halving cuts some boxes in two. Boxes that all cross each other would never get fewer.
_MOST_HALVINGS_PER_BOX = 2
# Marking the boxes' corners on the grid beats painting each box, from so many for each corner.
_BOXES_PER_CORNER = 64
# Building an index takes about as long as so many searches without one.
_SEARCHES_WITHOUT_INDEX = 64


class Box(NamedTuple):
    offset: tuple[int, ...]
    extent: tuple[int, ...]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.offset, self.extent, strict=True))

    @property
    def ranges(self) -> list[range]:
        return [range(at, at + n) for at, n in zip(self.offset, self.extent, strict=True)]


class Corners(NamedTuple):
    """Where many boxes start and end, with one row for each box."""

    starts: np.ndarray
    ends: np.ndarray

    def boxes(self) -> list[Box]:
        offsets, extents = self.starts.tolist(), (self.ends - self.starts).tolist()
        return list(map(Box, map(tuple, offsets), map(tuple, extents)))

    def cells(self) -> int:
        """Those that several boxes share count several times."""
        cells = (self.ends - self.starts).prod(axis=1)
        # In two halves, so that no sum overflows.
        return (int((cells >> 32).sum()) << 32) + int((cells & 0xFFFFFFFF).sum())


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


def corners(boxes: Sequence[Box] | Corners) -> Corners:
    if isinstance(boxes, Corners):
        return boxes
    starts = np.array([box.offset for box in boxes], np.int64)
    return Corners(starts, starts + np.array([box.extent for box in boxes], np.int64))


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
    """Neighbours form groups, and a search looks only into the groups whose bounds it touches.

    The first few searches look at all boxes instead, since most arrays are read only once.
    """

    def __init__(self, boxes: Sequence[Box] | Corners) -> None:
        self._corners = corners(boxes)
        self._searches = 0
        self._groups = self._grouped([np.arange(len(self._corners.starts))])

    def _grouped(self, parts: Iterable[np.ndarray]) -> "_Groups":
        starts, ends = self._corners
        # The arrays have one row for each axis, since NumPy is slow along short rows.
        groups = [(part, starts[part].T.copy(), ends[part].T.copy()) for part in parts]
        lows = np.array([low.min(axis=1) for _, low, _ in groups]).T.copy()
        return _Groups(groups, lows, np.array([high.max(axis=1) for _, _, high in groups]).T.copy())

    def near(self, picks: Sequence[range]) -> np.ndarray:
        """The positions, ascending, of the boxes that reach into the bounds of `picks`."""
        self._searches += 1
        if self._searches == _SEARCHES_WITHOUT_INDEX:
            count = len(self._corners.starts)
            size = max(_SMALLEST_GROUP, math.isqrt(count))
            self._groups = self._grouped(_neighbours(np.arange(count), *self._corners, size))
        first = np.array([pick[0] for pick in picks], np.int64)[:, None]
        last = np.array([pick[-1] for pick in picks], np.int64)[:, None]
        groups, lows, highs = self._groups
        found = [np.empty(0, np.intp)]
        for group in _touching(lows, highs, first, last).tolist():
            members, starts, ends = groups[group]
            found.append(members[_touching(starts, ends, first, last)])
        return np.sort(np.concatenate(found))


class _Groups(NamedTuple):
    # The positions of each group's boxes, and their starts and ends. Then the groups' bounds.
    members: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    starts: np.ndarray
    ends: np.ndarray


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


def covered_cells(boxes: Sequence[Box] | Corners) -> int | None:
    """The size of the union of `boxes`, or None if they are too irregular to tell cheaply."""
    if not isinstance(boxes, Corners) and len(boxes) <= 1:
        return sum(math.prod(box.extent) for box in boxes)
    starts, ends = boxes = corners(boxes)
    if len(starts) <= 1:
        return boxes.cells()
    return _count(starts, ends) if starts.shape[1] else 1


def coarse_tiles(boxes: Corners, most: int) -> Iterator[Box]:
    """At most so many boxes that fill the bounds of `boxes`, cut along some of their edges."""
    sides = [itertools.pairwise(axis.tolist()) for axis in _coarse_edges(boxes, most)]
    for tile in itertools.product(*sides):
        yield Box(tuple(low for low, _ in tile), tuple(high - low for low, high in tile))


def merge_neighbours(boxes: Corners, most: int) -> Corners:
    """Join boxes that share a whole face, and start in the same one of the `coarse_tiles`."""
    starts, ends = boxes
    edges = _coarse_edges(boxes, most)
    for axis in reversed(range(len(edges))):
        others = [k for k in range(len(edges)) if k != axis]
        tile = edges[axis].searchsorted(starts[:, axis], "right")
        lines = np.vstack([tile, starts[:, others].T, ends[:, others].T])
        order = np.lexsort([starts[:, axis], *lines])
        starts, ends, lines = starts[order], ends[order], lines[:, order]
        is_apart = (lines[:, 1:] != lines[:, :-1]).any(axis=0)
        is_apart |= starts[1:, axis] != ends[:-1, axis]
        starts, ends = starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]
    order = np.lexsort(starts.T[::-1])
    return Corners(starts[order], ends[order])


def _coarse_edges(boxes: Corners, most: int) -> list[np.ndarray]:
    """The first axes are cut first, since that keeps rows whole."""
    chosen = []
    for edges in _edges(*boxes):
        count = min(most, len(edges) - 1)
        chosen.append(edges[np.arange(count + 1) * (len(edges) - 1) // count])
        most //= count
    return chosen


def without_overlap(boxes: Sequence[Box] | Corners) -> Iterator[Box]:
    """Boxes that cover the same cells, each of them once."""
    waiting: list[tuple[np.ndarray, np.ndarray]] = [corners(boxes)]
    while waiting:
        starts, ends = waiting.pop()
        low, high = starts.min(axis=0), ends.max(axis=0)
        bounds = Box(tuple(low.tolist()), tuple((high - low).tolist()))
        if len(starts) == 1 or _count(starts, ends) == math.prod(bounds.extent):
            yield bounds
        else:
            waiting += reversed(_halves(starts, ends, _edges(starts, ends)))


def _count(starts: np.ndarray, ends: np.ndarray) -> int | None:
    if starts.shape[1] == 1:  # which end belongs to which start makes no difference
        lows, highs = np.sort(starts[:, 0]), np.sort(ends[:, 0])
        return int((highs - np.maximum(lows, np.append(0, highs[:-1]))).sum())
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
    both = (np.sort(np.concatenate(axis)) for axis in zip(starts.T, ends.T, strict=True))
    return [axis[np.append(True, axis[1:] != axis[:-1])] for axis in both]


def _count_on_grid(starts: np.ndarray, ends: np.ndarray, edges: list[np.ndarray]) -> int:
    shape = [len(axis) - 1 for axis in edges]
    lows = np.array([axis.searchsorted(starts[:, k]) for k, axis in enumerate(edges)])
    highs = np.array([axis.searchsorted(ends[:, k]) for k, axis in enumerate(edges)])
    cells = np.zeros(shape, bool)
    if (highs - lows == 1).all():  # as with a regular grid of blocks
        cells[tuple(lows)] = True
    elif len(starts) < _BOXES_PER_CORNER << len(shape):
        for low, high in zip(lows.T.tolist(), highs.T.tolist(), strict=True):
            cells[tuple(map(slice, low, high))] = True
    else:
        # With a sign at each corner, running sums give the number of boxes in each cell.
        depth = np.zeros([length + 1 for length in shape], np.int32)
        for sides in itertools.product((0, 1), repeat=len(shape)):
            corner = tuple((lows, highs)[side][k] for k, side in enumerate(sides))
            places = np.ravel_multi_index(corner, depth.shape)
            np.add.at(depth.reshape(-1), places, np.int32((-1) ** sum(sides)))
        for k in range(len(shape)):
            np.cumsum(depth, axis=k, out=depth)
        cells = depth[tuple(map(slice, shape))] > 0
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
