"""Whether a later step adds to the arrays of earlier ones, or writes them again."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..storage.base import Array, Step, within
from ..storage.boxes import Box
from ..storage.bp.array import as_block_array


def arrays_in(step: Step, group: str) -> dict[str, Array]:
    arrays = step.read([group]).arrays
    return {path: array for path, array in arrays.items() if within(path, group)}


class Written:
    """The cells that some steps have filled."""

    def __init__(self, steps: Iterable[Mapping[str, Array]] = ()) -> None:
        self._latest: dict[str, Array] = {}
        self._boxes: dict[str, list[Box]] = {}
        for arrays in steps:
            self.add(arrays)

    def __contains__(self, path: str) -> bool:
        return path in self._latest

    def add(self, arrays: Mapping[str, Array]) -> None:
        for path, array in arrays.items():
            if path in self and not self._is_extended_by(path, array):
                self._boxes[path] = []
            self._latest[path] = array
            self._boxes.setdefault(path, []).extend(_placed_boxes(array))

    def can_hold(self, arrays: Mapping[str, Array]) -> bool:
        """Whether each array that comes again has its old type, and has not shrunk."""
        return all(self._is_extended_by(path, arrays[path]) for path in arrays if path in self)

    def is_rewritten_by(self, arrays: Mapping[str, Array]) -> bool:
        if not self.can_hold(arrays):
            return True
        again = (path for path in arrays if path in self)
        return any(_overlap(self._boxes[path], _placed_boxes(arrays[path])) for path in again)

    def _is_extended_by(self, path: str, array: Array) -> bool:
        old = self._latest[path]
        if old.dtype != array.dtype or len(old.shape) != len(array.shape):
            return False
        if _is_joined(array):
            return True
        return all(before <= now for before, now in zip(old.shape, array.shape, strict=True))


def _is_joined(array: Array) -> bool:
    blocked = as_block_array(array)
    return blocked is not None and blocked.is_joined


def _placed_boxes(array: Array) -> list[Box]:
    """The blocks of a joined array are stacked, so they never fill a cell twice."""
    return [] if _is_joined(array) else array.blocks()


def _overlap(old: list[Box], new: list[Box]) -> bool:
    if not (old and new):
        return False
    starts = np.array([box.offset for box in old], np.int64)
    ends = starts + np.array([box.extent for box in old], np.int64)
    for box in new:
        start = np.array(box.offset, np.int64)
        end = start + np.array(box.extent, np.int64)
        if ((starts < end) & (start < ends)).all(axis=1).any():
            return True
    return False
