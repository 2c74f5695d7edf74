"""What an export keeps of a bunch, what it tells its caller, and what it records of that."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..beam.bunch import Bunch, Particles
from ..beam.thinning import Thinning
from ..core.view import View
from ..problems import Problem
from ..text import one_line
from ..version import __version__

# The key in a Parquet file's metadata, and the attribute in a BeamPhysics file.
RECORD_NAME = "openpmd_stream"
# Raise it when a column or a key of the record changes its meaning.
FORMAT_VERSION = 1


def kept_pieces(bunch: Bunch, thinning: Thinning) -> Iterator[tuple[Particles, np.ndarray]]:
    """Each piece of which any particle is kept, with a bool for each: whether it is."""
    for piece, mask in thinning.masks(bunch):
        if not mask.any():
            continue
        if thinning.fraction is None:
            yield piece, mask
        else:
            yield _Reweighted(bunch, piece, thinning.weight_factor), mask


class _Reweighted(Particles):
    """The same particles with larger weights. What is stored for a whole macroparticle grows too.

    Quantities of one real particle are taken from the original piece, and so stay as they are.
    """

    def __init__(self, bunch: Bunch, original: Particles, factor: float) -> None:
        super().__init__(bunch, original.rows)
        self._original, self._factor = original, factor

    def __getitem__(self, name: str) -> np.ndarray:
        values, power = self._original[name], self._power_of_weight_in(name)
        return values * np.float64(self._factor**power) if power else values

    def _power_of_weight_in(self, name: str) -> float:
        if name == "w":
            return 1
        path = None if name in self._bunch.coordinates else self._bunch.stored_path(name)
        if path is None:
            return 0
        return 1 if path == self._reader.weight_path else self._reader.weighting_power(path)

    def mass(self) -> np.ndarray | float:
        return self._original.mass()

    def charge(self) -> np.ndarray | float:
        return self._original.charge()


@dataclass
class Exported:
    """What `export` wrote. Its docstring describes the members."""

    destination: str
    particles: int = 0
    iterations: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def unreadable(self) -> list[int]:
        lost = [problem for problem in self.problems if problem.kind == "unreadable"]
        return sorted({number for problem in lost for number in problem.iterations})

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def __str__(self) -> str:
        count = len(self.iterations)
        which = f"iteration {self.iterations[0]}" if count == 1 else f"{count} iterations"
        return one_line(f"Wrote {self.particles} particles from {which} to {self.destination}.")


def new_record(**facts: Any) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "software": f"openpmd_stream {__version__}", **facts}


def record_of(result: Exported, view: View, sample: Bunch, thinning: Thinning) -> dict[str, Any]:
    return new_record(
        source=str(view.path),
        species=sample.reader.species.path.partition("/")[2],
        convention=sample.reader.convention,
        filters=thinning.filters_for(sample),
        unreadable=result.unreadable,
        notes=result.notes,
    )
