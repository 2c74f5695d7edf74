"""The minimum, maximum and rms of each mesh component, by iteration."""

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..core.component import loader_of
from ..core.description import sample_iterations
from ..core.grid import MeshComponent, axes_of, mesh_components
from ..core.groups import Iteration
from ..core.view import View
from ..errors import UNREADABLE, ArgumentError, UnknownKeyError, nearest
from ..parallel import Progress, Workers
from ..problems import name_iterations
from ..standard.names import flat_name, flat_names, record_of
from ..standard.units import record_unit, time_of, time_unit
from ..storage.base import Array
from ..storage.boxes import Box, split, whole, without_overlap
from ..storage.chunk_cache import with_chunk_cache
from .engine import Reducer, run

if TYPE_CHECKING:
    import pandas

_KINDS = ("min", "max", "rms")
_CELLS_PER_PIECE = 1 << 20
# The highest mode's crest is then missed by about a millionth of its height at most.
_ANGLES_PER_MODE = 2048


class _UndefinedError(Exception):
    """Its text continues the name of a component."""


def has_meshes(view: View) -> bool:
    """In any iteration: a moving window may only pass through the box of a copy."""
    for iteration in itertools.chain(sample_iterations(view), view):
        with suppress(*UNREADABLE):
            if mesh_components(loader_of(iteration)):
                return True
    return False


def field_summaries(
    view: View, columns: Sequence[str] = (), workers: int = 1, progress: Progress | None = None
) -> "pandas.DataFrame":
    """`time`, and such columns as `E_x_min`, `E_x_max` and `E_x_rms`. `attrs` has units and notes.

    Among `columns`, a mesh or a component stands for all of its own. No others are read.
    """
    import pandas

    view.require_iterations()
    rows = run(view, _Summaries(tuple(columns)), Workers(workers), progress)
    if rows.values and not rows.known:
        raise ArgumentError(f"{view.label} has no meshes. Choose iterations that have some.")
    names = [] if columns else ["time", *rows.known]
    for name in columns:
        found = [one for one, aliases in rows.known.items() if name in aliases]
        if not (found or name in ("time", "iteration") or not rows.values):
            choices = nearest(name, ["time", *rows.known])
            raise UnknownKeyError(f"{view.path} has no column {name!r}; {choices}.")
        names += [name] if name == "time" else found
    index = pandas.Index(list(rows.values), name="iteration")
    table = pandas.DataFrame(list(rows.values.values()), index, list(dict.fromkeys(names)), float)
    table.attrs["units"] = {name: rows.units.get(name, "") for name in table.columns}
    table.attrs["notes"] = [
        text + (f" ({name_iterations(numbers)})." if len(numbers) < len(table) else ".")
        for text, numbers in rows.notes.items()
    ]
    return table


@dataclass
class _Rows:
    """Of one iteration, or of many."""

    values: dict[int, dict[str, float]] = field(default_factory=dict)
    # Each column that the meshes could give, with the names that ask for it.
    known: dict[str, set[str]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    notes: dict[str, list[int]] = field(default_factory=dict)


@dataclass
class _Summaries(Reducer[_Rows, _Rows, _Rows]):
    columns: tuple[str, ...]

    def start(self) -> _Rows:
        return _Rows()

    def measure(self, iteration: Iteration) -> _Rows:
        loader, number = loader_of(iteration), iteration.index
        content = loader.content()
        row = {"time": time_of(content)}
        part = _Rows({number: row}, units={"time": time_unit(content)})
        meshes = mesh_components(loader).values()
        components = {one.path.removeprefix("meshes/"): one for ones in meshes for one in ones}
        for name, path in flat_names(components, loader.label("meshes")).items():
            one, names = components[path], [f"{name}_{kind}" for kind in _KINDS]
            aliases = {name, path, flat_name(record_of(one.path).removeprefix("meshes/"))}
            part.known |= {column: {column, *aliases} for column in names}
            if self.columns and aliases.union(names).isdisjoint(self.columns):
                continue
            try:
                part.units |= dict.fromkeys(names, record_unit(content, one.path))
                row |= zip(names, _summarise(one, loader.array(one.path)), strict=True)
                if one.dtype.kind == "c":
                    part.notes[f"{name} is complex, so its columns are of its magnitude"] = [number]
            except _UndefinedError as error:
                part.notes[f"{name} {error}, so its columns are NaN"] = [number]
            except UNREADABLE as error:
                loader.log.add("unreadable", str(error), number)
        return part

    def merge(self, state: _Rows, number: int, part: _Rows) -> _Rows:
        state.values |= part.values
        state.known |= part.known
        state.units |= part.units
        for text in part.notes:
            state.notes.setdefault(text, []).append(number)
        return state


def _summarise(component: MeshComponent, array: Array) -> tuple[float, float, float]:
    """In SI units. A thetaMode field counts at all angles, and each ring by its volume."""
    array.require_bytes()
    if array.dtype.kind not in "biufc":
        raise _UndefinedError("holds no numbers")
    labels = component.axis_labels if array.shape else ()
    has_modes = component.geometry == "thetaMode" and len(array.shape) > min(len(labels), 2)
    modes = [range(array.shape[0])] if has_modes else []
    if has_modes and array.shape[0] and not array.shape[0] % 2:
        raise _UndefinedError("lacks the cosine or the sine of a mode")
    sums, source = _Sums(), with_chunk_cache(array)
    most_cells = _CELLS_PER_PIECE // max(math.prod(map(len, modes)), 1)
    for region in _written(array, len(modes), component.constant):
        for box in split(region, most_cells):
            values = source.read([*modes, *box.ranges])
            values = values.reshape(len(values) if has_modes else 1, -1)
            weights = None if component.constant else _ring_volumes(component, box)
            is_nan = np.isnan(values).any(axis=0)
            if is_nan.any():
                if not array.nan_is_unwritten:
                    raise _UndefinedError("holds NaN")
                values, weights = values[:, ~is_nan], None if weights is None else weights[~is_nan]
            sums.add(values, weights)
    if not sums.weight:
        raise _UndefinedError("has no written cell")
    factor = float(component.attrs.get("unitSI", 1))
    ends = [end * (abs(factor) if array.dtype.kind == "c" else factor) for end in sums.ends]
    return min(ends) + 0.0, max(ends) + 0.0, sums.rms() * abs(factor)


def _written(array: Array, mode_axes: int, is_constant: bool) -> Iterable[Box]:
    """Boxes on the grid with each written cell once. One cell stands for a constant."""
    shape = array.shape[mode_axes:]
    if not all(array.shape):
        return []
    if is_constant or not array.has_holes():
        return [whole((1,) * len(shape) if is_constant else shape)]
    blocks = array.blocks()
    boxes = [Box(one.offset[mode_axes:], one.extent[mode_axes:]) for one in blocks]
    are_apart = array.written_cells() == sum(math.prod(one.extent) for one in blocks)
    return boxes if not boxes or (are_apart and not mode_axes) else without_overlap(boxes)


def _ring_volumes(component: MeshComponent, box: Box) -> np.ndarray | None:
    """In proportion, for each cell of `box`. None on a grid whose cells count alike."""
    labels = component.axis_labels
    if component.geometry not in ("thetaMode", "cylindrical") or "r" not in labels:
        return None
    # From the end, since the modes may have a label too.
    at = labels.index("r") - len(labels)
    with suppress(IndexError):
        axis, cells = axes_of(component)[at], box.ranges[at]
        if axis.spacing and math.isfinite(axis.spacing):
            r = np.abs(axis.places(np.array(cells)) / axis.spacing)
            # A ring is a cell wide, and ends at the axis.
            rings = np.where(r < 0.5, (r + 0.5) ** 2 / 2, r).reshape(-1, *[1] * (-1 - at))
            return np.broadcast_to(rings, box.extent).ravel()
    return None


class _Sums:
    def __init__(self) -> None:
        self.ends, self.weight = [math.inf, -math.inf], 0.0
        # The squares are summed in units of the largest value, so that none overflows.
        self._scale = self._squares = 0.0

    def add(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        """`values` has a column for each cell: mode 0, then the cosine and sine of each other."""
        if not values.size:
            return
        values = values.astype(np.complex128 if values.dtype.kind == "c" else float, copy=False)
        sizes = np.abs(values)
        peak = float(sizes.max())
        if len(values) == 1 or math.isinf(peak):
            shown = sizes[0] if values.dtype.kind == "c" else values[0]
            found = [float(shown.min()), float(shown.max())]
            if np.isinf(sizes[1:]).any():
                found = [0 if values.dtype.kind == "c" else -math.inf, math.inf]
        else:
            found = [-_crest(values, -1, -self.ends[0]), _crest(values, 1, self.ends[1])]
        self.ends = [min(self.ends[0], found[0]), max(self.ends[1], found[1])]
        self.weight += values.shape[1] if weights is None else float(weights.sum())
        if peak > self._scale:
            self._squares *= (self._scale / peak) ** 2
            self._scale = peak
        if 0 < self._scale < math.inf:
            sizes /= self._scale
            sizes *= sizes
            squares = sizes[0] if len(sizes) == 1 else sizes[0] + sizes[1:].sum(axis=0) / 2
            self._squares += float((squares if weights is None else squares * weights).sum())

    def rms(self) -> float:
        if math.isinf(self._scale):
            return math.inf
        return self._scale * math.sqrt(self._squares / self.weight)


def _crest(modes: np.ndarray, sign: int, best: float) -> float:
    """The greatest of `best` and of `sign` times the field, or its magnitude, at any angle."""
    is_complex, count = modes.dtype.kind == "c", len(modes) // 2
    swing = np.hypot(np.abs(modes[1::2]), np.abs(modes[2::2])).sum(axis=0)
    bounds = sign * (np.abs(modes[0]) if is_complex else modes[0]) + swing
    if count == 1 and not is_complex:
        return max(best, float(bounds.max()))
    if is_complex and sign < 0:
        bounds = np.minimum(bounds, 0)
    angles = np.linspace(0, 2 * np.pi, _ANGLES_PER_MODE * count, endpoint=False)
    waves = _waves(angles, count)

    def height(values: np.ndarray) -> np.ndarray:
        return np.asarray(sign * (np.abs(values) if is_complex else values))

    # Only cells whose modes could add up to more are tried, the likeliest first.
    cells = np.flatnonzero(bounds > best)
    cells, step = cells[np.argsort(-bounds[cells])], max(1, _CELLS_PER_PIECE // 8 // len(angles))
    for first in range(0, len(cells), step):
        if bounds[cells[first]] <= best:
            break
        tried = modes[:, cells[first : first + step]]
        around = height(tried.T @ waves)
        cell, at = np.unravel_index(around.argmax(), around.shape)
        if around[cell, at] > best:  # a magnitude's trough may be sharp, so look closer
            near = angles[at] + angles[1] * np.linspace(-1, 1, _ANGLES_PER_MODE + 1)
            best = float(height(tried[:, cell] @ _waves(near, count)).max())
    return best


def _waves(angles: np.ndarray, count: int) -> np.ndarray:
    """What each row of a thetaMode array is multiplied by at these angles."""
    waves = [wave(m * angles) for m in range(1, count + 1) for wave in (np.cos, np.sin)]
    return np.array([np.ones_like(angles), *waves])
