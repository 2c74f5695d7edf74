"""Questions about names. Unlike `os.path`, these never take a failure for absence."""

import errno
import os
import stat
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

from ..errors import AccessError, Error
from . import latency
from .descriptors import access_error, with_room
from .latency import note_request, totals
from .url import Status, Url

Entry = TypeVar("Entry")

# The errors which say that nothing is there.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def join(folder: str, name: str) -> str:
    """`name` is that of one file or folder."""
    if isinstance(folder, Url):
        return folder.child(name)
    # It is called for each file of a series, and os.path.join takes five times as long.
    return folder + os.sep + name if folder[-1:].isalnum() else os.path.join(folder, name)


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    return path.split_name() if isinstance(path, Url) else os.path.split(path)


def parent(path: str) -> str:
    return split(path)[0]


def status_of(path: str) -> os.stat_result | Status | None:
    """None if nothing is there."""
    totals.stats += 1
    started = perf_counter()
    try:
        return path.place.status(path) if isinstance(path, Url) else os.stat(path)
    except Error:
        raise
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise access_error(path, error) from error
    finally:
        if perf_counter() - started > latency.SLOW_SECONDS:
            latency.note_request(started)


def look_afresh(path: str) -> None:
    """A server may by now redirect this file, or those in this folder, to other ones."""
    if isinstance(path, Url) and hasattr(path.place, "forget_redirects"):
        path.place.forget_redirects(path)


def exists(path: str) -> bool:
    return status_of(path) is not None


def is_regular(path: str) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISREG(status.st_mode)


def is_offered(path: str) -> bool:
    """For a file that may be done without. A server may refuse hidden or unsigned names."""
    try:
        return is_regular(path)
    except AccessError as error:
        if not isinstance(path, Url) or error.errno != errno.EACCES:
            raise
        return False


def is_folder(path: str) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def real_path(path: str) -> str:
    """The absolute path, with every symbolic link on the way followed."""
    if isinstance(path, Url):
        return path
    totals.stats += 1
    started = perf_counter()
    real = os.path.realpath(path)
    note_request(started)
    return real


def names_in(folder: str) -> list[str]:
    """In no order. A folder that is not there has none."""
    if isinstance(folder, Url):
        return _listed(folder, folder.place.names)
    return _listed(folder, lambda path: with_room(os.listdir, path))


def entries_in(folder: str) -> list[tuple[str, bool]]:
    """Each name, and whether it is a folder and no link. Most disks tell that in the listing."""
    if isinstance(folder, Url):
        return [(name, is_folder(join(folder, name))) for name in names_in(folder)]

    def scan(path: str) -> list[tuple[str, bool]]:
        with os.scandir(path) as entries:
            return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]

    return _listed(folder, lambda path: with_room(scan, path))


def _listed(folder: str, listing: Callable[[Any], list[Entry]]) -> list[Entry]:
    totals.listings += 1
    started = perf_counter()
    try:
        return listing(folder)
    except Error:
        raise
    except OSError as error:
        if error.errno in ABSENT:
            return []
        raise access_error(folder, error) from error
    finally:
        note_request(started)


def is_link(path: str) -> bool:
    return not isinstance(path, Url) and os.path.islink(path)


def may_look_into(folder: str) -> bool:
    return isinstance(folder, Url) or os.access(folder, os.R_OK | os.X_OK)


def files_of(path: str) -> list[str]:
    """What a BP folder holds, or else the path itself."""
    return [join(path, name) for name in names_in(path)] if is_folder(path) else [path]
