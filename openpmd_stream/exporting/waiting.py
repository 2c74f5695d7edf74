"""One iteration's rows, held back until all of it is known to be readable.

Rows cannot be taken out of a Parquet file again. So they wait in memory, or on disk if many.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from .columns import Batch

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
