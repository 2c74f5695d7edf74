"""Attributes and particles as DataFrames."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from ..core.component import Component
from ..core.groups import Species
from ..core.iteration import Iteration
from ..errors import ArgumentError, DamagedError, UnknownKeyError, nearest
from ..problems import Problem
from ..ring.turns import Ring, find_ring, passage, turn_columns
from ..standard.repairs import PATCHES
from ..storage import limits

if TYPE_CHECKING:
    from ..series import Series

_ROWS_AT_ONCE = 512
_SEQUENCES = {np.ndarray, list}


def attribute_table(
    series: "Series",
    path: str,
    columns: Sequence[str] | None,
    progress: Callable[[int, int | None], None] | None = None,
) -> pandas.DataFrame:
    path = path.strip("/")
    wanted = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    rows, ring, total = FrameBuilder(), find_ring(series), len(series)
    last, seen = None, False
    for done, iteration in enumerate(series, 1):
        try:
            row = _full_row(iteration, path, ring)
        except DamagedError as error:
            series._log.announce([Problem("unreadable", str(error), (iteration.index,))])
            continue
        last, seen = iteration, seen or path in iteration
        rows.add(
            iteration.index, row if wanted is None else {k: row[k] for k in wanted if k in row}
        )
        if progress:
            progress(done, total)
    table = rows.frame()
    if last is not None and not seen:
        last[path]  # raises, with the nearest choices
    for name in wanted or ():
        if last is not None and name not in table:
            choices = nearest(name, _full_row(last, path, ring))
            raise UnknownKeyError(f"{path} in {series.path} has no attribute {name!r}; {choices}.")
    if "count" in table and table["count"].dtype.kind == "f":  # the species came late or went
        table["count"] = table["count"].fillna(0).astype(np.int64)
    return table if wanted is None else table.reindex(columns=wanted)


def _full_row(iteration: Iteration, path: str, ring: Ring | None) -> dict[str, Any]:
    row = attribute_row(iteration, path)
    return turn_columns(ring, passage(iteration)) | row if ring else row


def attribute_row(iteration: Iteration, path: str) -> dict[str, Any]:
    content = iteration._content
    row = {"time": iteration._watched(content.attrs, "")["time"]}
    if path not in content.children:
        return row
    if path.startswith("particles/") and path.count("/") == 1:
        row["count"] = content.particle_count(path) or 0
    for name, value in iteration._watched(content.attrs, path).items():
        if type(value) in _SEQUENCES:
            if isinstance(value, list) or value.size != 1:
                continue
            value = value.flat[0]
        # An attribute of the node must not hide a column of ours.
        row[f"{name}_attribute" if path and name in row else name] = value
    return row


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
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), np.number | np.bool_):
        return np.array(values, np.float64 if kind is np.longdouble else kind)
    return [np.nan if value is None else value for value in values]


def flat_names(paths: Iterable[str], label: str) -> dict[str, str]:
    """Names without "/" for components, as tables and xarray need them, with their paths."""
    names: dict[str, str] = {}
    for path in paths:
        name = path.replace("/", "_")
        if names.setdefault(name, path) != path:
            raise ArgumentError(
                f"In {label}, both {names[name]} and {path} would be called {name}. "
                "Leave one of them out."
            )
    return names


def particle_paths(species: Species, columns: Sequence[str] | None) -> list[str]:
    """The components that `columns` name, by path, flat name or record."""
    paths = [path for path in species.components() if not path.startswith(PATCHES)]
    if columns is None:
        return paths
    chosen: list[str] = []
    for name in [columns] if isinstance(columns, str) else columns:
        found = [p for p in paths if name in (p, p.partition("/")[0])]
        found = found or [p for p in paths if name == p.replace("/", "_")]
        if not found:
            choices = nearest(name, (path.replace("/", "_") for path in paths))
            raise UnknownKeyError(f"{species._label} has no column {name!r}; {choices}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def particle_frame(species: Species, columns: Sequence[str] | None, si: bool) -> pandas.DataFrame:
    names = flat_names(particle_paths(species, columns), species._label)
    components: dict[str, Component] = {name: species[path] for name, path in names.items()}
    for component in components.values():
        if component.shape != (species.count,):
            raise ArgumentError(
                f"{component._label} has the shape {component.shape}, not one value for each of "
                f"{species.count} particles. Leave it out with columns=."
            )
    size = sum(component.nbytes for component in components.values())
    limits.require_memory(size, species._label, "Choose fewer columns=, or read in chunks.")
    data = {name: component.read(si=si) for name, component in components.items()}
    return pandas.DataFrame(data, copy=False)
