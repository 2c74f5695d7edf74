"""ImpactX: its monitors' attributes, and the series of its lost particles.

It numbers its outputs by element slices, and monitors with one name share a series. What tells
them apart is `s_ref`, the path length so far, and in recent versions `period`, the turn.
"""

import math
import os
import re
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from .base import RELATIVE, Code

CODE = Code(
    "ImpactX",
    convention=RELATIVE,
    closes_files_once=True,
    time_unit="m",  # it stores the path length there
    # Its momenta are relative to the reference momentum.
    attribute_units=(
        ("(sig|sigma|mean|min|max)_[xyt]|[xyt]_(mean|min|max)|[xyzts]_ref", "m"),
        ("(beta|dispersion)_[xyt]", "m"),
        ("(sig|sigma|mean|min|max)_(p[xyt]|s[xyz])|p[xyt]_(mean|min|max)|p[xyzt]_ref", "1"),
        ("alpha_[xyt]|dispersion_p[xy]|period", "1"),
        ("(beta|gamma|beta_gamma|gyromagnetic_anomaly)_ref", "1"),
        ("emittance_([xyt]n?|[123])", "m rad"),
        ("charge_C|charge_ref", "C"),
        ("mass_ref", "kg"),
    ),
    encoding_advice=(
        "In ImpactX, set `<monitor>.encoding = f` (or `v`), or `<monitor>.backend = bp4`; in "
        'Python, BeamMonitor(name, backend="bp5", encoding="f").'
    ),
)

# The series of the lost particles, which it writes beside the monitors when a run ends.
LOST = "particles_lost"
PATH_LENGTH, PERIOD = "s_ref", "period"
# The reference particle's position and momentum in the lab, which all versions store.
_PLACE = ("x_ref", "y_ref", "z_ref", "px_ref", "py_ref", "pz_ref")


def is_named_lost(path: str) -> bool:
    return os.path.basename(path).startswith(LOST)


def place_record(species: Container[str]) -> str | None:
    """The component that says where each particle was lost, if the species has one."""
    return next((path for path in ("s/lost", "s_lost") if path in species), None)


def has_its_coordinates(species: Container[str]) -> bool:
    return "position/t" in species and "position/z" not in species


def has_placeholders(attrs: Mapping[str, Any]) -> bool:
    """Whether a species' attributes are the zeros and NaNs that the lost particles have."""
    return _number(attrs.get("mass_ref")) == 0 and not _number(attrs.get("charge_ref"))


def has_summaries(attrs: Mapping[str, Any]) -> bool:
    """Whether a species' attributes hold moments of the beam."""
    return not has_placeholders(attrs) and any(
        re.match(r"sig(ma)?_|emittance_|mean_|p?x_mean", name) for name in attrs
    )


def path_length(attrs: Mapping[str, Any]) -> float | None:
    """How far the beam has come, in metres, from a species' attributes."""
    return None if has_placeholders(attrs) else _number(attrs.get(PATH_LENGTH))


def period(attrs: Mapping[str, Any]) -> int | None:
    """How often the beam has been through the lattice before, from a species' attributes."""
    stored = _number(attrs.get(PERIOD))
    return None if stored is None or has_placeholders(attrs) else int(stored)


def with_periods(attrs: Mapping[str, Any], earlier: int) -> dict[str, Any]:
    """A species' attributes, if the beam has been through so many periods in earlier runs."""
    if period(attrs) is None:
        return dict(attrs)
    return {**attrs, PERIOD: attrs[PERIOD] + type(attrs[PERIOD])(earlier)}


def place(attrs: Mapping[str, Any]) -> tuple[float, ...] | None:
    """The reference particle's position and momentum in the lab, from a species' attributes."""
    found = [number for name in _PLACE if (number := _number(attrs.get(name))) is not None]
    return tuple(found) if len(found) == len(_PLACE) else None


def places(columns: Mapping[str, Any]) -> np.ndarray | None:
    """`place` of many outputs, with a row for each."""
    found = list(map(columns.get, _PLACE))
    return np.array(found, float).T if all(map(_is_column, found)) else None


def paths_and_periods(columns: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray | None] | None:
    """`path_length` and `period` of many outputs. None unless all are plain to see."""
    s, periods, mass = map(columns.get, (PATH_LENGTH, PERIOD, "mass_ref"))
    for values in s, periods, mass:
        if values is not None and not (_is_column(values) and (np.abs(values) < 2**53).all()):
            return None
    if s is None or (mass is not None and not mass.all()):
        return None
    return s, None if periods is None else periods.astype(np.int64)


def _is_column(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"


def _number(value: Any) -> float | None:
    is_real = isinstance(value, (float, int, np.floating, np.integer)) and math.isfinite(value)
    return float(value) if is_real else None
