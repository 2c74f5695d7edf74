"""Where a mesh's cells lie."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..codes.hipace import PLASMA_LENGTH
from ..codes.picongpu import Bins, bins_of
from ..standard.names import record_of
from ..standard.units import axis_unit, lacks_scale, units
from .component import Component, Node, loader_of
from .loader import Loader


class Axis(NamedTuple):
    """Where the cells and the values lie along one axis of a mesh."""

    cells: int
    offset: float
    spacing: float
    staggering: float
    # Of all cells, if they do not follow from the offset and the spacing.
    edges: tuple[float, ...] | None = None

    def places(self, cells: np.ndarray | None = None) -> np.ndarray:
        """Of the values in these cells, or in all."""
        cells = np.arange(self.cells) if cells is None else cells
        if self.edges is None:
            return np.asarray(self.offset + (cells + self.staggering) * self.spacing)
        edges, share = np.array(self.edges), self.staggering
        return (1 - share) * edges[cells] + share * edges[cells + 1] if share else edges[cells]

    def extent(self) -> tuple[float, float]:
        """From the first cell's start to the last one's end, without overflow bins."""
        if self.edges is None:
            return self.offset, self.offset + self.cells * self.spacing
        finite = list(filter(math.isfinite, self.edges))
        return finite[0], finite[-1]


def _binned_axis(bins: Bins, cells: int) -> Axis:
    if bins.edges is None or not cells:  # all that we know is the number of each bin
        return Axis(cells, 0.0, 1.0, 0.0)
    finite = bins.edges[np.isfinite(bins.edges)]
    step = float(finite[-1] - finite[0]) / (len(finite) - 1)
    # The writer may have worked out even edges in single precision.
    is_even = np.abs(finite - np.linspace(finite[0], finite[-1], len(finite))).max() <= min(
        1e-6 * np.abs(finite).max(), 1e-3 * abs(step)
    )
    edges = tuple(bins.edges.tolist())
    if not is_even:
        return Axis(cells, edges[0], math.nan, 0.5, edges)
    if len(finite) < len(edges):
        return Axis(cells, edges[1] - step, step, 0.5, edges)
    return Axis(cells, edges[0], step, 0.5)


class OnGrid(Node):
    """Per-axis values are in the order of the array's axes, whatever `dataOrder` says.

    A thetaMode array has one more axis, the first, for its modes.
    """

    @property
    def _record(self) -> dict[str, Any]:
        return self._loader.attrs(record_of(self.path))

    @property
    def _grid_shape(self) -> tuple[int, ...]:
        content = self._loader.content()
        paths = [self.path, *(f"{self.path}/{name}" for name in content.children[self.path])]
        shapes = (array.shape for array in filter(None, map(content.array, paths)))
        shape = next(shapes, ())
        # Some writers label the mode axis too, and some leave it out of the array.
        has_modes = self.geometry == "thetaMode" and len(shape) > len(self._record["axisLabels"])
        return shape[1:] if has_modes else shape

    def _per_axis(self, name: str, stored: Any, filler: Any) -> list[Any]:
        values, rank = np.ravel(stored).tolist(), len(self._grid_shape)
        is_unstaggered = name == "position" and not any(values)
        if len(values) < rank and not is_unstaggered:
            message = f"{self.path}: {name} has too few values, so the other axes take defaults."
            self._loader.log.add("repaired", message, self._loader.number)
        defaults = [filler(axis) for axis in range(len(values), rank)]
        values = [*values, *defaults][:rank]
        return values[::-1] if self._record.get("dataOrder") == "F" else values

    def _lengths(self, name: str, default: float) -> tuple[float, ...]:
        values = self._per_axis(name, self._record.get(name, []), lambda _: default)
        unit = np.ravel(self._record.get("gridUnitSI", 1.0))
        factors = self._per_axis("gridUnitSI", np.resize(unit, len(values)), lambda _: 1.0)
        return tuple(float(value) * float(by) for value, by in zip(values, factors, strict=True))

    @property
    def _bins(self) -> list[Bins | None]:
        axes = zip(self.axis_labels, self._grid_shape, strict=True)
        return [bins_of(self._record, label, cells) for label, cells in axes]

    @property
    def _axes(self) -> tuple[Axis, ...]:
        shape, bins = self._grid_shape, self._bins
        axes = {k: _binned_axis(one, shape[k]) for k, one in enumerate(bins) if one}
        if len(axes) < len(shape):
            stored = self.attrs.get("position", [0.0]) if isinstance(self, Component) else [0.0]
            shifts = map(float, self._per_axis("position", stored, lambda _: 0.0))
            grid = self._lengths("gridGlobalOffset", 0.0), self._lengths("gridSpacing", 1.0)
            axes = dict(enumerate(map(Axis, shape, *grid, shifts))) | axes
        return tuple(axes.values())

    @property
    def geometry(self) -> str:
        """The kind of grid, such as "cartesian" or "thetaMode"."""
        return str(self._record.get("geometry", "cartesian"))

    @property
    def axis_labels(self) -> tuple[str, ...]:
        """The names of the axes in the array's order, such as ("z", "r")."""
        stored = self._record.get("axisLabels", [])
        return tuple(self._per_axis("axisLabels", stored, lambda axis: f"axis{axis}"))

    @property
    def axis_units(self) -> tuple[str, ...]:
        """The unit of each axis: mostly "m", but "s" for a time, and "" where it is unknown."""
        found = tuple(
            axis_unit(label, self._record)
            if bins is None
            else (units(bins.dimension) if bins.dimension else "")
            for label, bins in zip(self.axis_labels, self._bins, strict=True)
        )
        if lacks_scale(self._loader.content()):
            return ("",) * len(found)
        if not self._loader.content().is_normalised:
            return found
        return tuple(PLASMA_LENGTH if unit == "m" else unit for unit in found)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a cell, in `axis_units`. NaN where a histogram's bins differ in size."""
        return tuple(axis.spacing for axis in self._axes)

    @property
    def offset(self) -> tuple[float, ...]:
        """Where the first cell begins, in `axis_units`.

        An overflow bin beside even bins counts as one of their size.
        """
        return tuple(axis.offset for axis in self._axes)

    @property
    def staggering(self) -> tuple[float, ...]:
        """Where in its cell a value sits, from 0 to 1. A record of components gives zeros."""
        return tuple(axis.staggering for axis in self._axes)

    def coordinates(self) -> dict[str, np.ndarray]:
        """Work out where the values lie along each axis, in `axis_units`.

        A component's coordinates include its `staggering`. Those of a whole `Mesh` are where the
        cells begin. A histogram's are the centres of its bins, and -inf and inf for overflow bins.

        Returns
        -------
        dict of str to numpy.ndarray
            For each of `axis_labels`, a one-dimensional array with a position for each cell.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> field = ops.open("tests/data/warpx_rz").at(-1).meshes["E"]
        >>> r = field["z"].coordinates()["r"]
        >>> print(len(r), f"{r[0]:.2g}", f"{r[1]:.2g}")
        16 2.5e-07 7.5e-07
        """
        return dict(zip(self.axis_labels, map(Axis.places, self._axes), strict=True))


class MeshComponent(Component, OnGrid):
    """A scalar mesh, or one component of a vector mesh."""


def axes_of(mesh: OnGrid) -> tuple[Axis, ...]:
    """One for each of its `axis_labels`."""
    return mesh._axes  # noqa: SLF001 - for the layers above, and no promise to users


def grid_shape(mesh: OnGrid) -> tuple[int, ...]:
    """The cells along each of its `axis_labels`."""
    return tuple(axis.cells for axis in axes_of(mesh))


def mesh_components(loader: Loader) -> dict[str, list[MeshComponent]]:
    """By the path of their mesh. A component that damage has taken raises when it is used."""
    content = loader.content()
    found: dict[str, list[MeshComponent]] = {}
    for path, below in content.children.items():
        if path.startswith("meshes/") and not below and (array := content.array(path)):
            found.setdefault(record_of(path), []).append(MeshComponent(loader, path, array))
    return found


def has_plain_grid(mesh: OnGrid) -> bool:
    """Whether its writer has named an axis, and its offset and spacing say where the cells lie."""
    is_named = any(label != f"axis{k}" for k, label in enumerate(mesh.axis_labels))
    is_usable = all(
        (axis.spacing or axis.cells == 1)
        and math.isfinite(axis.offset + axis.spacing + axis.staggering)
        for axis in axes_of(mesh)
    )
    return is_named and is_usable and not any(mesh._bins)  # noqa: SLF001


def with_per_axis(
    component: MeshComponent, name: str, change: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """A new value for a grid attribute, in the stored order and unit, and at least as a double.

    `change` gets the old one, and works in the order of the array's axes.
    """
    record = loader_of(component).attrs(record_of(component.path))
    stored = np.ravel((component.attrs if name == "position" else record).get(name, []))
    default = 1.0 if name == "gridSpacing" else 0.0
    old = component._per_axis(name, stored, lambda _: default)  # noqa: SLF001
    new = change(np.array(old, np.promote_types(stored.dtype, np.float64)))
    return new[::-1].copy() if record.get("dataOrder") == "F" else new
