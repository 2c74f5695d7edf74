"""The files of a BP folder, the header of its index, and how its run is recognised."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...errors import UNREADABLE, UnsupportedError
from ...sources.cache import Cache
from ...sources.descriptors import MOST_OPEN
from ...sources.folders import Folder, source_at
from ...sources.identity import FileStat, Identity
from ...sources.source import Source

HEADER_BYTES = 64
# Of more data files than this, a look that is not thorough takes only so many.
FEW_DATA_FILES = 8
_PAGE_BYTES = 2 << 10
VERSION_AT, BP5_WRITER_ACTIVE_AT = 37, 39

_FIELDS = struct.Struct("<QII")


class Header(NamedTuple):
    version: int
    writer_active: bool
    column_major: bool


def read_header(file: Source) -> Header | None:
    """None if the file has no whole header. Raises for layouts that we would misread."""
    head = file.read_start(HEADER_BYTES)
    if len(head) < HEADER_BYTES or not head.startswith(b"ADIOS-BP"):
        return None
    library = head[32] - ord("0"), head[33] - ord("0")
    is_big_endian, version = head[36], head[VERSION_AT]
    bp5_minor_version = head[38]  # BP4 keeps its flag for an active writer here
    if version == 0 or (version == 5 and bp5_minor_version == 0):
        return None  # no writer stores these, so zeros have overwritten the header's end
    if is_big_endian:
        raise _refuse(file, "was written on a big-endian machine")
    if version == 4:
        return Header(4, writer_active=bool(head[38]), column_major=False)
    if version != 5:
        raise _refuse(file, f"is in format BP{version}, and only BP4 and BP5 are known")
    if bp5_minor_version != 2:
        raise _refuse(
            file, f"is in format version BP5.{bp5_minor_version}, and only BP5.2 is known"
        )
    if library < (2, 9):
        raise _refuse(file, "was written by ADIOS2 2.8, whose BP5 layout differs from later ones")
    is_active = bool(head[BP5_WRITER_ACTIVE_AT])
    return Header(5, writer_active=is_active, column_major=head[40] == ord("y"))


def _refuse(file: Source, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"{file.path} {cause}. Rewrite it as BP4 with adios2_reorganize from the ADIOS2 that wrote "
        "it, or try a newer openpmd_stream."
    )


class BpFolder(Folder):
    identity: Identity
    # So much of md.idx is whole records, which stay as they are.
    listed_index_bytes = 0
    _latest_named: tuple[int, Source] | None = None

    def __init__(self, identity: Identity) -> None:
        super().__init__(identity.path, identity)
        self.index = self.source("md.idx")
        self.metadata = self.source("md.0")
        self.formats = self.source("mmd.0")
        self._data: Cache[int, Source] = Cache(MOST_OPEN)
        self._numbers: Cache[int, int] = Cache(MOST_OPEN)
        self._index_page = 0, b""

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_index_page": (0, b"")}

    def index_bytes(self, offset: int, count: int) -> bytes:
        """Of a record that has been listed. In a loop, those of the next steps come with it."""
        start, page = self._index_page
        if not start <= offset <= start + len(page) - count:
            goes_on = page and 0 <= offset - start < 2 * _PAGE_BYTES
            size = max(count, min(_PAGE_BYTES, self.listed_index_bytes - offset) if goes_on else 0)
            start, page = self._index_page = offset, self.index.read(offset, size)
        return page[offset - start : offset - start + count]

    def used(self) -> list[Source]:
        data = filter(None, map(self._data.get, self._data.keys()))
        return [self.index, self.metadata, self.formats, *data]

    def data_named_at(self, offset: int) -> Source:
        """The data file whose number md.idx has at `offset`, as it has for a whole BP5 run."""
        latest = self._latest_named
        if latest is None or latest[0] != offset:
            number = self._numbers.get(offset)
            if number is None:
                stored = self.index.read(offset, 8)
                number = self._numbers.put(offset, int.from_bytes(stored, "little"))
            latest = self._latest_named = offset, self.data(number)
        return latest[1]

    def data(self, number: int) -> Source:
        """The data file with this number. Blocks share it, and so its descriptor."""
        return self._data.get(number) or self._data.put(number, self.source(f"data.{number}"))


class SampledRange(NamedTuple):
    """A range of bytes that appending leaves alone, and that another run would fill otherwise."""

    path: str
    # Its start, size and checksum. Packed, since every task that goes to a worker carries them.
    packed: bytes

    @staticmethod
    def of(file: Source, start: int, size: int) -> "SampledRange":
        checksum = zlib.crc32(file.read(start, size))
        return SampledRange(file.path, _FIELDS.pack(start, size, checksum))


def _all_stand(samples: Sequence[SampledRange], file: Source) -> bool:
    """Whether the file still holds what it held at each of these samples."""
    requests, remembered = [], []
    for sample in samples:
        start, size, checksum = _FIELDS.unpack(sample.packed)
        requests.append((start, memoryview(bytearray(size))))
        remembered.append(checksum)
    file.read_many(requests)
    return [zlib.crc32(data) for _, data in requests] == remembered


class BpFingerprint(NamedTuple):
    folder: str
    # The stat of md.0 if the writer had closed the series, else None.
    closed_at: FileStat | None
    # By the position of the step that they lie in.
    samples: Mapping[int, Sequence[SampledRange]]

    def may_have_been_appended_to(self) -> bool:
        """A closed series changes only if a writer has it open again, or has added steps."""
        if self.closed_at is None:
            return True
        folder = Folder(self.folder)
        try:
            header = read_header(folder.source("md.idx"))
        except UNREADABLE:
            return False
        now = folder.stat("md.0")
        if header is None or now is None or self.closed_at.is_other_file(now):
            return False
        return header.writer_active or now.size > self.closed_at.size

    def samples_stand(self) -> bool:
        by_path: dict[str, list[SampledRange]] = {}
        for of_step in self.samples.values():
            for sample in of_step:
                by_path.setdefault(sample.path, []).append(sample)
        try:
            return all(_all_stand(marks, source_at(path)) for path, marks in by_path.items())
        except UNREADABLE:
            return False
