"""The variable blocks of many writers as one table, whose arrays are decoded as columns.

It gives what a `VariableTable` for each writer gives, and leaves all that is unusual to those.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...sources.source import Source
from .. import limits
from ..base import Array, DeferredArray, encode
from ..bp.array import JOINED, BlockArray, join_arrays
from ..bp.blocks import FAR, PLAIN, Blocks
from ..bp.step import ZEROED_SECTOR, Decoded, Table
from ..layout import WORD, at_every_byte
from .formats import BLOCK_HEAD, ID_BYTES, VARIABLES_HEAD
from .variables import SLOT_BYTES, ArraySlot, VariableTable

# With more writers, this is quicker than a table for each, and than a layout.
FEW_WRITERS = 64
# Their variable blocks are held in memory.
MOST_BYTES = 64 << 20

# From writers and locations in their output to files, which of those each is in, and where.
Locate = Callable[[np.ndarray, np.ndarray], tuple[list[Source], np.ndarray, np.ndarray]]


class _Kind(NamedTuple):
    """Writers with the same format and the same live variables, and the table of the first."""

    model: VariableTable
    writers: list[int]


class RanksTable(Table):
    """A token is a variable's place among the names."""

    def __init__(
        self,
        data: bytes,
        blocks: Sequence[tuple[int, int]],
        table_of: Callable[[int], VariableTable],
        locate: Locate,
        column_major: bool,
    ) -> None:
        """`blocks` are the start and size in `data` of each writer's variable block."""
        self._data, self._table_of, self._locate = data, table_of, locate
        self._order = -1 if column_major else 1
        starts, sizes = np.array(blocks, np.int64).T
        self._starts, self._sizes = starts + BLOCK_HEAD.size, sizes - BLOCK_HEAD.size
        self._doubtful: list[int] = []
        kinds: dict[tuple[bytes, int, bytes], _Kind] = {}
        for writer, (at, size) in enumerate(blocks):
            if not size:
                continue
            body, end = at + BLOCK_HEAD.size, at + size
            words, bits_at, _ = VARIABLES_HEAD.unpack_from(data, body)
            tail = body + bits_at + 8 * words
            if max(tail, body + VARIABLES_HEAD.size) > end:
                raise IndexError("a variable lies outside its block")
            key = data[at : at + ID_BYTES], bits_at, data[body + bits_at : tail]
            if key not in kinds:
                kinds[key] = _Kind(table_of(writer), [])
            kinds[key].writers.append(writer)
            if words != 1 or data.find(ZEROED_SECTOR, tail, end) >= 0:
                self._doubtful.append(writer)
        self.kinds = list(kinds.values())
        self._slots: dict[str, list[tuple[ArraySlot, np.ndarray]]] = {}
        self.has_only_arrays = True
        for model, writers in self.kinds:
            slots, column = model.array_slots(), np.array(writers)
            self.has_only_arrays &= len({slot.name for slot in slots}) == model.count
            for slot in slots:
                self._slots.setdefault(slot.name, []).append((slot, column))
        self._names, self.count = list(self._slots), len(self._slots)

    def _require_whole(self) -> None:
        for writer in self._doubtful:
            self._table_of(writer).require_whole()
        self._doubtful = []

    def batches(self) -> Iterator[tuple[list[bytes], Sequence[int]]]:
        self._require_whole()
        yield list(map(encode, self._names)), range(self.count)

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        if tokens is None:
            self._require_whole()
        for name in self._names if tokens is None else map(self._names.__getitem__, tokens):
            slot, _ = self._slots[name][-1]
            array = DeferredArray(slot.label, slot.dtype, functools.partial(self._array, name))
            found.arrays.setdefault(name, []).append(array)

    def _array(self, name: str) -> Array:
        slots = self._slots[name]
        usual = self._usual_array(slots)
        if usual is not None:
            return usual
        by_writer = {writer: slot for slot, writers in slots for writer in writers.tolist()}
        return join_arrays([self._table_of(k).array(by_writer[k]) for k in sorted(by_writer)])

    def _usual_array(self, slots: list[tuple[ArraySlot, np.ndarray]]) -> BlockArray | None:
        """None unless all writers agree on its type and shape, and all their pointers are sound."""
        first = slots[0][0]
        if any((s.dtype, s.is_compressed) != (first.dtype, first.is_compressed) for s, _ in slots):
            return None
        slot_words = SLOT_BYTES // 8 + first.is_compressed
        if any(slot.field.size < 8 * slot_words for slot, _ in slots):
            return None
        writers = np.concatenate([own for _, own in slots])
        slots_at = np.concatenate([np.full(len(own), slot.field.offset) for slot, own in slots])
        in_order = writers.argsort()
        writers, slots_at = writers[in_order], slots_at[in_order]
        starts, sizes = self._starts[writers], self._sizes[writers]
        if ((slots_at < VARIABLES_HEAD.size) | (slots_at + 8 * slot_words > sizes)).any():
            return None
        words = at_every_byte(self._data, WORD)
        slot = words[starts + slots_at + 8 * np.arange(slot_words)[:, None]]
        ranks, counts, _, *pointers = np.minimum(slot, np.uint64(1 << 32)).astype(np.int64)
        rank = int(ranks[0])
        is_alike = 0 < rank <= limits.RANK and (ranks == rank).all()
        if not (is_alike and counts.all() and counts.sum() <= limits.BLOCKS):
            return None
        # The shape, the extents, the offsets, the locations and perhaps the stored sizes.
        lengths = rank, rank * counts, rank * counts, counts, counts
        if not all(
            ((at > 0) & (at + 8 * length <= sizes)).all()
            for at, length in zip(pointers, lengths, strict=False)
        ):
            return None
        shapes = words[starts + pointers[0] + 8 * np.arange(rank)[:, None]]
        shape = tuple(shapes[:, 0].tolist())
        if JOINED in shape or (shapes != shapes[:, :1]).any():
            return None
        within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)

        def column(pointer: np.ndarray, width: int = 1, axis: int = 0) -> np.ndarray:
            places = (starts + pointer + 8 * axis).repeat(counts) + 8 * width * within
            return np.asarray(words[places])

        table = np.empty((len(within), 2 * rank + 3), np.uint64, "F")
        for k, axis in enumerate(range(rank)[:: self._order]):
            table[:, rank + k] = column(pointers[1], rank, axis)
            table[:, k] = column(pointers[2], rank, axis)
        far = np.uint64(FAR)
        table[:, -2] = np.minimum(column(pointers[4]), far) if first.is_compressed else PLAIN
        locations = np.minimum(column(pointers[3]), far).astype(np.int64)
        files, table[:, -1], table[:, -3] = self._locate(writers.repeat(counts), locations)
        blocks = Blocks(table, [(file, None) for file in files])
        return BlockArray(first.label, first.dtype, shape[:: self._order], blocks)
