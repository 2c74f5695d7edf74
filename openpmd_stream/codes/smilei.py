"""Smilei: its `weight` counts particles, and its units are SI only with a reference frequency.

Its tracks store no mass, and a charge or a weight only if the namelist asks for them.
"""

from collections.abc import Mapping
from typing import Any

from .base import Code

CODE = Code("Smilei", direction="x", weight_record="weight", may_omit_weights=True)

REFERENCE_LENGTH, REFERENCE_TIME = "c/ω_r", "1/ω_r"
NO_SCALE = "the run set no reference_angular_frequency_SI, so its weights have no scale"


def lacks_scale(code: Code, iteration_attrs: Mapping[str, Any]) -> bool:
    """Without a reference frequency it states each `unitSI` as if that were 1 rad/s."""
    return code.name == CODE.name and bool(iteration_attrs["timeUnitSI"] == 1)


def unit_without_scale(stated: str) -> str:
    """Momenta, charges and energies do not depend on the frequency. "" is an unknown unit."""
    return stated if stated in ("1", "kg m/s", "C", "J") else ""
