"""A writer's attribute block in one step (BP5Serializer::OnetimeMarshalAttribute)."""

import functools
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from ...errors import UnsupportedError
from ...sources.source import Window
from .. import limits
from ..base import Value, decode
from ..bp.layout import BpFields, Place
from ..bp.step import Decoded, Table, runs
from ..long_double import read_long_doubles
from .formats import DTYPES, LONG_DOUBLE, STRING, FfsFormat, field_dtype, is_long_double

_HEAD = struct.Struct("<4Q")
_ROW = struct.Struct("<3Q")
_BATCH = 2048
_SMALL_BYTES = 64
_ARRAY_FLAG = 18
_NO_TYPE = -ord("0")
# More than pads a text and then its block.
_MOST_PADDING = 80
_DOUBLE_TAG = ord("0") + 10


class AttributeTable(Table):
    """The attributes that are new or changed: a table of numbers, then one of strings."""

    def __init__(self, window: Window, start: int, size: int) -> None:
        self._window, self._start, self._size = window, start, size
        head = self._read(0, _HEAD.size)
        numbers, numbers_at, strings, strings_at = _HEAD.unpack(head)
        self.count = attribute_count(head, size)
        # First token, rows, and where the table and what it points to lie.
        self._parts = (
            (0, numbers, numbers_at, strings_at if strings else size),
            (numbers, strings, strings_at, size),
        )

    def _read(self, offset: int, count: int) -> bytes:
        if offset + count > self._size:
            raise IndexError("an attribute lies outside its block")
        return self._window.read(self._start + offset, count)

    def text(self) -> bytes:
        return self._read(0, self._size)

    def _slabs(
        self, tokens: Sequence[int]
    ) -> Iterator[tuple[Sequence[int], tuple[int, ...], bytes, int]]:
        """Neighbouring rows, the bytes that they point to, and where those start."""
        for first, count, table_at, end in self._parts:
            if isinstance(tokens, range):
                groups: list[Sequence[int]] = [
                    range(row, min(row + _BATCH, first + count))
                    for row in range(first, first + count, _BATCH)
                ]
            elif len(tokens) == 1:
                groups = [tokens] if first <= tokens[0] < first + count else []
            else:
                groups = list(runs([t for t in tokens if first <= t < first + count], 1, _BATCH))
            for group in groups:
                # Values follow their row's order, so the next row's name marks the end.
                has_next_row = group[-1] + 1 < first + count
                at = table_at + _ROW.size * (group[0] - first)
                words = 3 * (group[-1] + 1 - group[0]) + has_next_row
                rows = struct.unpack(f"<{words}Q", self._read(at, 8 * words))
                low = rows[0]
                high = rows[-1] if has_next_row else end
                if min(rows[::3]) < max(low, _HEAD.size):
                    raise ValueError("attributes are out of order")
                yield group, rows[: words - has_next_row], self._read(low, high - low), low

    def batches(self) -> Iterator[tuple[Sequence[bytes], Sequence[int]]]:
        for tokens, rows, data, low in self._slabs(range(self.count)):
            yield [_name(data, at - low) for at in rows[::3]], tokens

    def add_fields(self, fields: BpFields, place: Place) -> None:
        """For a layout, once `decode` has accepted the table."""
        for _, rows, data, low in self._slabs(range(self.count)):
            ends = (*rows[3::3], low + len(data))
            for at, size, value_at, end in zip(
                rows[::3], rows[1::3], rows[2::3], ends, strict=True
            ):
                name, code = _name(data, at - low), data[at - low] - ord("0")
                name_at = place(self._start + at + 1, len(name))
                fields.names.append((name_at, name_at + len(name)))
                dtype = DTYPES.get(code % _ARRAY_FLAG)
                if dtype is None or not at + len(name) + 1 < value_at <= end - size:
                    fields.attributes[decode(name)] = None
                else:
                    offset = place(self._start + value_at, size)
                    fields.add_attribute(decode(name), offset, size, dtype, code >= _ARRAY_FLAG)

    @property
    def ends_in_text(self) -> bool:
        return bool(self._parts[1][1])

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        nodes, path = found.attrs, self._window.file.path
        for _, rows, data, low in self._slabs(range(self.count) if tokens is None else tokens):
            doubles = np.ndarray(max(len(data) - 7, 0), "<f8", data, strides=(1,))
            # One letter for each byte, so that offsets hold and ASCII names need no decoding.
            letters, longest = data.decode("latin-1"), limits.NAME_BYTES
            find, starts = letters.index, [at - low for at in rows[::3]]
            names = [letters[at + 1 : find("\0", at, at + longest)] for at in starts]
            if not "".join(names).isascii():
                names = [decode(name.encode("latin-1")) for name in names]
            last_node = None
            for name, start, count, at in zip(names, starts, rows[1::3], rows[2::3], strict=True):
                node, _, key = name.rpartition("/")
                if node != last_node:
                    last_node, attrs = node, nodes.setdefault(node, {})
                if count == 8 and data[start] == _DOUBLE_TAG and at >= low:
                    attrs[key] = doubles[at - low]
                else:
                    attrs[key] = _value(path, data[start] - ord("0"), count, at - low, data, low)


def attribute_count(head: bytes, size: int) -> int:
    """In a table of `size` bytes that starts with `head`."""
    numbers, _, strings, _ = _HEAD.unpack_from(head)
    count: int = numbers + strings
    # Writers store no block without attributes, so that is one of zeros.
    if not 0 < count * _ROW.size <= size:
        raise ValueError(f"{count} attributes in {size} bytes")
    return count


def _name(data: bytes, at: int) -> bytes:
    """Its first byte is the type, and no part of it."""
    name = data[at + 1 : data.index(0, at)]
    if not name:
        raise ValueError("an attribute's name is zeros")
    return name


def _value(path: str, code: int, count: int, at: int, data: bytes, low: int) -> Value:
    """`data` starts at the pointer `low`, and `at` counts from there."""
    if code == _NO_TYPE:
        raise ValueError("an attribute's name is zeros")
    if count > limits.ATTRIBUTE_BYTES:
        limits.check(path, "bytes in one attribute", count, limits.ATTRIBUTE_BYTES)
    if count and not 0 <= at <= len(data) - count:
        raise ValueError("an attribute's value is out of place")
    item_type = code % _ARRAY_FLAG
    if item_type == STRING:
        pointers = struct.unpack_from(f"<{count}Q", data, at if count else 0)
        texts = [_text(data, pointer - low) if pointer else "" for pointer in pointers]
        # Only names and texts follow. Each empty text may take a word of zeros.
        too_many = bytes(8 * count + _MOST_PADDING)
        end = data.index(0, max(at, pointers[-1] - low)) + len(too_many) if count else 0
        if data.find(too_many, at, end) >= 0:
            raise ValueError("an attribute's text has zeros")
        return texts if code >= _ARRAY_FLAG else texts[0]
    if item_type not in DTYPES or not 0 <= code < 2 * _ARRAY_FLAG:
        raise UnsupportedError(
            f"{path} has an attribute of the unknown type {code}. Try a newer openpmd_stream."
        )
    raw = data[at : at + count]
    if item_type == LONG_DOUBLE:
        is_list = code >= _ARRAY_FLAG
        return read_long_doubles(path, raw) if is_list else read_long_doubles(path, raw, count)[0]
    return _small_numbers(code, raw) if count <= _SMALL_BYTES else _numbers(code, raw)


def _numbers(code: int, raw: bytes) -> Value:
    values = np.frombuffer(raw, DTYPES[code % _ARRAY_FLAG])
    return values if code >= _ARRAY_FLAG else values[0]


# Units and shapes repeat in every iteration. The values are read-only, so they can be shared.
_small_numbers = functools.lru_cache(64)(_numbers)


def _text(data: bytes, at: int) -> str:
    if at < 0:
        raise ValueError("a string is out of place")
    return decode(data[at : data.index(0, at)])


def read_old_attributes(path: str, data: bytes, layout: FfsFormat) -> dict[bytes, Value]:
    """All attributes so far, as written with `UseOneTimeAttributes=off`: one field each."""
    values: dict[bytes, Value] = {}
    fields = iter(layout.fields(range(layout.field_count)))
    for field in fields:
        if field.name.endswith(b"_ElemCount") and field.name.startswith(b"BPG_"):
            (count,) = struct.unpack_from("<Q", data, field.offset)
            items = next(fields, None)
            if items is None:
                raise ValueError("an attribute has a count and no values")
            (at,) = struct.unpack_from("<Q", data, items.offset)
            kind = items.type.partition("[")[0]
            values[items.name[4:]] = _old_values(path, data, kind, items.size, count, at)
        else:
            name = field.name.split(b"_", 3)[3]
            values[name] = _old_values(path, data, field.type, field.size, 1, field.offset)[0]
    return values


def _old_values(path: str, data: bytes, kind: str, size: int, count: int, at: int) -> Value:
    if kind == "string":
        pointers = struct.unpack_from(f"<{count}Q", data, at)
        return [_text(data, pointer) if pointer else "" for pointer in pointers]
    if is_long_double(kind, size):
        return read_long_doubles(
            path, np.frombuffer(data, np.uint8, count * size, at).tobytes(), size
        )
    dtype = field_dtype(kind, size)
    if dtype is None:
        raise ValueError(f"unknown attribute type {kind!r}")
    return np.frombuffer(data, dtype, count, at)


class DecodedTable(Table):
    def __init__(self, values: dict[bytes, Value]) -> None:
        self._names, self._values, self.count = list(values), values, len(values)

    def batches(self) -> Iterator[tuple[list[bytes], Sequence[int]]]:
        yield self._names, range(self.count)

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        for token in range(self.count) if tokens is None else tokens:
            node, _, key = decode(self._names[token]).rpartition("/")
            found.attrs.setdefault(node, {})[key] = self._values[self._names[token]]
