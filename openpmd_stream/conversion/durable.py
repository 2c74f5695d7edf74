"""File operations that leave either the old state or the new, also after a power cut."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ..sources.ahead import do_for_each
from ..sources.latency import LatencyMonitor
from ..sources.paths import files_of, names_in
from ..storage.detect import release

_NOT_OFFERED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
_ASIDE = ".old"


def start_writeback(path: str) -> int:
    """Let the disk start on a member while the next is prepared. Returns its size."""
    size = 0
    for file in files_of(path):
        descriptor = os.open(file, os.O_RDONLY)
        try:
            size += os.fstat(descriptor).st_size
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)
    return size


def sync(path: str) -> int:
    """Returns the size of a file, and 0 for a folder."""
    is_folder = os.path.isdir(path)
    if is_folder and sys.platform == "win32":  # it cannot open one
        return 0
    # Windows syncs only what is open for writing.
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        size = 0 if is_folder else os.fstat(descriptor).st_size
        _flush(descriptor)
    finally:
        os.close(descriptor)
    return size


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


def sync_all(path: str) -> int:
    """A file, or a folder and its files. Returns their size."""
    return sum(map(sync, dict.fromkeys([*files_of(path), path])))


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


def write_text(path: str, text: str, scratch_prefix: str, replace: bool) -> None:
    folder = os.path.dirname(path)
    with scratch_folder(folder, scratch_prefix) as scratch:
        name = os.path.basename(path)
        with open(os.path.join(scratch, name), "wb") as file:  # the same line ends everywhere
            file.write(text.encode("utf-8", "surrogateescape"))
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
