"""Find the boxes that touch a region, without looking at all of them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .boxes import Box, corners

_SMALLEST_GROUP = 256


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
