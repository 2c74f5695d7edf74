"""What an export tells its caller, and what it records in the file of how it was made."""

from dataclasses import dataclass, field
from typing import Any

from ..beam.particles import Bunch
from ..beam.thinning import Thinning
from ..core.view import View
from ..problems import Problem
from ..text import one_line
from ..version import __version__
from .kept import filters_of

# The key in a Parquet file's metadata, and the attribute in a BeamPhysics file.
RECORD_NAME = "openpmd_stream"
# Raise it when a column or a key of the record changes its meaning.
FORMAT_VERSION = 1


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
        filters=filters_of(sample, thinning),
        unreadable=result.unreadable,
        notes=result.notes,
    )
