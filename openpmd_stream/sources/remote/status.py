"""A server's facts about a file or a folder, in the form of a file system's."""

import time
import zlib
from typing import NamedTuple

from ..url import FILE_MODE, FOLDER_MODE, Status

# For a reply, unless the storage option `timeout` says otherwise.
TIMEOUT_SECONDS = 30


def file_status(size: int, modified: float, version: str) -> Status:
    """`version` is any text that changes with the file, such as an ETag.

    A server's times are whole seconds, so the version takes the place of the fraction.
    """
    modified_ns = int(modified * 1e9)
    fraction = zlib.crc32(version.encode(errors="replace")) % 1_000_000_000
    return Status(FILE_MODE, size, modified_ns, modified_ns + fraction)


def folder_status() -> Status:
    """Servers do not say when a folder has changed, so it always may have."""
    now = time.time_ns()
    return Status(FOLDER_MODE, 0, now, now)


class FolderHints(NamedTuple):
    # Such a folder's name mostly ends in one of these.
    suffixes: tuple[str, ...]
    # It has at least one of these files, and may have others that are numbered from 0 on.
    names: tuple[str, ...]
    numbered: str
    # Names with these suffixes are those of files.
    files: tuple[str, ...]
    # The file that every run writes anew.
    anchor: str
