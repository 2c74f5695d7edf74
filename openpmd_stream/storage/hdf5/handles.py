"""The few HDF5 files that are open at one time.

h5py reads through our own `File`, so that it can never take a lock (HDF5_USE_FILE_LOCKING would
override `locking=False`), shares no offset with a forked child, and does not clash with a handle
that the caller has on the same file.
"""

import io
import os
import weakref
from typing import Any

from ..base import encode
from ..cache import Cache
from ..files import File, Window

_METADATA_CACHE_BYTES = 256 << 10
_AHEAD_BYTES = 8 << 10
_open: Cache[tuple[str, int, bool], "Handle"] = Cache(8)


class _Stream(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self._file, self._at = File(path), 0
        self._size = self._file.size()
        # HDF5 reads its metadata in crumbs, which mostly lie side by side.
        self._crumbs = Window(self._file, 0, self._size, ahead=_AHEAD_BYTES)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self._size - self._at))
        if count >= _AHEAD_BYTES // 2:
            self._file.read_into(self._at, target[:count])
        elif count:
            target[:count] = self._crumbs.read(self._at, count)
        if count < len(target):  # zeros, as HDF5's own drivers give past the end
            target[count:] = bytes(len(target) - count)
        self._at += count
        return count


class Handle:
    """An open file. It closes when the cache and the last reader have dropped it."""

    def __init__(self, path: str, by_name: bool) -> None:
        import h5py

        if by_name:
            self.file = h5py.File(path, "r", locking=False)
        else:
            self.file = h5py.File(_Stream(path), "r")
        # Also runs at exit, while HDF5 can still call back into Python.
        weakref.finalize(self, self.file.close)
        self.id, self._open_object = self.file.id, h5py.h5o.open
        config = self.id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
        self.id.set_mdc_config(config)
        self._last: tuple[str, Any] | None = None

    def open(self, node: str) -> Any:
        """An object is mostly found, measured and read in a row, so the last one is kept."""
        last = self._last
        if last is None or last[0] != node:
            last = self._last = node, self._open_object(self.id, encode(node or "/"))
        return last[1]


def open_hdf5(path: str, version: int, by_name: bool = False) -> Handle:
    """`by_name` is for links to other files, which HDF5 cannot follow through a stream."""
    key = path, hash((version, os.getpid())), by_name
    return _open.get(key) or _open.put(key, Handle(path, by_name))


def close_hdf5(prefix: str) -> None:
    for key in _open.keys():  # noqa: SIM118 - not a dict
        if key[0].startswith(prefix):
            _open.discard(key)
