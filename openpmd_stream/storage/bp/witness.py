"""How a BP series that was appended to is told from one that was written again."""

import os
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...errors import UNREADABLE
from ...sources.files import File
from ...sources.identity import Stamp, stamp_of
from .header import read_header

_FIELDS = struct.Struct("<QII")


class Landmark(NamedTuple):
    """A range of bytes that appending leaves alone, and that another run would fill otherwise."""

    path: str
    # Its start, size and checksum. Packed, since every task that goes to a worker carries them.
    packed: bytes

    @staticmethod
    def of(file: File, start: int, size: int) -> "Landmark":
        return Landmark(file.path, _FIELDS.pack(start, size, zlib.crc32(file.read(start, size))))

    def stands_in(self, file: File) -> bool:
        start, size, _ = _FIELDS.unpack(self.packed)
        return self == Landmark.of(file, start, size)


class BpWitness(NamedTuple):
    folder: str
    # The stamp of md.0 if the writer had closed the series, else None.
    closed_at: Stamp | None
    # By the position of the step that they lie in.
    landmarks: Mapping[int, Sequence[Landmark]]

    def may_have_been_appended_to(self) -> bool:
        """A closed series changes only if a writer has it open again, or has added steps."""
        if self.closed_at is None:
            return True
        try:
            header = read_header(File(os.path.join(self.folder, "md.idx")))
        except UNREADABLE:
            return False
        now = stamp_of(os.path.join(self.folder, "md.0"))
        if header is None or now is None or self.closed_at.is_other_file(now):
            return False
        return header.writer_active or now.size > self.closed_at.size

    def samples_stand(self) -> bool:
        marks = [mark for of_step in self.landmarks.values() for mark in of_step]
        files = {mark.path: File(mark.path) for mark in marks}
        try:
            return all(mark.stands_in(files[mark.path]) for mark in marks)
        except UNREADABLE:
            return False
