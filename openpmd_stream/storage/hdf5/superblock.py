"""The HDF5 superblock, which tells whether a file is finished, and where its root group lies."""

import struct
from typing import NamedTuple

from ...errors import DamagedError
from ...sources.folders import source_at
from ...sources.source import Source

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LONGEST = 100
_UNDEFINED = 2**64 - 1


class Superblock(NamedTuple):
    writer_active: bool
    end: int
    # None if the decoder does not take the file, as with a user block or short addresses.
    root: int | None = None
    stored: bytes = b""

    @property
    def has_checksum(self) -> bool:
        return self.stored[8] >= 2

    def require_whole(self, file: Source) -> None:
        file.require(0, self.end)


def find(file: Source) -> Superblock | None:
    """The superblock, or None if this is no HDF5 file."""
    size, at = file.size(), 0
    while at + len(SIGNATURE) <= size:
        head = file.read(at, min(_LONGEST, size - at))
        if head.startswith(SIGNATURE):
            if len(head) < 48:
                raise DamagedError(
                    f"{file.path} is cut short inside its HDF5 header. Restore a backup into "
                    "another folder."
                )
            return _parse(head, at)
        at = max(512, 2 * at)  # a user block may come first
    return None


def is_open_for_writing(path: str) -> bool:
    block = find(source_at(path))
    return block is not None and block.writer_active


def _parse(head: bytes, at: int) -> Superblock:
    version = head[8]
    if version < 2:
        widths, flags, addresses = head[13:15], head[20], 24 + 4 * version
        root_at, size = addresses + 40, addresses + 72
    else:
        widths, flags, addresses, root_at, size = head[9:11], head[11], 12, 36, 48
    end = head[addresses + 2 * widths[0] : addresses + 3 * widths[0]]
    block = Superblock(bool(flags & 0b101), int.from_bytes(end, "little"), None, head[:size])
    if at or version > 3 or widths != b"\x08\x08" or len(head) < size:
        return block
    base, _, _, driver = struct.unpack_from("<4Q", head, addresses)
    if base or (version < 2 and driver != _UNDEFINED):  # a driver may spread it over several files
        return block
    return block._replace(root=struct.unpack_from("<Q", head, root_at)[0])
