"""A one-file copy that has no name yet, and the places to which it can be cut back.

ADIOS2 appends to whatever a kill has left, and openpmd-api cannot read the result if the files of
the series disagree. So all four are cut back to sizes that they once had together.
docs/copies.md has the format of the checkpoints.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...sources.identity import stamp_of
from ...storage.bp.header import BP5_WRITER_ACTIVE_AT
from ...storage.detect import release
from .. import durable
from ..checksums import Checksums, Origin
from ..options import Place, hidden_path

_FILES = ("md.idx", "md.0", "mmd.0", "data.0")
_FIRST_LINE = "openpmd_stream checkpoints 1"


class Checkpoint(NamedTuple):
    iterations: int = 0
    sizes: tuple[int, ...] = ()

    @staticmethod
    def of(series: str, iterations: int) -> "Checkpoint":
        """An HDF5 file has one size."""
        stamp = stamp_of(series)
        if stamp is not None and not stamp.is_folder:
            return Checkpoint(iterations, (stamp.size,))
        stamps = (stamp_of(os.path.join(series, name)) for name in _FILES)
        return Checkpoint(iterations, tuple(stamp.size if stamp else 0 for stamp in stamps))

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
            from ..writers.hdf5_groups import keep_iterations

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
        durable.sync_all(self.path)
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
