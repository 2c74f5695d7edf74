"""The places to which an unfinished BP5 copy can be cut back. docs/copies.md has their format.

ADIOS2 appends to whatever a kill has left, and openpmd-api cannot read the result if the files of
the series disagree. So all four are cut back to sizes that they once had together.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...sources.identity import stamp_of
from ...storage.bp.header import BP5_WRITER_ACTIVE_AT
from ...storage.detect import release
from .. import durable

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


def read_checkpoints(journal: str, series: str) -> list[Checkpoint]:
    """Those that the files of `series` are still long enough for."""
    found, now = [], Checkpoint.of(series, 0).sizes
    with suppress(FileNotFoundError, ValueError):
        # What follows the last line break was being written.
        first, *lines, _ = Path(journal).read_text("ascii", "replace").split("\n")
        for line in lines if first == _FIRST_LINE else ():
            iterations, *sizes = map(int, line.split())
            if all(0 <= then <= size for then, size in zip(sizes, now, strict=True)):
                found.append(Checkpoint(iterations, tuple(sizes)))
    return found


def write_checkpoints(journal: str, checkpoints: list[Checkpoint]) -> None:
    lines = [_FIRST_LINE + "\n", *map(_line, checkpoints)]
    durable.write_text(journal, "".join(lines), ".tmp-", replace=True)


def add_checkpoint(journal: str, series: str, checkpoint: Checkpoint) -> None:
    """Only once all that it stands for is on the disk."""
    durable.sync_all(series)
    with open(journal, "a", encoding="ascii") as file:
        file.write(_line(checkpoint))
    durable.sync(journal)


def _line(checkpoint: Checkpoint) -> str:
    return " ".join(map(str, [checkpoint.iterations, *checkpoint.sizes])) + "\n"


def cut_back(series: str, checkpoint: Checkpoint) -> None:
    """Leave the series as if its writer had closed it there."""
    release(series)
    if not checkpoint.iterations:
        durable.remove(series)
        return
    for name, size in zip(_FILES, checkpoint.sizes, strict=True):
        os.truncate(os.path.join(series, name), size)
    with open(os.path.join(series, "md.idx"), "r+b") as index:
        index.seek(BP5_WRITER_ACTIVE_AT)
        index.write(b"\0")
    durable.remove(os.path.join(series, "profiling.json"))
