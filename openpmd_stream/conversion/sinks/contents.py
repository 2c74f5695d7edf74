"""What a one-file copy holds, and the places to which an unfinished one can be cut back.

ADIOS2 appends to whatever a kill has left, and openpmd-api cannot read the result if the files of
the series disagree. So all four are cut back to sizes that they once had together.
docs/convert.md has the format of the checkpoints.
"""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...errors import UNREADABLE
from ...index.store_index import StoreIndex
from ...sources.identity import stat_of
from ...storage.base import Tree
from ...storage.bp.folder import BP5_WRITER_ACTIVE_AT
from ...storage.bp5.step import Bp5Step
from ...storage.detect import open_store, release
from .. import durable
from ..checksums import Checksums, Origin, values_digest
from ..options import Place, Target, hidden_path
from ..shared import Shared
from ..stored import StoredIteration, outside_of

_FILES = ("md.idx", "md.0", "mmd.0", "data.0")
_FIRST_LINE = "openpmd_stream checkpoints 1"


class Checkpoint(NamedTuple):
    iterations: int = 0
    sizes: tuple[int, ...] = ()

    @staticmethod
    def of(series: str, iterations: int) -> "Checkpoint":
        """An HDF5 file has one size."""
        stat = stat_of(series)
        if stat is not None and not stat.is_folder:
            return Checkpoint(iterations, (stat.size,))
        stats = (stat_of(os.path.join(series, name)) for name in _FILES)
        return Checkpoint(iterations, tuple(stat.size if stat else 0 for stat in stats))

    def line(self) -> str:
        return " ".join(map(str, [self.iterations, *self.sizes])) + "\n"


class Unfinished:
    """The hidden folder with the series at `path`, its checkpoints and its iteration list."""

    def __init__(self, place: Place, is_bp: bool) -> None:
        self.is_bp, self.folder = is_bp, hidden_path(place, "partial")
        self.path = os.path.join(self.folder, "copy.bp5" if is_bp else "copy.h5")
        self._checkpoints = os.path.join(self.folder, "checkpoints")
        self._origins = os.path.join(self.folder, "iterations")

    def checkpoints(self) -> list[Checkpoint]:
        """Those that the files of the series are still long enough for."""
        found, now = [], Checkpoint.of(self.path, 0).sizes
        with suppress(FileNotFoundError, ValueError):
            # What follows the last line break was being written.
            first, *lines, _ = Path(self._checkpoints).read_text("ascii", "replace").split("\n")
            for line in lines if first == _FIRST_LINE else ():
                iterations, *sizes = map(int, line.split())
                fits = all(0 <= then <= size for then, size in zip(sizes, now, strict=True))
                if fits or not self.is_bp:  # HDF5 gives back the room of what is removed
                    found.append(Checkpoint(iterations, tuple(sizes)))
        return found

    def origins(self) -> dict[int, Origin]:
        return Checksums.read(self._origins).origins

    def begin(self) -> None:
        self.remove()
        os.makedirs(self.folder)
        self._write_checkpoints([])

    def begin_with(self, named: str, checkpoint: Checkpoint) -> None:
        """Go on from a BP5 copy that keeps its name. Bytes added to data.0 do that no harm."""
        self.begin()
        os.mkdir(self.path)
        for name in _FILES:
            old, new = os.path.join(named, name), os.path.join(self.path, name)
            with suppress(OSError):  # some file systems have no links
                if name == "data.0":
                    os.link(old, new)
            if not os.path.lexists(new):
                shutil.copyfile(old, new)
        self.add_checkpoint(checkpoint, {})

    def go_back(self, checkpoints: list[Checkpoint], numbers: list[int]) -> None:
        """To the last of `checkpoints`, at which the series held `numbers`."""
        self._write_checkpoints(checkpoints)
        self.cut(checkpoints[-1], numbers)

    def cut(self, checkpoint: Checkpoint, numbers: list[int]) -> None:
        """Leave the series as if its writer had closed it there, with only those `numbers`."""
        release(self.path)
        if not checkpoint.iterations:
            durable.remove(self.path)
        elif not self.is_bp:
            from ..writers.hdf5 import keep_iterations

            keep_iterations(self.path, numbers)
        else:
            for name, size in zip(_FILES, checkpoint.sizes, strict=True):
                os.truncate(os.path.join(self.path, name), size)
            with open(os.path.join(self.path, "md.idx"), "r+b") as index:
                index.seek(BP5_WRITER_ACTIVE_AT)
                index.write(b"\0")
            durable.remove(os.path.join(self.path, "profiling.json"))

    def add_checkpoint(self, checkpoint: Checkpoint, origins: Mapping[int, Origin]) -> None:
        """Only once all that it stands for is on the disk."""
        # Not all that the folder holds: the writer goes on, and its profiling.json comes and goes.
        files = [os.path.join(self.path, name) for name in _FILES] if self.is_bp else []
        for path in *filter(os.path.lexists, files), self.path:
            durable.sync(path)
        # The line break ends whatever a kill has left of the line before.
        lines = "\n" + Checksums(origins=origins).iteration_lines()
        for path, text in (self._origins, lines), (self._checkpoints, checkpoint.line()):
            with open(path, "a", encoding="ascii") as file:
                file.write(text)
            durable.sync(path)

    def _write_checkpoints(self, checkpoints: list[Checkpoint]) -> None:
        lines = [_FIRST_LINE + "\n", *(point.line() for point in checkpoints)]
        durable.write_text(self._checkpoints, "".join(lines), ".tmp-", replace=True)

    def remove(self) -> None:
        durable.remove(self._checkpoints)  # first, so that nothing half-removed is gone on with
        durable.remove(self.folder)


class Contents:
    """It has no iterations if there is nothing readable at `path`, and else at `most` so many."""

    def __init__(self, path: str, target: Target, most: int | None = None) -> None:
        self.path, self._target = path, target
        self.index: StoreIndex | None = None
        self.numbers: list[int] = []
        try:
            index = self.index = StoreIndex(open_store(path), may_grow=False)
            self.numbers = list(index.numbers[:most])
            found = index.problems()
            self.faults = [p.message for p in found if p.kind in ("unreadable", "unfinished")]
        except UNREADABLE as error:
            self.faults = [str(error)]

    def faulty(self) -> Collection[int]:
        return self.index.faulty() if self.index else ()

    def count_whole(self) -> int:
        faulty = self.faulty()
        return next((at for at, n in enumerate(self.numbers) if n in faulty), len(self.numbers))

    @cached_property
    def outside(self) -> Tree:
        with suppress(*UNREADABLE):
            if self.index is not None:
                return outside_of(self.index.root())
        return Tree({}, {})

    @cached_property
    def outside_digest(self) -> str:
        with suppress(*UNREADABLE):
            return values_digest(self.outside)
        return "unreadable"

    def read_back(self, number: int) -> StoredIteration:
        assert self.index is not None
        try:
            return StoredIteration(self.index.reference(number), self.outside)
        except UNREADABLE as error:
            return StoredIteration(str(error), self.outside)

    def shared(self) -> Shared:
        shared, numbers = Shared(self._target), self.numbers
        # In HDF5 they share only what lies outside them.
        for number in (
            self._with_new_names(numbers) if self._target.is_variable_based else numbers[:1]
        ):
            with suppress(*UNREADABLE):  # comparing it will say so
                attrs, arrays, _ = self.read_back(number).tree()
                shared.add(number, attrs, arrays)
        return shared

    def _with_new_names(self, numbers: list[int]) -> Iterator[int]:
        """Most iterations have none, which is quicker to tell than to read them."""
        seen: set[bytes] = set()
        for number in numbers:
            with suppress(*UNREADABLE):
                assert self.index is not None
                step = self.index.reference(number).steps[0]
                if isinstance(step, Bp5Step):
                    names = {*step.attribute_names(), *step.format_ids()}  # a new array, a new id
                    if names <= seen:
                        continue
                    seen |= names
            yield number
