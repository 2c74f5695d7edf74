"""The messages of an object header that describe values: types, shapes, attributes and links."""

import functools
import math
import struct
from typing import NamedTuple

import numpy as np

from .. import limits, long_double
from ..base import decode
from .metadata import UNDEFINED, Declined, bytes_for, word_at

_INTEGER, _FLOAT, _STRING, _COMPOUND, _ENUM, _RAGGED = 0, 1, 3, 6, 8, 9
_TYPE_HEAD = struct.Struct("<BBBxI")
# By size, normalisation and sign bit; offset and precision; exponent and mantissa; and bias.
_FLOATS = {
    (2, 0x20, 15, 0, 16, 10, 5, 0, 10, 15): "e",
    (4, 0x20, 31, 0, 32, 23, 8, 0, 23, 127): "f",
    (8, 0x20, 63, 0, 64, 52, 11, 0, 52, 1023): "d",
    (16, 0x00, 79, 0, 80, 64, 15, 0, 64, 16383): "g",
}
_ENDS_WITH_NUL, _PADDED_WITH_NUL, _PADDED_WITH_BLANKS = range(3)
# In place of a text of any length: that length, and the global heap and the index that hold it.
HEAP_TEXT = np.dtype([("size", "<u4"), ("heap", "<u8"), ("index", "<u4")])
_LONGEST_KEPT_BYTES = 512


class Datatype(NamedTuple):
    dtype: np.dtype
    # Of the message.
    size: int
    padding: int = _PADDED_WITH_NUL

    def text(self, stored: bytes) -> str:
        if self.padding == _PADDED_WITH_BLANKS:
            stored = stored.rstrip(b" ")
        elif self.padding == _ENDS_WITH_NUL:
            stored = stored.partition(b"\0")[0]
        return decode(stored.rstrip(b"\0"))


def datatype(data: bytes) -> Datatype:
    """Little-endian numbers, h5py's and openpmd-api's booleans and complex numbers, and texts."""
    first, bits, more_bits, size = _TYPE_HEAD.unpack_from(data)
    kind, version = first & 15, first >> 4
    if not (1 <= version <= 5 and kind <= 11 and size):
        raise ValueError("a datatype is impossible")
    if kind == _STRING and bits & 15 <= _PADDED_WITH_BLANKS and bits < 0x20 and size < 2**31:
        return Datatype(np.dtype(f"S{size}"), 8, bits & 15)
    if kind == _RAGGED and bits & 15 == 1 and size == HEAP_TEXT.itemsize:
        return Datatype(HEAP_TEXT, len(data), _ENDS_WITH_NUL)
    if not np.little_endian:
        raise Declined("numbers that this machine has in another order")
    is_plain_size = size in (1, 2, 4, 8)
    if kind == _INTEGER and not bits & 7 and is_plain_size:
        if struct.unpack_from("<HH", data, 8) == (0, 8 * size):
            return Datatype(np.dtype(f"{'i' if bits & 8 else 'u'}{size}"), 12)
    elif kind == _FLOAT:
        code = _FLOATS.get((size, bits, more_bits, *struct.unpack_from("<HH4BI", data, 8)))
        if code and (code != "g" or long_double.OURS_IS_X87):
            return Datatype(np.dtype(code), 20)
    elif kind == _COMPOUND and (bits, more_bits) == (2, 0):
        return _complex(data, version, size)
    elif kind == _ENUM and (bits, more_bits, size) == (2, 0, 1) and data[8] & 15 == _INTEGER:
        first_name, at = _name(data, 8 + datatype(data[8:]).size, version)
        second_name, at = _name(data, at, version)
        if {first_name: data[at], second_name: data[at + 1]} == {b"FALSE": 0, b"TRUE": 1}:
            return Datatype(np.dtype(bool), at + 2)
    raise Declined("an unusual type")


def _name(data: bytes, at: int, version: int) -> tuple[bytes, int]:
    """Of a type's member, and where the next field begins."""
    size = data.index(b"\0", at) + 1 - at
    return data[at : at + size - 1], at + size + (-size % 8 if version < 3 else 0)


def _complex(data: bytes, version: int, size: int) -> Datatype:
    at, members, width = 8, [], 4 if version < 3 else bytes_for(size)
    for _ in range(2):
        name, at = _name(data, at, version)
        offset = int.from_bytes(data[at : at + width], "little")
        has_axes = version == 1 and data[at + width]
        at += width + (28 if version == 1 else 0)
        if has_axes or data[at] & 15 != _FLOAT:
            raise Declined("a compound type")
        part = datatype(data[at:])
        members.append((name, offset, part.dtype.char))
        at += part.size
    code = members[0][2]
    is_complex = members == [(b"r", 0, code), (b"i", size // 2, code)] and code != "e"
    if not is_complex or size != 2 * np.dtype(code).itemsize:
        raise Declined("a compound type")
    return Datatype(np.dtype(code.upper()), at)


class Dataspace(NamedTuple):
    # None if it holds nothing.
    shape: tuple[int, ...] | None
    # Where in the message the shape lies, and the largest one if that is stated and finite.
    shape_at: int
    largest_at: int | None = None


def dataspace(data: bytes) -> Dataspace:
    version, rank, flags, kind = data[:4]
    if version not in (1, 2) or rank > limits.RANK or (version == 2 and kind > 2):
        raise ValueError("a dataspace is impossible")
    at = 8 if version == 1 else 4
    if version == 2 and kind == 2:
        return Dataspace(None, at)
    shape = struct.unpack_from(f"<{rank}Q", data, at)
    if math.prod(length or 1 for length in shape) > limits.CELLS:
        raise ValueError(f"a shape has more cells than the limit of {limits.CELLS}")
    if not (flags & 1 and rank):
        return Dataspace(shape, at)
    largest = struct.unpack_from(f"<{rank}Q", data, at + 8 * rank)
    if any(map(int.__gt__, shape, largest)):
        raise ValueError("a shape exceeds its own limit")
    return Dataspace(shape, at, None if largest[0] == UNDEFINED else at + 8 * rank)


class AttributeHead(NamedTuple):
    name: bytes
    type: Datatype
    shape: tuple[int, ...] | None
    # Where in the message its value lies.
    start: int
    end: int


def attribute_head(message: bytes) -> AttributeHead:
    """Iterations have the same names and types, so those are decoded only once."""
    version, name, kind, space = struct.unpack_from("<Bx3H", message)
    if version == 1:
        size = 8 + name + -name % 8 + kind + -kind % 8 + space + -space % 8
    else:
        size = 8 + (version == 3) + name + kind + space
    decoding = _attribute_head if size <= _LONGEST_KEPT_BYTES else _attribute_head.__wrapped__
    head = decoding(message[:size])
    if head.end > len(message):
        raise ValueError("an attribute runs past its end")
    return head


@functools.lru_cache(2048)
def _attribute_head(data: bytes) -> AttributeHead:
    version, flags, *sizes = struct.unpack_from("<BB3H", data)
    if version not in (1, 2, 3):
        raise ValueError("an attribute is impossible")
    if version > 1 and flags:
        raise Declined("an attribute with a shared type")
    at, parts = 8 + (version == 3), []
    for size in sizes:
        parts.append(data[at : at + size])
        at += size + (-size % 8 if version == 1 else 0)
    name, end, rest = parts[0].partition(b"\0")
    if not (name and end) or rest:
        raise ValueError("an attribute's name does not have its stated length")
    kind, shape = datatype(parts[1]), dataspace(parts[2]).shape
    size = 0 if shape is None else math.prod(shape) * kind.dtype.itemsize
    if size > limits.ATTRIBUTE_BYTES:
        raise ValueError(f"an attribute has more bytes than the limit of {limits.ATTRIBUTE_BYTES}")
    return AttributeHead(name, kind, shape, at, at + size)


def link(message: bytes, at: int = 0) -> tuple[bytes, int | None, int]:
    """Its name, its target unless it is soft or external, and where the name ends."""
    version, flags = message[at], message[at + 1]
    if version != 1 or flags > 0x1F:
        raise ValueError("a link is impossible")
    is_hard = not (flags & 8 and message[at + 2])
    at += 2 + (flags >> 3 & 1) + (8 if flags & 4 else 0) + (flags >> 4)
    start = at + (1 << (flags & 3))
    end = start + int.from_bytes(message[at:start], "little")
    if end > len(message):
        raise ValueError("a link runs past its end")
    return message[start:end], word_at(message, end)[0] if is_hard else None, end
