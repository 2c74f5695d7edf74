"""Whether a later step adds to the arrays of earlier ones, or writes them again."""

from collections.abc import Iterable, Mapping

from ..storage.base import Array, Step, within
from ..storage.box_index import BoxIndex
from ..storage.boxes import Box, overlap
from ..storage.bp.array import as_block_array

_FEW_BOXES = 16


def arrays_in(step: Step, group: str) -> dict[str, Array]:
    arrays = step.read([group]).arrays
    return {path: array for path, array in arrays.items() if within(path, group)}


class _Filled:
    """Boxes that are added and searched in turn, without indexing them all again each time."""

    def __init__(self) -> None:
        self._recent: list[Box] = []
        # Each is more than twice as long as the next, so they are few.
        self._indexed: list[tuple[list[Box], BoxIndex]] = []

    def add(self, boxes: list[Box]) -> None:
        self._recent += boxes

    def touches(self, boxes: list[Box]) -> bool:
        if len(self._recent) > _FEW_BOXES:
            merged, self._recent = self._recent, []
            while self._indexed and len(self._indexed[-1][0]) <= 2 * len(merged):
                merged += self._indexed.pop()[0]
            self._indexed.append((merged, BoxIndex(merged)))
        return any(self._touches(box.ranges) for box in boxes)

    def _touches(self, cells: list[range]) -> bool:
        if any(overlap(cells, box) for box in self._recent):
            return True
        return any(index.near(cells) for _, index in self._indexed)


class Written:
    """The cells that some steps have filled."""

    def __init__(self, steps: Iterable[Mapping[str, Array]] = ()) -> None:
        self._latest: dict[str, Array] = {}
        self._boxes: dict[str, _Filled] = {}
        for arrays in steps:
            self.add(arrays)

    def __contains__(self, path: str) -> bool:
        return path in self._latest

    def add(self, arrays: Mapping[str, Array]) -> None:
        for path, array in arrays.items():
            if path not in self or not self._is_extended_by(path, array):
                self._boxes[path] = _Filled()
            self._latest[path] = array
            self._boxes[path].add(_placed_boxes(array))

    def can_hold(self, arrays: Mapping[str, Array]) -> bool:
        """Whether each array that comes again has its old type, and has not shrunk."""
        return all(self._is_extended_by(path, arrays[path]) for path in arrays if path in self)

    def is_rewritten_by(self, arrays: Mapping[str, Array]) -> bool:
        if not self.can_hold(arrays):
            return True
        again = (path for path in arrays if path in self)
        return any(self._boxes[path].touches(_placed_boxes(arrays[path])) for path in again)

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
