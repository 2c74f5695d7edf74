"""How a BP series that was appended to is told from one that was written again."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...errors import UNREADABLE
from ...sources.folders import Folder
from ...sources.identity import Stamp
from ...sources.opening import source_at
from ...sources.source import Source
from .header import read_header

_FIELDS = struct.Struct("<QII")


class Landmark(NamedTuple):
    """A range of bytes that appending leaves alone, and that another run would fill otherwise."""

    path: str
    # Its start, size and checksum. Packed, since every task that goes to a worker carries them.
    packed: bytes

    @staticmethod
    def of(file: Source, start: int, size: int) -> "Landmark":
        checksum = zlib.crc32(file.read(start, size))
        return Landmark(file.path, _FIELDS.pack(start, size, checksum))


def _all_stand(landmarks: Sequence[Landmark], file: Source) -> bool:
    """Whether the file still holds what it held at each of these landmarks."""
    requests, remembered = [], []
    for landmark in landmarks:
        start, size, checksum = _FIELDS.unpack(landmark.packed)
        requests.append((start, memoryview(bytearray(size))))
        remembered.append(checksum)
    file.read_many(requests)
    return [zlib.crc32(data) for _, data in requests] == remembered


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
        folder = Folder(self.folder)
        try:
            header = read_header(folder.source("md.idx"))
        except UNREADABLE:
            return False
        now = folder.stamp("md.0")
        if header is None or now is None or self.closed_at.is_other_file(now):
            return False
        return header.writer_active or now.size > self.closed_at.size

    def samples_stand(self) -> bool:
        by_path: dict[str, list[Landmark]] = {}
        for of_step in self.landmarks.values():
            for landmark in of_step:
                by_path.setdefault(landmark.path, []).append(landmark)
        try:
            return all(_all_stand(marks, source_at(path)) for path, marks in by_path.items())
        except UNREADABLE:
            return False
