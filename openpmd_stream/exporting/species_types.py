"""The kinds of particle that a BeamPhysics file can name. It stores no mass of its own."""

import numpy as np

from ..beam.reader import ELECTRON_MASS, ELEMENTARY_CHARGE

# CODATA 2022, in kg.
_PROTON_MASS, _MUON_MASS = 1.672_621_925_95e-27, 1.883_531_627e-28
# The mass, and the charge in elementary charges. These are the ones that openpmd-beamphysics knows.
SPECIES_TYPES = {
    "electron": (ELECTRON_MASS, -1),
    "positron": (ELECTRON_MASS, 1),
    "proton": (_PROTON_MASS, 1),
    "H-": (_PROTON_MASS + 2 * ELECTRON_MASS, -1),
    "H2+": (2 * _PROTON_MASS + ELECTRON_MASS, 1),
    "muon": (_MUON_MASS, -1),
    "antimuon": (_MUON_MASS, 1),
}
# Input decks round, as in 0.511 MeV. The nearest other particle, the deuteron, is 8e-4 from H2+.
_TOLERANCE = 1e-4


def species_type(mass: np.ndarray | float, charge: np.ndarray | float) -> str | None:
    """The one kind that all of these particles are, by their mass in kg and charge in C."""
    for name, (its_mass, its_charge) in SPECIES_TYPES.items():
        has_mass = np.allclose(mass, its_mass, _TOLERANCE, atol=0)
        if has_mass and np.allclose(charge, its_charge * ELEMENTARY_CHARGE, _TOLERANCE, atol=0):
            return name
    return None
