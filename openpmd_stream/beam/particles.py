"""A species' phase space, a bounded piece at a time, under either convention."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..core.component import Component
from ..core.groups import Species
from ..core.node import label_of, loader_of
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..standard.names import flat_name
from ..storage.sweep import sweep
from .source import Convention

SPEED_OF_LIGHT = 299_792_458.0
ELEMENTARY_CHARGE = 1.602_176_634e-19
AXES: dict[str, str] = {"impactx": "xyt", "standard": "xyz"}
# Seven arrays of this many stay in the processor's cache.
_PIECE = 1 << 16
# What each compressed component may keep in memory between two pieces.
_KEPT_BYTES = 16 << 20


def coordinates(convention: Convention) -> list[str]:
    return [*AXES[convention], *(f"p{axis}" for axis in AXES[convention])]


def unit(name: str, convention: Convention) -> str:
    """Of a coordinate; "" if it has none."""
    is_position = len(name) == 1
    if is_position:
        return "m"
    return "" if convention == "impactx" else "kg m/s"


class Particles(Mapping[str, np.ndarray]):
    """Some particles, read on demand.

    The keys are the coordinates (x, px, ...), the weight "w", and any component by its path
    ("position/x") or flat name ("position_x", "id").
    """

    def __init__(self, reader: "Reader", rows: slice) -> None:
        self._reader, self._rows = reader, rows
        self._read: dict[str, np.ndarray] = {}
        self._stored: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            self._read[name] = self._compute(name)
        return self._read[name]

    def _compute(self, name: str) -> np.ndarray:
        reader, size = self._reader, self._rows.stop - self._rows.start
        if name == "w":
            weight = reader.weight_path
            return self._real(weight) if weight else np.ones(size)
        if name not in coordinates(reader.convention):
            return self._in_si(name)
        record = "position" if len(name) == 1 else "momentum"
        axis = name[-1]
        if f"{record}/{axis}" not in reader.components:
            return np.full(size, np.nan)
        values = self.per_particle(f"{record}/{axis}")
        # ImpactX stores the reference particle's place in the lab there, which is not an offset.
        if reader.convention == "standard" and f"{record}Offset/{axis}" in reader.components:
            values = values + self.per_particle(f"{record}Offset/{axis}")
        return values

    def _in_si(self, name: str) -> np.ndarray:
        """A component has several names, and is read once for all of them."""
        component = self._reader.component(name)
        if component.path not in self._stored:
            self._stored[component.path] = np.asarray(component.read(self._rows, si=True))
        return self._stored[component.path]

    def _real(self, path: str) -> np.ndarray:
        return np.asarray(self._in_si(path), np.float64)

    def per_particle(self, path: str) -> np.ndarray:
        """In SI units, and for one real particle even if the file has it for the macroparticle."""
        power = self._reader.weighting_power(path)
        if not power:
            return self._real(path)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self._real(path) / self["w"] ** power)

    def __iter__(self) -> Iterator[str]:
        flat = (flat_name(path) for path in self._reader.components)
        return iter([*coordinates(self._reader.convention), "w", *flat])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Reader:
    def __init__(self, species: Species, convention: Convention) -> None:
        self.species, self.convention = species, convention
        self.components, self.count = species.components(), species.count
        # The second is what BeamPhysics files have: the macroparticle's charge.
        self.weight_path = next((p for p in ("weighting", "weight") if p in self.components), None)
        self._powers: dict[str, float] = {}

    def component(self, name: str) -> Component:
        found = self.components.get(name)
        if found is None:
            flat = {flat_name(path): one for path, one in self.components.items()}
            if name not in flat:
                choices = nearest(name, [*coordinates(self.convention), "w", *flat])
                raise UnknownKeyError(f"{label_of(self.species)} has no {name!r}; {choices}.")
            found = flat[name]
        if found.shape != (self.count,):
            raise ArgumentError(
                f"{label_of(found)} has the shape {found.shape}, not one value for each of "
                f"{self.count} particles, so it cannot be analysed with them. Read it on its own."
            )
        return found

    def weighting_power(self, path: str) -> float:
        if path not in self._powers:
            attrs = self.species[path.partition("/")[0]].attrs
            applies = self.convention == "standard" and np.any(attrs.get("macroWeighted", 0))
            self._powers[path] = (
                float(np.ravel(attrs.get("weightingPower", 0))[0]) if applies else 0
            )
        return self._powers[path]

    def pieces(self) -> Iterator[Particles]:
        if self.count > _PIECE:
            loader = loader_of(self.species)
            for name, one in self.components.items():
                array = sweep(loader.array(one.path), _KEPT_BYTES, in_order=True)
                self.components[name] = Component(loader, one.path, array)
        for first in range(0, self.count, _PIECE):
            yield Particles(self, slice(first, min(first + _PIECE, self.count)))
