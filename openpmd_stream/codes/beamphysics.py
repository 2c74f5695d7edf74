"""BeamPhysics files, as Bmad and openpmd-beamphysics write them: what their species hold.

Where their iterations and field maps lie is an extension of the standard, and so in standard/.
"""

import math
import re
from collections.abc import Container, Iterable

# The record that they have in place of `weighting`: the macroparticle's charge in coulombs, without
# its sign.
WEIGHT = "weight"
# They keep particles that are lost, or that wait at the cathode. This record is ALIVE for the rest.
STATUS, ALIVE = "particleStatus", 1
# The attributes with the charge of all particles, of the live ones, and of the lost ones.
CHARGES = ("totalCharge", "chargeLive", "chargeLost")
# An ion's charge in elementary charges, as Bmad names the record and as the extension does.
CHARGE_STATES = ("chargeState", "charge")

# CODATA 2022, in kg.
ELECTRON_MASS = 9.109_383_7139e-31
_PROTON_MASS, _MUON_MASS = 1.672_621_925_95e-27, 1.883_531_627e-28
# They name a `speciesType`, and store neither its mass nor its charge, here in elementary charges.
# These are the names that openpmd-beamphysics reads.
SPECIES_TYPES = {
    "electron": (ELECTRON_MASS, -1),
    "positron": (ELECTRON_MASS, 1),
    "proton": (_PROTON_MASS, 1),
    "H-": (_PROTON_MASS + 2 * ELECTRON_MASS, -1),
    "H2+": (2 * _PROTON_MASS + ELECTRON_MASS, 1),
    "muon": (_MUON_MASS, -1),
    "antimuon": (_MUON_MASS, 1),
}
_ALL_TYPES = SPECIES_TYPES | {
    "photon": (0.0, 0),
    "neutron": (1.674_927_500_56e-27, 0),
    "deuteron": (3.343_583_7768e-27, 1),
    "helion": (5.006_412_7862e-27, 2),
    "tau": (3.167_54e-27, -1),
}


def is_its_species(extensions: Iterable[str | None], names: Container[str]) -> bool:
    """By the root's `openPMDextension`, or else by the `names` of its attributes and records."""
    is_declared = any("beamphysics" in (text or "").lower() for text in extensions)
    return is_declared or any(name in names for name in (STATUS, *CHARGES))


def mass_and_charge(species_type: object) -> tuple[float, float]:
    """In kg and in elementary charges. Each is NaN if the name does not tell it.

    The SpeciesType extension has spelled antiparticles both as "antimuon" and as "anti-muon".
    """
    name = species_type.strip().removesuffix(";") if isinstance(species_type, str) else ""
    if known := _ALL_TYPES.get(name) or _ALL_TYPES.get(name.lower()):
        return known
    if anti := re.fullmatch(r"anti[-_]?(.+)", name, re.IGNORECASE):
        mass, charge = _ALL_TYPES.get(anti[1].lower(), (math.nan, math.nan))
        return mass, -charge
    # An ion may have its charge in its name, as in "He++" and "#12C+6".
    if ion := re.fullmatch(r"[#A-Z][#\w()]*(?:(\++|-+)|([+-]\d{1,3}))", name):
        return math.nan, int(ion[2]) if ion[2] else ion[1].count("+") - ion[1].count("-")
    return math.nan, math.nan
