"""Arrays and steps that are already in memory."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..errors import Error
from .base import Array, Attributes, Step, Tree
from .boxes import Box, as_slices

Item = TypeVar("Item")

# So many bytes of an array are remembered.
SAMPLE_BYTES = 1024


class MemoryArray(Array):
    def __init__(self, values: np.ndarray, written: list[Box] | None = None) -> None:
        self._values, self._written = values, written
        self.shape, self.dtype = values.shape, values.dtype

    def read(self, picks: Sequence[range]) -> np.ndarray:
        return np.array(self._values[as_slices(picks)])

    def written_cells(self) -> int | None:
        return self._values.size if self._written is None else super().written_cells()

    def blocks(self) -> list[Box]:
        return super().blocks() if self._written is None else list(self._written)

    def sample(self) -> bytes:
        start, count = middle(0, self._values.size)
        # As doubles, since the padding bytes of a long double hold anything.
        return self._values.flat[start : start + count].astype(np.complex128).tobytes()


class UnreadableArray(Array):
    """It is listed, so that it is not lost in silence, and raises when it is read."""

    def __init__(self, error: Error) -> None:
        self._kind, self.fault = type(error), str(error)
        self.shape, self.dtype = (), np.dtype(object)

    def read(self, picks: Sequence[range]) -> np.ndarray:
        raise self._kind(self.fault)


class LostNode(UnreadableArray):
    """A group or an array whose metadata cannot be read."""

    fault: str


class MemoryStep(Step):
    def __init__(self, tree: Tree, fault: str | None = None) -> None:
        self._tree, self.fault = tree, fault

    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        return self._tree

    def read_except(self, parent: str) -> Tree:
        return self._tree

    def attributes(self, path: str) -> Attributes:
        return self._tree.attrs.get(path, {})

    def children(self, parent: str) -> list[str]:
        return children_of(parent, [*self._tree.attrs, *self._tree.arrays])


def children_of(parent: str, paths: Sequence[str]) -> list[str]:
    prefix = parent + "/"
    below = (path[len(prefix) :] for path in paths if path.startswith(prefix))
    return list(dict.fromkeys(path.partition("/")[0] for path in below))


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` items at even distances, with the first and the last among them."""
    if len(items) <= most:
        return list(items)
    last = len(items) - 1
    return [items[k * last // (most - 1)] for k in range(most)]


def middle(start: int, size: int) -> tuple[int, int]:
    """The start and size of a sample. A field's edges are zero in most runs, so it avoids them."""
    count = min(size, SAMPLE_BYTES)
    return start + (size - count) // 2, count
