"""Whether a block of md.0 is whole, or has the zeros of a power cut or a lost sector.

Whole blocks have zeros too: padding, the high bytes of a number, a value of 0. So each check
looks at something that cannot be zero. All raise ValueError.
"""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...sources.source import Window
from .. import limits
from ..base import Array
from ..bp.array import BlockArray, as_block_array
from ..bp.step import ZEROED_SECTOR
from .formats import VARIABLES_HEAD, FfsFormat

_WORD = 8
_MOST_ALIGNMENT = 15
# The type that starts the name of an attribute which is a single double.
_ONE_DOUBLE = b":"
_DIGITS = re.compile(rb"\d+")


class MetadataBlock(NamedTuple):
    """A block without its header and padding. Its pointers count from `start`."""

    window: Window
    start: int
    length: int

    def read(self, offset: int, count: int) -> bytes:
        if count < 0 or offset + count > self.length:
            raise ValueError("a pointer leads out of its block")
        return self.window.read(self.start + offset, count)

    def words(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(offset, _WORD * count))


def require_whole_attributes(
    block: MetadataBlock, names_going_back: Iterator[Sequence[bytes]]
) -> None:
    """The block ends with its last row's name and value. Strings come after numbers."""
    numbers, numbers_at, strings, strings_at = block.words(0, 4)
    rows, rows_at = (strings, strings_at) if strings else (numbers, numbers_at)
    if not (rows and rows_at):
        raise ValueError("its attributes are zeros")
    name_at, count, value_at = block.words(rows_at + 3 * _WORD * (rows - 1), 3)
    if not name_at:
        raise ValueError("its attributes end in zeros")
    stored_name = block.read(name_at, min(block.length - name_at, limits.NAME_BYTES))
    name = stored_name.partition(b"\0")[0]
    padding = (value_at if count else block.length) - (name_at + len(name) + 1)
    if len(name) < 2 or not 0 <= padding < _WORD:
        raise ValueError("its last attribute's name ends in zeros")
    if not count:
        return
    if strings:
        (text_at,) = block.words(value_at + _WORD * (count - 1), 1)
        if text_at < value_at:
            raise ValueError("its last attribute's value is zeros")
        _require_whole_text(block, text_at, may_be_padded=name_at % _WORD == 0)
        return
    value = block.read(value_at, count)
    if name.startswith(_ONE_DOUBLE):
        _require_whole_double(name, value)
    if padding and not any(value):
        _require_whole_name(name[1:], padding, names_going_back)  # the first byte is the type


def _require_whole_double(name: bytes, value: bytes) -> None:
    """Without its last byte a double is 0 or below 1e-303. Only 0 occurs, and not as a unit."""
    is_unit = name.endswith((b"/unitSI", b"UnitSI"))
    if value[-1] == 0 and (any(value) or is_unit):
        raise ValueError("its last attribute's value ends in zeros")


def _require_whole_text(block: MetadataBlock, text_at: int, may_be_padded: bool) -> None:
    """The block's length counts its last text exactly, unless the writer pads every text."""
    text = block.read(text_at, block.length - text_at).partition(b"\0")[0]
    spare = block.length - (text_at + len(text) + 1)
    is_padding = may_be_padded and block.length % _WORD == 0 and spare < _WORD
    if spare and not is_padding:
        raise ValueError("its last attribute's text ends in zeros")


def _require_whole_name(
    name: bytes, padding: int, names_going_back: Iterator[Sequence[bytes]]
) -> None:
    """Zeros that took a name's last letters look like padding. Earlier steps have the full name."""
    pattern = _any_number(name)
    own = set(map(_any_number, next(names_going_back)))
    for names in names_going_back:
        earlier = set(map(_any_number, names))
        if pattern in earlier:
            return
        for missing in earlier - own:
            if missing.startswith(pattern) and len(missing) <= len(pattern) + padding:
                raise ValueError("its last attribute's name ends in zeros")


def _any_number(name: bytes) -> bytes:
    """Group-based names differ from step to step by the iteration's number."""
    return _DIGITS.sub(b"0", name)


def require_whole_old_attributes(block: MetadataBlock, layout: FfsFormat) -> None:
    """Single numbers lie in the struct. Texts and lists follow it, in the order of the fields."""
    fields = layout.fields(range(layout.field_count))
    pointers = [field for field in fields if field.type == "string" or "[" in field.type]
    starts = [block.words(field.offset, 1)[0] for field in pointers]
    ends = [*starts[1:], block.length]
    for field, start, end in zip(pointers, starts, ends, strict=True):
        if field.type != "string":
            continue
        if start < layout.struct_bytes:
            raise ValueError("its attributes end in zeros")
        text = block.read(start, max(end - start, 0)).partition(b"\0")[0]
        if end - (start + len(text) + 1) >= _WORD:
            raise ValueError("its attributes end in zeros")
    if pointers and pointers[-1].type == "string":
        _require_whole_text(block, starts[-1], may_be_padded=False)


def require_whole_variables(block: MetadataBlock, arrays: Iterable[Array]) -> None:
    """A step without attributes ends with the shape, boxes and locations of its last array."""
    _, _, data_bytes = VARIABLES_HEAD.unpack(block.read(0, VARIABLES_HEAD.size))
    ends_in_zeros = not any(block.words(block.length - 2 * _WORD, 2))
    blocked = list(filter(None, map(as_block_array, arrays)))
    require_own_places(blocked, data_bytes if ends_in_zeros else 0)


def require_own_places(arrays: Sequence[BlockArray], data_bytes: int) -> None:
    """Raise if blocks share bytes of a data file, or do not add up to `data_bytes`."""
    numbers: dict[str, int] = {}
    columns = [np.empty((3, 0), np.int64)]
    for array in arrays:
        blocks = array.stored_blocks
        own = [numbers.setdefault(file.path, len(numbers)) for file, _ in blocks.files]
        files, starts, sizes = blocks.ranges(array.dtype.itemsize)
        columns.append(np.array([np.array(own, np.int64)[files], starts, sizes]))
    ranges = np.concatenate(columns, axis=1)
    files, starts, sizes = ranges[:, np.lexsort(ranges[::-1])]
    gaps = (starts[1:] - (starts + sizes)[:-1])[files[1:] == files[:-1]]
    if (gaps < 0).any():
        raise ValueError("the locations of its arrays are zeros")
    # A block whose extent is zeros leaves data that nothing accounts for, beyond any alignment.
    padding = int(np.minimum(gaps, _MOST_ALIGNMENT).sum()) + _MOST_ALIGNMENT * bool(len(sizes))
    if sum(sizes.tolist()) + padding < data_bytes:
        raise ValueError("the extents of its arrays are zeros")


def require_own_offsets(array: BlockArray, empty_blocks: int) -> None:
    """A writer that fills a sector with blocks at the origin means to overwrite the whole array."""
    at_origin = np.count_nonzero(~array.stored_blocks.offsets.any(axis=1))
    # The extents lie right before the offsets, and a sector may cut a block at each of its ends.
    zero_bytes = _WORD * len(array.shape) * (at_origin + empty_blocks + 2)
    if at_origin > 1 and zero_bytes >= len(ZEROED_SECTOR) and array.has_holes():
        raise ValueError("the offsets of its arrays are zeros")
