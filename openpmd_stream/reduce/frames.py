"""Build a DataFrame by iteration number, a row at a time."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

_ROWS_AT_ONCE = 512


class FrameBuilder:
    """Packs rows into columns as they come, since a dict of scalars is ten times larger."""

    def __init__(self) -> None:
        self._parts: list[pandas.DataFrame] = []
        self._batch: dict[int, dict[str, Any]] = {}

    def add(self, number: int, row: dict[str, Any]) -> None:
        self._batch[number] = row
        if len(self._batch) == _ROWS_AT_ONCE:
            self._pack()

    def _pack(self) -> None:
        rows = self._batch.values()
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        cells = zip(*(map(row.get, names) for row in rows), strict=True)
        data = dict(zip(names, map(_column, cells), strict=True))
        self._parts.append(pandas.DataFrame(data, index=_index(list(self._batch))))
        self._batch = {}

    def frame(self) -> pandas.DataFrame:
        if self._batch or not self._parts:
            self._pack()
        return pandas.concat(self._parts) if len(self._parts) > 1 else self._parts[0]


def _index(numbers: list[int]) -> pandas.Index:
    dtype = np.uint64 if numbers and max(numbers) >= 2**63 else np.int64
    return pandas.Index(np.array(numbers, dtype), name="iteration")


def _column(values: Sequence[Any]) -> Any:
    kinds = set(map(type, values))
    kind = kinds.pop() if len(kinds) == 1 else object
    if issubclass(kind, np.number | np.bool_):
        return np.array(values, np.float64 if kind is np.longdouble else kind)
    return [np.nan if value is None else value for value in values]
