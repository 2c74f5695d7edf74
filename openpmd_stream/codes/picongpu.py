"""PIConGPU: its lasers, and so its beams, travel along y, and its histograms look like meshes.

The plugins for binning and for phase spaces fill the standard's grid attributes with placeholders
or with the simulation's own units. The true bins are in attributes of their own.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .base import Code

CODE = Code("PIConGPU", direction="y", closes_files_once=True)

_LENGTH = (1.0, 0, 0, 0, 0, 0, 0)
_MOMENTUM = (1.0, 1, -1, 0, 0, 0, 0)
_CHARGE_DENSITY = (-3.0, 0, 1, 1, 0, 0, 0)


class Bins(NamedTuple):
    """One axis of a histogram."""

    # In SI units, with one more than there are cells. An overflow bin has an infinite edge.
    # None if what is stored does not fit the array.
    edges: np.ndarray | None
    # Like a `unitDimension`. None if it is unknown.
    dimension: tuple[float, ...] | None


def bins_of(mesh: Mapping[str, Any], label: str, cells: int) -> Bins | None:
    """Along one of the `axisLabels` among the attributes `mesh`. None for an ordinary mesh."""
    if f"{label}_bin_edges" in mesh:
        return _binning(mesh, label, cells)
    return _phase_space(mesh, label, cells) if is_phase_space(mesh) else None


def value_dimension(mesh: Mapping[str, Any], stated: Any) -> Any:
    """The true one of a mesh whose `unitDimension` is `stated`. None if it is unknown."""
    if is_phase_space(mesh):
        return _CHARGE_DENSITY  # version 0.6 states a charge per length for the same values
    # The binning plugin may have divided by the bins' volume, and states the same either way.
    binned = [name for name in mesh.get("axisLabels", []) if f"{name}_bin_edges" in mesh]
    axes = [_dimension(mesh, label) for label in binned]
    return None if None in axes or np.sum(np.array(axes), axis=0).any() else stated


def is_phase_space(mesh: Mapping[str, Any]) -> bool:
    """An iteration with such a mesh states its `dt`, and leaves its `time` at 0."""
    return "p_unit" in mesh and "dr_unit" in mesh


def _binning(mesh: Mapping[str, Any], label: str, cells: int) -> Bins:
    edges = _numbers(mesh, f"{label}_bin_edges")
    if len(edges) < 2 or cells not in (len(edges) - 1, len(edges) + 1):
        return Bins(None, None)
    if cells > len(edges):  # by default, a bin at each end takes what is out of range
        edges = np.concatenate([[-np.inf], edges, [np.inf]])
    return Bins(edges, _dimension(mesh, label))


def _phase_space(mesh: Mapping[str, Any], label: str, cells: int) -> Bins:
    is_momentum = label.startswith("p")
    names = ("p_min", "p_max", "p_unit") if is_momentum else ("_global_start", "dr", "dr_unit")
    found = [_numbers(mesh, name) for name in names]
    if not all(map(len, found)):
        return Bins(None, None)
    if is_momentum:
        low, high, unit = (values[0] for values in found)
        return Bins(np.linspace(low, high, cells + 1) * unit, _MOMENTUM)
    # The array covers the whole box. gridGlobalOffset is where the moving window begins within it.
    first, size, unit = (values[0] for values in found)
    return Bins((first + np.arange(cells + 1)) * size * unit, _LENGTH)


def _dimension(mesh: Mapping[str, Any], label: str) -> tuple[float, ...] | None:
    powers = _numbers(mesh, f"{label}_units")
    return tuple(powers.tolist()) if len(powers) == len(_LENGTH) else None


def _numbers(mesh: Mapping[str, Any], name: str) -> np.ndarray:
    """Empty unless the attribute holds finite numbers."""
    values = np.ravel(mesh.get(name, []))
    is_usable = values.dtype.kind in "iuf" and np.isfinite(values).all()
    return values.astype(np.float64) if is_usable else np.empty(0)
