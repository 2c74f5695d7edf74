"""A bunch in the terms of openPMD's BeamPhysics extension, or the reason why it has none.

ImpactX records each particle as it passes one s. That becomes z = 0 in the frame that follows the
reference orbit, with a time for each particle. Its t is c times the delay behind the reference
particle, so a positive t is a later time. Other codes record all particles at one time.
"""

import numpy as np

from ..beam.bunch import ELEMENTARY_CHARGE, SPEED_OF_LIGHT, SPINS, Bunch, Particles
from ..codes.beamphysics import SPECIES_TYPES
from ..core.component import label_of
from ..errors import ArgumentError
from ..standard.units import time_of

# In kg m/s. Momenta are stored in this unit, as the codes that read them expect.
EV_PER_C = ELEMENTARY_CHARGE / SPEED_OF_LIGHT
# A mass that differs by more changes the results noticeably.
_MASS_WORTH_A_NOTE = 1e-6
# The source's records whose meaning the file holds in another form.
_IMPLIED = (
    *("position", "positionOffset", "momentum", "momentumOffset"),
    *("weighting", "mass", "charge", "qm", "ionizationLevel"),
)

# Input decks round, as in 0.511 MeV. The nearest other particle, the deuteron, is 8e-4 from H2+.
_TOLERANCE = 1e-4


class Records:
    """Making it raises if the bunch cannot be expressed, as far as the metadata shows."""

    def __init__(self, bunch: Bunch) -> None:
        self._bunch, self._reader = bunch, bunch.reader
        self._is_relative = self._reader.is_relative
        self._weighs_in_coulombs = self._reader.weight_is_charge
        self._require_meaning()
        # Known once particles have been seen.
        self.species_type: str | None = None
        self.notes: dict[str, None] = {}
        if self._reader.weight_path is None:
            self._note("weight: the species has none, so each particle counts as one real one.")
        if self._is_relative and np.isnan(self._reader.reference("t_ref")):
            self._note("time: the species has no t_ref, so it counts from the reference particle.")

    def refusal(self, cause: str, remedy: str = "Export it to .parquet instead.") -> ArgumentError:
        return ArgumentError(
            f"{label_of(self._reader.species)} cannot be a BeamPhysics file: {cause}. {remedy}"
        )

    def _note(self, note: str) -> None:
        self.notes[note] = None

    def _require_meaning(self) -> None:
        bunch = self._bunch
        self._reader.require_particles()
        if not self._reader.count:
            raise self.refusal("it has no particles", "Choose another iteration.")
        if self._reader.is_normalised:
            raise self.refusal("it is in normalised units, not in SI")
        if self._reader.why_weight_is_relative:
            raise self.refusal(self._reader.why_weight_is_relative)
        if bunch.unit("w") not in ("1", "C"):
            raise self.refusal(
                f"its weights are in {bunch.unit('w')}, as in a simulation with fewer than three "
                "dimensions, so they give no charge"
            )
        for name in [*bunch.coordinates, *(["kinetic_energy"] if self._is_relative else [])]:
            reason = bunch.why_undefined(name)
            if reason:
                raise self.refusal(reason)

    def time(self) -> float:
        """Of the output, in seconds. For ImpactX, when the reference particle passes."""
        if self._is_relative:
            return float(np.nan_to_num(self._reader.reference("t_ref"))) / SPEED_OF_LIGHT
        return time_of(self._reader.content)

    def constants(self) -> dict[str, float]:
        """The components that have one value for all particles."""
        stored = self._reader.components
        found: dict[str, float] = {} if "particleStatus" in stored else {"particleStatus": 1}
        if not self._is_relative:
            return found if "time" in stored else found | {"time": self.time()}
        # The offset is apart, since a bunch is very short beside the time of many turns.
        found |= {"position/z": 0.0, "timeOffset": self.time()}
        beta_gamma = self._reader.reference("beta_gamma_ref")
        found["totalMomentumOffset"] = beta_gamma * self._reader.rest_energy
        s = self._reader.reference("s_ref")
        return found if np.isnan(s) else found | {"sPosition": s}

    def arrays(self, piece: Particles, mask: np.ndarray) -> dict[str, np.ndarray]:
        """The other components, for the particles that `mask` keeps."""
        self._identify(piece, mask)
        found = self._at_fixed_place(piece) if self._is_relative else self._at_fixed_time(piece)
        # The weight is the macroparticle's charge, and is positive for electrons too.
        found["weight"] = piece["w"] * (1 if self._weighs_in_coulombs else np.abs(piece.charge()))
        found = {path: np.asarray(values[mask], np.float64) for path, values in found.items()}
        is_alive = np.broadcast_to(piece.alive(), piece.count)[mask]
        for path, values in found.items():
            if not np.isfinite(values[is_alive]).all():
                raise self.refusal(
                    f"a particle's {path} is not a finite number",
                    "Leave such particles out, as with --where 'isfinite(x + y + uz)'.",
                )
        for path in "id", "particleStatus", *SPINS.values():
            if path in self._reader.components:
                found[path] = piece[path][mask]
        if self._weighs_in_coulombs and self._reader.charge_path:  # an ion's name does not tell it
            found[self._reader.charge_path] = piece[self._reader.charge_path][mask]
        return found

    def _at_fixed_place(self, piece: Particles) -> dict[str, np.ndarray]:
        found = {f"position/{axis}": piece[axis] for axis in "xy"}
        for axis in "xyz":
            found[f"momentum/{axis}"] = piece[f"u{axis}"] * self._reader.rest_energy
        return found | {"time": piece["t"] / SPEED_OF_LIGHT}

    def _at_fixed_time(self, piece: Particles) -> dict[str, np.ndarray]:
        found = {f"position/{axis}": piece[axis] for axis in "xyz"}
        found |= {f"momentum/{axis}": piece[f"p{axis}"] / EV_PER_C for axis in "xyz"}
        for path in "time", "timeOffset":  # the source may be a BeamPhysics file itself
            if path in self._reader.components:
                found[path] = piece[path]
        return found

    def left_out(self, written: set[str]) -> list[str]:
        """The source's components that have no place in the file, and are not implied by it."""
        others = [path for path in self._reader.components if path not in written]
        return [path for path in others if path.partition("/")[0] not in _IMPLIED]

    def _identify(self, piece: Particles, mask: np.ndarray) -> None:
        if self._weighs_in_coulombs and self._reader.species_type is not None:
            self.species_type = self._reader.species_type
            return
        mass, charge = (
            np.broadcast_to(values, piece.count)[mask] if np.ndim(values) else np.array([values])
            for values in (piece.mass(), piece.charge())
        )
        if self._weighs_in_coulombs or np.isnan(mass).any() or np.isnan(charge).any():
            raise self.refusal("the species does not say its mass and its charge")
        name = species_type(mass[0], charge[0])
        if name is None:
            raise self.refusal(
                f"particles of {mass[0]:.6g} kg and {charge[0] / ELEMENTARY_CHARGE:.6g} e are "
                f"none of {', '.join(SPECIES_TYPES)}, and the file holds only such a name"
            )
        if species_type(mass, charge) != name or self.species_type not in (None, name):
            raise self.refusal(
                "its particles differ in mass or charge", "Choose one kind with --where."
            )
        self.species_type = name
        difference = abs(mass[0] / SPECIES_TYPES[name][0] - 1)
        if difference > _MASS_WORTH_A_NOTE:
            self._note(
                f"mass: readers take that of {name}, from which the run's differs by a share of "
                f"{difference:.0e}."
            )


def species_type(mass: np.ndarray | float, charge: np.ndarray | float) -> str | None:
    """The one kind that all of these particles are, by their mass in kg and charge in C."""
    for name, (its_mass, its_charge) in SPECIES_TYPES.items():
        has_mass = np.allclose(mass, its_mass, _TOLERANCE, atol=0)
        if has_mass and np.allclose(charge, its_charge * ELEMENTARY_CHARGE, _TOLERANCE, atol=0):
            return name
    return None
