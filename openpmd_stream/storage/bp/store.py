"""The files of a BP folder, and what BP5 and BP4 stores do alike."""

import os
import zlib
from abc import abstractmethod

from ...errors import DamagedError
from ..base import Step, Store
from ..cache import Cache
from ..files import MOST_OPEN, File, close_files
from .header import Header, read_header


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.index = File(os.path.join(path, "md.idx"))
        self.metadata = File(os.path.join(path, "md.0"))
        self._data: Cache[int, File] = Cache(MOST_OPEN)

    def data(self, number: int) -> File:
        return self._data.get(number) or self._data.put(
            number, File(os.path.join(self.path, f"data.{number}"))
        )


class BpStore(Store):
    def __init__(self, path: str) -> None:
        self.path, self.folder = path, Folder(path)
        self._steps: Cache[int, Step] = Cache(8)
        self._marks: list[tuple[File, int, int, int]] = []
        self._scan()

    @abstractmethod
    def _read_index(self, header: Header | None) -> None:
        """Add the steps that the index has gained."""

    @abstractmethod
    def _make_step(self, position: int) -> Step: ...

    @abstractmethod
    def _landmarks(self) -> list[tuple[File, int, int]]:
        """A few ranges of bytes that appending leaves alone, and that a new run would change."""

    def step(self, position: int) -> Step:
        return self._steps.get(position) or self._steps.put(position, self._make_step(position))

    def _scan(self) -> None:
        # The flag is read first: if it says closed, the index read after it is complete.
        header = read_header(self.folder.index)
        if header is None:  # a writer leaves the index empty until its first step has ended
            index = self.folder.index
            self.writer_closed = index.size() > 0 or not os.path.exists(index.path)
        else:
            self.writer_closed = not header.writer_active
        self._read_index(header)
        self._marks = [
            (file, at, count, zlib.crc32(file.read(at, count)))
            for file, at, count in self._landmarks()
            if at + count <= file.size()
        ]

    def refresh(self) -> bool:
        # Reopening sees a replaced file, and makes NFS drop what it has cached.
        close_files(self.path + os.sep)
        try:
            if not all(zlib.crc32(f.read(at, n)) == crc for f, at, n, crc in self._marks):
                return False
        except DamagedError:
            return False
        self._scan()
        return True

    def sizes(self) -> tuple[int, int]:
        return folder_sizes(self.path)


def folder_sizes(path: str) -> tuple[int, int]:
    """Bytes of data and of metadata."""
    data = metadata = 0
    for name in os.listdir(path):
        size = File(os.path.join(path, name)).size()
        if name.startswith("data."):
            data += size
        elif name.startswith(("md.", "mmd.")):
            metadata += size
    return data, metadata
