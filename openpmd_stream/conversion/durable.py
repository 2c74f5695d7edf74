"""File operations that leave either the old state or the new, also after a power cut."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from ..sources.ahead import do_for_each
from ..sources.descriptors import with_room
from ..sources.latency import LatencyMonitor
from ..sources.paths import files_of, names_in
from ..storage.detect import release

_NOT_OFFERED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
_ASIDE = ".old"
# Windows syncs only what is open for writing.
_WRITABLE = os.O_RDWR | getattr(os, "O_BINARY", 0)
_BYTES_AT_ONCE = 1 << 20


def read_and_flush(path: str, take: Callable[[bytes], object], waits: bool) -> int:
    """Hand a new file's bytes to `take`, and sync it, or else only let the disk start on it.

    Returns its size.
    """
    descriptor = with_room(os.open, path, _WRITABLE)
    try:
        size = left = os.fstat(descriptor).st_size
        while left and (piece := os.read(descriptor, min(left, _BYTES_AT_ONCE))):
            take(piece)
            left -= len(piece)
        if waits:
            _flush(descriptor)
        elif hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)
    return size


def sync(path: str, is_folder: bool | None = None) -> None:
    """Telling whether it `is_folder` saves a request."""
    is_folder = os.path.isdir(path) if is_folder is None else is_folder
    if is_folder and sys.platform == "win32":  # it cannot open one
        return
    descriptor = with_room(os.open, path, os.O_RDONLY if is_folder else _WRITABLE)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the bytes in the drive's own cache.
        with _if_offered():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    with _if_offered():
        os.fsync(descriptor)


@contextmanager
def _if_offered() -> Iterator[None]:
    """Some file systems have no sync."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise


def sync_all(path: str) -> None:
    """A file, or a folder and its files."""
    for one in dict.fromkeys([*files_of(path), path]):
        sync(one)


def rename(old: str, new: str) -> None:
    """Over a file, if there is one. Windows refuses while either is open."""
    release(old)
    release(new)
    os.replace(old, new)


def publish(
    scratch: str, names: Iterable[str], folder: str, latency_monitor: LatencyMonitor | None = None
) -> None:
    """Move what has been synced into place."""

    def move(name: str) -> None:
        old, new = os.path.join(scratch, name), os.path.join(folder, name)
        if os.path.isdir(new):  # a retry, or a stale copy; folders cannot be renamed over
            rename(new, old + _ASIDE)
        rename(old, new)

    try:
        do_for_each(move, names, writes=True, latency_monitor=latency_monitor)
    except BaseException:
        put_back(scratch, folder)
        raise
    sync(folder)


def put_back(scratch: str, folder: str) -> None:
    """What `publish` has moved aside, if it was stopped before it had put anything in its place."""
    for name in names_in(scratch):
        place = os.path.join(folder, name.removesuffix(_ASIDE))
        if name.endswith(_ASIDE) and not os.path.lexists(place):
            rename(os.path.join(scratch, name), place)
            sync(folder)


@contextmanager
def scratch_folder(folder: str, prefix: str) -> Iterator[str]:
    scratch = tempfile.mkdtemp(prefix=prefix, dir=folder)
    try:
        yield scratch
    finally:
        release(scratch)
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: str, text: str | Iterable[str], scratch_prefix: str, replace: bool) -> None:
    """A long text may come in parts."""
    folder = os.path.dirname(path)
    with scratch_folder(folder, scratch_prefix) as scratch:
        name = os.path.basename(path)
        with open(os.path.join(scratch, name), "wb") as file:  # the same line ends everywhere
            for part in [text] if isinstance(text, str) else text:
                file.write(part.encode("utf-8", "surrogateescape"))
        sync(file.name)
        if not replace:
            # A link fails if the name is taken, so of two racing jobs one wins.
            with suppress(OSError):
                os.link(file.name, path)
        if replace or not os.path.lexists(path):
            publish(scratch, [name], folder)


def remove(path: str) -> None:
    """Remove a file, folder or link, never what a link points to."""
    release(path)  # Windows removes nothing that is open
    with suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.remove(path)
