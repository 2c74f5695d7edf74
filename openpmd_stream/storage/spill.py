"""A temporary file for unpacked values that are needed again and do not fit in memory."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np

from ..sources.descriptors import access_error
from ..sources.source import Request
from .bp.strided import Batch


class Spilled(NamedTuple):
    position: int
    extent: tuple[int, ...]
    is_shuffled: bool


class Spill:
    """The file has no name, so not even a killed process leaves it behind. For one thread."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._end = 0
        self._in_use = 0
        self._has_failed = False

    def has_room(self, size: int) -> bool:
        """Other programs need the folder too, so half of its free space is left to them."""
        try:
            free = shutil.disk_usage(tempfile.gettempdir()).free
        except OSError:
            return False
        return not self._has_failed and self._end + 2 * size <= free

    def add(
        self, pieces: Iterable[bytes | memoryview], extent: tuple[int, ...], is_shuffled: bool
    ) -> Spilled | None:
        """None if the file cannot be written. What `pieces` raises is passed on."""
        end = self._end
        for piece in pieces:
            if not self._write(end, memoryview(piece)):
                self._has_failed = True
                return None
            end += len(piece)
        spilled = Spilled(self._end, extent, is_shuffled)
        self._end, self._in_use = end, self._in_use + 1
        return spilled

    def _write(self, position: int, data: memoryview) -> bool:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - see below
                weakref.finalize(self, self._file.close)
            self._file.seek(position)
            while len(data):
                data = data[self._file.write(data) :]
        except OSError:
            return False
        return True

    def release_one(self) -> None:
        """When all that was added is released, its space is used again."""
        self._in_use -= 1
        if not self._in_use:
            self._end = 0

    def read(self, spilled: Spilled, picks: Sequence[range], out: np.ndarray) -> None:
        position, extent, is_shuffled = spilled
        batch = Batch()
        if is_shuffled:
            bytes_of_cells = out[..., None].view(np.uint8)
            for byte in range(out.itemsize):
                start = position + byte * math.prod(extent)
                batch.add(self, start, extent, picks, bytes_of_cells[..., byte])
        else:
            batch.add(self, position, extent, picks, out)
        batch.fetch()

    def read_many(self, requests: Sequence[Request]) -> None:
        assert self._file is not None
        try:
            for position, target in requests:
                self._file.seek(position)
                while len(target):
                    count = self._file.readinto(target)  # type: ignore[attr-defined]
                    if not count:
                        raise OSError("a temporary file ends too early")
                    target = target[count:]
        except OSError as error:
            raise access_error(tempfile.gettempdir(), error) from error
