"""Where an object lies, in place of a handle to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from h5py import h5o

from ...errors import DamagedError, Error
from ..base import (
    encode,
)
from .handles import open_hdf5


class Location(NamedTuple):
    """Enough to open one object again, in any process."""

    path: str
    version: int
    node: str = ""
    by_name: bool = False

    def child(self, name: str, by_name: bool = False) -> "Location":
        return Location(self.path, self.version, f"{self.node}/{name}", self.by_name or by_name)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            handle = open_hdf5(self.path, self.version, self.by_name)
            yield h5o.open(handle.file.id, encode(self.node or "/"))
        except Error:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
            raise DamagedError(
                f"{self.path}: HDF5 cannot read {self.node or '/'}: {str(error).strip(chr(39))}. "
                "Restore the file from a backup."
            ) from error
