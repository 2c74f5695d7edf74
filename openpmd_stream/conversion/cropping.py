"""Make the meshes of a draft smaller, and keep each value at its place."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..core.grid import Axis, MeshComponent, axes_of, has_plain_grid, mesh_components, with_per_axis
from ..core.loader import Loader
from ..errors import ArgumentError, DamagedError
from ..standard.bookkeeping import REDUCED, earlier_reductions
from ..storage.base import Array, Chunk, within
from ..storage.boxes import Box, overlap, whole
from .draft import Draft, for_one_pass, pieces
from .options import FieldChoice, Target

# In cells. A value on the box's edge is inside, even if its grid is stored in single precision.
_ROUNDING = 1e-3
OUTSIDE = "has no value in the chosen cells, and is left out."


class Grid(NamedTuple):
    """The axes of a mesh's components, which may differ in their staggering and their length."""

    # A thetaMode array may have a label for its modes. That one is None here.
    labels: tuple[str | None, ...]
    units: tuple[str, ...]
    axes: dict[str, tuple[Axis, ...]]

    @staticmethod
    def of(components: Sequence[MeshComponent]) -> "Grid | None":
        """None unless offset and spacing say where the values of all components lie."""
        axes, shapes = {}, set()
        for one in components:
            with suppress(DamagedError):  # `leave_out_damage` reports it
                if not (one.ndim and one.size and has_plain_grid(one)):
                    return None
                axes[one.path], sample = axes_of(one), one
                shapes.add(one.ndim)
        if len(shapes) != 1:
            return None
        labels: tuple[str | None, ...] = sample.axis_labels
        if sample.geometry == "thetaMode" and len(labels) == sample.ndim == 3:
            labels = None, *labels[1:]
        return Grid(labels, sample.axis_units, axes)

    def along_each_axis(self) -> Iterator[tuple[str | None, tuple[Axis, ...]]]:
        return zip(self.labels, zip(*self.axes.values(), strict=True), strict=True)

    def cells(self, choice: FieldChoice) -> list[range]:
        """Those that are kept. They are the same for all components, as far as each reaches."""
        bounds, found = {label: ends for label, *ends in choice.box}, []
        for label, axes in self.along_each_axis():
            cells = range(max(axis.cells for axis in axes))
            if label in bounds:
                cells = _cells_between(axes, *bounds[label])
            found.append(cells[:: choice.stride_along(label)] if len(cells) > 1 else cells)
        return found

    def describe(self) -> str:
        """Such as "z from 0 to 5e-06 m, x from -1e-06 to 1e-06 m"."""
        texts = []
        for (label, axes), unit in zip(self.along_each_axis(), self.units, strict=True):
            low, high = sorted(max(axes, key=lambda axis: axis.cells).extent())
            shown = "" if unit in ("", "1") else f" {unit}"
            texts += [f"{label} from {low:g} to {high:g}{shown}"] if label else []
        return ", ".join(texts)


def _cells_between(axes: Sequence[Axis], low: float, high: float) -> range:
    """The fewest cells with all values from `low` to `high`, or else the nearest plane."""
    counts, shifts = [axis.cells for axis in axes], [axis.staggering for axis in axes]
    if low > high:
        return range(0)
    if not axes[0].spacing:  # a field map's one angle
        return range(low <= axes[0].offset <= high)
    start, end = sorted((place - axes[0].offset) / axes[0].spacing for place in (low, high))
    inside = []
    for count, shift in zip(counts, shifts, strict=True):
        first = math.ceil(min(max(start - shift - _ROUNDING, 0), count))
        last = math.floor(min(max(end - shift + _ROUNDING, -1), count - 1))
        inside += [first, last] if first <= last else []
    middle = (start + end) / 2
    if low == high or not inside:
        if not (inside or -_ROUNDING <= middle <= max(counts) + _ROUNDING):
            return range(0)
        nearest = math.floor(middle - sum(shifts) / len(shifts) + 0.5 + _ROUNDING)
        inside = [min(max(nearest, 0), min(counts) - 1)]
    # The shortest component keeps a value too.
    return range(min(*inside, min(counts) - 1), max(inside) + 1)


def meshes_in(loader: Loader, target: Target) -> dict[str, list[MeshComponent]]:
    """The components of each mesh of which the copy keeps any."""
    found = mesh_components(loader).items()
    return {name: ones for name, ones in found if any(target.paths.keeps(c.path) for c in ones)}


class _Picked(Array):
    """Some cells of an array. No others are read, unless they are compressed along with these."""

    def __init__(self, source: Array, picks: Sequence[range], target: Target) -> None:
        self._source, self._picks, self._target = source, picks, target
        self.shape, self.dtype = tuple(map(len, picks)), source.dtype
        self.compressed = source.compressed and all(self.shape)
        self.nan_is_unwritten = source.nan_is_unwritten

    def read(self, picks: Sequence[range]) -> np.ndarray:
        return self._source.read(_among(self._picks, picks))

    @cached_property
    def _blocks(self) -> list[Box]:
        hits = (overlap(self._picks, box) for box in self._source.blocks())
        return [_as_box(hit[1]) for hit in hits if hit]

    def blocks(self) -> list[Box]:
        return self._blocks

    def written_cells(self) -> int | None:
        return super().written_cells() if self._source.has_holes() else math.prod(self.shape)

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        for part in self._source.parts(_among(self._picks, picks)):
            if hit := overlap(self._picks, part.box):
                read = partial(_read_among, part, hit[0])
                yield Chunk(part.key, _as_box(hit[1]), read, part.is_packed)

    def require_bytes(self) -> None:
        try:
            self._source.require_bytes()
        except DamagedError:  # which may lie outside
            source = for_one_pass(self, self._target)
            for box in pieces(self, self._target):
                source.read(box.ranges)


def _among(kept: Sequence[range], picks: Sequence[range]) -> list[range]:
    return [cells[p.start : p.stop : p.step] for cells, p in zip(kept, picks, strict=True)]


def _read_among(part: Chunk, kept: Sequence[range], picks: Sequence[range]) -> np.ndarray:
    return part.read(_among(kept, picks))


def _as_box(slices: Sequence[slice]) -> Box:
    return Box(tuple(one.start for one in slices), tuple(one.stop - one.start for one in slices))


class _Rounded(Array):
    """The values in another floating-point type."""

    def __init__(self, source: Array, dtype: np.dtype, label: str) -> None:
        self._source, self._label = source, label
        self.shape, self.dtype, self.compressed = source.shape, dtype, source.compressed
        self.nan_is_unwritten = source.nan_is_unwritten

    def read(self, picks: Sequence[range]) -> np.ndarray:
        return self._read(self._source.read, picks)

    def _read(
        self, read: Callable[[Sequence[range]], np.ndarray], picks: Sequence[range]
    ) -> np.ndarray:
        return _rounded(read(picks), self.dtype, self._label)

    def blocks(self) -> list[Box]:
        return self._source.blocks()

    def written_cells(self) -> int | None:
        return self._source.written_cells()

    def parts(self, picks: Sequence[range]) -> Iterator[Chunk]:
        for part in self._source.parts(picks):
            yield Chunk(part.key, part.box, partial(self._read, part.read), part.is_packed)

    def require_bytes(self) -> None:
        self._source.require_bytes()


def _rounded(values: np.ndarray, dtype: np.dtype, label: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if np.isinf(result).any():
        for old, new in (values.real, result.real), (values.imag, result.imag):
            if (too_large := old[np.isinf(new) & np.isfinite(old)]).size:
                raise ArgumentError(
                    f"{label} has the value {too_large[0]!s}, which would overflow {new.dtype}. "
                    "Make a new copy without --dtype, or leave that mesh out with --exclude."
                )
    return result


def _picks(shape: tuple[int, ...], cells: Sequence[range]) -> list[range]:
    """Of one component. Its modes, if it has any, are all kept."""
    modes = len(shape) - len(cells)
    clipped = zip(cells, shape[modes:], strict=True)
    return [
        *whole(shape[:modes]).ranges,
        *(range(one.start, min(one.stop, count), one.step) for one, count in clipped),
    ]


def needed_cells(draft: Draft, loader: Loader, target: Target) -> Callable[[str, Array], Array]:
    """For the array at a path of the draft, it gives the part that `crop` is going to keep."""
    kept: dict[str, list[range]] = {}
    if target.fields.drops_cells:
        for grid in filter(None, map(Grid.of, meshes_in(loader, target).values())):
            kept |= dict.fromkeys(map(draft.path_of, grid.axes), grid.cells(target.fields))

    def part_of(path: str, array: Array) -> Array:
        return _Picked(array, _picks(array.shape, kept[path]), target) if path in kept else array

    return part_of


def crop(draft: Draft, loader: Loader, target: Target) -> None:
    choice = target.fields
    for mesh, components in meshes_in(loader, target).items():
        record, is_reduced = draft.path_of(mesh), False
        if record not in draft.attrs:
            continue
        if choice.drops_cells:
            is_reduced = _crop_mesh(draft, mesh, components, target)
        if choice.dtype is not None:
            for one in components:
                is_reduced |= _round(draft, one.path, choice.dtype, loader.label(one.path))
        if is_reduced and record in draft.attrs:
            steps = [*earlier_reductions(draft.attrs[record]), choice.as_plain()]
            draft.attrs[record][REDUCED] = json.dumps({"version": 1, "reductions": steps})


def _crop_mesh(
    draft: Draft, mesh: str, components: Sequence[MeshComponent], target: Target
) -> bool:
    """Whether the box or the stride is about this mesh."""
    choice, grid = target.fields, Grid.of(components)
    if grid is None:
        draft.changed.append(f"{mesh} has no regular grid of its own, and keeps all of its cells.")
        return False
    for label in sorted(choice.labels.difference(grid.labels)):
        draft.changed.append(f"{mesh} has no axis {label}, and is not cut along one.")
    if not (choice.labels.intersection(grid.labels) or isinstance(choice.stride, int)):
        return False
    cells, by_path = grid.cells(choice), {one.path: one for one in components}
    steps, outside = np.array([one.step for one in cells]), []
    nodes = [node for node in grid.axes if draft.path_of(node) in draft.attrs]
    for node in nodes:
        path, component = draft.path_of(node), by_path[node]
        attrs, picks = draft.attrs[path], _picks(component.shape, cells)
        array = draft.arrays.get(path)
        if array is None:
            attrs["shape"] = np.array([len(one) for one in picks], np.uint64)
        elif not array.fault:
            draft.arrays[path] = array = _Picked(array, picks, target)
        if not all(cells) or (isinstance(array, _Picked) and array.written_cells() == 0):
            outside.append(node)
        attrs["position"] = with_per_axis(component, "position", lambda old: old / steps)
    if nodes and outside != nodes:
        sample, attrs = by_path[nodes[0]], draft.attrs[draft.path_of(mesh)]
        starts = np.array([one.start for one in cells])
        shift = with_per_axis(sample, "gridSpacing", lambda old: old * starts)
        attrs["gridGlobalOffset"] = with_per_axis(sample, "gridGlobalOffset") + shift
        attrs["gridSpacing"] = with_per_axis(sample, "gridSpacing", lambda old: old * steps)
    for node in [mesh] if outside == nodes else outside:
        for held in draft.attrs, draft.arrays:
            for path in [path for path in held if within(path, draft.path_of(node))]:
                del held[path]
        draft.changed.append(f"{node} {OUTSIDE}")
    return True


def _round(draft: Draft, node: str, name: str, label: str) -> bool:
    """Whether the component has floating-point values. A complex one gets two of that type."""
    path = draft.path_of(node)
    array, attrs = draft.arrays.get(path), draft.attrs.get(path, {})
    old = attrs.get("value") if array is None else None if array.fault else array
    if not isinstance(old, Array | np.generic) or old.dtype.kind not in "fc":
        return False
    dtype = np.result_type(name, np.complex64) if old.dtype.kind == "c" else np.dtype(name)
    if not isinstance(old, Array):
        attrs["value"] = _rounded(np.atleast_1d(old), dtype, label)[0]
    elif old.dtype != dtype:
        draft.arrays[path] = _Rounded(old, dtype, label)
    return True
