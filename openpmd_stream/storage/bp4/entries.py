"""One entry of a step's variable or attribute index (toolkit/format/bp/BPBase.inl in ADIOS2)."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import UnsupportedError
from ...sources.source import Span
from .. import limits, long_double
from ..base import Array, Value, decode
from ..boxes import Box
from ..bp.array import BlockArray, SingleText, Stacked, unsupported_array
from ..bp.blocks import FAR, PLAIN, Block, Blocks
from ..bp.folder import BpFolder
from ..bp.layout import MOST_BLOCKS_IN_LAYOUT, BlockField, BpFields
from ..bp.step import ZEROED_SECTOR
from ..layout import WORD, at_every_byte
from ..memory import MemoryArray

_MODULUS = 1 << 16
# That other readers, and the data files, can be trusted with.
LONGEST_TEXT = _MODULUS - 1
# What follows the strings: two tagged offsets, and in a variable an empty list of dimensions.
_TRAILER_BYTES = (18, 22)
_MOST_PLACES_TRIED = 100_000
# With more sets, one of each of the first few kinds is decoded, and the like ones as columns.
_FEW_SETS = 16
_MOST_KINDS_OF_SETS = 16
_SETS_AT_ONCE = 1 << 12

LONG_DOUBLE, STRING, STRINGS = 7, 9, 12
DTYPES: dict[int, np.dtype] = {
    code: np.dtype(name)
    for code, name in {
        0: "i1", 1: "i2", 2: "i4", 4: "i8", 50: "u1", 51: "u2", 52: "u4", 54: "u8", 5: "f4",
        6: "f8", 7: "g", 10: "c8", 11: "c16", 55: "i1",
    }.items()
}  # fmt: skip
# The shape of a local value.
_ONE_FOR_EACH_WRITER = 2**64 - 3
_VALUE, _MIN, _MAX, _OFFSET, _DIMENSIONS = 0, 1, 2, 3, 4
_PAYLOAD, _SUBFILE, _STEP, _OPERATOR, _MIN_MAX = 6, 7, 8, 11, 12
# Nothing else in a set depends on what follows these.
_FREE_TAGS = _STEP, _MIN, _MAX, _OFFSET, _PAYLOAD
_U16, _U32, _U64 = (struct.Struct(code).unpack_from for code in ("<H", "<I", "<Q"))
# How ADIOS2 lays out an attribute: step, subfile, one dimension, then the value.
_USUAL_ATTRIBUTE = struct.Struct("<5xB4xB4xBB2xQ16xB").unpack_from
_USUAL_VALUE_AT = 44
# After the value come its offset and its payload's, each with a tag.
_USUAL_TAIL_BYTES = 18
# And one block of a 1-D array without statistics: step, subfile, dimensions, offset, payload.
_USUAL_BLOCK = struct.Struct("<5xB4xBIBB2x3QB8xBQ")


class Texts(NamedTuple):
    values: list[str]
    end: int


def read_texts(data: bytes, at: int, end: int, count: int) -> Texts:
    """`end` is that of the set of characteristics in which they lie."""
    places = [at]
    while len(places) <= count and places[-1] + 2 <= end:
        places.append(_shortest_end(data, places[-1]))
    is_whole = len(places) > count and places[-1] <= end
    if end - at > _MODULUS and not (is_whole and end - places[-1] in _TRAILER_BYTES):
        places = _search_places(data, at, end, count)
    elif not is_whole:
        raise ValueError("a string runs past its entry")
    stored = [data[start + 2 : stop] for start, stop in itertools.pairwise(places)]
    if any(ZEROED_SECTOR in text for text in stored):
        raise ValueError("a string has zeros")
    return Texts(list(map(decode, stored)), places[-1])


def _shortest_end(data: bytes, at: int) -> int:
    return at + 2 + int.from_bytes(data[at : at + 2], "little")


def _search_places(data: bytes, at: int, end: int, count: int) -> list[int]:
    """The one choice of lengths with which the last string ends where the trailer begins."""
    # For each string: where it may end, and where it may then have begun.
    levels: list[dict[int, list[int]]] = [{at: []}]
    tried = 0
    while len(levels) <= count and levels[-1] and tried < _MOST_PLACES_TRIED:
        level: dict[int, list[int]] = {}
        for start in levels[-1]:
            for stop in range(_shortest_end(data, start), end, _MODULUS):
                level.setdefault(stop, []).append(start)
                tried += 1
        levels.append(level)
    choices = [end - size for size in _TRAILER_BYTES if end - size in levels[-1]]
    places: list[int] = []
    while len(choices) == 1:
        places.append(choices[0])
        choices = levels.pop()[choices[0]]
    if len(places) != count + 1:
        raise ValueError("the lengths of its long strings cannot be told")
    return places[::-1]


class Characteristics(NamedTuple):
    """What an entry says about one block or attribute."""

    dimensions: tuple[int, ...]  # count, shape and offset for each axis
    value: Value
    subfile: int
    position: int | None
    operator: str | None
    stored_bytes: int | None


def read_attribute(path: str, data: bytes, at: int, end: int) -> Value:
    """`at` is just past the entry's name. The last rank's value wins."""
    code, at = data[at + 2], at + 11
    if code not in DTYPES and code not in (STRING, STRINGS):
        raise _unknown(path, f"an attribute of type {code}")
    while True:  # skip to the last rank's set of characteristics
        following = at + 5 + _U32(data, at + 1)[0]
        if following >= end:
            break
        at = following
    if following - at > limits.ATTRIBUTE_BYTES:
        limits.check(path, "bytes in one attribute", following - at, limits.ATTRIBUTE_BYTES)
    if following > end:
        raise ValueError("an attribute runs past its entry")
    if code in DTYPES and at + _USUAL_VALUE_AT < end:
        step, subfile, dimensions, rank, count, value = _USUAL_ATTRIBUTE(data, at)
        if (step, subfile, dimensions, rank, value) == (_STEP, _SUBFILE, _DIMENSIONS, 1, _VALUE):
            at += _USUAL_VALUE_AT
            if code == LONG_DOUBLE:
                return _long_doubles(path, data[at : following - _USUAL_TAIL_BYTES], count)
            return _numbers(data, at, end, DTYPES[code], count)
    if code == LONG_DOUBLE and not long_double.OURS_IS_X87:
        raise _unknown(path, "a long double attribute in an unusual layout")
    found = _characteristics(path, data, at, following, code).value
    if found is None:
        raise ValueError("an attribute has no value")
    return found


def _long_doubles(path: str, raw: bytes, count: int) -> Value:
    """Only the room that they take tells the size that they had on the writer's machine."""
    if not count or len(raw) not in (8 * count, 16 * count):
        raise ValueError(f"{count} long doubles in {len(raw)} bytes")
    values = long_double.read_long_doubles(path, raw, len(raw) // count)
    return values[0] if count == 1 else values


def _numbers(data: bytes, at: int, end: int, dtype: np.dtype, count: int) -> Value:
    stop = at + count * dtype.itemsize
    if stop > end:
        raise ValueError("a value runs past its entry")
    values = np.frombuffer(data[at:stop], dtype)
    return values[0] if count == 1 else values


def read_variable(folder: BpFolder, name: str, data: bytes, at: int, end: int, order: int) -> Array:
    label = f"{folder.path}: {name}"
    code, at = data[at + 2], at + 11
    if code not in DTYPES and code != STRING:
        return unsupported_array(label, f"of type {code}")
    if code == LONG_DOUBLE and not long_double.OURS_IS_X87:
        return long_double.unreadable_long_doubles(label)
    if code != STRING and end - at == _USUAL_BLOCK.size:
        usual = _usual_block(folder, label, data, at, code)
        if usual is not None:
            return usual
    return _read_blocks(folder, label, data, _bounds_of_sets(label, data, at, end), code, order)


def _bounds_of_sets(label: str, data: bytes, at: int, end: int) -> Sequence[int]:
    """The stored number of sets is wrong when ranks wrote different numbers."""
    size = 5 + _U32(data, at + 1)[0] if at < end else 1
    count, rest = divmod(end - at, size)
    if _FEW_SETS < count <= limits.BLOCKS and not rest:
        lengths = np.ndarray(count, "<u4", data, at + 1, (size,))
        if (lengths == size - 5).all():
            return range(at, end + 1, size)
    bounds, length_at = [at], _U32
    while at < end:
        at += 5 + length_at(data, at + 1)[0]
        bounds.append(at)
    if len(bounds) == 1:
        raise ValueError("a variable has no blocks")
    if at > end:
        raise ValueError("a block runs past its entry")
    limits.check(label, "blocks", len(bounds) - 1, limits.BLOCKS)
    return bounds


def _read_blocks(
    folder: BpFolder, label: str, data: bytes, bounds: Sequence[int], code: int, order: int
) -> Array:
    count, shape = len(bounds) - 1, tuple[int, ...]()
    table, operators = np.empty(0, np.uint64), dict[str | None, int]()
    like = _LikeSets(data, bounds) if count > _FEW_SETS else None
    for k in like.waiting() if like else range(count):
        found = _characteristics(label, data, bounds[k], bounds[k + 1], code)
        if not found.dimensions and found.value is not None:
            is_text = code == STRING
            return SingleText(label, found.value) if is_text else MemoryArray(np.array(found.value))
        if not found.position:  # a data file begins with a header
            raise ValueError("a block has no position")
        extent, declared, offset = (found.dimensions[k::3][::order] for k in range(3))
        if _ONE_FOR_EACH_WRITER in declared or code == STRING:
            return unsupported_array(label, "a single value for each writer")
        if not any(declared) and all(extent):
            return unsupported_array(label, "a local array, with no global shape")
        if not k:
            shape, table = declared, np.empty((count, 2 * len(declared) + 3), np.uint64, "F")
        shape = tuple(map(max, zip(shape, declared, strict=True)))
        size = PLAIN if found.stored_bytes is None else min(found.stored_bytes, FAR)
        # Until the files are known, the last column has the operator and the subfile.
        operator = operators.setdefault(found.operator, len(operators)) << 32
        row = *offset, *extent, min(found.position, FAR), size, operator | found.subfile
        table[k] = np.array(row, np.uint64)
        if like and like.has_tries and any(declared) and found.value is None:
            with suppress(ValueError):  # an unusual set is no model for others
                places: dict[int, Span] = {}
                _characteristics(label, data, bounds[k], bounds[k + 1], code, places)
                like.fill(table, k, places, order)
    numbers, names = table[:, -1], list(operators)
    keys = sorted({int(numbers[0]), *numbers[1:][numbers[1:] != numbers[:-1]].tolist()})
    numbers[...] = np.array(keys, np.uint64).searchsorted(numbers)
    files = [(folder.data(key & 0xFFFFFFFF), names[key >> 32]) for key in keys]
    return BlockArray(label, DTYPES[code], shape, Blocks(table, files))


class _LikeSets:
    """Finds the sets that differ from a decoded one only in numbers that do not steer decoding."""

    def __init__(self, data: bytes, bounds: Sequence[int]) -> None:
        is_even = isinstance(bounds, range)
        edges = np.arange(bounds[0], bounds[-1] + 1, bounds[1] - bounds[0]) if is_even else bounds
        self._data, edges = data, np.asarray(edges, np.int64)
        self._starts, self._sizes = edges[:-1], np.diff(edges)
        self._is_waiting = np.ones(len(self._starts), bool)
        self.has_tries = True

    def waiting(self) -> Iterator[int]:
        """In order, those that `fill` has not taken."""
        for _ in range(_MOST_KINDS_OF_SETS):
            k = int(self._is_waiting.argmax())
            if not self._is_waiting[k]:
                return
            self._is_waiting[k] = False
            yield k
        self.has_tries = False
        yield from np.flatnonzero(self._is_waiting).tolist()

    def fill(self, table: np.ndarray, model: int, places: dict[int, Span], order: int) -> None:
        """The rows of the sets that are like `model`, whose row is filled and has these places."""
        data, start, size = self._data, int(self._starts[model]), int(self._sizes[model])
        words = range(places[_DIMENSIONS][0] + 3, places[_DIMENSIONS][1], 8)
        boxes = [*words[2::3][::order], *words[::3][::order]]
        free, size_at = _free_spans_of_block(data, places)
        free += [(at, at + 8) for at in boxes]
        free += [places[tag] for tag in (*_FREE_TAGS, _SUBFILE) if tag in places]
        is_fixed = np.ones(size, bool)
        for low, high in free:
            is_fixed[low - start : high - start] = False
        rows = np.flatnonzero(self._is_waiting & (self._sizes == size))
        mask, wanted = is_fixed * np.uint8(255), np.frombuffer(data, np.uint8, size, start)
        far = np.uint64(FAR)
        for first in range(0, len(rows), _SETS_AT_ONCE):
            part = rows[first : first + _SETS_AT_ONCE]
            sets = at_every_byte(data, np.dtype(f"V{size}"))[self._starts[part]]

            def column(at: int, dtype: np.dtype = WORD, sets: np.ndarray = sets) -> np.ndarray:
                return np.ndarray(len(sets), dtype, sets, at - start, (size,))

            differs = ((sets.view(np.uint8).reshape(-1, size) ^ wanted) & mask).any(axis=1)
            is_like = ~differs & (column(places[_PAYLOAD][0]) > 0)
            # The rows of the others are written again when their turn comes.
            for k, at in enumerate(boxes):
                table[:, k][part] = column(at)
            positions, stored, files = table[:, -3:].T
            positions[part] = np.minimum(column(places[_PAYLOAD][0]), far)
            stored[part] = stored[model] if size_at is None else np.minimum(column(size_at), far)
            files[part] = files[model] >> np.uint64(32) << np.uint64(32)
            if _SUBFILE in places:
                files[part] |= column(places[_SUBFILE][0], np.dtype("<u4"))
            self._is_waiting[part[is_like]] = False


def _usual_block(folder: BpFolder, label: str, data: bytes, at: int, code: int) -> Array | None:
    fields = _USUAL_BLOCK.unpack_from(data, at)
    step_tag, subfile_tag, subfile, dimensions_tag, rank, extent, length, offset = fields[:8]
    offset_tag, payload_tag, position = fields[8:]
    tags = step_tag, subfile_tag, dimensions_tag, offset_tag, payload_tag
    is_usual = rank == 1 and tags == (_STEP, _SUBFILE, _DIMENSIONS, _OFFSET, _PAYLOAD)
    if not (is_usual and position and 0 < length <= limits.CELLS):
        return None
    if (offset, extent) == (0, length):
        return Stacked(label, DTYPES[code], (length,), folder.data(subfile), [(position, length)])
    block = Block(Box((offset,), (extent,)), folder.data(subfile), position)
    return BlockArray(label, DTYPES[code], (length,), Blocks.of(1, [block]))


def add_fields(fields: BpFields, data: bytes, start: int, end: int, is_array: bool) -> None:
    """For a layout, once the entry has been decoded. `data` has it without length and id."""
    name_end = start + 4 + _U16(data, start + 2)[0]
    name, code, at = decode(data[start + 4 : name_end]), data[name_end + 2], name_end + 11
    if name in (fields.blocks if is_array else fields.attributes):
        raise ValueError("the order of two entries of one name matters")
    fields.names.append((start + 4, name_end))
    fields.least_location = 1
    blocks = fields.blocks.setdefault(name, []) if is_array else []
    while at < end:
        following, places = at + 5 + _U32(data, at + 1)[0], dict[int, Span]()
        found, at = _characteristics(name, data, at, following, code, places), following
        fields.free += [places[tag] for tag in _FREE_TAGS if tag in places]
        if is_array:
            if len(blocks) == MOST_BLOCKS_IN_LAYOUT:
                raise ValueError("it has too many blocks")
            blocks.append(_block_field(fields, data, found, places))
            continue
        if places[_PAYLOAD][1] != following or places[_OFFSET][1] + 9 != following:
            raise ValueError("whether its end is whole depends on a value")
        fields.free += [places[_SUBFILE]]
        if code in DTYPES:
            first, last = places[_VALUE]
            many = last - first != DTYPES[code].itemsize
            fields.add_attribute(name, first, last - first, DTYPES[code], many)
            if following < end:  # only the last rank's value is read
                fields.free.append((first, last))
        else:
            fields.attributes[name] = None


def _block_field(
    fields: BpFields, data: bytes, found: Characteristics, places: dict[int, Span]
) -> BlockField:
    if not found.dimensions or _VALUE in places:
        raise ValueError("it has a variable of an unusual kind")
    words = range(places[_DIMENSIONS][0] + 3, places[_DIMENSIONS][1], 8)
    free, size_at = _free_spans_of_block(data, places)
    fields.free += free
    location_at = places[_PAYLOAD][0]
    return BlockField(
        words[1::3], words[::3], words[2::3], location_at, found.subfile, size_at, found.operator
    )


def _free_spans_of_block(data: bytes, places: dict[int, Span]) -> tuple[list[Span], int | None]:
    """The numbers in its statistics and its operator, and where its stored size lies."""
    free, size_at = [], None
    if _MIN_MAX in places:
        free.append((places[_MIN_MAX][0] + 2, places[_MIN_MAX][1]))
    if _OPERATOR in places:
        at, end = places[_OPERATOR]
        at += 2 + data[at]
        length_at = at + 3 + 24 * data[at]
        free += [(at + 3, length_at), (length_at + 2, end)]
        size_at = length_at + 10
        if size_at + 8 > end:
            raise ValueError("its operator is described in an unusual way")
    return free, size_at


def _characteristics(
    path: str, data: bytes, at: int, end: int, code: int, places: dict[int, Span] | None = None
) -> Characteristics:
    """`places` is told where the bytes lie that follow each tag."""
    dimensions: tuple[int, ...] = ()
    value = position = operator = stored_bytes = None
    subfile, item_bytes = 0, DTYPES[code].itemsize if code in DTYPES else 0
    at += 5
    while at < end:
        tag, start = data[at], at + 1
        at = start
        if tag == _STEP:
            at += 4
        elif tag == _SUBFILE:
            subfile, at = _U32(data, at)[0], at + 4
        elif tag == _DIMENSIONS:
            if data[at] > limits.RANK:
                limits.check(path, "dimensions", data[at], limits.RANK)
            dimensions = struct.unpack_from(f"<{3 * data[at]}Q", data, at + 3)
            at += 3 + 8 * len(dimensions)
        elif tag == _OFFSET:
            at += 8
        elif tag == _PAYLOAD:
            position, at = _U64(data, at)[0], at + 8
        elif tag == _VALUE:
            value, at = _value(data, at, end, code, dimensions[0] if dimensions else 1)
        elif tag in (_MIN, _MAX):
            at += item_bytes
        elif tag == _MIN_MAX:
            (parts,) = _U16(data, at)
            at += 2 + 2 * item_bytes
            if parts > 1:
                at += 9 + 2 * (len(dimensions) // 3) + 2 * parts * item_bytes
        elif tag == _OPERATOR:
            operator = decode(data[at + 1 : at + 1 + data[at]])
            at += 2 + data[at]
            at += 3 + 24 * data[at]
            stored_bytes, at = _U64(data, at + 10)[0], at + 2 + _U16(data, at)[0]
        else:
            raise _unknown(path, f"a block characteristic {tag}")
        if places is not None:
            if tag in places:  # the shortcut in `read_attribute` would take the first
                raise ValueError("it has a characteristic twice")
            places[tag] = start, at
    if at != end:
        raise ValueError("a characteristic runs past its block")
    return Characteristics(dimensions, value, subfile, position, operator, stored_bytes)


def _value(data: bytes, at: int, end: int, code: int, count: int) -> tuple[Value, int]:
    if code in DTYPES:
        return _numbers(data, at, end, DTYPES[code], count), at + count * DTYPES[code].itemsize
    texts = read_texts(data, at, end, count if code == STRINGS else 1)
    return texts.values if code == STRINGS else texts.values[0], texts.end


def _unknown(path: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{path} has {what}, which is unknown: it is damaged, or needs a newer openpmd_stream."
    )
