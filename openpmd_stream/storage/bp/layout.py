"""What a layout of BP metadata adds: the blocks of its arrays, whose places and sizes are free."""

import functools
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...sources.source import Span
from ..base import Array, Pieces, Tree
from ..boxes import Box
from ..layout import WORD, ArrayField, Fields, Layout, MatchedStep, at_every_byte
from .array import BlockArray, Stacked
from .blocks import Block, Blocks
from .step import ZEROED_SECTOR

# Lengths are limited so that no sum or product of them overflows.
_CELL_BITS, _MOST_BYTES = 56, 1 << 61
# With more blocks in an array, decoding them as columns is quicker than a layout.
MOST_BLOCKS_IN_LAYOUT = 256

# From the offset and size of a field in its step to its offset in the bytes of a layout.
Place = Callable[[int, int], int]


class BlockField(NamedTuple):
    """Where the 64-bit words lie that describe one block. The first three have one for an axis."""

    shape: Sequence[int]
    extent: Sequence[int]
    offset: Sequence[int]
    location: int
    # The writer in BP5, and the data file in BP4.
    stream: int
    # Of a compressed block only.
    size: int | None = None
    operator: str | None = None


class BpFields(Fields):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: dict[str, list[BlockField]] = {}
        # Where a sector of zeros takes a closer look.
        self.never_zeroed: list[Span] = []
        self.least_location = 0


class _BlocksField(ArrayField):
    def __init__(self, label: str, sample: Array, blocks: Sequence[BlockField]) -> None:
        """`label` is its name, without the iteration's group."""
        self._label, self.dtype, self.shape = label, sample.dtype, sample.shape
        self.length_at = blocks[0].shape[0]
        self._streams = [block.stream for block in blocks]
        self._operators = [block.operator for block in blocks]
        self._is_compressed = blocks[0].size is not None
        self._is_particles = len(self.shape) == 1 and not self._is_compressed
        places = list(blocks[0].shape)
        for block in blocks:
            if (block.size is not None) != self._is_compressed:
                raise ValueError("only some of its blocks are compressed")
            places += [*block.extent, *block.offset, block.location]
            places += [] if block.size is None else [block.size]
        ascending = sorted(places)
        gaps = list(map(operator.sub, ascending, [0, *(at + 8 for at in ascending)]))
        if min(gaps) < 0:
            raise ValueError("the words of its blocks overlap")
        self._unpack = functools.partial(struct.unpack_from, "<" + "".join(f"{n}xQ" for n in gaps))
        ranks = {at: rank for rank, at in enumerate(ascending)}
        self._in_order = operator.itemgetter(*map(ranks.__getitem__, places))

    def pieces(self, step: MatchedStep) -> Pieces | None:
        if not self._is_particles:
            return None
        words, streams = self._in_order(self._unpack(step.data)), step.streams
        if streams is None:
            streams = step.find_streams()
        if len(words) == 4 and words[0] == words[1] > 0:  # one block, as with one rank
            stream = streams[self._streams[0]]
            if words[3] < stream.size:
                return stream.file, words[:1], ((stream.start + words[3], words[0]),)
        pieces, file, filled, at = [], None, 0, 1
        for number in self._streams:
            if extent := words[at]:
                stream, location = streams[number], words[at + 2]
                if words[at + 1] != filled or stream.file is not (file := file or stream.file):
                    return None
                pieces.append((stream.position(location), extent))
                filled += extent
            at += 3
        return (file, (filled,), pieces) if file is not None and filled == words[0] else None

    def array(self, step: MatchedStep) -> Array:
        label, streams = step.label + self._label, step.find_streams()
        if stacked := self.pieces(step):
            return Stacked(label, self.dtype, stacked[1], stacked[0], stacked[2])
        words, rank = self._in_order(self._unpack(step.data)), len(self.shape)
        blocks, width = [], 2 * rank + 1 + self._is_compressed
        for k, number in enumerate(self._streams):
            own = words[rank + k * width : rank + (k + 1) * width]
            if all(own[:rank]):
                box, stream = Box(own[rank : 2 * rank], own[:rank]), streams[number]
                size = own[-1] if self._is_compressed else None
                position = stream.position(own[2 * rank])
                blocks.append(Block(box, stream.file, position, size, self._operators[k]))
        return BlockArray(label, self.dtype, words[:rank], Blocks.of(rank, blocks))


class BpLayout(Layout):
    def __init__(
        self, context: Hashable, data: bytes, fields: BpFields, tree: Tree, has_attributes: bool
    ) -> None:
        has_blocks = all(isinstance(array, BlockArray) for array in tree.arrays.values())
        if not has_blocks or tree.arrays.keys() != fields.blocks.keys():
            raise ValueError("it has variables that are no arrays")
        super().__init__(context, data, fields, tree, has_attributes)
        self.arrays = {
            name: _BlocksField(name.removeprefix(self.group), array, fields.blocks[name])
            for name, array in tree.arrays.items()
        }
        blocks = [block for own in fields.blocks.values() for block in own]
        same_shapes = [
            pair
            for first, *others in fields.blocks.values()
            for other in others
            for pair in zip(first.shape, other.shape, strict=True)
            if pair[0] != pair[1]
        ]
        axes = [axis for block in blocks for axis in zip(*block[:3], strict=True)]
        # The shape, the extent and the offset along each axis of each block.
        self._axes = np.array(axes, np.intp).reshape(-1, 3).T.copy()
        ranks = np.array([len(block.shape) for block in blocks], np.intp)
        self._first_axes = np.cumsum(ranks) - ranks
        self._longest = np.repeat(1 << _CELL_BITS // ranks, ranks).astype(np.uint64)
        sizes = [block.location if block.size is None else block.size for block in blocks]
        self._places = np.array([[block.location for block in blocks], sizes], np.intp)
        self._least_location = fields.least_location
        self._streams = np.array([block.stream for block in blocks], np.intp)
        item_bytes = [
            self.arrays[n].dtype.itemsize for n, own in fields.blocks.items() for _ in own
        ]
        self._item_bytes = np.array(item_bytes, np.uint64)
        self._same_shapes = np.array(same_shapes, np.intp).reshape(-1, 2).T.copy()
        self._never_zeroed = [s for s in fields.never_zeroed if s[1] - s[0] >= len(ZEROED_SECTOR)]
        for words in self._axes, self._places, self._same_shapes:
            self._free_words(words)

    def _are_possible(self, data: Any, starts: np.ndarray) -> np.ndarray:
        words, column = at_every_byte(data, WORD), starts[:, None]
        shapes, extents, offsets = words[self._axes[:, None] + column]
        fits = (shapes <= self._longest) & (extents <= shapes) & (offsets <= shapes - extents)
        places = words[self._places[:, None] + column]
        is_placed = (places[0] >= self._least_location) & (places[0] | places[1] < _MOST_BYTES)
        checks = [fits, is_placed]
        if self._same_shapes.size:
            checks.append(np.equal(*words[self._same_shapes[:, None] + column]))
        are_possible = np.asarray(np.concatenate(checks, axis=1).all(axis=1))
        for low, high in self._never_zeroed:
            are_possible &= [
                data.find(ZEROED_SECTOR, at + low, at + high) < 0 for at in starts.tolist()
            ]
        return are_possible

    def data_ends(self, data: Any, starts: np.ndarray) -> list[dict[int, int]]:
        """For each of these matching steps: how far its blocks reach in each stream."""
        if not len(self._streams):
            return [{} for _ in starts]
        words, column = at_every_byte(data, WORD), starts[:, None]
        cells = np.multiply.reduceat(words[self._axes[1] + column], self._first_axes, axis=1)
        locations, sizes = words[self._places[:, None] + column]
        has_size = (self._places[0] != self._places[1]) & (sizes > 0)
        ends = (locations + np.where(has_size, sizes, cells * self._item_bytes)) * (cells > 0)
        streams = list(dict.fromkeys(self._streams.tolist()))
        reach = [ends[:, self._streams == stream].max(axis=1).tolist() for stream in streams]
        return [dict(zip(streams, own, strict=True)) for own in zip(*reach, strict=True)]
