"""mmd.0: the description of each metadata struct (thirdparty/ffs/ffs/fm/fm_internal.h).

A description lists every variable written so far, so only the rows that are asked for are read.
"""

import copy
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...errors import DamagedError
from ...sources.cache import Cache
from ...sources.ranges import Window
from ...sources.source import Source
from .. import limits
from ..bp.step import runs

ID_BYTES = 12
_RECORD = struct.Struct(f"<QQ{ID_BYTES}s")
_STRUCT = struct.Struct("<4xIIIxB")
_ROW = struct.Struct("<4I")
_DESCRIPTION_HEADER = 8
_SMALL_BYTES = 4096
# A description ends with text and at most 20 zeros. More than that have overwritten the text.
_END_BYTES = 24
_ZEROED_END = bytes(_END_BYTES)
_MOSTLY_SKIPPED_BYTES = 256 << 10


class Field(NamedTuple):
    name: bytes
    type: str
    size: int
    offset: int


class Format:
    def __init__(self, file: Source, start: int, size: int) -> None:
        self.size, self._window = size, Window(file, start, size, ahead=1)
        head = self._window.read(0, _STRUCT.size, ahead=size if size <= _SMALL_BYTES else 1)
        self._name_at, self.field_count, self.struct_bytes, self._rows_at = _STRUCT.unpack(head)
        if self._rows_at + _ROW.size * self.field_count > size:
            raise ValueError(f"{self.field_count} fields in a format of {size} bytes")
        self._fields: Cache[range, list[Field]] = Cache(2)
        self._name: bytes | None = None

    @property
    def name(self) -> bytes:
        if self._name is None:
            self._name = self._window.text(self._name_at)
        return self._name

    def _rows(self, first: int, last: int) -> bytes:
        if last >= self.field_count:
            raise IndexError(f"field {last} of {self.field_count}")
        return self._window.read(self._rows_at + _ROW.size * first, _ROW.size * (last + 1 - first))

    def name_text(self, numbers: range) -> bytes:
        """The stretch of text that holds these fields' names."""
        rows = self._rows(numbers[0], numbers[-1])
        start, end = _ROW.unpack_from(rows)[0], _ROW.unpack_from(rows, len(rows) - _ROW.size)[1]
        return self._window.read(start, end - start)

    def fields(self, numbers: Sequence[int]) -> list[Field]:
        if not isinstance(numbers, range):
            return [field for run in runs(numbers, 8, 2048) for field in self._read_fields(run)]
        return self._fields.get(numbers) or self._fields.put(numbers, self.fields(list(numbers)))

    def _read_fields(self, numbers: Sequence[int]) -> list[Field]:
        table = list(_ROW.iter_unpack(self._rows(numbers[0], numbers[-1])))
        rows = table if len(table) == len(numbers) else [table[n - numbers[0]] for n in numbers]
        offsets = [at for row in rows for at in row[:2]]
        start, last = min(offsets), max(offsets)
        text = self._window.read(start, min(last + 64, self._window.size) - start)
        if text.find(0, last - start) < 0:
            text = text[: last - start] + self._window.text(last) + b"\0"

        def word(at: int) -> bytes:
            return text[at - start : text.index(0, at - start, at - start + limits.NAME_BYTES)]

        return [Field(word(name), word(kind).decode(), *place) for name, kind, *place in rows]


class Formats:
    """Finds descriptions by id, hopping through the file no further than needed."""

    def __init__(self, file: Source) -> None:
        self.file = file
        self._places: dict[bytes, tuple[int, int]] = {}
        # Where the next record starts, and its first bytes if they have been read already.
        self._next_record = 0, b""
        self._size = 0
        self._recent: Cache[bytes, Format] = Cache(8)

    def __getitem__(self, key: bytes) -> Format:
        return self._recent.get(key) or self._recent.put(key, Format(self.file, *self._place(key)))

    def _place(self, key: bytes) -> tuple[int, int]:
        at, head = self._next_record
        while key not in self._places:
            id_bytes, size, found = _RECORD.unpack(head or self.file.read(at, _RECORD.size))
            if id_bytes != ID_BYTES or size < _END_BYTES:
                raise self._damaged(at)
            at += _RECORD.size
            if size > _MOSTLY_SKIPPED_BYTES:
                self.file.expect_scattered_reads()
            ending, head = self._bytes_around(at + size)
            if ending != _ZEROED_END:
                place = at + _DESCRIPTION_HEADER, size - _DESCRIPTION_HEADER
                self._places.setdefault(found, place)
            elif not head:  # otherwise a later run has appended records, which are of use
                raise self._damaged(at)
            at += size
            self._next_record = at, head
        return self._places[key]

    def _bytes_around(self, end: int) -> tuple[bytes, bytes]:
        """In one request: a record's last bytes, and the next one's first if it is there."""
        if end + _RECORD.size > self._size:
            self._size = self.file.size()
            if end + _RECORD.size > self._size:
                return self.file.read(end - _END_BYTES, _END_BYTES), b""
        data = self.file.read(end - _END_BYTES, _END_BYTES + _RECORD.size)
        is_record = data[_END_BYTES] == ID_BYTES
        return data[:_END_BYTES], data[_END_BYTES:] if is_record else b""

    def _damaged(self, at: int) -> DamagedError:
        return DamagedError(f"{self.file.path} is damaged at byte {at}. Restore it from a backup.")

    def only(self, keys: Iterable[bytes]) -> "Formats":
        part = copy.copy(self)
        part.forget_all_but(keys)
        return part

    def forget_all_but(self, keys: Iterable[bytes]) -> None:
        """Any other description is then looked for from the file's start again."""
        self._places = {key: self._places[key] for key in keys if key in self._places}
        self._next_record = 0, b""
