"""One iteration's particles: what is stored of a species, and its quantities by name, in pieces."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..codes import beamphysics, smilei
from ..codes.base import AXES, RELATIVE, Convention
from ..codes.beamphysics import ALIVE, CHARGE_STATES, ELECTRON_MASS, STATUS, WEIGHT
from ..codes.hipace import PLASMA_LENGTH, PLASMA_MOMENTUM
from ..codes.impactx import has_placeholders, has_summaries
from ..codes.warpx import IONIZATION_LEVEL
from ..core.component import Component, label_of, loader_of
from ..core.groups import Iteration, Species
from ..core.view import View
from ..errors import ArgumentError, DamagedError, UnknownKeyError, nearest
from ..ring.turns import Ring, passage, turn_columns
from ..standard.names import flat_name
from ..standard.repairs import PATCHES
from ..standard.units import record_unit, time_of, time_unit
from ..storage.chunk_cache import with_chunk_cache

SPEED_OF_LIGHT = 299_792_458.0
ELEMENTARY_CHARGE = 1.602_176_634e-19
# The particles that are read at once.
PIECE = 1 << 17
# What each compressed component may keep in memory between two pieces.
_KEPT_BYTES = 16 << 20

SPINS = {"sx": "spin/x", "sy": "spin/y", "sz": "spin/z"}
DERIVED = ("ux", "uy", "uz", "gamma", "kinetic_energy", "delta")

Place = dict[str, Any]


def coordinates(convention: Convention) -> list[str]:
    return [*AXES[convention], *(f"p{axis}" for axis in AXES[convention])]


def path_of_coordinate(name: str) -> str:
    return f"position/{name}" if len(name) == 1 else f"momentum/{name[1]}"


def rest_energy_of(mass: Any) -> Any:
    """In eV, from kilograms."""
    return mass * SPEED_OF_LIGHT**2 / ELEMENTARY_CHARGE


def has_only_summaries(species: Species) -> bool:
    """Whether a monitor has written the moments of the beam, and left its particles out."""
    return not species.count and "position" not in species and has_summaries(species.attrs)


def lack_of_particles(label: str) -> ArgumentError:
    return ArgumentError(
        f"{label} holds the beam's summaries and not its particles, which this needs. Use the "
        "summaries as they are, with stats or beam.moments, or let the monitor write its particles."
    )


def describes_a_beam(summaries: Any) -> Any:
    """Whether stored summaries are those of a beam that is not gone. They may be columns."""
    found = [summaries.get(name, np.nan) for name in ("charge_C", "sig_x", "x_min", "x_max")]
    if any(np.asarray(one).dtype.kind not in "iuf" for one in found):
        return False
    charge, size, low, high = found
    # A beam without charge has no weighted moments, but it has extremes.
    return (np.abs(charge) > 0) | (size > 0) | (high > low)


def has_beam(species: Species) -> bool:
    """Whether it has live particles, or the summaries of some."""
    if has_only_summaries(species):
        return bool(describes_a_beam(species.attrs))
    if STATUS not in species:
        return species.count > 0
    return any(np.any(one.alive()) for one in Bunch(StoredSpecies(species, "standard")).pieces())


class StoredSpecies:
    """`charge` is that of one particle, for a species whose own attributes lack it."""

    def __init__(
        self, species: Species, convention: Convention, charge: float | None = None
    ) -> None:
        self.species, self.convention, self._given_charge = species, convention, charge
        # Whether its coordinates are relative to a reference particle.
        self.is_relative = convention == RELATIVE
        self.content = loader_of(species).content()
        loader_of(species).require(species.path, with_all_below=True)
        self.count = species.count
        self.components = {
            path: one for path, one in species.components().items() if not path.startswith(PATCHES)
        }
        self.weight_path = next((p for p in ("weighting", WEIGHT) if p in self.components), None)
        self._powers: dict[str, float] = {}

    def require_particles(self) -> None:
        """For what a monitor's summaries cannot give."""
        if has_only_summaries(self.species):
            raise lack_of_particles(label_of(self.species))

    @cached_property
    def weight_is_charge(self) -> bool:
        """Whether `w` is the size of a macroparticle's charge, and no number of particles."""
        if self.weight_path != WEIGHT or self.content.root.code.weight_record == WEIGHT:
            return False
        names = "openPMDextension", "openPMDextension_original"  # the second is in a copy
        is_declared = beamphysics.is_its_species(
            map(self.content.root.text, names), {*self.species.attrs, *self.components}
        )
        return is_declared or record_unit(self.content, f"{self.species.path}/{WEIGHT}") == "C"

    @cached_property
    def why_weight_is_relative(self) -> str | None:
        """The reason why `w` gives neither a number of particles nor a charge."""
        code = self.content.root.code
        if self.weight_path is None:
            return "the particles' weights were not written" if code.may_omit_weights else None
        if self.weight_path not in ("weighting", code.weight_record) and not self.weight_is_charge:
            return f"the series does not say whether `{WEIGHT}` counts particles or is their charge"
        return smilei.NO_SCALE if self.lacks_scale else None

    @cached_property
    def lacks_scale(self) -> bool:
        """Whether its lengths and weights are in units of a frequency that the run left open."""
        return smilei.lacks_scale(self.content.root.code, self.content.attrs(""))

    @cached_property
    def charge_path(self) -> str | None:
        """Of the record with one particle's charge. Only its sign counts if `weight_is_charge`."""
        if not self.weight_is_charge:
            return "charge" if "charge" in self.components else None
        # Beside a name that tells the charge, the record may be a placeholder of zeros.
        paths = (path for path in CHARGE_STATES if path in self.components)
        return next(paths, None) if np.isnan(self.common_charge) else None

    @property
    def species_type(self) -> str | None:
        stated = self.species.attrs.get("speciesType")
        return stated if isinstance(stated, str) else None

    def record_attrs(self, path: str) -> dict[str, Any]:
        return self.content.attrs(f"{self.species.path}/{path.partition('/')[0]}")

    def find(self, name: str) -> str | None:
        """The path of the component with this path or flat name."""
        if name in self.components:
            return name
        return next((path for path in self.components if flat_name(path) == name), None)

    def component(self, path: str) -> Component:
        found = self.components[path]
        if found.shape != (self.count,):
            raise ArgumentError(
                f"{label_of(found)} has the shape {found.shape}, not one value for each of "
                f"{self.count} particles, so it cannot be analysed with them. Read it on its own."
            )
        return found

    def constant(self, record: str) -> float | None:
        """For one real particle, if the record has one value for all."""
        component = self.components.get(record)
        if component is None or not component.constant or self.weighting_power(record):
            return None
        return float(component.attrs["value"]) * float(component.attrs["unitSI"])

    def weighting_power(self, path: str) -> float:
        if path not in self._powers:
            attrs = self.record_attrs(path)
            applies = not self.is_relative and np.any(attrs.get("macroWeighted", 0))
            self._powers[path] = (
                float(np.ravel(attrs.get("weightingPower", 0))[0]) if applies else 0
            )
        return self._powers[path]

    def ranges(self) -> Iterator[slice]:
        """Of the pieces of one pass."""
        if self.count > PIECE:
            loader = loader_of(self.species)
            for path, one in self.components.items():
                array = with_chunk_cache(loader.array(one.path), _KEPT_BYTES, in_order=True)
                self.components[path] = Component(loader, one.path, array)
        for first in range(0, self.count, PIECE):
            yield slice(first, min(first + PIECE, self.count))

    @cached_property
    def is_normalised(self) -> bool:
        return self.content.is_normalised

    def reference(self, name: str) -> float:
        """One of ImpactX's attributes of the reference particle, or NaN."""
        attrs = self.content.attrs(self.species.path)
        value = attrs.get(name)
        is_number = isinstance(value, np.floating | np.integer) and not has_placeholders(attrs)
        return float(value) if is_number and value is not None else np.nan

    @cached_property
    def common_charge(self) -> float:
        """Of one particle, for a species without the record, or NaN."""
        if not self.is_relative:
            return beamphysics.mass_and_charge(self.species_type)[1] * ELEMENTARY_CHARGE
        stored = self.reference("charge_ref")
        return stored if stored and not np.isnan(stored) else self._given_charge or np.nan

    @cached_property
    def common_mass(self) -> float:
        """For a species without the record, or NaN."""
        if self.is_relative:
            return self.reference("mass_ref") or np.nan
        return beamphysics.mass_and_charge(self.species_type)[0]

    @property
    def rest_energy(self) -> float:
        """In eV, going by `common_mass`."""
        return float(rest_energy_of(self.common_mass))

    def why_not_stored(self, coordinate: str) -> str | None:
        path = path_of_coordinate(coordinate)
        component = self.components.get(path)
        if component is None:
            return f"the species has no {path}"
        if not (component.constant and self.count and component.attrs["value"] == 0):
            return None
        if not np.all(component.attrs.get("shape_original", 1)):
            return f"{path} was saved empty"
        # A code with fewer dimensions has a weight per metre, and stores 0 for the other axes.
        is_reduced = (
            self.weight_path and self.record_attrs(self.weight_path)["unitDimension"][0] < 0
        )
        if is_reduced and path.startswith("position"):
            return f"the simulation has no {coordinate} axis, and stores 0 in {path}"
        return None


class Bunch:
    """A species in one iteration. It is a series of `Particles`, and knows their quantities."""

    def __init__(self, reader: StoredSpecies) -> None:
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
        if self.reader.is_relative:
            return self._why_no_reference(name) or self._lacks_momentum(name)
        return self._lacks_momentum(name) or (None if name == "delta" else self._why_no_mass(name))

    def _lacks_momentum(self, name: str) -> str | None:
        if name in ("ux", "uy") or (name == "uz" and not self.reader.is_relative):
            needed = [f"p{name[1]}"]
        elif name != "uz" and self.reader.is_relative:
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
        reader = self.reader
        mass = reader.constant("mass") if "mass" in reader.components else reader.common_mass
        if "mass" not in reader.components and np.isnan(reader.common_mass):
            return self._lacks_record("mass")
        return "the particles are massless" if mass == 0 and name != "kinetic_energy" else None

    def why_no_charge(self) -> str | None:
        """The reason why `Particles.charge` is NaN for every particle."""
        reader = self.reader
        if reader.charge_path or not np.isnan(reader.common_charge):
            return reader.why_weight_is_relative
        if reader.is_relative:
            return "the species does not say its charge, and no monitor beside it does"
        reason = self._lacks_record("charge")
        return f"its sign is unknown, since {reason}" if reader.weight_is_charge else reason

    def _lacks_record(self, record: str) -> str:
        named = self.reader.species_type
        also = f", and we do not know the {record} of its speciesType {named!r}" if named else ""
        return f"the species has no {record} record{also}"

    def unit(self, name: str) -> str:
        """That of a plain number is "1", and one that is unknown is ""."""
        reader = self.reader
        if name in self.coordinates[:3]:
            if reader.lacks_scale:
                return smilei.REFERENCE_LENGTH
            return PLASMA_LENGTH if reader.is_normalised else "m"
        if name in self.coordinates:
            in_si = PLASMA_MOMENTUM if reader.is_normalised else "kg m/s"
            return "1" if reader.is_relative else in_si
        path = reader.weight_path if name == "w" else self.stored_path(name)
        is_weight = name == "w" or (path is not None and path == reader.weight_path)
        if is_weight and reader.why_weight_is_relative:
            return ""
        if is_weight and reader.weight_is_charge:  # Bmad states no dimension for it
            return "C"
        if path is None:
            return "eV" if name == "kinetic_energy" else "1"
        return record_unit(reader.content, f"{reader.species.path}/{path.partition('/')[0]}")

    def mean_momentum(self) -> float:
        """Of all live particles, which takes a pass of its own."""
        if self._mean_momentum is None:
            total = weight = 0.0
            # With a reader of its own, since this is called in the middle of another pass.
            for piece in Bunch(StoredSpecies(self.reader.species, self.reader.convention)).pieces():
                rows = piece.live_rows()
                weights = piece["w"][rows]
                total += float(np.einsum("i,i", np.sqrt(piece.momentum_squared()[rows]), weights))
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
            weights = self._real(reader.weight_path) if reader.weight_path else np.ones(self.count)
            return np.abs(weights) if reader.weight_is_charge else weights
        if bunch.why_undefined(name):
            return np.full(self.count, np.nan)
        if name in bunch.coordinates:
            return self._coordinate(path_of_coordinate(name))
        bunch.require(name)
        path = bunch.stored_path(name)
        if path is not None:
            return self._in_si(path)
        derive: Callable[[str], np.ndarray]
        derive = self._from_reference if reader.is_relative else self._from_mass
        return derive(name)

    def _coordinate(self, path: str) -> np.ndarray:
        values, offset = self._per_particle(path), path.replace("/", "Offset/")
        # ImpactX stores the reference particle's place in the lab there, which is not an offset.
        if not self._reader.is_relative and offset in self._reader.components:
            values = values + self._per_particle(offset)
        if self._reader.lacks_scale and path.startswith("position"):
            return np.asarray(values / SPEED_OF_LIGHT)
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
        """What a weight of 1 carries: a real particle's charge, or its sign if `w` is a charge."""
        reader = self._reader
        if reader.why_weight_is_relative:
            return np.nan
        charge = self._record_or(reader.charge_path, reader.common_charge)
        if reader.weight_is_charge:
            return np.sign(charge)
        if IONIZATION_LEVEL in reader.components:  # the record has the charge of one level
            return np.asarray(charge * self._real(IONIZATION_LEVEL))
        return charge

    def alive(self) -> np.ndarray | bool:
        """BeamPhysics files keep lost and waiting particles, with a status other than 1."""
        if STATUS in self._reader.components:
            return np.asarray(self[STATUS] == ALIVE)
        return True

    def live_rows(self) -> np.ndarray | slice:
        alive = self.alive()
        return slice(None) if alive is True else np.flatnonzero(alive)

    def arrival_time(self) -> np.ndarray:
        """The record `time`. An offset that all share is left out, to keep its digits."""
        offset = self._reader.components.get("timeOffset")
        if offset is None or offset.constant:
            return self._real("time")
        return np.asarray(self._real("time") + self._real("timeOffset"))

    def velocity(self, axis: str) -> np.ndarray:
        """In m/s, in the standard's convention."""
        energy = np.sqrt(self.momentum_squared() + (self.mass() * SPEED_OF_LIGHT) ** 2)
        with np.errstate(invalid="ignore"):  # a lost particle may have any momentum
            return np.asarray(SPEED_OF_LIGHT * self[f"p{axis}"] / np.where(energy == 0, 1, energy))

    def _record_or(self, record: str | None, otherwise: float) -> np.ndarray | float:
        if record is None or record not in self._reader.components:
            return otherwise
        constant = self._reader.constant(record)
        return self._per_particle(record) if constant is None else constant

    def _in_si(self, path: str) -> np.ndarray:
        """A component has several names, and is read once for all of them."""
        if path not in self._stored:
            self._stored[path] = self._read(path)
        return self._stored[path]

    def _read(self, path: str) -> np.ndarray:
        rows = ... if self.count == self._reader.count else self.rows  # which is quicker
        return np.asarray(self._reader.component(path).read(rows, si=True))

    def _real(self, path: str) -> np.ndarray:
        return np.asarray(self._in_si(path), np.float64)

    def _per_particle(self, path: str) -> np.ndarray:
        """In SI units, and for one real particle even if the file has it for the macroparticle."""
        power = self._reader.weighting_power(path)
        if not power:
            return self._real(path)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self._real(path) / self["w"] ** power)


class JoinedParticles(Particles):
    """Those of several iterations, end to end. `bunch` is one of them, and tells what they mean.

    `stored` has the values of the components that will be needed, apart from constant ones.
    """

    def __init__(self, bunch: Bunch, count: int, stored: Mapping[str, np.ndarray]) -> None:
        super().__init__(bunch, slice(0, count))
        self._joined = stored

    def _read(self, path: str) -> np.ndarray:
        component = self._reader.components[path]
        if component.constant:
            return np.full(self.count, component.read(0, si=True))
        values, factor = self._joined[component.path], component.attrs["unitSI"]
        return values if factor == 1 else values * np.float64(factor)


def place_of(iteration: Iteration, ring: Ring | None) -> Place:
    loader = loader_of(iteration)
    time = np.float64(loader.watched(time_of, loader.content()))
    return turn_columns(ring, passage(iteration)) | {"time": time}


def units_of_places(sample: Bunch) -> dict[str, str]:
    return {"turn": "1", "monitor": "1", "time": time_unit(sample.reader.content)}


def require_any_read(view: View, numbers_read: Collection[int]) -> None:
    if not numbers_read:
        raise DamagedError(f"No iteration of {view.label} can be read: {view.known_problems()[-1]}")


class Stack:
    """An array of one shape for each iteration, with the iteration's place."""

    def __init__(self, iterations: int, shape: tuple[int, ...]) -> None:
        self._values = np.empty((iterations, *shape))
        self._places: dict[int, Place] = {}

    def add(self, number: int, values: np.ndarray, place: Place) -> Self:
        self._values[len(self._places)] = values
        self._places[number] = place
        return self

    def finished(self, view: View) -> tuple[np.ndarray, dict[int, Place]]:
        require_any_read(view, self._places)
        return self._values[: len(self._places)], self._places


def as_coordinates(
    places: Mapping[int, Place], sample: Bunch, taken: Container[str] = ()
) -> dict[str, Any]:
    """For xarray, from each iteration's place. An output without a turn has -1."""
    coords: dict[str, Any] = {"iteration": list(places)}
    for name, unit in units_of_places(sample).items():
        if name not in taken and any(name in place for place in places.values()):
            values = [place.get(name, -1) for place in places.values()]
            coords[name] = "iteration", values, {"units": unit} if name == "time" else {}
    return coords
