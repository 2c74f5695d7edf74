"""mmd.0: the description of each metadata struct, and BP5's types.

A description lists every variable written so far, so only the rows that are asked for are read.
"""

import copy
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import DamagedError
from ...sources.cache import Cache
from ...sources.source import Prefetched, Source, Span, Window
from .. import limits
from ..bp.step import runs

# A block's format id, and its length without this header and without padding.
BLOCK_HEAD = struct.Struct("<12sQ4x")
# The words in the bit field, a pointer to it, and the size of the writer's data in this step.
VARIABLES_HEAD = struct.Struct("<3Q")

LONG_DOUBLE, STRING = 11, 14
DTYPES: dict[int, np.dtype] = {
    code: np.dtype(name)
    for code, name in {
        1: "i1", 2: "i2", 3: "i4", 4: "i8", 5: "u1", 6: "u2", 7: "u4", 8: "u8", 9: "f4", 10: "f8",
        11: "g", 12: "c8", 13: "c16", 15: "i1",
    }.items()
}  # fmt: skip
_KINDS = {
    "integer": "i", "unsigned integer": "u", "float": "f", "complex4": "c", "complex8": "c",
    "char": "i",
}  # fmt: skip

ID_BYTES = 12
_RECORD = struct.Struct(f"<QQ{ID_BYTES}s")
_STRUCT = struct.Struct("<4xIIIxB")
ROW = struct.Struct("<4I")
_DESCRIPTION_HEADER = 8
_SMALL_BYTES = 4096
# A description ends with text and at most 20 zeros. More than that have overwritten the text.
_END_BYTES = 24
_ZEROED_END = bytes(_END_BYTES)
# Of a larger record we read so little that the kernel should not read ahead.
MOSTLY_SKIPPED_BYTES = 256 << 10
# The live variables' names come last in a description, but for that of their struct.
_LAST_STRUCT_BYTES, _MOST_NAME_BYTES = 1024, 32 << 10
# It holds a record's header, and that of its first struct.
_NEXT_HEAD_BYTES = 256
_TYPE_BYTES = 64
_KNOWN_NAME_BYTES = 4 << 10
_PLACE = np.dtype([("key", f"V{ID_BYTES}"), ("start", "<u8"), ("size", "<u8")])


def is_long_double(type_name: str, size: int) -> bool:
    """Of a struct field. Ask this first, since `field_dtype` would give this machine's."""
    return type_name == "float" and size == 16


def field_dtype(type_name: str, size: int) -> np.dtype | None:
    """The dtype of a struct field, or None if it is not a number."""
    try:
        return np.dtype(f"{_KINDS[type_name]}{size}")
    except (KeyError, TypeError):
        return None


class FfsField(NamedTuple):
    name: bytes
    type: str
    size: int
    offset: int


class FieldRows(NamedTuple):
    """Where some neighbouring fields of a description are listed."""

    span: Span
    description_start: int
    description_size: int

    def read(self, file: Prefetched, with_last_type: bool = False) -> tuple[bytes, bytes]:
        """The rows, and the stretch of text that holds their names."""
        (first, end), start, size = self
        rows = file.read(first, end - first)
        low, high = _name_span(rows)
        if not low <= high <= size:
            raise ValueError("a name lies outside its format")
        if not with_last_type:
            return rows, file.read(start + low, high - low)
        text = file.read(start + low, min(high + _TYPE_BYTES, size) - low)
        return rows, text[: text.index(0, high - low) + 1]


class FfsFormat:
    def __init__(self, file: Source, start: int, size: int) -> None:
        self.size, self._window = size, Window(file, start, size, ahead=1)
        head = self._window.read(0, _STRUCT.size, ahead=size if size <= _SMALL_BYTES else 1)
        self._name_at, self.field_count, self.struct_bytes, self._rows_at = _STRUCT.unpack(head)
        if self._rows_at + ROW.size * self.field_count > size:
            raise ValueError(f"{self.field_count} fields in a format of {size} bytes")
        self._fields: Cache[range, list[FfsField]] = Cache(2)
        self._name: bytes | None = None
        # For the variable tables that use it, to keep what they have made of its fields.
        self.latest_use: Any = None

    @property
    def name(self) -> bytes:
        if self._name is None:
            self._name = self._window.text(self._name_at)
        return self._name

    def _rows(self, first: int, last: int) -> bytes:
        if last >= self.field_count:
            raise IndexError(f"field {last} of {self.field_count}")
        return self._window.read(self._rows_at + ROW.size * first, ROW.size * (last + 1 - first))

    def name_text(self, numbers: range) -> bytes:
        """The stretch of text that holds these fields' names."""
        start, end = _name_span(self._rows(numbers[0], numbers[-1]))
        return self._window.read(start, end - start)

    def name_places(self, numbers: Sequence[int]) -> list[int]:
        """Where these fields' names lie in mmd.0."""
        return [self._window.start + ROW.unpack(self._rows(k, k))[0] for k in numbers]

    def fields(self, numbers: Sequence[int]) -> list[FfsField]:
        if not isinstance(numbers, range):
            return [field for run in runs(numbers, 8, 2048) for field in self._read_fields(run)]
        return self._fields.get(numbers) or self._fields.put(numbers, self.fields(list(numbers)))

    def _read_fields(self, numbers: Sequence[int]) -> list[FfsField]:
        table = list(ROW.iter_unpack(self._rows(numbers[0], numbers[-1])))
        rows = table if len(table) == len(numbers) else [table[n - numbers[0]] for n in numbers]
        offsets = [at for row in rows for at in row[:2]]
        start, last = min(offsets), max(offsets)
        text = self._window.read(start, min(last + _TYPE_BYTES, self._window.size) - start)
        if text.find(0, last - start) < 0:
            text = text[: last - start] + self._window.text(last) + b"\0"

        def word(at: int) -> bytes:
            return text[at - start : text.index(0, at - start, at - start + limits.NAME_BYTES)]

        fields = [FfsField(word(name), word(kind).decode(), *place) for name, kind, *place in rows]
        # A type follows its name, so it also shows zeros that have only shortened that.
        if not (start and all(field.name and field.type and field.size for field in fields)):
            raise DamagedError(
                f"{self._window.file.path} is damaged: the description at byte "
                f"{self._window.start} has zeros for a field. Restore it from a backup."
            )
        return fields


class FfsFormats:
    """Finds descriptions by id, hopping through the file no further than needed."""

    def __init__(self, file: Source) -> None:
        self.file = file
        self._places: dict[bytes, tuple[int, int]] = {}
        # Where the next record starts, and its first bytes if they have been read already.
        self._next_record = 0, b""
        self._size = 0
        # Descriptions that were found from the end of the file.
        self._last_places: dict[bytes, tuple[int, int]] = {}
        self._recent: Cache[bytes, FfsFormat] = Cache(8)

    def __getitem__(self, key: bytes) -> FfsFormat:
        return self.get(key, self.file)

    def get(self, key: bytes, file: Source | Prefetched) -> FfsFormat:
        """It is looked for through `file`."""
        found = self._recent.get(key)
        return found or self._recent.put(key, FfsFormat(self.file, *self._place(key, file)))

    def rows(self, key: bytes, fields: range, file: Prefetched) -> FieldRows:
        """The first half of what `FfsFormat.name_text` does, so that each can be batched."""
        start, size = self._place(key, file)
        _, field_count, _, rows_at = _STRUCT.unpack(file.read(start, _STRUCT.size))
        if rows_at + ROW.size * field_count > size or fields.stop > field_count:
            raise ValueError(f"field {fields[-1]} of {field_count} in a format of {size} bytes")
        first = start + rows_at + ROW.size * fields.start
        return FieldRows((first, first + ROW.size * len(fields)), start, size)

    def id_place(self, key: bytes) -> int:
        """Where mmd.0 has this id."""
        return self._place(key, self.file)[0] - _DESCRIPTION_HEADER - ID_BYTES

    def require_only_dead_slots(self, head: bytes) -> None:
        """Of a variable block with this header, whose bits mark no variable as written."""
        key, length = BLOCK_HEAD.unpack(head)
        if not 0 < length <= self[key].struct_bytes + 8:
            raise ValueError("its variables are zeros")

    def _place(self, key: bytes, file: Source | Prefetched) -> tuple[int, int]:
        if key in self._last_places:
            return self._last_places[key]
        at, head = self._next_record
        while key not in self._places:
            id_bytes, size, found = _RECORD.unpack(head or file.read(at, _RECORD.size))
            if id_bytes != ID_BYTES or size < _END_BYTES:
                raise self._damaged(at)
            at += _RECORD.size
            if size > MOSTLY_SKIPPED_BYTES:
                self.file.expect_scattered_reads()
            ending, head = self._bytes_around(at + size, file)
            if ending != _ZEROED_END:
                place = at + _DESCRIPTION_HEADER, size - _DESCRIPTION_HEADER
                self._places.setdefault(found, place)
            elif not head:  # otherwise a later run has appended records, which are of use
                raise self._damaged(at)
            at += size
            self._next_record = at, head
        return self._places[key]

    def _bytes_around(self, end: int, file: Source | Prefetched) -> tuple[bytes, bytes]:
        """In one request: a record's last bytes, and the next one's first if it is there."""
        if end + _RECORD.size > self._size:
            self._size = self.file.size()
            if end + _RECORD.size > self._size:
                return file.read(end - _END_BYTES, _END_BYTES), b""
        data = file.read(end - _END_BYTES, _END_BYTES + _RECORD.size)
        is_record = data[_END_BYTES] == ID_BYTES
        return data[:_END_BYTES], data[_END_BYTES:] if is_record else b""

    def likely_spans(self, keys: Sequence[bytes]) -> list[Span]:
        """`keys` are in the order of their first use, which is that of their records.

        An id states its description's size, so the hops through the file can be foreseen.
        """
        at, head = self._next_record
        is_new = not all(map(self._places.__contains__, keys))
        spans = [(at, at + _NEXT_HEAD_BYTES)] if is_new and not head else []
        padding = last_size = 0
        for key in dict.fromkeys(keys):
            if key in self._places:
                start, size = self._places[key]
                tail = min(size, _KNOWN_NAME_BYTES)
                spans += [(start, start + _STRUCT.size), (start + size - tail, start + size)]
                continue
            size = _stated_size(key)
            at += _RECORD.size + size
            padding += -size % 8  # some writers add it
            # A group-based step adds its names to those of the step before.
            name_bytes = min(size - last_size, _MOST_NAME_BYTES) if size > last_size else 0
            tail = size if size <= _SMALL_BYTES else name_bytes + _LAST_STRUCT_BYTES
            spans.append((at - tail, at + padding + _NEXT_HEAD_BYTES))
            last_size = size
        return spans

    def find_at_end(self, keys: Sequence[bytes]) -> bool:
        """Look for the last step's descriptions at the file's end. False if none is there."""
        end, found = self.file.size(), False
        for key in reversed(list(dict.fromkeys(keys))):
            stated = _stated_size(key)
            for size in sorted({stated, stated + -stated % 8}):
                at = end - size - _RECORD.size
                if size < _END_BYTES or at < 0:
                    continue
                is_there = _RECORD.unpack(self.file.read(at, _RECORD.size)) == (ID_BYTES, size, key)
                if is_there and self.file.read(end - _END_BYTES, _END_BYTES) != _ZEROED_END:
                    start = at + _RECORD.size + _DESCRIPTION_HEADER
                    self._last_places[key] = start, size - _DESCRIPTION_HEADER
                    end, found = at, True
                    break
        return found

    def places(self) -> np.ndarray:
        """What `restore` takes."""
        return np.array([(key, *place) for key, place in self._places.items()], _PLACE)

    def restore(self, places: np.ndarray) -> None:
        for key, start, size in places.astype(_PLACE).tolist():
            self._places.setdefault(key, (start, size))
        end = max(map(sum, self._places.values()), default=0)
        if end > self._next_record[0]:
            self._next_record = end, b""

    def _damaged(self, at: int) -> DamagedError:
        return DamagedError(
            f"{self.file.path} is damaged at byte {at}. Restore a backup into another folder."
        )

    def only(self, keys: Sequence[bytes]) -> "FfsFormats":
        part = copy.copy(self)
        part.forget_all_but(keys)
        return part

    def forget_all_but(self, keys: Sequence[bytes]) -> None:
        """Any other description is then looked for from the file's start again."""
        places = (self._last_places.get(key) or self._places.get(key) for key in keys)
        self._places = {key: place for key, place in zip(keys, places, strict=True) if place}
        self._last_places, self._next_record = {}, (0, b"")


def _name_span(rows: bytes) -> Span:
    """From the first row's name to the last one's type, which follows its name."""
    return ROW.unpack_from(rows)[0], ROW.unpack_from(rows, len(rows) - ROW.size)[1]


def _stated_size(key: bytes) -> int:
    return int.from_bytes(key[1:4], "big") << 2
