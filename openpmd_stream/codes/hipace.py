"""HiPACE++: it can write in units of the plasma's frequency, and states SI dimensions even then."""

from collections.abc import Container

PLASMA_LENGTH, PLASMA_TIME, NORMALISED = "c/ω_p", "1/ω_p", "normalised"
# Its momenta have a unitSI of c, and its masses one of 1.
PLASMA_MOMENTUM = "normalised mass times m/s"


def states_normalised_units(species_attrs: Container[str]) -> bool:
    """It says so on its beams alone, so an output without one cannot be told."""
    return "HiPACE++_Plasma_Density" in species_attrs


def normalised_unit(record: str, stated: str) -> str:
    """The true unit of the record at this path, whose `unitDimension` stands for `stated`."""
    if record.startswith("particles/") and stated == "1" and not record.endswith("/weighting"):
        return stated
    return {"m": PLASMA_LENGTH, "kg m/s": PLASMA_MOMENTUM}.get(stated, NORMALISED)
