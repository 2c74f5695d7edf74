"""The names of units: from openPMD's `unitDimension`, and where a producer departs from it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .content import Content
from .names import record_of

# HiPACE++ can write in units of the plasma's frequency, and states SI dimensions all the same.
PLASMA_LENGTH, PLASMA_TIME, NORMALISED = "c/ω_p", "1/ω_p", "normalised"
# Its momenta have a unitSI of c, and its masses one of 1.
PLASMA_MOMENTUM = "normalised mass times m/s"
# Before openPMD 2.0, only its label tells an axis that is no length. "" is an unknown unit.
_AXES = {"t|time": "s", "u[xyzr]?|gamma": "1", "theta|phi": "rad", "p[xyzr]?|omega|energy": ""}

# Of what ImpactX stores on its beam. Its momenta are relative to the reference momentum.
_SUMMARIES = {
    "(sig|sigma|mean|min|max)_[xyt]|[xyt]_(mean|min|max)|[xyzts]_ref": "m",
    "(beta|dispersion)_[xyt]": "m",
    "(sig|sigma|mean|min|max)_(p[xyt]|s[xyz])|p[xyt]_(mean|min|max)|p[xyzt]_ref": "1",
    "alpha_[xyt]|dispersion_p[xy]|(beta|gamma|beta_gamma|gyromagnetic_anomaly)_ref|period": "1",
    "emittance_([xyt]n?|[123])": "m rad",
    "charge_C|charge_ref": "C",
    "mass_ref": "kg",
}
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


def is_normalised(content: Content) -> bool:
    """HiPACE++ says so on its beams alone, so an output without one cannot be told."""
    species = content.children.get("particles", ())
    return any("HiPACE++_Plasma_Density" in content.attrs(f"particles/{one}") for one in species)


def time_of(content: Content) -> float:
    """In `time_unit`."""
    attrs = content.attrs("")
    return float(attrs["time"]) * float(attrs["timeUnitSI"])


def time_unit(content: Content) -> str:
    if content.root.by_impactx:
        return "m"  # it stores the path length there
    return PLASMA_TIME if is_normalised(content) else "s"


def record_unit(content: Content, path: str) -> str:
    """Of the values times `unitSI`, for a record or a component. A component's own word counts."""
    record = record_of(path)
    dimension = np.ravel(content.attrs(path).get("unitDimension", []))
    if dimension.dtype.kind not in "iuf" or len(dimension) != len(_BASE_UNITS):
        dimension = content.attrs(record).get("unitDimension", np.zeros(len(_BASE_UNITS)))
    name = units(dimension)
    if not is_normalised(content):
        return name
    if record.startswith("particles/") and name == "1" and not record.endswith("/weighting"):
        return name
    return {"m": PLASMA_LENGTH, "kg m/s": PLASMA_MOMENTUM}.get(name, NORMALISED)


def axis_unit(label: str, mesh: Mapping[str, Any]) -> str:
    """Of one of the `axisLabels` among the attributes `mesh`. "" if it is unknown."""
    labels, stated = mesh.get("axisLabels", []), np.ravel(mesh.get("gridUnitDimension", []))
    if label in labels and stated.dtype.kind in "iuf" and len(stated) == 7 * len(labels):
        return units(stated.reshape(-1, 7)[labels.index(label)])
    known = next((unit for names, unit in _AXES.items() if re.fullmatch(names, label)), None)
    if known is not None:
        return known
    # WarpX labels a histogram's axes with any expression that the user has binned.
    return "" if "function_abscissa" in mesh and label not in ("x", "y", "z") else "m"


def summary_unit(name: str) -> str:
    """Of an attribute of ImpactX's. "" if it is unknown."""
    return next((unit for names, unit in _SUMMARIES.items() if re.fullmatch(names, name)), "")
