"""The few HDF5 files that are open at one time.

h5py reads through our own source, so that it can never take a lock (HDF5_USE_FILE_LOCKING would
override `locking=False`), shares no offset with a forked child, and does not clash with a handle
that the caller has on the same file.
"""

import os
import weakref
from typing import Any, NamedTuple

from ....errors import DamagedError, MissingPackageError
from ....sources.cache import Cache
from ....sources.descriptors import may_start_with, with_room
from ....sources.folders import source_at
from ....sources.identity import Identity
from ....sources.source import Source, SourceStream, Window
from ....sources.url import Url
from ...base import encode

_METADATA_CACHE_BYTES = 256 << 10
_AHEAD_BYTES, _SLOW_AHEAD_BYTES = 8 << 10, 32 << 10


# By the identity's token. Opening a file once more would be a request.
_sources: "weakref.WeakValueDictionary[bytes, Source]" = weakref.WeakValueDictionary()


def share_source(file: Source) -> None:
    """While the caller keeps it, HDF5 reads through it too."""
    assert file.identity is not None
    _sources[file.identity.token] = file


def source_of(identity: Identity) -> Source:
    file = _sources.get(identity.token)
    is_its_own = file is not None and file.identity is identity  # a copy has the same token
    return file if file is not None and is_its_own else source_at(identity.path, identity)


class _Stream(SourceStream):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        # HDF5 reads its metadata in crumbs, which mostly lie side by side.
        self._crumbs = Window(source, 0, self.size)
        # HDF5 may swallow what a read raises, or report it as damage, so it is kept here.
        self.failure: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        if count < len(buffer):  # zeros, as HDF5's own drivers give past the end
            memoryview(buffer).cast("B")[count:] = bytes(len(buffer) - count)
        return count

    def fill(self, target: memoryview) -> None:
        at, count = self.position, len(target)
        try:
            if count >= _AHEAD_BYTES // 2:
                self.source.read_into(at, target)
            else:
                ahead = _SLOW_AHEAD_BYTES if self.source.is_slow() else _AHEAD_BYTES
                target[:] = self._crumbs.read(at, count, ahead)
        except BaseException as error:
            self.failure = self.failure or error
            raise


class Handle:
    """An open file. It closes when the cache and the last reader have dropped it."""

    def __init__(self, identity: Identity, by_name: bool) -> None:
        import h5py

        if by_name and isinstance(identity.path, Url):
            raise DamagedError(
                f"{identity.path} links to other files, which HDF5 cannot follow from a URL or "
                "an archive. Download or unpack the series."
            )
        self._identity, self.source = identity, source_of(identity)
        self._stream = None if by_name else _Stream(self.source)
        self._appends = identity.appends
        try:
            if self._stream is None:
                # The one place where a series is not read through a source: HDF5 follows links
                # to other files only from a file that it has opened itself, and opens those too.
                self.file = with_room(lambda: _open_by_name(identity.path))
            else:
                self.file = h5py.File(self._stream, "r")
        finally:
            if self._stream is not None and self._stream.failure is not None:
                # Through its traceback and HDF5, the error leads back to the stream. Python cannot
                # free that circle, and HDF5 would crash over it once Python has ended.
                failure, self._stream.failure = self._stream.failure, None
                raise failure
        # Also runs at exit, while HDF5 can still call back into Python.
        weakref.finalize(self, self.file.close)
        self.id, self._open_object = self.file.id, h5py.h5o.open
        self.number = self.id.fileno
        config = self.id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
        self.id.set_mdc_config(config)
        self._last: tuple[str, Any] | None = None

    @property
    def failure(self) -> BaseException | None:
        """What a read has raised. After that, nothing that HDF5 has cached can be trusted."""
        return None if self._stream is None else self._stream.failure

    def is_outdated(self) -> bool:
        """Whether the file was appended to since. Raises if it was replaced."""
        if self._stream is None:
            self._identity.require_current()
        else:
            self.source.require_same_run()
        return self._appends != self._identity.appends

    def open(self, node: str) -> Any:
        """An object is mostly found, measured and read in a row, so the last one is kept."""
        last = self._last
        if last is None or last[0] != node:
            last = self._last = node, self._open_object(self.id, encode(node or "/"))
        return last[1]


def _open_by_name(path: str) -> Any:
    import h5py

    if hasattr(h5py.h5p.PropFAID, "set_file_locking"):  # from 1.10.7 and 1.12.1 on
        return h5py.File(path, "r", locking=False)
    if os.environ.get("HDF5_USE_FILE_LOCKING") != "FALSE":
        raise MissingPackageError(
            f"{path} links to other files, which HDF5 {h5py.version.hdf5_version} would lock, and "
            "a lock can crash a running writer. Set HDF5_USE_FILE_LOCKING=FALSE, or install an "
            "h5py that is built on a newer HDF5."
        )
    return h5py.File(path, "r")


class _Key(NamedTuple):
    path: str
    token: bytes
    appends: int
    process: int


_streams: Cache[_Key, Handle] = Cache(8)
# HDF5 shares one cache among all handles that it has opened on an inode, also after a rerun has
# written into that inode. So only one opening at a time may have a handle by name.
_named: Cache[_Key, Handle] = Cache(1)


def open_hdf5(identity: Identity, by_name: bool = False) -> Handle:
    """`by_name` is for links to other files, which HDF5 cannot follow through a stream."""
    cache = _named if by_name else _streams
    key = _Key(identity.path, identity.token, identity.appends, os.getpid())
    handle = cache.get(key)
    if handle is None or handle.failure is not None:
        if by_name:
            cache.clear()
        handle = cache.put(key, Handle(identity, by_name))
    return handle


def close_hdf5(prefix: str) -> None:
    for cache in _streams, _named:
        for key in cache.keys():  # noqa: SIM118 - not a dict
            if may_start_with(key.path, prefix):
                cache.discard(key)
