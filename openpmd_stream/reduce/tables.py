"""The scalar attributes of one node, as a table by iteration number."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas

from ..core.component import loader_of
from ..core.groups import Iteration
from ..core.view import View
from ..errors import DamagedError, UnknownKeyError, nearest
from ..parallel import Progress
from ..ring.finding import find_ring
from ..ring.turns import Ring, note_on_turns, passage, turn_columns
from ..standard.bookkeeping import FULL_BEAM_NOTE, THINNED
from ..standard.names import normalise
from ..standard.units import time_of, time_unit
from .engine import Reducer, run

_ROWS_AT_ONCE = 512

_SEQUENCES = {np.ndarray, list}
Row = dict[str, Any]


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


def attribute_table(
    view: View, path: str, columns: Sequence[str] | None, progress: Progress | None = None
) -> pandas.DataFrame:
    wanted = [columns] if isinstance(columns, str) else columns
    reducer = _Table(
        view, normalise(path), None if wanted is None else list(wanted), find_ring(view)
    )
    return run(view, reducer, progress=progress)


@dataclass
class _Rows:
    rows: FrameBuilder = field(default_factory=FrameBuilder)
    has_seen_path: bool = False
    # The latest iteration and all of its columns, from which an error message offers choices.
    latest: tuple[int, Row] | None = None


@dataclass
class _Table(Reducer[tuple[Row, bool], _Rows, pandas.DataFrame]):
    view: View
    path: str
    wanted: list[str] | None
    ring: Ring | None

    def start(self) -> _Rows:
        return _Rows()

    def measure(self, iteration: Iteration) -> tuple[Row, bool]:
        row = attribute_row(iteration, self.path)
        if self.ring is not None:
            row = turn_columns(self.ring, passage(iteration)) | row
        return row, self.path in loader_of(iteration).content().children

    def merge(self, state: _Rows, number: int, part: tuple[Row, bool]) -> _Rows:
        row, has_path = part
        state.latest = number, row
        state.has_seen_path |= has_path
        if self.wanted is not None:
            row = {name: row[name] for name in self.wanted if name in row}
        state.rows.add(number, row)
        return state

    def finish(self, state: _Rows) -> pandas.DataFrame:
        table = state.rows.frame()
        if state.latest is not None:
            self._require_known_names(table, state.has_seen_path, *state.latest)
        if "count" in table and table["count"].dtype.kind == "f":  # the species came late or went
            table["count"] = table["count"].fillna(0).astype(np.int64)
        notes = note_on_turns(self.ring, "s_ref" in table)
        notes += [FULL_BEAM_NOTE] if state.latest and THINNED in state.latest[1] else []
        if self.wanted is not None:
            table = table.reindex(columns=self.wanted)
        first = next(iter(self.view), None)
        units = {} if first is None else _units(first, table.columns)
        table.attrs.update(units=units, notes=notes)
        return table

    def _require_known_names(
        self, table: pandas.DataFrame, has_seen_path: bool, number: int, row: Row
    ) -> None:
        if not has_seen_path:
            self.view[number][self.path]  # raises, with the nearest choices
        for name in self.wanted or ():
            if name not in table:
                raise UnknownKeyError(
                    f"{self.path} in {self.view.path} has no attribute {name!r}; "
                    f"{nearest(name, row)}."
                )


def _units(sample: Iteration, columns: Iterable[str]) -> dict[str, str]:
    """Attributes state no unit, so these are the ones that we know."""
    known = {"turn": "1", "monitor": "1", "count": "1"}
    with suppress(DamagedError):
        content = loader_of(sample).content()
        known["time"] = time_unit(content)
        code = content.root.code
        known |= {name: unit for name in columns if (unit := code.attribute_unit(name))}
    return {name: known[name] for name in columns if name in known}


def attribute_row(iteration: Iteration, path: str) -> Row:
    loader = loader_of(iteration)
    content = loader.content()
    row: Row = {"time": np.float64(loader.watched(time_of, content))}
    if path not in content.children:
        return row
    if path.startswith("particles/") and path.count("/") == 1:
        row["count"] = content.particle_count(path) or 0
    for name, value in loader.attrs(path).items():
        if type(value) in _SEQUENCES:
            if isinstance(value, list) or value.size != 1:
                continue
            value = value.flat[0]
        # An attribute of the node must not hide a column of ours.
        if name not in row:
            row[name] = value
        elif path:
            row[f"{name}_attribute"] = value
    return row
