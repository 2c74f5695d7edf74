"""A Parquet table with a row for each particle and iteration.

Rows cannot be taken out of a Parquet file again. So they wait in memory, or on disk if many.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..beam.bunch import Bunch, require_any_read
from ..beam.source import Beam
from ..beam.thinning import Thinning
from ..core.groups import Iteration
from ..core.view import View
from ..errors import DamagedError
from ..parallel import Progress, Workers
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, note_on_turns, passage, turn_columns
from .columns import Batch, Columns, batches
from .parquet_file import RowGroups, parquet_file
from .result import Exported, record_of

_MOST_BYTES_IN_MEMORY = 4 << 20


class WaitingRows:
    """Making it takes all of `batches`. It can travel from a worker that sees `folder` too."""

    def __init__(self, batches: Iterable[Batch], folder: str) -> None:
        self._in_memory: list[Batch] = []
        self._names: list[str] = []
        self._path: str | None = None
        self._batches_on_disk = 0
        size = 0
        try:
            for batch in batches:
                size += sum(values.nbytes for values in batch.values())
                if size <= _MOST_BYTES_IN_MEMORY:
                    self._in_memory.append(batch)
                else:
                    self._save(batch, folder)
        except BaseException:
            self._remove_file()
            raise

    def _save(self, batch: Batch, folder: str) -> None:
        if self._path is None:
            descriptor, self._path = tempfile.mkstemp(prefix="rows-", dir=folder)
            os.close(descriptor)
            self._names = list(batch)
        with open(self._path, "ab") as file:
            for values in batch.values():
                # Not with np.save, whose errors do not say that the disk is full.
                header = np.lib.format.header_data_from_array_1_0(values)
                np.lib.format.write_array_header_1_0(file, header)
                file.write(values.data)
        self._batches_on_disk += 1

    def take(self) -> Iterator[Batch]:
        """In their order, and only once."""
        yield from self._in_memory
        if self._path is not None:
            with open(self._path, "rb") as file:
                for _ in range(self._batches_on_disk):
                    yield {name: np.load(file) for name in self._names}
        self._remove_file()

    def _remove_file(self) -> None:
        if self._path is not None:
            os.remove(self._path)
            self._path = None


def first_with_particles(view: View, beam: Beam) -> Bunch | None:
    """An empty species may lack records, and says little about their types."""
    for iteration in view:
        with suppress(DamagedError):  # the pass will name it
            bunch = beam.particles_in(iteration)
            if bunch is not None:
                return bunch
    return None


@dataclass
class ParticleTable:
    view: View
    beam: Beam
    sample: Bunch
    columns: Columns
    thinning: Thinning

    def write(
        self, path: str, result: Exported, workers: Workers, progress: Progress | None
    ) -> None:
        """Temporary files go beside `path`. It fills `result` in."""
        ring = find_ring(self.view)
        places = ["iteration"]
        if ring is not None:
            places += ["turn", "monitor"] if len(ring.monitors) > 1 else ["turn"]
        types = dict.fromkeys(places, np.int64) | self.columns.likely_types(self.sample)
        units = dict.fromkeys(places, "1") | self.columns.units(self.sample)
        result.notes += note_on_turns(ring, "s_ref" in self.sample.reader.species.attrs)
        with parquet_file(path) as output:
            groups = RowGroups(output, types)
            folder = os.path.dirname(path)
            reducer = _Rows(self.beam, self.columns, self.thinning, ring, folder, groups, result)
            run(self.view, reducer, workers, progress)
            result.problems = self.view.known_problems()
            require_any_read(self.view, result.iterations)
            if not result.particles:
                result.add_note("every column: no particle is selected, so there are no rows.")
            groups.flush()
            record = record_of(result, self.view, self.sample, self.thinning)
            output.finish(record | {"units": units})


class _Part(NamedTuple):
    place: dict[str, int]
    rows: WaitingRows | None
    notes: list[str]


@dataclass
class _Rows(Reducer[_Part, None, None]):
    beam: Beam
    columns: Columns
    thinning: Thinning
    ring: Ring | None
    folder: str
    groups: RowGroups
    result: Exported

    def __getstate__(self) -> dict[str, object]:
        """The open file and the result stay in this process, which does the merging."""
        return vars(self) | {"groups": None, "result": None}

    def start(self) -> None:
        return None

    def measure(self, iteration: Iteration) -> _Part:
        bunch = self.beam.particles_in(iteration)
        if bunch is None:
            return _Part({}, None, [])
        place = {"iteration": iteration.index} | turn_columns(self.ring, passage(iteration))
        formulas, notes = self.columns.formulas(bunch)
        rows = WaitingRows(batches(bunch, formulas, self.thinning), self.folder)
        return _Part(place, rows, notes)

    def merge(self, state: None, number: int, part: _Part) -> None:
        self.result.iterations.append(number)
        for note in part.notes:
            self.result.add_note(note)
        for batch in () if part.rows is None else part.rows.take():
            count = len(next(iter(batch.values())))
            place = {name: np.full(count, value) for name, value in part.place.items()}
            self.groups.add(place | batch, f"iteration {number}")
            self.result.particles += count
