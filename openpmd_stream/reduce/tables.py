"""The scalar attributes of one node, as a table by iteration number."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
from ..standard.content import Content, is_in_record
from ..standard.names import normalise
from ..standard.units import counts_time_in_steps, time_of, time_unit
from .columns import Alike, Columns, Paths, scalars_of, take_alike, turns_of
from .engine import Reducer, run

_ROWS_AT_ONCE = 512
# More than the search for a ring looks at.
_KNOWN_PATHS = 2048
_FEW_COLUMNS = 8
_DOUBLE = np.dtype(np.float64)

Row = dict[str, Any]


class FrameBuilder:
    """Packs rows into columns as they come, since a dict of scalars is ten times larger."""

    def __init__(self) -> None:
        # Each has some iteration numbers, and the columns that all of those have.
        self._parts: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []
        self._rows: dict[int, Row] = {}

    def add(self, number: int, row: Row) -> None:
        self._rows[number] = row
        if len(self._rows) == _ROWS_AT_ONCE:
            self._pack()

    def add_columns(self, numbers: np.ndarray, columns: Columns) -> None:
        """In any order. `numbers` ascend."""
        count = len(numbers)
        arrays = {
            name: values if type(values) is np.ndarray else _column([values]).repeat(count)
            for name, values in columns.items()
        }
        self._parts.append((numbers, arrays))

    def _pack(self) -> None:
        alike: dict[tuple[Any, ...], list[int]] = {}
        for number, row in self._rows.items():
            alike.setdefault((*row, *map(type, row.values())), []).append(number)
        for numbers in alike.values():
            cells = zip(*(self._rows[number].values() for number in numbers), strict=True)
            columns = dict(zip(self._rows[numbers[0]], map(_column, cells), strict=True))
            self._parts.append((np.array(numbers, np.uint64), columns))
        self._rows = {}

    def frame(self) -> pandas.DataFrame:
        """By ascending number. A cell is NaN where its iteration has no such value."""
        self._pack()
        parts = sorted(self._parts, key=lambda part: int(part[0][0]))
        numbers = np.concatenate([np.empty(0, np.uint64), *(part[0] for part in parts)])
        order = numbers.argsort(kind="stable")
        data: dict[str, Any] = {}
        for name in dict.fromkeys(itertools.chain.from_iterable(columns for _, columns in parts)):
            pieces: list[Any] = [columns.get(name) for _, columns in parts]
            dtypes = {getattr(piece, "dtype", None) for piece in pieces}
            if len(dtypes) == 1 and pieces[0].dtype != object:
                data[name] = np.concatenate(pieces)[order]
                continue
            cells = [
                cell
                for piece, (own, _) in zip(pieces, parts, strict=True)
                for cell in ([np.nan] * len(own) if piece is None else piece)
            ]
            data[name] = list(map(cells.__getitem__, order.tolist()))
        dtype = np.uint64 if numbers.max(initial=0) >= 2**63 else np.int64
        index = pandas.Index(numbers[order].astype(dtype), name="iteration")
        try:
            return _frame(data, index)
        except UnicodeEncodeError:
            return _frame_with_stray_bytes(data, index)


def _frame_with_stray_bytes(data: dict[str, Any], index: pandas.Index) -> pandas.DataFrame:
    """pandas leaves texts to Arrow, which refuses names and values that are not UTF-8."""
    columns = {
        k: pandas.Series(cells, index, object if any(isinstance(c, str) for c in cells) else None)
        for k, cells in enumerate(data.values())
    }
    names = pandas.Index(list(data), dtype="object")
    return pandas.DataFrame(columns, index).set_axis(names, axis=1)


def _frame(data: dict[str, Any], index: pandas.Index) -> pandas.DataFrame:
    """Nearly all columns are doubles, which pandas takes several times faster as one block."""
    doubles = {name: one for name, one in data.items() if getattr(one, "dtype", None) is _DOUBLE}
    if len(doubles) < max(_FEW_COLUMNS, len(data) - _FEW_COLUMNS):
        return pandas.DataFrame(data, index)
    table = pandas.DataFrame(np.array(list(doubles.values())).T, index, list(doubles), copy=False)
    for position, name in enumerate(data):
        if name not in doubles:
            table.insert(position, name, data[name])
    return table


def _column(values: Sequence[Any]) -> np.ndarray:
    """The values are of one type."""
    kind = type(values[0])
    if issubclass(kind, np.number | np.bool_ | int | float):
        return np.array(values, np.float64 if kind is np.longdouble else kind)
    return np.fromiter(values, object)


def attribute_table(
    view: View, path: str, columns: Sequence[str] | None, progress: Progress | None = None
) -> pandas.DataFrame:
    wanted = [columns] if isinstance(columns, str) else columns
    table = _Table(view, normalise(path), None if wanted is None else list(wanted))
    left = take_alike(view, table.take, progress)
    return run(view, table, progress=progress, numbers=sorted(left + table.add_turns()))


class _Table(Reducer[tuple[Row, bool], None, pandas.DataFrame]):
    """It takes what it can in columns, and the other iterations one by one."""

    def __init__(self, view: View, path: str, wanted: list[str] | None) -> None:
        self._view, self._path, self._wanted = view, path, wanted
        self._ring: Ring | None = None
        # The columns that wait for their turns, with their iteration numbers.
        self._taken: list[tuple[np.ndarray, Columns, Paths, bool]] = []
        self._rows = FrameBuilder()
        self._has_seen_path = False
        # The latest iteration and all of its columns, from which an error message offers choices.
        self._latest: tuple[int, list[str]] | None = None
        self._sample: Content | None = None

    def take(self, alike: Alike) -> np.ndarray | None:
        paths, columns = alike.paths(), attribute_columns(alike, self._path)
        if paths is None or columns is None:
            return None
        if self._wanted is not None:  # the others are kept by name alone
            columns = {name: columns[name] if name in self._wanted else None for name in columns}
        self._taken.append((alike.numbers, columns, paths, self._path in alike.outline.children))
        if self._sample is None or alike.numbers[0] < self._sample.number:
            self._sample = alike.first
        return alike.numbers[:0]

    def add_turns(self) -> list[int]:
        """Find the ring, without reading again what was taken. Gives what is left for `measure`."""
        known: dict[int, Sequence[Any]] = {}
        for numbers, _, paths, _ in self._taken:
            if paths:
                ends = slice(None) if len(known) < _KNOWN_PATHS else slice(-1, None)
                s = paths[0][ends].astype(float).tolist()
                rest = ([None] * len(s) if one is None else one[ends].tolist() for one in paths[1:])
                known.update(zip(numbers[ends].tolist(), zip(s, *rest, strict=True), strict=True))
        self._ring, left = find_ring(self._view, known=known), []
        for numbers, columns, paths, has_path in self._taken:
            turns = turns_of(self._ring, numbers, paths)
            if turns is None:
                left += numbers.tolist()
            else:
                self._rows.add_columns(
                    numbers, self._kept(int(numbers[-1]), turns | columns, has_path)
                )
        self._taken = []
        return left

    def _kept(self, number: int, row: Row, has_path: bool) -> Row:
        if self._latest is None or number > self._latest[0]:
            self._latest = number, list(row)
        self._has_seen_path |= has_path
        if self._wanted is None:
            return row
        return {name: row[name] for name in self._wanted if name in row}

    def start(self) -> None:
        pass

    def measure(self, iteration: Iteration) -> tuple[Row, bool]:
        row, content = attribute_row(iteration, self._path), loader_of(iteration).content()
        if self._ring is not None:
            row = turn_columns(self._ring, passage(iteration)) | row
        if self._sample is None or iteration.index < self._sample.number:
            self._sample = content
        return row, self._path in content.children

    def merge(self, state: None, number: int, part: tuple[Row, bool]) -> None:
        self._rows.add(number, self._kept(number, *part))

    def finish(self, state: None) -> pandas.DataFrame:
        table = self._rows.frame()
        if self._latest is not None:
            self._require_known_names(table, *self._latest)
        if "count" in table and table["count"].dtype.kind == "f":  # the species came late or went
            table["count"] = table["count"].fillna(0).astype(np.int64)
        notes = note_on_turns(self._ring, "s_ref" in table)
        notes += [FULL_BEAM_NOTE] if self._latest and THINNED in self._latest[1] else []
        if self._wanted is not None:
            table = table.reindex(columns=self._wanted)
        units = {} if self._sample is None else _units(self._sample, table.columns.tolist())
        table.attrs.update(units=units, notes=notes)
        return table

    def _require_known_names(self, table: pandas.DataFrame, number: int, known: list[str]) -> None:
        if not self._has_seen_path:
            self._view[number][self._path]  # raises, with the nearest choices
        for name in self._wanted or ():
            if name not in table:
                raise UnknownKeyError(
                    f"{self._path} in {self._view.path} has no attribute {name!r}; "
                    f"{nearest(name, known)}."
                )


def _units(content: Content, columns: Iterable[str]) -> dict[str, str]:
    """Attributes state no unit, so these are the ones that we know."""
    known = {"turn": "1", "monitor": "1", "count": "1"}
    with suppress(DamagedError):
        known["time"] = time_unit(content)
        code = content.root.code
        known |= {name: unit for name in columns if (unit := code.attribute_unit(name))}
    return {name: known[name] for name in columns if name in known}


def attribute_row(iteration: Iteration, path: str) -> Row:
    loader = loader_of(iteration)
    content = loader.content()
    row: Row = {"time": np.float64(loader.watched(time_of, content))}
    loader.require(path)
    if path not in content.children:
        return row
    if _is_species(path):
        row["count"] = content.particle_count(path) or 0
    return _with_attributes(row, scalars_of(loader.attrs(path)), path)


def attribute_columns(alike: Alike, path: str) -> Columns | None:
    """`attribute_row` for many iterations. None if it takes a look at each."""
    outline, times = alike.outline, alike.scalars("")
    if is_in_record(path) or counts_time_in_steps(alike.first):
        return None
    with np.errstate(all="ignore"):
        columns: Columns = {"time": np.multiply(times["time"], times["timeUnitSI"], dtype=float)}
    if path not in outline.children:
        return columns
    if _is_species(path):
        counted = outline.counted_array(path)
        if counted is None:
            return None
        columns["count"] = alike.lengths(counted)
    return _with_attributes(columns, alike.scalars(path), path)


def _is_species(path: str) -> bool:
    return path.startswith("particles/") and path.count("/") == 1


def _with_attributes(row: Row, scalars: Row, path: str) -> Row:
    """An attribute of the node must not hide a column of ours."""
    if row.keys().isdisjoint(scalars):
        return row | scalars
    for name, value in scalars.items():
        if name not in row:
            row[name] = value
        elif path:
            row[f"{name}_attribute"] = value
    return row
