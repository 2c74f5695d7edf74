"""Where a mesh's cells lie."""

from typing import Any

import numpy as np

from ..codes.hipace import PLASMA_LENGTH
from ..standard.names import record_of
from ..standard.units import axis_unit, is_normalised, lacks_scale
from .component import Component, Node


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
        units = self._per_axis("gridUnitSI", np.resize(unit, len(values)), lambda _: 1.0)
        return tuple(float(value) * float(unit) for value, unit in zip(values, units, strict=True))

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
        found = tuple(axis_unit(label, self._record) for label in self.axis_labels)
        if lacks_scale(self._loader.content()):
            return ("",) * len(found)
        if not is_normalised(self._loader.content()):
            return found
        return tuple(PLASMA_LENGTH if unit == "m" else unit for unit in found)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a cell, in `axis_units`."""
        return self._lengths("gridSpacing", 1.0)

    @property
    def offset(self) -> tuple[float, ...]:
        """Where the first cell begins, in `axis_units`."""
        return self._lengths("gridGlobalOffset", 0.0)

    @property
    def staggering(self) -> tuple[float, ...]:
        """Where in its cell a value sits, from 0 to 1. A record of components gives zeros."""
        stored = self.attrs.get("position", [0.0]) if isinstance(self, Component) else [0.0]
        return tuple(map(float, self._per_axis("position", stored, lambda _: 0.0)))

    def coordinates(self) -> dict[str, np.ndarray]:
        """Work out where the values lie along each axis, in `axis_units`.

        A component's coordinates include its `staggering`. Those of a whole `Mesh` are where the
        cells begin.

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
        axes = self.axis_labels, self._grid_shape, self.offset, self.spacing, self.staggering
        return {
            label: offset + (np.arange(cells) + shift) * spacing
            for label, cells, offset, spacing, shift in zip(*axes, strict=True)
        }


class MeshComponent(Component, OnGrid):
    """A scalar mesh, or one component of a vector mesh."""


def grid_shape(mesh: OnGrid) -> tuple[int, ...]:
    """The cells along each of its `axis_labels`."""
    return mesh._grid_shape  # noqa: SLF001 - for the summary, and no promise to users
