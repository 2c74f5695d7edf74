"""Checked reads of an HDF5 file's metadata, and a record of them from which layouts are made.

The decoder raises one of BAD_BYTES for what cannot be HDF5, and `Declined` for what it leaves to
h5py. Its callers turn the first into a DamagedError.
"""

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ...sources.source import Source, Span

UNDEFINED = 2**64 - 1
# So that no sum of an address and a size overflows.
MOST_ADDRESS = 1 << 61
_PAGE_BITS, _AHEAD_BYTES, _MOST_PAGES = 12, 8 << 10, 64
# Where each request takes a wait, reading through a few small arrays saves one.
_AHEAD_BYTES_IF_SLOW = 64 << 10

word_at = struct.Struct("<Q").unpack_from
two_words_at = struct.Struct("<QQ").unpack_from


class Declined(ValueError):
    """It may well be valid HDF5, but is of a kind that openPMD's writers do not use."""


@functools.cache
def lookup3() -> Callable[[Any], int]:
    """HDF5's checksum. The older dialect has none, and so does not pay for the import."""
    from numcodecs.jenkins import jenkins_lookup3

    function: Callable[[Any], int] = jenkins_lookup3
    return function


class Trace:
    """Which bytes the decoder has read, and what some of them are. All are places in the file."""

    def __init__(self) -> None:
        self.blocks: dict[int, bytes] = {}
        # Of the words that hold an address.
        self.pointers: list[int] = []
        # Bytes that do not matter, such as the time of writing.
        self.free: list[Span] = []
        # The start and end of what each checksum covers, and its own place.
        self.checksums: dict[int, tuple[int, int]] = {}
        # By path. For an attribute: its place and size, its type, and whether it is a list.
        self.values: dict[str, tuple[int, int, np.dtype, bool]] = {}
        self.names: dict[str, int] = {}


class Metadata:
    """Threads can share it. It keeps a few pages, so make a new one when the file has changed."""

    def __init__(self, file: Source, trace: Trace | None = None) -> None:
        self.file, self.trace = file, trace
        self._size = file.size(enough=1)
        self._pages: dict[int, tuple[int, bytes]] = {}

    def read(self, at: int, size: int) -> bytes:
        start, data = self._pages.get(at >> _PAGE_BITS) or (0, b"")
        if not start <= at <= start + len(data) - size:
            if at + size > self._size:
                self.require(at, size)
            start = at >> _PAGE_BITS << _PAGE_BITS
            ahead = _AHEAD_BYTES_IF_SLOW if self.file.is_slow() else _AHEAD_BYTES
            data = self.file.read(start, min(max(at + size - start, ahead), self._size - start))
            if len(data) <= _AHEAD_BYTES_IF_SLOW:
                if len(self._pages) > _MOST_PAGES:
                    self._pages = {}
                pages = range(start >> _PAGE_BITS, (start + len(data) - 1 >> _PAGE_BITS) + 1)
                self._pages.update(dict.fromkeys(pages, (start, data)))
        return data[at - start : at - start + size]

    def require(self, at: int, size: int) -> None:
        if at + size > self._size:
            self._size = self.file.size()
            if at + size > self._size:
                raise ValueError("an address lies beyond the end of the file")

    def block(self, at: int, size: int, signature: bytes = b"") -> bytes:
        """All that is used of one structure. The signature includes the version."""
        data = self.read(at, size)
        if not data.startswith(signature):
            raise ValueError(f"there is no {signature[:4].decode()} at byte {at}")
        if self.trace:
            self.trace.blocks[at] = data
        return data

    def checked(self, at: int, size: int, signature: bytes, checksum_at: int = 0) -> bytes:
        """A block with a checksum, which is its end unless `checksum_at` is given."""
        data = self.block(at, size, signature)
        place = checksum_at or size - 4
        covered = data[:place] + bytes(4) + data[place + 4 :] if checksum_at else data[:place]
        if lookup3()(covered) != int.from_bytes(data[place : place + 4], "little"):
            raise ValueError(f"the {signature[:4].decode()} at byte {at} fails its checksum")
        if self.trace:
            self.trace.checksums[at + place] = at, at + len(covered)
        return data

    def note_pointers(self, *places: int) -> None:
        if self.trace:
            self.trace.pointers += places


def bytes_for(number: int) -> int:
    """The size of a field that has to hold numbers up to this."""
    return (max(number, 1).bit_length() + 7) // 8
