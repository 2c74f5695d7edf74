"""A server's facts about a file, in the form of a file system's."""

import time
import zlib

from ..url import FILE_MODE, FOLDER_MODE, Status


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
