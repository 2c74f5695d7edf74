"""The HDF5 superblock, which tells whether a file is finished without loading h5py.

See "Format Signature and Superblock" in the HDF5 file format specification.
"""

from typing import NamedTuple

from ...errors import DamagedError
from ...sources.folders import source_at
from ...sources.source import Source

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LONGEST = 96


class Superblock(NamedTuple):
    writer_active: bool
    end: int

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
            return _parse(head)
        at = max(512, 2 * at)  # a user block may come first
    return None


def is_open_for_writing(path: str) -> bool:
    block = find(source_at(path))
    return block is not None and block.writer_active


def _parse(head: bytes) -> Superblock:
    version = head[8]
    if version < 2:
        width, flags, addresses = head[13], head[20], 24 + 4 * version
    else:
        width, flags, addresses = head[9], head[11], 12
    end = head[addresses + 2 * width : addresses + 3 * width]
    return Superblock(bool(flags & 0b101), int.from_bytes(end, "little"))
