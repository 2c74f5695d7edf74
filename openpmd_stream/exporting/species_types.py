"""The kinds of particle that a BeamPhysics file can name. It stores no mass of its own."""

import numpy as np

from ..beam.reader import ELEMENTARY_CHARGE, SPECIES_TYPES

# Input decks round, as in 0.511 MeV. The nearest other particle, the deuteron, is 8e-4 from H2+.
_TOLERANCE = 1e-4


def species_type(mass: np.ndarray | float, charge: np.ndarray | float) -> str | None:
    """The one kind that all of these particles are, by their mass in kg and charge in C."""
    for name, (its_mass, its_charge) in SPECIES_TYPES.items():
        has_mass = np.allclose(mass, its_mass, _TOLERANCE, atol=0)
        if has_mass and np.allclose(charge, its_charge * ELEMENTARY_CHARGE, _TOLERANCE, atol=0):
            return name
    return None
