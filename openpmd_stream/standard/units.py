"""The names of units: from openPMD's `unitDimension`, and where a producer departs from it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..codes import hipace, picongpu, smilei, warpx
from .content import Content
from .names import record_of

# Before openPMD 2.0, only its label tells what an axis is.
_AXES = {"[xyzXYZ]": "m", "t|time": "s", "u[xyzr]?|gamma": "1", "theta|phi": "rad"}
# These are lengths on a simulation's grid, but may be anything that a user has binned.
_OTHER_LENGTHS = "[rRs]|rho|xi|zeta|[xyz][_ ]?[0-3]"

_BASE_UNITS = ("m", "kg", "s", "A", "K", "mol", "cd")
_NAMED_UNITS: dict[tuple[float, ...], str] = {
    (0, 0, 1, 1, 0, 0, 0): "C",
    (1, 1, -3, -1, 0, 0, 0): "V/m",
    (0, 1, -2, -1, 0, 0, 0): "T",
    (-3, 0, 1, 1, 0, 0, 0): "C/m^3",
    (-2, 0, 0, 1, 0, 0, 0): "A/m^2",
    (2, 1, -3, -1, 0, 0, 0): "V",
    (2, 1, -2, 0, 0, 0, 0): "J",
    (1, 1, -1, 0, 0, 0, 0): "kg m/s",
}


def units(dimension: Any) -> str:
    """The SI unit for a `unitDimension`; "1" if there is none."""
    powers = tuple(float(power) for power in dimension)
    if powers in _NAMED_UNITS:
        return _NAMED_UNITS[powers]
    pairs = zip(_BASE_UNITS, powers, strict=True)
    return " ".join(name if p == 1 else f"{name}^{p:g}" for name, p in pairs if p) or "1"


def lacks_scale(content: Content) -> bool:
    """Whether the output's units depend on a frequency that the run has left open."""
    return smilei.lacks_scale(content.root.code, content.attrs(""))


def time_of(content: Content) -> float:
    """In `time_unit`."""
    attrs = content.attrs("")
    is_left_out = not attrs["time"] and counts_time_in_steps(content)
    time = content.number * float(attrs["dt"]) if is_left_out else float(attrs["time"])
    return time * float(attrs["timeUnitSI"])


def counts_time_in_steps(content: Content) -> bool:
    """Whether its time follows from its number and `dt`, since the writer stores none."""
    meshes = content.children.get("meshes", ()) if content.root.code is picongpu.CODE else ()
    if len(meshes) != 1:
        return False
    path = f"meshes/{meshes[0]}"
    return path not in content.outline.lost and picongpu.is_phase_space(content.attrs(path))


def time_unit(content: Content) -> str:
    if lacks_scale(content):
        return smilei.REFERENCE_TIME
    return content.root.code.time_unit or (hipace.PLASMA_TIME if content.is_normalised else "s")


def record_unit(content: Content, path: str) -> str:
    """Of the values times `unitSI`, for a record or a component. A component's own word counts.

    "" if it is unknown.
    """
    record = record_of(path)
    dimension = np.ravel(content.attrs(path).get("unitDimension", []))
    if dimension.dtype.kind not in "iuf" or len(dimension) != len(_BASE_UNITS):
        dimension = content.attrs(record).get("unitDimension", np.zeros(len(_BASE_UNITS)))
    if record.startswith("meshes/"):
        dimension = picongpu.value_dimension(content.attrs(record), dimension)
    name = "" if dimension is None else units(dimension)
    if lacks_scale(content):
        return smilei.unit_without_scale(name)
    return hipace.normalised_unit(record, name) if content.is_normalised else name


def axis_unit(label: str, mesh: Mapping[str, Any]) -> str:
    """Of one of the `axisLabels` among the attributes `mesh`. "" if it is unknown."""
    labels, stated = mesh.get("axisLabels", []), np.ravel(mesh.get("gridUnitDimension", []))
    if label in labels and stated.dtype.kind in "iuf" and len(stated) == 7 * len(labels):
        return units(stated.reshape(-1, 7)[labels.index(label)])
    known = next((unit for names, unit in _AXES.items() if re.fullmatch(names, label)), None)
    if known is not None:
        return known
    return "m" if re.fullmatch(_OTHER_LENGTHS, label) and not warpx.is_histogram(mesh) else ""
