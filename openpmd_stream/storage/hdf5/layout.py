"""Layouts for HDF5: the metadata that the decoder has read of one iteration, block after block.

The files of a file-based series have those blocks at the same places. In a group-based file each
block is found by the address that an earlier one holds. A layout covers a whole iteration, or
only the way to the arrays that a loop reads.
"""

import bisect
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...sources.source import Span
from ..base import Array, Pieces, Tree
from ..layout import WORD, ArrayField, Fields, Layout, MatchedStep, at_every_byte
from ..memory import MemoryArray
from .arrays import array_of, inline_array, runs_of_rows
from .datasets import Chunks, Dataset, chunks_of, dataset_of
from .metadata import MOST_ADDRESS, UNDEFINED, Metadata, Trace, lookup3, word_at
from .objects import Node
from .walk import Walk, linked

LARGEST_BYTES = 256 << 10
# Reading through such a gap costs less than a further call.
_GAP_BYTES = 1024
_CHECKSUM = np.dtype("<u4")

# Below an iteration's group, the paths that a loop asks for. None for all, with their attributes.
Wanted = tuple[str, ...] | None


class Sample:
    """The iteration that a layout is made from. It raises one of BAD_BYTES if there can be none."""

    def __init__(self, metadata: Metadata) -> None:
        assert metadata.trace is not None
        self.trace: Trace = metadata.trace
        self.datasets: dict[str, tuple[Dataset, Chunks | None]] = {}
        self.walk = Walk(self.array)

    def array(self, node: Node, dataset: Dataset) -> Array:
        if not dataset.places[0]:
            raise ValueError("it has an array without a length")
        if dataset.inline is not None:
            self.datasets[node.path] = dataset, None
            return inline_array(dataset)
        if dataset.filters:
            raise ValueError("compressed chunks move all that follows them")
        chunks = chunks_of(node.metadata, dataset)
        self.datasets[node.path] = dataset, chunks
        return array_of(node.path, node.metadata.file, dataset, chunks)

    def take(self, group: Node, wanted: Wanted) -> Tree:
        if wanted is None:
            self.walk.collect(group)
            return self.walk.tree
        nodes, arrays = {"": group}, {}
        for path in wanted:
            node, above = group, ""
            for name in path.split("/")[1:]:
                if name not in node.links():
                    break
                above += "/" + name
                node = nodes[above] = nodes.get(above) or linked(node, name, node.links()[name])
            if node.is_dataset and node.path not in arrays:
                arrays[node.path] = self.array(node, dataset_of(node))
        for node in nodes.values():
            self.trace.free += node.attribute_spans()
        return Tree({}, arrays)


class _DatasetField(ArrayField):
    def __init__(self, label: str, dataset: Dataset, length_at: int, places: Sequence[int]) -> None:
        """`places` are those of the addresses of its chunks."""
        self._label, self._dataset, self.length_at, self._places = label, dataset, length_at, places
        self.dtype, self.shape = dataset.dtype, dataset.shape

    def pieces(self, step: MatchedStep) -> Pieces | None:
        if len(self.shape) != 1:
            return None
        data = step.data
        shape = word_at(data, self.length_at)
        runs = runs_of_rows(self._dataset, shape[0], [word_at(data, at)[0] for at in self._places])
        return step.find_streams()[0].file, shape, runs

    def array(self, step: MatchedStep) -> Array:
        addresses = at_every_byte(step.data, WORD)[self._places].astype(np.int64)
        dataset = self._dataset._replace(address=int(addresses[0]))
        if len(self.shape) == 1:
            dataset = dataset._replace(shape=(self.length(step.data),))
        sizes = np.full_like(addresses, dataset.chunk_bytes)
        chunks = Chunks(addresses, sizes, np.zeros_like(sizes), sizes[:0])
        return array_of(step.label + self._label, step.find_streams()[0].file, dataset, chunks)


class _InlineField(ArrayField):
    """An array without cells, or one whose values are among the fixed bytes."""

    def __init__(self, sample: Array, length_at: int) -> None:
        self._values, self.dtype, self.shape = sample.read_all(), sample.dtype, sample.shape
        self.length_at = length_at

    def pieces(self, step: MatchedStep) -> None:
        return None

    def array(self, step: MatchedStep) -> Array:
        return MemoryArray(self._values)


class Hdf5Layout(Layout):
    """Its bytes are `head`, and then the file's `spans`. Gaps between blocks in those are free."""

    def __init__(
        self,
        context: Hashable,
        sample: Sample,
        tree: Tree,
        wanted: Wanted,
        spans: Sequence[Span],
        head: bytes = b"",
    ) -> None:
        trace, self.spans, fields = sample.trace, spans, Fields()
        sizes = [end - start for start, end in spans]
        if sum(sizes) > LARGEST_BYTES:
            raise ValueError("it has much metadata")
        offsets = (np.cumsum(sizes) - sizes + len(head)).tolist()
        self._starts, self._offsets = zip(*sorted(zip(spans, offsets, strict=True)), strict=True)
        data, reach = bytearray(head + bytes(sum(sizes))), len(head)
        for at, block in sorted((self._place(at), block) for at, block in trace.blocks.items()):
            if at < reach:
                raise ValueError("its blocks overlap")
            fields.free.append((reach, at))
            data[at : (reach := at + len(block))] = block
        fields.free += [
            (self._place(at), self._place(at) + end - at) for at, end in trace.free if end > at
        ]
        for name, (at, size, dtype, many) in trace.values.items():
            if size:
                fields.add_attribute(name, self._place(at), size, dtype, many)
        # Each is a word, and the least and the most that it may be.
        self._bounds: list[tuple[int, int, int]] = []
        arrays = {
            path: self._field(path, array, sample, fields) for path, array in tree.arrays.items()
        }
        self._add_fields(fields, bytes(data), sample)
        super().__init__(context, bytes(data), fields, tree, has_attributes=wanted is None)
        self.arrays = arrays
        self._words, *self._limits = np.array(self._bounds, np.int64).reshape(-1, 3).T.copy()
        self._free_words(self._words)
        covered = [
            (self._place(at), self._place(low), high - low)
            for at, (low, high) in trace.checksums.items()
        ]
        # That of a block whose bytes are all fixed is fixed too.
        covered = [
            (at, low, low + n) for at, low, n in covered if not self._mask[low : low + n].all()
        ]
        self._checksums = np.array(covered, np.intp).reshape(-1, 3).T.copy()
        self._mask[self._checksums[0][:, None] + np.arange(4)] = 0

    def _place(self, position: int) -> int:
        k = bisect.bisect_right(self._starts, (position, UNDEFINED)) - 1
        return int(self._offsets[k] + position - self._starts[k][0])

    def _add_fields(self, fields: Fields, data: bytes, sample: Sample) -> None:
        """Where the iteration's number lies, and what else is free in this kind of layout."""
        raise NotImplementedError

    def _field(self, path: str, array: Array, sample: Sample, fields: Fields) -> ArrayField:
        dataset, chunks = sample.datasets[path]
        length_at, largest_at, _ = dataset.places
        if chunks is None:
            return _InlineField(array, self._place(length_at))
        if dataset.chunk and len(dataset.shape) == 1:  # a beam that loses particles
            (each,), (count,) = dataset.chunk, dataset.grid
            self._bounds.append((self._place(length_at), each * (count - 1) + 1, each * count))
            if largest_at:
                fields.links.append((self._place(length_at), self._place(largest_at)))
        label = "/" + path.split("/", 3)[-1]
        places = list(map(self._place, chunks.places.tolist()))
        return _DatasetField(label, dataset, self._place(length_at), places)

    def _are_possible(self, data: Any, starts: np.ndarray) -> np.ndarray:
        column = starts[:, None]
        words = at_every_byte(data, np.dtype("<i8"))[self._words + column]
        are_possible = np.asarray(((words >= self._limits[0]) & (words <= self._limits[1])).all(1))
        if self._checksums.size:
            places, lows, highs = self._checksums[:, None] + column
            # A heap block's checksum lies within it, and counts as zeros.
            blank = np.frombuffer(data, np.uint8).copy()
            at_every_byte(blank, _CHECKSUM)[places] = 0
            view, checksum = blank.data, lookup3()
            spans = zip(lows.ravel().tolist(), highs.ravel().tolist(), strict=True)
            sums = np.array([checksum(view[low:high]) for low, high in spans]).reshape(places.shape)
            are_possible &= (sums == at_every_byte(data, _CHECKSUM)[places]).all(axis=1)
        return are_possible


class MemberLayout(Hdf5Layout):
    """Of a whole file. All that lies outside its iteration is fixed, so members share one root."""

    root_address: int

    def __init__(
        self, context: Hashable, sample: Sample, tree: Tree, wanted: Wanted, group: str
    ) -> None:
        self._group, trace = group, sample.trace
        trace.values = {n: one for n, one in trace.values.items() if n.startswith(group + "/")}
        spans: list[Span] = []
        for at, block in sorted(trace.blocks.items()):
            is_near = spans and at - spans[-1][1] <= _GAP_BYTES
            spans.append((spans.pop()[0] if is_near else at, at + len(block)))
        super().__init__(context, sample, tree, wanted, spans)

    def _add_fields(self, fields: Fields, data: bytes, sample: Sample) -> None:
        at = self._place(sample.trace.names[self._group])
        fields.numbers.append((at, at + len(self._group.rpartition("/")[2])))


class GroupLayout(Hdf5Layout):
    """Of one iteration in a group-based file. Its bytes begin with the digits of its name."""

    def __init__(
        self, context: Hashable, sample: Sample, tree: Tree, wanted: Wanted, name: str
    ) -> None:
        self._digit_count = len(name)
        spans = [(at, at + len(block)) for at, block in sample.trace.blocks.items()]
        super().__init__(context, sample, tree, wanted, spans, name.encode())

    def _add_fields(self, fields: Fields, data: bytes, sample: Sample) -> None:
        fields.numbers.append((0, self._digit_count))
        first: dict[int, int] = {}
        for at in sorted(set(map(self._place, sample.trace.pointers))):
            (address,) = word_at(data, at)
            if address != UNDEFINED:
                self._bounds.append((at, 1, MOST_ADDRESS - 1))
                if first.setdefault(address, at) != at:
                    fields.links.append((first[address], at))
        # For each block after the first: where its address lies, and its size.
        self._chain = [(first[start], end - start) for start, end in self.spans[1:]]

    def gather(self, metadata: Metadata, name: str, address: int) -> bytes:
        """The bytes that another iteration has in place of the layout's. Raises as BAD_BYTES."""
        read, (start, end) = metadata.read, self.spans[0]
        data = bytearray(name.encode() + read(address, end - start))
        for at, size in self._chain:
            data += read(word_at(data, at)[0], size)
        return bytes(data)
