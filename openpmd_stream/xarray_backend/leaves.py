"""A species, a mesh or the iterations as a Dataset. A leaf sees each iteration once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray

from ..core.component import Component, label_of, loader_of
from ..core.grid import MeshComponent
from ..core.groups import Iteration
from ..errors import ArgumentError
from ..reduce.columns import Alike, Columns
from ..reduce.tables import FrameBuilder, attribute_columns, attribute_row
from ..standard.names import flat_name, flat_names, record_of
from ..standard.repairs import PATCHES
from ..standard.units import record_unit, time_of, time_unit
from ..storage.boxes import split, whole
from ..text import printable
from .arrays import AxisArray, ComponentArray, LazyVariable, ReadOptions, ValidArray

_CHUNK_BYTES = 64 << 20
_DESCRIBED_ELSEWHERE = ("value", "shape", "unitSI")


class Leaf:
    """The scalar attributes of the node at `path`, over the iterations that have it."""

    def __init__(self, path: str, dropped: frozenset[str], scale: bool) -> None:
        self.path, self._dropped, self._scale = path, dropped, scale
        self.numbers: list[int] = []
        self._rows = FrameBuilder()
        self._ends: list[Iteration] = []

    def see(self, iteration: Iteration, turn: dict[str, int]) -> None:
        self.numbers.append(iteration.index)
        row = self._row(iteration) | turn
        content = loader_of(iteration).content()
        row["time"] = time_of(content) if self._scale else content.attrs("")["time"]
        self._rows.add(iteration.index, row)
        self._ends[1:] = [iteration]  # keeps the first and the latest

    def _row(self, iteration: Iteration) -> dict[str, Any]:
        return attribute_row(iteration, self.path)

    def columns(self, alike: Alike) -> Columns | None:
        """None unless these, and seeing the first and the last, tell all that seeing each would."""
        columns = attribute_columns(alike, self.path)
        if columns is not None and not self._scale:
            columns["time"] = alike.scalars("")["time"]
        return columns

    def see_between(self, alike: Alike, columns: Columns) -> None:
        """All but the first and the last."""
        self.numbers += alike.numbers[1:-1].tolist()
        inner = {n: one[1:-1] if isinstance(one, np.ndarray) else one for n, one in columns.items()}
        self._rows.add_columns(alike.numbers[1:-1], inner)

    def _variables(
        self, reading: ReadOptions, counts: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The lazy variables, and their coordinates."""
        return {}, {}

    def dataset(self, reading: ReadOptions) -> xarray.Dataset:
        table = self._rows.frame()
        variables, coords = self._variables(reading, table.get("count"))
        attrs = unchanged(self._ends[0][self.path].attrs, self._ends[-1][self.path].attrs)
        coords["iteration"] = reading.numbers
        unit = time_unit(loader_of(self._ends[0]).content())
        for name, values in table.items():
            is_text = values.dtype.kind not in "biufc"
            if name in ("time", "count", "turn", "monitor"):
                described = {"units": unit} if name == "time" and self._scale else {}
                coords[str(name)] = "iteration", values.to_numpy(), described
            elif not (is_text and values.nunique(dropna=False) == 1):
                attrs.pop(str(name), None)
                key = flat_name(printable(name))
                if key in variables or key in coords or key == "particle":
                    key += "_attribute"
                column = np.array([printable(v) for v in values]) if is_text else values.to_numpy()
                variables[key] = "iteration", column
        described = {name: attrs[name] for name in attrs if name not in _DESCRIBED_ELSEWHERE}
        dataset = xarray.Dataset(variables, coords, storable(described))
        return dataset.drop_vars(self._dropped, errors="ignore")


class _ArrayLeaf(Leaf):
    def __init__(self, path: str, dropped: frozenset[str], scale: bool) -> None:
        super().__init__(path, dropped, scale)
        # By path: the dtype that holds every iteration's values, and a first and latest sample.
        self._dtypes: dict[str, np.dtype] = {}
        self._samples: dict[str, list[Iteration]] = {}

    def _flat_name(self, path: str) -> str:
        raise NotImplementedError

    def _arrays(self, iteration: Iteration) -> dict[str, Any]:
        content, found = loader_of(iteration).content(), {}
        for path in sorted(content.nodes_within(self.path)):
            array = None if PATCHES in path else content.array(path)
            if array is None:
                continue
            if self._dropped and self._flat_name(path) in self._dropped:
                continue
            if array.fault:  # this names it; as a variable it has no shape, and raises when read
                content.attrs(path)
                continue
            found[path] = array
            samples = self._samples.setdefault(path, [iteration])
            samples[1:] = [iteration]
            if not all(array.shape):  # an empty component's type means nothing
                continue
            dtype = array.dtype
            if dtype != np.float64 and self._scale and content.attrs(path)["unitSI"] != 1:
                dtype = np.result_type(dtype, np.float64)
            known_dtype = self._dtypes.setdefault(path, dtype)
            if known_dtype != dtype:
                self._dtypes[path] = np.result_type(known_dtype, dtype)
        return found

    def _names(self, reading: ReadOptions) -> dict[str, str]:
        flat_names(self._samples, reading.iterations.view.path)  # raises if two would share a name
        return {self._flat_name(path): path for path in self._samples}

    def _variable(
        self, reading: ReadOptions, path: str, dims: list[str], shape: tuple[int, ...]
    ) -> xarray.Variable:
        record = record_of(path)
        ends = [{**it[record].attrs, **it[path].attrs} for it in self._samples[path]]
        sample: Component = self._samples[path][0][path]
        hidden = _DESCRIBED_ELSEWHERE if self._scale else ("value", "shape")
        attrs = {k: v for k, v in unchanged(ends[0], ends[-1]).items() if k not in hidden}
        if self._scale or ends[0]["unitSI"] == 1:
            attrs["units"] = record_unit(loader_of(sample).content(), path)
        dtype = self._dtypes.get(path, sample.dtype)
        array = ComponentArray(reading, path, shape, dtype)
        variable = LazyVariable(
            ["iteration", *dims], array.lazy(), storable(attrs | {"path": path})
        )
        return _with_chunks(variable)


def _unreserved(name: str) -> str:
    """BeamPhysics files have a record "time", for one."""
    taken = ("iteration", "particle", "mode", "time", "count", "turn", "monitor", "valid")
    return f"{name}_record" if name in taken else name


def _with_chunks(variable: xarray.Variable) -> xarray.Variable:
    """One iteration in a chunk, or part of one. Sized as for doubles, so that variables agree."""
    inner = tuple(max(length, 1) for length in variable.shape[1:])
    extent = next(split(whole(inner), _CHUNK_BYTES // 8)).extent
    variable.encoding["preferred_chunks"] = dict(zip(variable.dims, (1, *extent), strict=True))
    return variable


class SpeciesLeaf(_ArrayLeaf):
    _longest = 0

    def _flat_name(self, path: str) -> str:
        return _unreserved(flat_name(path.removeprefix(self.path + "/")))

    def see(self, iteration: Iteration, turn: dict[str, int]) -> None:
        for path, array in self._arrays(iteration).items():
            if len(array.shape) != 1:
                raise ArgumentError(
                    f"{label_of(iteration[path])} has the shape {array.shape}, not one value for "
                    f"each particle. Pass drop_variables={self._flat_name(path)!r}."
                )
            self._longest = max(self._longest, array.shape[0])
        super().see(iteration, turn)

    def columns(self, alike: Alike) -> Columns | None:
        columns, outline, first = super().columns(alike), alike.outline, alike.first
        if columns is None or not columns["count"].all():
            return None
        for path in first.nodes_within(self.path):
            if PATCHES in path or (array := first.array(path)) is None:
                continue
            free = alike.stored(path)
            if path in outline.arrays:
                lengths = alike.lengths(path)
            else:  # a constant, which is repaired unless it has the species' length
                lengths = free["shape"].ravel() if "shape" in free else np.empty(0)
            if not np.array_equal(lengths, columns["count"]):
                return None
            if array.dtype != np.float64 and self._scale:  # its unit decides on the variable's type
                first.attrs(path)
                if "unitSI" in free and (free["unitSI"] != free["unitSI"][0]).any():
                    return None
        return None if first.log.problems() else columns

    def see_between(self, alike: Alike, columns: Columns) -> None:
        self._longest = max(self._longest, int(columns["count"].max()))
        super().see_between(alike, columns)

    def _variables(
        self, reading: ReadOptions, counts: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        variables = {
            name: self._variable(reading, path, ["particle"], (self._longest,))
            for name, path in self._names(reading).items()
        }
        if variables:
            valid = ValidArray(counts.to_numpy(), self._longest, reading.most_bytes)
            variables["valid"] = _with_chunks(LazyVariable(["iteration", "particle"], valid.lazy()))
        return variables, {}


class MeshLeaf(_ArrayLeaf):
    """A dimension's coordinate is where the cells begin, or `at_values` if all share a place."""

    def __init__(self, path: str, dropped: frozenset[str], scale: bool, at_values: bool) -> None:
        super().__init__(path, dropped, scale)
        self._at_values = at_values
        self._shapes: dict[str, tuple[int, ...]] = {}
        # By path and iteration: offset, staggering and spacing of each axis.
        self._grids: dict[str, dict[int, np.ndarray]] = {}

    def _flat_name(self, path: str) -> str:
        return _unreserved(flat_name(path.removeprefix("meshes/")))

    def _row(self, iteration: Iteration) -> dict[str, Any]:
        return {}

    def columns(self, alike: Alike) -> None:
        """Each iteration has a grid of its own."""

    def see(self, iteration: Iteration, turn: dict[str, int]) -> None:
        for path, array in self._arrays(iteration).items():
            first_shape = self._shapes.setdefault(path, array.shape)
            if first_shape != array.shape or not array.shape:
                raise ArgumentError(
                    f"{label_of(iteration[path])} has the shape {array.shape}, and earlier "
                    f"{first_shape}, so the iterations cannot be stacked. Open one with "
                    f"iteration={iteration.index}, or pass "
                    f"drop_variables={self._flat_name(path)!r}."
                )
            mesh = MeshComponent(loader_of(iteration), path, array)
            grid = np.array([mesh.offset, mesh.staggering, mesh.spacing]).T
            self._grids.setdefault(path, {})[iteration.index] = grid
        super().see(iteration, turn)

    def _variables(
        self, reading: ReadOptions, counts: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        variables: dict[str, Any] = {}
        coords: dict[str, Any] = {}
        lengths: dict[str, int] = {}
        # For each dimension: its cells, its unit, and the grids of the components that use it.
        users: dict[str, tuple[int, str, list[np.ndarray]]] = {}
        for name, path in self._names(reading).items():
            sample = self._samples[path][0][path]
            labels, shape = sample.axis_labels, self._shapes[path]
            dims = ["mode"] * (len(shape) - len(labels))
            if dims:
                parts = (f"{(k + 1) // 2}_{'re' if k % 2 else 'im'}" for k in range(1, shape[0]))
                coords["mode"] = ["0", *parts]
            absent = np.full((len(labels), 3), np.nan)
            grids = np.array([self._grids[path].get(number, absent) for number in self.numbers])
            for axis, (label, cells) in enumerate(zip(labels, shape[len(dims) :], strict=True)):
                label = flat_name(printable(label))
                if not label or label in (*dims, name, "iteration", "time"):
                    label = f"axis{axis}"
                # On a Yee grid, a component may have one cell more than the others.
                usual_cells = lengths.setdefault(label, cells)
                dim = label if usual_cells == cells else f"{label}_{name}"
                unit = sample.axis_units[axis]
                users.setdefault(dim, (cells, unit, []))[2].append(grids[:, axis])
                coords[f"{label}_{name}"] = _axis(reading, dim, grids[:, axis], cells, unit, True)
                dims.append(dim)
            variables[name] = self._variable(reading, path, dims, shape)
        for dim, (cells, unit, grids_of_each) in users.items():
            first, *others = grids_of_each
            is_shared = all(np.array_equal(first, other, equal_nan=True) for other in others)
            at_values = self._at_values and is_shared
            chosen = first if at_values else first * [1, 0, 1]
            coords.setdefault(dim, _axis(reading, dim, chosen, cells, unit, at_values))
        return variables, coords


def _axis(
    reading: ReadOptions, dim: str, grids: np.ndarray, cells: int, unit: str, at_values: bool
) -> xarray.Variable:
    attrs = {"long_name": f"{dim} of the values" if at_values else f"{dim} of the cell's origin"}
    if unit:
        attrs["units"] = unit
    known = grids[~np.isnan(grids).any(axis=1)]
    if len(known) and (known == known[0]).all():
        offset, shift, spacing = known[0]
        return xarray.Variable(dim, offset + (np.arange(cells) + shift) * spacing, attrs)
    moving = AxisArray(dim, grids, cells, reading.most_bytes)
    return LazyVariable(["iteration", dim], moving.lazy(), attrs)


def storable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {flat_name(printable(name)): _storable(value) for name, value in attrs.items()}


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return [printable(text) for text in value] or ""
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" or not values.size:
        return printable(value)
    if values.dtype.kind == "b" or values.dtype.char in "eg":
        values = values.astype(np.int8 if values.dtype.kind == "b" else np.float64)
    return values.ravel() if values.ndim else values[()]


def unchanged(first: Mapping[str, Any], last: Mapping[str, Any]) -> dict[str, Any]:
    """One iteration's value must not pass for that of the whole series."""
    return {k: v for k, v in first.items() if k in last and np.array_equal(v, last[k])}
