"""Where an object lies, in place of a handle to it."""

import os
from typing import Any, NamedTuple

from h5py import h5f

from ....errors import DamagedError, Error
from ....sources.descriptors import access_error, require_free_handle
from ....sources.identity import Identity, busy
from ....sources.paths import ABSENT
from ..superblock import is_open_for_writing
from .handles import Handle, open_hdf5

_HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError)


class Location(NamedTuple):
    """Enough to open one object again, in any process."""

    identity: Identity
    node: str = ""
    # For what lives in other files, which HDF5 finds only if it knows this one's name.
    by_name: bool = False

    @property
    def path(self) -> str:
        return self.identity.path

    def child(self, name: str) -> "Location":
        return Location(self.identity, f"{self.node}/{name}", self.by_name)

    def opened(self) -> "_Opened":
        """A context with the object's id, in which HDF5's errors are reported as damage."""
        return _Opened(self)

    def opened_if_local(self) -> "_OpenedIfLocal":
        """The same, but it gives None unless the object exists and no link leads elsewhere."""
        return _OpenedIfLocal(Location(self.identity, self.node))

    def is_local(self) -> bool:
        with self.opened_if_local() as node:
            return node is not None

    def followed(self) -> "Location":
        """The way to open it, if a link may be on the way."""
        return self if self.by_name or self.is_local() else self._replace(by_name=True)


class _Opened:
    """One use of an object, which ends in the opened run's values or in the true cause."""

    def __init__(self, place: Location) -> None:
        self._place = place
        self._handle: Handle | None = None
        self._appends = place.identity.appends
        # The linked file in which the object was found, if any.
        self._home: str | None = None

    def _open(self, handle: Handle) -> Any:
        node = handle.open(self._place.node)
        if self._place.by_name:
            self._home = os.path.abspath(os.fsdecode(h5f.get_name(node)))
        return node

    def __enter__(self) -> Any:
        identity, _, by_name = self._place
        try:
            self._handle = open_hdf5(identity, by_name)
            if self._handle.is_outdated():
                self._handle = open_hdf5(identity, by_name)
        except _HDF5_ERRORS as error:
            self._explain(error)
            raise
        self._appends = identity.appends
        try:
            return self._open(self._handle)
        except _HDF5_ERRORS as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        identity = self._place.identity
        assert self._handle is not None
        if self._handle.failure is not None:
            raise self._handle.failure
        if self._place.by_name:
            identity.require_current()
            if self._home is not None and self._home != identity.path:
                identity.check_linked(self._home)
        if identity.appends != self._appends:
            raise busy(identity.path)  # what HDF5 had cached does not fit the new bytes
        if isinstance(error, _HDF5_ERRORS):
            self._explain(error)

    def _explain(self, error: Exception) -> None:
        if isinstance(error, Error):
            return
        place = self._place
        place.identity.require_current()
        # In the middle of an append, a file's tables need not fit together.
        has_grown = place.identity.appends != self._appends
        if has_grown or (place.identity.appends and is_open_for_writing(place.path)):
            raise busy(place.path) from error
        if place.by_name:
            # HDF5 does not say why it could not open a linked file.
            require_free_handle(place.path)
        if isinstance(error, OSError) and error.errno and error.errno not in ABSENT:
            raise access_error(place.path, error) from error
        cause = str(error).strip("'")
        raise DamagedError(
            f"{place.path}: HDF5 cannot read {place.node or '/'}: {cause}. "
            "Restore a backup into another folder."
        ) from error


class _OpenedIfLocal(_Opened):
    def _open(self, handle: Handle) -> Any:
        try:
            node = handle.open(self._place.node)
            # Through a stream, a link to another file leads back into a second copy of this one.
            return node if node.fileno == handle.number else None
        except _HDF5_ERRORS:
            return None
