"""What one iteration stores of a species, and what follows from that for all of its particles."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..core.component import Component
from ..core.groups import Species
from ..core.node import label_of, loader_of
from ..errors import ArgumentError
from ..ring.turns import has_placeholders
from ..standard.names import flat_name
from ..standard.repairs import PATCHES
from ..standard.units import is_normalised
from ..storage.sweep import sweep

Convention = Literal["impactx", "standard"]

SPEED_OF_LIGHT = 299_792_458.0
ELEMENTARY_CHARGE = 1.602_176_634e-19
ELECTRON_MASS = 9.109_383_7139e-31
AXES: dict[str, str] = {"impactx": "xyt", "standard": "xyz"}
# CODATA 2022, in kg.
_PROTON_MASS, _MUON_MASS = 1.672_621_925_95e-27, 1.883_531_627e-28
# The mass, and the charge in elementary charges. BeamPhysics files name one, and store neither.
SPECIES_TYPES = {
    "electron": (ELECTRON_MASS, -1),
    "positron": (ELECTRON_MASS, 1),
    "proton": (_PROTON_MASS, 1),
    "H-": (_PROTON_MASS + 2 * ELECTRON_MASS, -1),
    "H2+": (2 * _PROTON_MASS + ELECTRON_MASS, 1),
    "muon": (_MUON_MASS, -1),
    "antimuon": (_MUON_MASS, 1),
}
# The particles that are read at once.
PIECE = 1 << 17
# What each compressed component may keep in memory between two pieces.
_KEPT_BYTES = 16 << 20


def coordinates(convention: Convention) -> list[str]:
    return [*AXES[convention], *(f"p{axis}" for axis in AXES[convention])]


def path_of_coordinate(name: str) -> str:
    return f"position/{name}" if len(name) == 1 else f"momentum/{name[1]}"


class Reader:
    """`charge` is that of one particle, for a species whose own attributes lack it."""

    def __init__(
        self, species: Species, convention: Convention, charge: float | None = None
    ) -> None:
        self.species, self.convention, self._given_charge = species, convention, charge
        self.content = loader_of(species).content()
        self.count = species.count
        self.components = {
            path: one for path, one in species.components().items() if not path.startswith(PATCHES)
        }
        # The second is what BeamPhysics files have: the macroparticle's charge.
        self.weight_path = next((p for p in ("weighting", "weight") if p in self.components), None)
        self._powers: dict[str, float] = {}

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
            applies = self.convention == "standard" and np.any(attrs.get("macroWeighted", 0))
            self._powers[path] = (
                float(np.ravel(attrs.get("weightingPower", 0))[0]) if applies else 0
            )
        return self._powers[path]

    def ranges(self) -> Iterator[slice]:
        """Of the pieces of one pass."""
        if self.count > PIECE:
            loader = loader_of(self.species)
            for path, one in self.components.items():
                array = sweep(loader.array(one.path), _KEPT_BYTES, in_order=True)
                self.components[path] = Component(loader, one.path, array)
        for first in range(0, self.count, PIECE):
            yield slice(first, min(first + PIECE, self.count))

    @cached_property
    def is_normalised(self) -> bool:
        return is_normalised(self.content)

    def reference(self, name: str) -> float:
        """One of ImpactX's attributes of the reference particle, or NaN."""
        attrs = self.content.attrs(self.species.path)
        value = attrs.get(name)
        is_number = isinstance(value, np.floating | np.integer) and not has_placeholders(attrs)
        return float(value) if is_number and value is not None else np.nan

    @cached_property
    def common_charge(self) -> float:
        """For a species without the record: what a weight of 1 carries, or NaN."""
        if self.convention == "standard":
            return 1.0 if self.weight_path == "weight" else np.nan  # that one is a charge already
        stored = self.reference("charge_ref")
        return stored if stored and not np.isnan(stored) else self._given_charge or np.nan

    @cached_property
    def common_mass(self) -> float:
        """For a species without the record, or NaN."""
        if self.convention == "impactx":
            return self.reference("mass_ref") or np.nan
        mass, _ = SPECIES_TYPES.get(str(self.species.attrs.get("speciesType")), (np.nan, 0))
        return mass

    @property
    def rest_energy(self) -> float:
        """In eV, going by `common_mass`."""
        return self.common_mass * SPEED_OF_LIGHT**2 / ELEMENTARY_CHARGE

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
