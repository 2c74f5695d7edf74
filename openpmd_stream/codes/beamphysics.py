"""BeamPhysics files, as Bmad and openpmd-beamphysics write them: what their species hold.

Where their iterations and field maps lie is an extension of the standard, and so in standard/.
"""

# The record that they have in place of `weighting`: the macroparticle's charge, in coulombs.
WEIGHT = "weight"
# They keep lost particles. This record is ALIVE for the others.
STATUS, ALIVE = "particleStatus", 1
# The attributes with the charge of all particles, of the live ones, and of the lost ones.
CHARGES = ("totalCharge", "chargeLive", "chargeLost")

# CODATA 2022, in kg.
ELECTRON_MASS = 9.109_383_7139e-31
_PROTON_MASS, _MUON_MASS = 1.672_621_925_95e-27, 1.883_531_627e-28
# They name a `speciesType`, and store neither its mass nor its charge, here in elementary charges.
SPECIES_TYPES = {
    "electron": (ELECTRON_MASS, -1),
    "positron": (ELECTRON_MASS, 1),
    "proton": (_PROTON_MASS, 1),
    "H-": (_PROTON_MASS + 2 * ELECTRON_MASS, -1),
    "H2+": (2 * _PROTON_MASS + ELECTRON_MASS, 1),
    "muon": (_MUON_MASS, -1),
    "antimuon": (_MUON_MASS, 1),
}
