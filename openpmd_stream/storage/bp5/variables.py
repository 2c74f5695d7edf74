"""A writer's variable block in one step: a slot for each variable ever written, few live."""

import functools
import math
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...sources.source import Span, Window
from .. import limits, long_double
from ..base import Array, DeferredArray, decode, encode
from ..boxes import Box
from ..bp.array import JOINED, BlockArray, SingleText, Stacked, unsupported_array
from ..bp.blocks import FAR, PLAIN, Block, Blocks
from ..bp.layout import MOST_BLOCKS_IN_LAYOUT, BlockField, BpFields, Place
from ..bp.step import ZEROED_SECTOR, Decoded, Table, runs
from ..layout import WORD, Stream
from ..memory import MemoryArray
from . import zeros
from .formats import (
    BLOCK_HEAD,
    DTYPES,
    ID_BYTES,
    LONG_DOUBLE,
    VARIABLES_HEAD,
    FfsField,
    FfsFormats,
    field_dtype,
    is_long_double,
)

_SLOT = struct.Struct("<7Q")
# Those of an array, at least. 64 dead slots of any kind take more.
SLOT_BYTES = _SLOT.size
FIELDS_BEFORE_VARIABLES = 3
_ZERO_WORD = bytes(8)
_BATCH = 2048
_SHORT_TEXT_BYTES = 256
_TAIL_BYTES = 64 << 10
_SEARCHED_BYTES = 1 << 20
_COMPRESSED = "MetaArrayOp"
_UNITS = ("/unitSI", "UnitSI")
_FOREIGN_LONG_DOUBLES = "long doubles"

# With its name and its label for messages; then as `_describe` says.
_Variable = tuple[FfsField, str, str, str, np.dtype | str]


class _Slots(NamedTuple):
    """Some neighbouring variables, and the part of a block that holds their slots."""

    start: int
    size: int
    variables: list[_Variable]


class ArraySlot(NamedTuple):
    field: FfsField
    name: str
    label: str
    dtype: np.dtype

    @property
    def is_compressed(self) -> bool:
        return self.field.type.startswith(_COMPRESSED)


class VariableTable(Table):
    def __init__(
        self,
        window: Window,
        start: int,
        size: int,
        formats: FfsFormats,
        stream: Callable[[], Stream],
        column_major: bool,
    ) -> None:
        """`stream` tells where the writer's blocks lie."""
        self._window, self._start, self._size = window, start, size
        self._stream, self._column_major = stream, column_major
        self._head = window.read(start - BLOCK_HEAD.size, BLOCK_HEAD.size)
        self._words_of_bits, self._bits_at, self._data_bytes = VARIABLES_HEAD.unpack(
            self._read(0, VARIABLES_HEAD.size)
        )
        self._live = self._live_fields()
        self.count = len(self._live)
        self._formats = formats
        self._is_whole = self._has_whole_slots = False
        if self.count:
            self.format = formats[self._head[:ID_BYTES]]

    def _read(self, offset: int, count: int, ahead: int = 0) -> bytes:
        if offset + count > self._size:
            raise IndexError("a variable lies outside its block")
        return self._window.read(self._start + offset, count, ahead)

    def _live_fields(self) -> Sequence[int]:
        size = 8 * self._words_of_bits
        if not size:
            return ()
        if not self._bits_at:
            raise ValueError("its variables are zeros")
        # What the live slots point to comes right after the bits, and then the attributes.
        return live_fields(self._read(self._bits_at, size, ahead=size + _TAIL_BYTES))

    def require_whole(self) -> None:
        """Zeros decode without an error, into fewer variables, empty blocks or other places."""
        if self._is_whole:
            return
        if not self.count:
            self._formats.require_only_dead_slots(self._head)
        if self._words_of_bits > 1:
            self._require_all_bits()
        tail_at = self._bits_at + 8 * self._words_of_bits
        may_hold_sector = self.count and self._size - tail_at >= len(ZEROED_SECTOR)
        if may_hold_sector and self._holds_zeroed_sector(tail_at, self._size):
            self._require_whole_blocks()
        self._is_whole = True

    def _require_all_bits(self) -> None:
        """Zeros in the bit field end with a word. The slot before tells if they hide a variable."""
        live, first = self._live, FIELDS_BEFORE_VARIABLES
        for at in range(1 if isinstance(live, range) else self.count):
            before = live[at - 1] if at else first - 1
            if (live[at] - first) % 64 == 0 and live[at] - before > 64:
                (field,) = self.format.fields([live[at]])
                if any(self._slot_bytes(field.offset - SLOT_BYTES, SLOT_BYTES)):
                    raise ValueError("its list of variables has zeros")

    def _holds_zeroed_sector(self, start: int, end: int) -> bool:
        reach = _SEARCHED_BYTES + len(ZEROED_SECTOR)
        for at in range(start, end - len(ZEROED_SECTOR) + 1, _SEARCHED_BYTES):
            if ZEROED_SECTOR in self._read(at, min(reach, end - at)):
                return True
        return False

    def _require_whole_blocks(self) -> None:
        """Statistics and empty blocks can fill a sector with zeros too, so it takes more proof."""
        arrays, has_empty_blocks = [], False
        for (field, _, label, _, dtype), slot in self._slots(self._live):
            if field.type == "string":
                self._require_whole_text(slot)
            elif not isinstance(dtype, str):
                arrays.append(self._array(label, field, slot, dtype))
                empty_blocks = _SLOT.unpack_from(slot)[1] - len(arrays[-1].stored_blocks)
                has_empty_blocks |= empty_blocks > 0
                zeros.require_own_offsets(arrays[-1], empty_blocks)
        zeros.require_own_places(arrays, self._data_bytes if has_empty_blocks else 0)

    def _require_whole_text(self, slot: bytes) -> None:
        end = struct.unpack_from("<Q", slot)[0] + len(encode(self._text(slot)))
        half = len(ZEROED_SECTOR) // 2
        is_cut = end + half <= self._size and not any(self._read(end, half))
        if is_cut:
            raise ValueError("a string ends in zeros")

    def _require_whole_slots(self) -> None:
        """A single value may be 0. If a sector was lost, its neighbours are likely to show it."""
        for (field, name, _, _, dtype), slot in self._slots(self._live):
            has_pointer = field.type == "string" or not isinstance(dtype, str)
            if any(slot) or not (has_pointer or name.endswith(_UNITS)):
                continue
            reach = len(ZEROED_SECTOR) - field.size
            start, end = field.offset - reach, field.offset + field.size + reach
            if has_pointer or self._holds_zeroed_sector(max(start, 0), min(end, self._size)):
                raise ValueError("its variables are zeros")

    def text(self) -> bytes:
        if isinstance(self._live, range):
            return self.format.name_text(self._live)
        return b"\0".join(name for names, _ in self.batches() for name in names)

    def name_places(self) -> list[Span]:
        """Where the live variables' names lie in mmd.0."""
        if not self.count:
            return []
        places = zip(
            self.format.name_places(self._live), self.format.fields(self._live), strict=True
        )
        return [(at, at + len(field.name)) for at, field in places]

    def add_fields(self, fields: BpFields, place: Place, writer: int, base_at: int | None) -> None:
        """For a layout, once all arrays have been decoded.

        If only the live parts are gathered, pointers count from the word at `base_at`.
        """
        if not self.count:
            return
        tail_at = self._bits_at + 8 * self._words_of_bits
        tail = place(self._start + tail_at, self._size - tail_at)
        fields.free.append((tail, tail + self._size - tail_at))
        fields.never_zeroed.append(fields.free[-1])
        if base_at is None:
            data_bytes_at = place(self._start + VARIABLES_HEAD.size - 8, 8)
            fields.free.append((data_bytes_at, data_bytes_at + 8))

        def words(pointer: int, count: int) -> range:
            if not tail_at <= pointer <= self._size - 8 * count:
                raise ValueError("a pointer leads out of the block's tail")
            return range(tail + pointer - tail_at, tail + pointer - tail_at + 8 * count, 8)

        for (field, name, _, kind, dtype), slot in self._slots(self._live):
            if kind != "G" or isinstance(dtype, str) or self._column_major:
                raise ValueError("it has a variable of an unusual kind")
            if field.offset + len(slot) > tail_at:
                raise ValueError("a slot lies in the block's tail")
            rank, count, _, *pointers = struct.unpack_from(f"<{len(slot) // 8}Q", slot)
            if len(fields.blocks.get(name, ())) + count > MOST_BLOCKS_IN_LAYOUT:
                raise ValueError("it has too many blocks")
            slot_at = place(self._start + field.offset, len(slot))
            if base_at is not None:
                used = (k for k, pointer in enumerate(pointers, 3) if pointer)
                fields.links += [(slot_at + 8 * k, base_at) for k in used]
            shape, locations = words(pointers[0], rank), words(pointers[3], count)
            extents, offsets = words(pointers[1], rank * count), words(pointers[2], rank * count)
            sizes = words(pointers[4], count) if field.type.startswith(_COMPRESSED) else None
            blocks = fields.blocks.setdefault(name, [])
            for k in range(count):
                axes, size = slice(k * rank, (k + 1) * rank), sizes[k] if sizes else None
                blocks.append(
                    BlockField(shape, extents[axes], offsets[axes], locations[k], writer, size)
                )

    def batches(self) -> Iterator[tuple[list[bytes], Sequence[int]]]:
        self.require_whole()
        for first in range(0, self.count, _BATCH):
            tokens = self._live[first : first + _BATCH]
            yield [encode(_describe(field.name)[0]) for field in self.format.fields(tokens)], tokens

    def growth(self) -> tuple[int, int]:
        """Bytes that the live variables add to each later variable block, and to each format."""
        fields = self.format.fields(self._live)
        described = sum(16 + len(field.name) + len(field.type) + 2 for field in fields)
        return sum(field.size for field in fields), described

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        if tokens is None:  # or else they come from `batches`, which has looked
            self.require_whole()
        for variable, slot in self._slots(self._live if tokens is None else tokens):
            field, name, label, kind, dtype = variable
            if not isinstance(dtype, str):
                later = functools.partial(self._array, label, field, slot, dtype)
                array: Array = DeferredArray(label, dtype, later)
            elif kind == "g" and field.type == "string":
                array = SingleText(label, self._text(slot))
            elif kind == "g":
                if not (any(slot) or self._has_whole_slots):
                    self._require_whole_slots()
                    self._has_whole_slots = True
                array = _single_value(label, field, slot)
            elif dtype == _FOREIGN_LONG_DOUBLES:
                array = long_double.unreadable_long_doubles(label)
            else:
                array = unsupported_array(label, dtype)
            found.arrays.setdefault(name, []).append(array)

    def array_slots(self) -> list[ArraySlot]:
        """Of those live variables that are arrays."""
        return [
            ArraySlot(field, name, label, dtype)
            for (field, name, label, _, dtype), _ in self._slots(self._live)
            if not isinstance(dtype, str)
        ]

    def array(self, slot: ArraySlot) -> BlockArray:
        field, _, label, dtype = slot
        return self._array(label, field, self._slot_bytes(field.offset, field.size), dtype)

    def _slots(self, tokens: Sequence[int]) -> Iterator[tuple[_Variable, bytes]]:
        for run in runs(tokens, 8, _BATCH):
            low, size, variables = self._describe_all(run)
            slots = self._slot_bytes(low, size)
            for variable in variables:
                at = variable[0].offset - low
                yield variable, slots[at : at + variable[0].size]

    def _slot_bytes(self, offset: int, count: int) -> bytes:
        if not VARIABLES_HEAD.size <= offset <= self._size - count:
            raise IndexError("a variable lies outside its block")
        # Read past the window, whose buffer holds what the slots point to.
        if self._window.holds(self._start + offset, count):
            return self._read(offset, count)
        return self._window.file.read(self._window.start + self._start + offset, count)

    def _describe_all(self, tokens: Sequence[int]) -> "_Slots":
        """Variable-based steps all share one format, which keeps the latest result."""
        latest: tuple[Sequence[int], _Slots] | None = self.format.latest_use
        if latest is not None and latest[0] == tokens:
            return latest[1]
        fields, folder = self.format.fields(tokens), os.path.dirname(self._window.file.path)
        low = min(field.offset for field in fields)
        size = max(field.offset + field.size for field in fields) - low
        variables = []
        for field in fields:
            name, kind, dtype = _describe(field.name)
            variables.append((field, name, f"{folder}: {name}", kind, dtype))
        slots = _Slots(low, size, variables)
        self.format.latest_use = tokens, slots
        return slots

    def _pointed_to(self, at: int, words: int) -> bytes:
        if not at:
            raise ValueError("a null pointer in a variable")
        return self._read(at, 8 * words, _TAIL_BYTES)

    def _words(self, at: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self._pointed_to(at, count))

    def _columns(self, at: int, rows: int, columns: int = 1) -> np.ndarray:
        return np.ndarray((rows, columns), WORD, self._pointed_to(at, rows * columns))

    def _text(self, slot: bytes) -> str:
        """The slot points to it, and a zero ends it."""
        (at,) = struct.unpack_from("<Q", slot)
        if not at:
            raise ValueError("a null pointer in a variable")
        size = _SHORT_TEXT_BYTES
        while b"\0" not in (text := self._read(at, min(size, self._size - at))):
            if at + size >= self._size or size > limits.ATTRIBUTE_BYTES:
                raise ValueError("a string has no end")
            size *= 8
        return decode(text.partition(b"\0")[0])

    def _array(self, label: str, field: FfsField, slot: bytes, dtype: np.dtype) -> BlockArray:
        rank, count, _, shape_at, extents_at, offsets_at, locations_at = _SLOT.unpack_from(slot)
        if not (rank and count):
            raise ValueError("its description is zeros")
        if rank > limits.RANK or count > limits.BLOCKS:
            limits.check(label, "dimensions", rank, limits.RANK)
            limits.check(label, "blocks", count, limits.BLOCKS)
        is_compressed = field.type.startswith(_COMPRESSED)
        # The shape, the extent, the offset and the location follow each other without a gap.
        is_packed = (
            extents_at - shape_at
            == offsets_at - extents_at
            == locations_at - offsets_at
            == 8 * rank
        )
        is_one_plain_block = count == 1 and not is_compressed
        if is_one_plain_block and is_packed and not self._column_major:
            words = self._words(shape_at, 3 * rank + 1)  # the usual case, in one go
            shape, extent, offset = words[:rank], words[rank : 2 * rank], words[2 * rank : -1]
            file, position = self._stream().file, self._stream().position(words[-1])
            if extent == shape and 0 < math.prod(shape) <= limits.CELLS and not any(offset):
                return Stacked(label, dtype, shape, file, [(position, shape[0])])
            block = Block(Box(offset, extent), file, position)
            return BlockArray(label, dtype, shape, Blocks.of(rank, [block]))
        shape, order = self._words(shape_at, rank), -1 if self._column_major else 1
        extents = self._columns(extents_at, count, rank)
        table = np.zeros((count, 2 * rank + 3), np.uint64, "F")
        table[:, rank:-3] = extents[:, ::order]
        if JOINED not in shape:
            table[:, :rank] = self._columns(offsets_at, count, rank)[:, ::order]
        table[:, -2] = PLAIN
        if is_compressed:
            (sizes_at,) = struct.unpack_from("<Q", slot, _SLOT.size)
            table[:, -2:-1] = np.minimum(self._columns(sizes_at, count), np.uint64(FAR))
        locations, files = self._columns(locations_at, count), []
        if extents.all(axis=1).any():
            table[:, -3:-2] = self._stream().positions(locations, FAR)
            files.append((self._stream().file, None))
        return BlockArray(label, dtype, shape[::order], Blocks(table, files))


def live_fields(bits: bytes) -> Sequence[int]:
    """The fields that a step's bits mark as written. A range if there is no gap among them."""
    if not bits:
        return ()
    if bits.endswith(_ZERO_WORD):  # a writer adds a word only to set a bit in it
        raise ValueError("its list of variables has zeros")
    first = FIELDS_BEFORE_VARIABLES
    if len(bits) > 64:  # mostly zeros, which NumPy skips more quickly
        skipped = int(np.frombuffer(bits, np.bool_).nonzero()[0][0])
        bits, first = bits[skipped:], first + 8 * skipped
    number = int.from_bytes(bits, "little")
    lowest_bit = number & -number
    low, high = lowest_bit.bit_length() - 1, number.bit_length()
    if number.bit_count() == high - low:
        return range(first + low, first + high)
    flags = np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")
    live: list[int] = (flags.nonzero()[0] + first).tolist()
    return live


@functools.lru_cache(256)
def _describe(field_name: bytes) -> tuple[str, str, np.dtype | str]:
    """A variable's name, the letter for its kind, and its dtype or else what it is."""
    text = decode(field_name)
    if text[:4] in ("BPg_", "BPl_"):
        return text[4:], text[2], "a single value for each writer"
    if text[:4] not in ("BPG_", "BPJ_", "BPL_"):
        raise ValueError(f"a variable of an unknown kind, {text[:80]!r}")
    _, size, code, name = text.split("_", 3)
    dtype = DTYPES.get(int(code))
    if text[2] == "L":
        return name, "L", "a local array, with no global shape"
    if int(code) == LONG_DOUBLE and int(size) == 8:
        return name, text[2], np.dtype(np.float64)
    if int(code) == LONG_DOUBLE and not long_double.OURS_IS_X87:
        return name, text[2], _FOREIGN_LONG_DOUBLES
    if dtype is None or dtype.itemsize != int(size):
        return name, text[2], f"of type {code} with {size} bytes"
    return name, text[2], dtype


def _single_value(label: str, field: FfsField, slot: bytes) -> Array:
    if is_long_double(field.type, field.size) and not long_double.OURS_IS_X87:
        return long_double.unreadable_long_doubles(label)
    dtype = field_dtype(field.type, field.size)
    if dtype is None:
        return unsupported_array(label, f"a single {field.type} value")
    return MemoryArray(np.frombuffer(slot, dtype, 1).reshape(()))
