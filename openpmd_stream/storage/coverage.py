"""The cells that some boxes cover together. The boxes may overlap and leave gaps."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .boxes import Box, corners

# The boxes' edges form a grid. Where that is much finer than the boxes, they are halved first.
_SMALL_GRID_CELLS = 1 << 18
_GRID_CELLS_PER_BOX = 64
# Halving cuts some boxes in two. Boxes that all cross each other would never get fewer.
_MOST_HALVINGS_PER_BOX = 2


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
