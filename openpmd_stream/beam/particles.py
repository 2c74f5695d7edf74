"""Quantities by name, a bounded piece at a time. docs/beam.md has the formulas."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..core.node import label_of
from ..errors import UnknownKeyError, nearest
from ..standard.names import flat_name
from ..standard.units import PLASMA_LENGTH, PLASMA_MOMENTUM, record_unit
from .reader import (
    ELECTRON_MASS,
    ELEMENTARY_CHARGE,
    SPEED_OF_LIGHT,
    Reader,
    coordinates,
    path_of_coordinate,
)

SPINS = {"sx": "spin/x", "sy": "spin/y", "sz": "spin/z"}
DERIVED = ("ux", "uy", "uz", "gamma", "kinetic_energy", "delta")


class Bunch:
    """A species in one iteration. It is a series of `Particles`, and knows their quantities."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.coordinates = coordinates(reader.convention)
        self._reasons = {name: reader.why_not_stored(name) for name in self.coordinates}
        self._mean_momentum: float | None = None

    def pieces(self) -> Iterator["Particles"]:
        return (Particles(self, rows) for rows in self.reader.ranges())

    def names(self) -> list[str]:
        components = self.reader.components
        spins = [name for name, path in SPINS.items() if path in components]
        flat = map(flat_name, components)
        return list(dict.fromkeys([*self.coordinates, "w", *DERIVED, *spins, *flat]))

    def has(self, name: str) -> bool:
        return name in (*self.coordinates, "w", *DERIVED) or self.stored_path(name) is not None

    def stored_path(self, name: str) -> str | None:
        return self.reader.find(name) or self.reader.find(SPINS.get(name, ""))

    def require(self, name: str) -> None:
        if not self.has(name):
            raise UnknownKeyError(
                f"{label_of(self.reader.species)} has no {name!r}; {nearest(name, self.names())}."
            )

    def why_undefined(self, name: str) -> str | None:
        """The reason why a quantity is NaN for every particle."""
        if name in self._reasons:
            return self._reasons[name]
        if name not in DERIVED or self.reader.find(name):
            return None
        if self.reader.convention == "impactx":
            return self._why_no_reference(name) or self._lacks_momentum(name)
        return self._lacks_momentum(name) or (None if name == "delta" else self._why_no_mass(name))

    def _lacks_momentum(self, name: str) -> str | None:
        if name in ("ux", "uy") or (name == "uz" and self.reader.convention == "standard"):
            needed = [f"p{name[1]}"]
        elif name != "uz" and self.reader.convention == "impactx":
            needed = ["pt"]
        else:
            needed = self.coordinates[3:]
        return next(filter(None, map(self._reasons.get, needed)), None)

    def _why_no_reference(self, name: str) -> str | None:
        for needed in "beta_gamma_ref", *(["mass_ref"] if name == "kinetic_energy" else []):
            if not self.reader.reference(needed) > 0:
                return f"the species stores no reference particle ({needed})"
        return None

    def _why_no_mass(self, name: str) -> str | None:
        if "mass" not in self.reader.components:
            return "the species has no mass record" if np.isnan(self.reader.common_mass) else None
        is_massless = self.reader.constant("mass") == 0
        return "the particles are massless" if is_massless and name != "kinetic_energy" else None

    def unit(self, name: str) -> str:
        """That of a plain number is "1"."""
        reader = self.reader
        if name in self.coordinates[:3]:
            return PLASMA_LENGTH if reader.is_normalised else "m"
        if name in self.coordinates:
            in_si = PLASMA_MOMENTUM if reader.is_normalised else "kg m/s"
            return "1" if reader.convention == "impactx" else in_si
        path = reader.weight_path if name == "w" else self.stored_path(name)
        if path == "weight":  # Bmad states no dimension for it
            return "C"
        if path is None:
            return "eV" if name == "kinetic_energy" else "1"
        return record_unit(reader.content, f"{reader.species.path}/{path.partition('/')[0]}")

    def mean_momentum(self) -> float:
        """Of the whole bunch, which takes a pass of its own."""
        if self._mean_momentum is None:
            total = weight = 0.0
            # With a reader of its own, since this is called in the middle of another pass.
            for piece in Bunch(Reader(self.reader.species, self.reader.convention)).pieces():
                weights = piece["w"] * piece.alive()
                total += float(np.einsum("i,i", np.sqrt(piece.momentum_squared()), weights))
                weight += float(weights.sum())
            self._mean_momentum = total / weight if weight and total else np.nan
        return self._mean_momentum


class Particles(Mapping[str, np.ndarray]):
    """Some particles, read on demand.

    The keys are the coordinates (x, px, ...), the weight "w", the quantities in `DERIVED`, and any
    component by its path ("position/x") or flat name ("position_x", "id").
    """

    def __init__(self, bunch: Bunch, rows: slice) -> None:
        self._bunch, self._reader, self.rows = bunch, bunch.reader, rows
        self.count = rows.stop - rows.start
        # The quantities that have been asked for.
        self.known: dict[str, np.ndarray] = {}
        self._stored: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.known:
            with np.errstate(divide="ignore", invalid="ignore"):
                self.known[name] = self._compute(name)
        return self.known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bunch.names())

    def __len__(self) -> int:
        return len(self._bunch.names())

    def _compute(self, name: str) -> np.ndarray:
        bunch, reader = self._bunch, self._reader
        if name == "w":
            return self._real(reader.weight_path) if reader.weight_path else np.ones(self.count)
        if bunch.why_undefined(name):
            return np.full(self.count, np.nan)
        if name in bunch.coordinates:
            return self._coordinate(path_of_coordinate(name))
        bunch.require(name)
        path = bunch.stored_path(name)
        if path is not None:
            return self._in_si(path)
        derive: Callable[[str], np.ndarray]
        derive = self._from_reference if reader.convention == "impactx" else self._from_mass
        return derive(name)

    def _coordinate(self, path: str) -> np.ndarray:
        values, offset = self._per_particle(path), path.replace("/", "Offset/")
        # ImpactX stores the reference particle's place in the lab there, which is not an offset.
        if self._reader.convention == "standard" and offset in self._reader.components:
            values = values + self._per_particle(offset)
        return values

    def _from_reference(self, name: str) -> np.ndarray:
        reference = self._reader.reference("beta_gamma_ref")
        if name in ("ux", "uy"):
            return np.asarray(reference * self[f"p{name[1]}"])
        gamma, change = np.hypot(1, reference), -reference * self["pt"]
        if name == "gamma":
            return np.asarray(gamma + change)
        if name == "kinetic_energy":
            return np.asarray((reference**2 / (gamma + 1) + change) * self._reader.rest_energy)
        growth = change * (2 * gamma + change) / reference**2  # of the momentum's square
        if name == "delta":
            return np.asarray(growth / (np.sqrt(1 + growth) + 1))
        return np.asarray(reference * np.sqrt(1 + growth - self["px"] ** 2 - self["py"] ** 2))

    def _from_mass(self, name: str) -> np.ndarray:
        if name == "delta":
            return np.asarray(np.sqrt(self.momentum_squared()) / self._bunch.mean_momentum() - 1)
        rest = self.mass() * SPEED_OF_LIGHT
        if name == "kinetic_energy":
            square = self.momentum_squared()
            # In this form a slow particle loses no digits, and a photon is right too.
            kinetic = np.where(square == 0, 0, square / (np.sqrt(square + rest**2) + rest))
            kilograms = ELECTRON_MASS if self._reader.is_normalised else 1
            return np.asarray(kinetic * (kilograms * SPEED_OF_LIGHT / ELEMENTARY_CHARGE))
        rest = np.where(rest == 0, np.nan, rest)
        if name == "gamma":
            return np.asarray(np.sqrt(1 + self.momentum_squared() / rest**2))
        return np.asarray(self[f"p{name[1]}"] / rest)

    def momentum_squared(self) -> np.ndarray:
        return np.asarray(self["px"] ** 2 + self["py"] ** 2 + self["pz"] ** 2)

    def mass(self) -> np.ndarray | float:
        """Of one real particle."""
        return self._record_or("mass", self._reader.common_mass)

    def charge(self) -> np.ndarray | float:
        """Of one real particle. For an ion, WarpX stores that of one level."""
        charge = self._record_or("charge", self._reader.common_charge)
        if "ionizationLevel" in self._reader.components:
            return np.asarray(charge * self._real("ionizationLevel"))
        return charge

    def alive(self) -> np.ndarray | bool:
        """BeamPhysics files keep lost particles, with a status other than 1."""
        if "particleStatus" in self._reader.components:
            return np.asarray(self["particleStatus"] == 1)
        return True

    def _record_or(self, record: str, otherwise: float) -> np.ndarray | float:
        if record not in self._reader.components:
            return otherwise
        constant = self._reader.constant(record)
        return self._per_particle(record) if constant is None else constant

    def _in_si(self, path: str) -> np.ndarray:
        """A component has several names, and is read once for all of them."""
        if path not in self._stored:
            rows = ... if self.count == self._reader.count else self.rows  # which is quicker
            self._stored[path] = np.asarray(self._reader.component(path).read(rows, si=True))
        return self._stored[path]

    def _real(self, path: str) -> np.ndarray:
        return np.asarray(self._in_si(path), np.float64)

    def _per_particle(self, path: str) -> np.ndarray:
        """In SI units, and for one real particle even if the file has it for the macroparticle."""
        power = self._reader.weighting_power(path)
        if not power:
            return self._real(path)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self._real(path) / self["w"] ** power)
