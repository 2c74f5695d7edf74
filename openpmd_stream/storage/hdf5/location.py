"""Where an object lies, in place of a handle to it."""

from contextlib import suppress
from typing import Any, NamedTuple

from ...errors import DamagedError, Error
from .handles import open_hdf5

_HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError)


class Location(NamedTuple):
    """Enough to open one object again, in any process."""

    path: str
    version: int
    node: str = ""
    # For what lives in other files, which HDF5 finds only if it knows this one's name.
    by_name: bool = False

    def child(self, name: str) -> "Location":
        return Location(self.path, self.version, f"{self.node}/{name}", self.by_name)

    def opened(self) -> "_Opened":
        """A context with the object's id, in which HDF5's errors are reported as damage."""
        return _Opened(self)

    def is_local(self) -> bool:
        """Whether it exists and no link to another file is on the way."""
        with suppress(*_HDF5_ERRORS):
            handle = open_hdf5(self.path, self.version)
            # Through a stream, such a link leads back into a second copy of this same file.
            return bool(handle.open(self.node).fileno == handle.id.fileno)
        return False

    def followed(self) -> "Location":
        """The way to open it, if a link may be on the way."""
        return self if self.by_name or self.is_local() else self._replace(by_name=True)


class _Opened:
    def __init__(self, place: Location) -> None:
        self._place = place

    def __enter__(self) -> Any:
        path, version, node, by_name = self._place
        try:
            self._handle = open_hdf5(path, version, by_name)
            return self._handle.open(node)
        except _HDF5_ERRORS as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, _HDF5_ERRORS) and not isinstance(error, Error):
            cause = str(error).strip("'")
            raise DamagedError(
                f"{self._place.path}: HDF5 cannot read {self._place.node or '/'}: {cause}. "
                "Restore the file from a backup."
            ) from error
