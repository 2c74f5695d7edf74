"""A species, a mesh or the iterations as a Dataset. A leaf sees each iteration once."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

import numpy as np
import pandas
import xarray

from ..beam.bunch import coordinates, describes_a_beam, path_of_coordinate
from ..beam.source import Beam, choose_convention
from ..codes.base import Convention
from ..codes.beamphysics import STATUS
from ..core.component import Component, label_of, loader_of
from ..core.grid import Axis, MeshComponent, axes_of
from ..core.groups import Iteration, Species
from ..errors import ArgumentError, DamagedError
from ..reduce.columns import Alike, Columns
from ..reduce.tables import FrameBuilder, attribute_columns, attribute_row
from ..standard.names import flat_name, flat_names, record_of
from ..standard.repairs import PATCHES
from ..standard.units import record_unit, time_of, time_unit
from ..storage.boxes import split, whole
from ..text import printable
from .arrays import (
    AliveArray,
    AliveCount,
    AxisArray,
    ByIteration,
    ComponentArray,
    CoordinateArray,
    LazyVariable,
    ReadOptions,
    ValidArray,
)
from .options import OpenOptions

_CHUNK_BYTES = 64 << 20
_DESCRIBED_ELSEWHERE = ("value", "shape", "unitSI")
_COORDINATES = {name for one in get_args(Convention) for name in coordinates(one)}
# Records that name particles, such as id, parent_id and parentId. A float would merge some.
_IDS = re.compile(r"(?i:(.*_)?(id|idcpu)s?)|.*[a-z]I[dD]s?")


class Leaf:
    """The scalar attributes of the node at `path`, over the iterations that have it."""

    def __init__(self, path: str, request: OpenOptions) -> None:
        self.path, self._request, self._dropped = path, request, request.dropped
        self._scales_time = request.scales("time")
        self.numbers: list[int] = []
        self._rows = FrameBuilder()
        self._ends: list[Iteration] = []

    def see(self, iteration: Iteration, turn: dict[str, int]) -> None:
        self.numbers.append(iteration.index)
        row = self._row(iteration) | turn
        content = loader_of(iteration).content()
        row["time"] = time_of(content) if self._scales_time else content.attrs("")["time"]
        self._rows.add(iteration.index, row)
        self._ends[1:] = [iteration]  # keeps the first and the latest

    def _row(self, iteration: Iteration) -> dict[str, Any]:
        return attribute_row(iteration, self.path)

    def columns(self, alike: Alike) -> Columns | None:
        """None unless these, and seeing the first and the last, tell all that seeing each would."""
        columns = attribute_columns(alike, self.path)
        if columns is not None and not self._scales_time:
            columns["time"] = alike.scalars("")["time"]
        return columns

    def see_between(self, alike: Alike, columns: Columns) -> None:
        """All but the first and the last."""
        self.numbers += alike.numbers[1:-1].tolist()
        inner = {n: one[1:-1] if isinstance(one, np.ndarray) else one for n, one in columns.items()}
        self._rows.add_columns(alike.numbers[1:-1], inner)

    def _variables(
        self, reading: ReadOptions, table: pandas.DataFrame
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The lazy variables, and their coordinates."""
        return {}, {}

    def dataset(self, reading: ReadOptions) -> xarray.Dataset:
        table = self._rows.frame()
        variables, coords = self._variables(reading, table)
        attrs = unchanged(self._ends[0][self.path].attrs, self._ends[-1][self.path].attrs)
        coords["iteration"] = reading.numbers
        unit = time_unit(loader_of(self._ends[0]).content())
        for name, values in table.items():
            is_text = values.dtype.kind not in "biufc"
            if name in ("time", "count", "turn", "monitor"):
                described = {"units": unit} if name == "time" and self._scales_time else {}
                coords.setdefault(str(name), ("iteration", values.to_numpy(), described))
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
    def __init__(self, path: str, request: OpenOptions) -> None:
        super().__init__(path, request)
        # By path: the dtype that holds every iteration's values, and a first and latest sample.
        self._dtypes: dict[str, np.dtype] = {}
        self._samples: dict[str, list[Iteration]] = {}
        # By path: the values that all iterations store together. The rest of a variable is padding.
        self._stored: Counter[str] = Counter()

    def _flat_name(self, path: str) -> str:
        raise NotImplementedError

    def _scales(self, path: str) -> bool:
        return self._request.scales(self._flat_name(path))

    def _arrays(self, iteration: Iteration) -> dict[str, Any]:
        content, found = loader_of(iteration).content(), {}
        for path in sorted(content.nodes_within(self.path)):
            array = None if PATCHES in path else content.array(path)
            if array is None:
                continue
            self._stored[path] += 0 if array.fault else math.prod(array.shape)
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
            if dtype != np.float64 and self._scales(path) and content.attrs(path)["unitSI"] != 1:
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
        scale = self._scales(path)
        hidden = _DESCRIBED_ELSEWHERE if scale else ("value", "shape")
        attrs = {k: v for k, v in unchanged(ends[0], ends[-1]).items() if k not in hidden}
        unit = record_unit(loader_of(sample).content(), path)
        if unit and (scale or ends[0]["unitSI"] == 1):
            attrs["units"] = unit
        dtype = self._dtypes.get(path, sample.dtype)
        is_padded = self._stored[path] < len(reading.numbers) * math.prod(shape)
        is_id = _IDS.fullmatch(record.rpartition("/")[2])
        if scale and is_padded and dtype.kind in "biu" and not is_id:
            dtype = np.dtype(np.float64)
        array = ComponentArray(reading, path, shape, dtype, scale)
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
        name = flat_name(path.removeprefix(self.path + "/"))
        return f"{name}_record" if name in _COORDINATES else _unreserved(name)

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
            if array.dtype != np.float64 and self._scales(path):  # its unit decides on the type
                first.attrs(path)
                if "unitSI" in free and (free["unitSI"] != free["unitSI"][0]).any():
                    return None
        return None if first.log.problems() else columns

    def see_between(self, alike: Alike, columns: Columns) -> None:
        self._longest = max(self._longest, int(columns["count"].max()))
        between = int(columns["count"][1:-1].sum())
        for path in alike.first.nodes_within(self.path):
            if PATCHES not in path and alike.first.array(path) is not None:
                self._stored[path] += between
        super().see_between(alike, columns)

    def _variables(
        self, reading: ReadOptions, table: pandas.DataFrame
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if self._stored:  # also if every record is dropped
            self._longest = max(self._longest, int(table["count"].max()))
        variables = {
            name: self._variable(reading, path, ["particle"], (self._longest,))
            for name, path in self._names(reading).items()
        }
        if self._request.scale:
            variables = self._coordinates(reading) | variables
        coords: dict[str, Any] = {}
        valid: ByIteration = ValidArray(
            table["count"].to_numpy(), self._longest, reading.most_bytes
        )
        if self._request.scale and f"{self.path}/{STATUS}" in self._stored:
            beam = Beam(self.path, "standard")
            valid = AliveArray(reading, beam, self._longest)
            coords["count"] = LazyVariable(["iteration"], AliveCount(reading, beam).lazy())
        elif (is_uncounted := describes_a_beam(table) & (table["count"] == 0)).any():
            coords["count"] = "iteration", table["count"].mask(is_uncounted).to_numpy()
        if variables:
            variables["valid"] = _with_chunks(LazyVariable(["iteration", "particle"], valid.lazy()))
        return variables, coords

    def _coordinates(self, reading: ReadOptions) -> dict[str, xarray.Variable]:
        """Those of `beam` that the species stores."""
        samples = [iteration[self.path] for iteration in self._ends]
        if not isinstance(samples[0], Species):
            return {}
        beam = Beam(self.path, choose_convention(samples[0], self._request.convention))
        bunches = []
        for sample in samples:
            with suppress(DamagedError):  # a read of that iteration raises it
                bunches.append(beam.bunch(sample))
        found = {}
        for name in coordinates(beam.convention):
            if f"{self.path}/{path_of_coordinate(name)}" not in self._stored:
                continue
            unit = bunches[0].unit(name) if bunches else ""
            attrs = {"units": unit} if unit else {}
            reasons = [bunch.why_undefined(name) for bunch in bunches]
            if reasons and all(reasons):
                attrs["comment"] = f"NaN, since {reasons[0]}."
            array = CoordinateArray(reading, beam, name, self._longest)
            found[name] = _with_chunks(LazyVariable(["iteration", "particle"], array.lazy(), attrs))
        return found


class MeshLeaf(_ArrayLeaf):
    """A dimension's coordinate is where the values lie, if its components agree on that."""

    def __init__(self, path: str, request: OpenOptions) -> None:
        super().__init__(path, request)
        self._shapes: dict[str, tuple[int, ...]] = {}
        # By path and iteration.
        self._grids: dict[str, dict[int, tuple[Axis, ...]]] = {}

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
            grid = axes_of(MeshComponent(loader_of(iteration), path, array))
            grids = self._grids.setdefault(path, {})
            latest = next(reversed(grids.values()), grid)
            grids[iteration.index] = latest if latest == grid else grid  # kept once if it stays
        super().see(iteration, turn)

    def _variables(
        self, reading: ReadOptions, table: pandas.DataFrame
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        variables: dict[str, Any] = {}
        coords: dict[str, Any] = {}
        lengths: dict[str, int] = {}
        # For each dimension: its cells, its unit, and the grids of the components that use it.
        users: dict[str, tuple[int, str, list[list[Axis | None]]]] = {}
        for name, path in self._names(reading).items():
            sample = self._samples[path][0][path]
            labels, shape = sample.axis_labels, self._shapes[path]
            dims = ["mode"] * (len(shape) - len(labels))
            if dims:
                parts = (f"{(k + 1) // 2}_{'re' if k % 2 else 'im'}" for k in range(1, shape[0]))
                coords["mode"] = ["0", *parts]
            grids = [self._grids[path].get(number) for number in reading.numbers.tolist()]
            for axis, (label, cells) in enumerate(zip(labels, shape[len(dims) :], strict=True)):
                label = flat_name(printable(label))
                if not label or label in (*dims, name, "iteration", "time"):
                    label = f"axis{axis}"
                # On a Yee grid, a component may have one cell more than the others.
                usual_cells = lengths.setdefault(label, cells)
                dim = label if usual_cells == cells else f"{label}_{name}"
                unit = sample.axis_units[axis]
                axes = [grid[axis] if grid else None for grid in grids]
                users.setdefault(dim, (cells, unit, []))[2].append(axes)
                coords[f"{label}_{name}"] = _axis(reading, dim, axes, cells, unit, True)
                dims.append(dim)
            variables[name] = self._variable(reading, path, dims, shape)
        for dim, (cells, unit, of_each) in users.items():
            by_iteration = [list(filter(None, axes)) for axes in zip(*of_each, strict=True)]
            is_shared = all(axis == axes[0] for axes in by_iteration for axis in axes)
            at_values = self._request.at_values and is_shared
            chosen = [axes[0] if axes else None for axes in by_iteration]
            if not at_values:
                chosen = [axis._replace(staggering=0.0) if axis else None for axis in chosen]
            coords.setdefault(dim, _axis(reading, dim, chosen, cells, unit, at_values))
        return variables, coords


def _axis(
    reading: ReadOptions, dim: str, axes: list[Axis | None], cells: int, unit: str, at_values: bool
) -> xarray.Variable:
    attrs = {"long_name": f"{dim} of the values" if at_values else f"{dim} of the cell's origin"}
    attrs |= {"units": unit} if unit else {"comment": "The unit is unknown."}
    known = list(filter(None, axes))
    if known and all(axis == known[0] for axis in known):
        return xarray.Variable(dim, known[0].places(), attrs)
    moving = AxisArray(dim, axes, cells, reading.most_bytes)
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
