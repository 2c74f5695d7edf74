"""One array of an iteration."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..sizes import parse_size
from ..standard.content import Constant
from ..storage.base import Array, Value, fill_value
from ..storage.boxes import Box, split
from ..text import one_line
from .indexing import read_index
from .loader import Loader
from .node import Node


class Component(Node):
    """An array that is read when it is indexed, as NumPy would index it, and only that far.

    Values are as stored. Constant and empty components read like any other.
    """

    def __init__(self, loader: Loader, path: str, array: Array | None = None) -> None:
        super().__init__(loader, path)
        if array is not None:
            self._array = array

    @cached_property
    def _array(self) -> Array:
        """Only a component that was unpickled has to look for it."""
        return self._loader.array(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def constant(self) -> bool:
        """Whether the file stores one value for all cells."""
        return isinstance(self._array, Constant)

    @property
    def fill_value(self) -> Value:
        """What the cells that nobody wrote read as: NaN, or 0 for integers."""
        return fill_value(self.dtype)

    def blocks(self) -> list[Box]:
        """The parts that were written, each with `offset`, `extent` and `slices`."""
        return self._array.blocks()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self._label} is a single value, and has no length.")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if key is Ellipsis:
            return self._loader.watched(self._array.read_all)
        return self._loader.watched(read_index, self._array, key, self._label)

    def __iter__(self) -> Iterator[Any]:
        rows = max(1, (1 << 20) * len(self) // max(self.nbytes, 1))
        for first in range(0, len(self), rows):
            yield from self[first : first + rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ArgumentError(f"{self._label} is on disk, so reading it makes a copy.")
        return np.asarray(self[...], dtype)

    def read(self, key: Any = ..., *, si: bool = False) -> Any:
        """`self[key]`; with `si`, times `unitSI`. A factor of 1 leaves the dtype alone."""
        values = self[key]
        factor = self.attrs.get("unitSI", 1) if si else 1
        return values if factor == 1 else values * np.float64(factor)

    def chunks(self, size: int | str = "64 MB", *, si: bool = False) -> Iterator[np.ndarray]:
        """The whole array in C order, in pieces of at most `size` bytes as stored.

        Pieces are runs of the first axis, unless one of its rows is larger than `size`.
        """
        cells = parse_size(size) // self.dtype.itemsize
        boxes = split(Box((0,) * self.ndim, self.shape), cells)
        return (self.read((*box.slices, ...), si=si) for box in boxes)

    def __repr__(self) -> str:
        kind = "constant " if self.constant else ""
        return one_line(f"<Component {self.path}: {kind}{self.dtype} {self.shape}>")
