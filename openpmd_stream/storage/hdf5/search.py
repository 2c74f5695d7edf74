"""Find the whole iterations in a file whose own tables do not lead to them.

HDF5 writes a running job's metadata only as its cache fills, the oldest first. The root and the
list of iterations are in constant use, and so may never reach the disk. docs/hdf5.md has the rules
by which an iteration counts as whole, and the evidence for them.
"""

import heapq
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import UNREADABLE
from ...parallel import Progress
from ...sources.source import Source, Span
from ..base import BAD_BYTES, Array, Value, decode, is_number
from ..memory import MemoryArray, middle
from . import messages
from .datasets import Dataset, chunks_of, is_never_filled
from .heaps import DIRECT_BLOCK
from .metadata import Declined, Metadata, Trace, word_at
from .objects import ATTRIBUTE, SYMBOL_NODE, V2_HEADER, Node, attribute_value, symbols
from .superblock import Superblock
from .walk import Walk, linked

_NOT_THERE = (*UNREADABLE, *BAD_BYTES)
# A version 1 header has no signature. From its fifth byte on, a group's says: 1 link, 24 bytes.
_V1_GROUP = b"\1\0\0\0\x18" + bytes(7)
_OF_EACH_ITERATION = {"time", "dt", "timeUnitSI"}
_BASE_PATH = b"basePath\0"
_ROOT_NAMES = re.compile(
    rb"(?:openPMD(?:extension)?|(?:base|meshes|particles)Path|iteration(?:Encoding|Format)"
    rb"|software(?:Version|Dependencies)?|author|date|machine)\0"
)
_FIRST_READ_BYTES, _LARGEST_READ_BYTES, _OVERLAP_BYTES = 4 << 10, 4 << 20, 32
# The root's attributes are written with the first iteration.
_ROOT_REGION_BYTES = 1 << 20
_USUAL_ATTRIBUTE_BYTES, _LONGEST_ATTRIBUTE_BYTES = 256, 64 << 10
# A block may be placed a little before the end of the file.
_LOOK_BACK_BYTES = 16 << 10
_LINK_BLOCK_SIZES = [512 << k for k in range(8)]
# Smaller arrays are packed into room that was set aside earlier.
_PACKED_BYTES = 2048


class Whole(NamedTuple):
    """An iteration of which every node can be decoded, and whose arrays lie within the file."""

    # The later of its header and its first values, and where its values end. Unlike a header,
    # values follow the order of writing.
    start: int
    end: int
    # What the decoder has declined in it, if anything.
    declined: str
    # From the first to the last of its large chunks, if it has any.
    extent: Span | None
    # The place, size and checksum of some of its values.
    sample: tuple[int, int, int] | None


class _Proof(Walk):
    """What the decoder declines is no sign of missing metadata."""

    def __init__(self) -> None:
        super().__init__(self._array)
        self.values: list[Span] = []
        self.cause, self.is_by_api = "", False

    def declined(self, parent: Node, name: str, cause: Declined) -> None:
        self.cause = self.cause or str(cause)

    def _array(self, node: Node, dataset: Dataset) -> Array:
        self.is_by_api = self.is_by_api or is_never_filled(node)
        if dataset.inline is None:
            starts, sizes = chunks_of(node.metadata, dataset)[:2]
            node.metadata.require(int((starts + sizes).max()), 0)
            self.values += zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return MemoryArray(np.empty(0))


class Search:
    """It goes on where it has stopped, and skips all that belongs to a whole iteration."""

    def __init__(self, file: Source) -> None:
        self._file, self._scanned = file, 0
        # All by the addresses of the iterations' headers.
        self.whole: dict[int, Whole] = {}
        # Of each whose header can be decoded. NaN if it has none.
        self.times: dict[int, float] = {}
        self.names: dict[int, str] = {}
        # In the older dialect: where in the heap its name lies, and the links of each symbol node.
        self.name_offsets: dict[int, int] = {}
        self._symbol_nodes: dict[int, tuple[int, ...]] = {}
        self.was_reopened = False
        # The places of the root's attributes, by name.
        self.attribute_places: dict[str, int] = {}
        # The ranges ahead that belong to whole iterations, as a heap.
        self._claimed: list[Span] = []
        self._children: set[int | None] = set()
        # By their heap and their offset in it: the place and the size of each block of links.
        self._link_blocks: dict[tuple[int, int], Span] = {}
        # The offsets of those that were looked for a second time.
        self._skipped: set[int] = set()
        # What the file's own list says, and the superblock at the time when it was read.
        self._listed: dict[int, str] = {}
        self._listed_with = b""

    def look(self, block: Superblock, is_following: bool, progress: Progress | None) -> None:
        """A follower needs true numbers, which the older dialect has only where it is flushed."""
        size, blocks = self._file.size(), len(self._link_blocks)
        for key in sorted(self._link_blocks)[-1:]:  # it may have been written before it was full
            self._take_links(Metadata(self._file), self._link_blocks[key][0])
        if block.has_checksum or not is_following:
            start = max(0, self._scanned - _LOOK_BACK_BYTES)
            self._scan(block, start, size, progress)
            if start and len(self._link_blocks) > blocks:
                self._look_for_skipped_links(block, start)
            self._scanned = size
        metadata = Metadata(self._file)
        if block.stored != self._listed_with or not is_following:
            self._take_listing(metadata, block)
        for address in sorted((self.names.keys() | self.times.keys()) - self.whole.keys()):
            if not self._take_iteration(metadata, address) and is_following:
                break

    def _look_for_skipped_links(self, block: Superblock, stop: int) -> None:
        """HDF5 may put a block into room that has become free, which we had passed before."""
        expected, previous = 0, 0
        for (_, offset), (at, size) in sorted(self._link_blocks.items()):
            if offset > expected and expected not in self._skipped:
                self._skipped.add(expected)
                self._scan(block, previous, stop, None)
            expected, previous = offset + size, at

    def _scan(self, block: Superblock, at: int, stop: int, progress: Progress | None) -> None:
        metadata, claimed, size = Metadata(self._file), self._claimed, _FIRST_READ_BYTES
        end_of_file = self._file.size(stop)
        while at < stop:
            if claimed and claimed[0][0] <= at:
                at, size = max(at, heapq.heappop(claimed)[1]), _FIRST_READ_BYTES
                continue
            end = min(stop, at + size, claimed[0][0] if claimed else stop)
            data = metadata.read(at, min(end + _OVERLAP_BYTES, end_of_file) - at)
            for hit in self._headers_in(data, at, end, block.has_checksum):
                if self._take_iteration(metadata, hit):
                    end, size = max(hit, at) + 1, _FIRST_READ_BYTES // 2
                    break
            self._take_names(
                metadata, data[: end - at + _OVERLAP_BYTES], at, end, block.has_checksum
            )
            at, size = end, min(2 * size, _LARGEST_READ_BYTES)
            if progress:
                progress(at >> 20, stop >> 20)

    @staticmethod
    def _headers_in(data: bytes, start: int, end: int, has_checksums: bool) -> Iterator[int]:
        if has_checksums:
            return _places(data, V2_HEADER, start, end)
        return (at - 4 for at in _places(data, _V1_GROUP, start, end) if at >= 4)

    def _take_names(
        self, metadata: Metadata, data: bytes, start: int, end: int, has_checksums: bool
    ) -> None:
        """The iterations' numbers, and the root's attributes."""
        for at in _places(data, DIRECT_BLOCK, start, end) if has_checksums else ():
            self._take_links(metadata, at)
        for at in () if has_checksums else _places(data, SYMBOL_NODE, start, end):
            with suppress(*_NOT_THERE):
                offsets = {to: offset for offset, to in symbols(metadata, at) if to}
                self._symbol_nodes[at] = tuple(offsets)
                for address, offset in offsets.items():
                    self.name_offsets.setdefault(address, offset)
        is_early = start < _ROOT_REGION_BYTES or len(self.times) < 3
        if (is_early and len(data) <= _ROOT_REGION_BYTES) or _BASE_PATH in data:
            for match in _ROOT_NAMES.finditer(data):
                if decode(match[0][:-1]) not in self.attribute_places:
                    self._take_attributes(metadata, start + match.start(), end)

    def _take_iteration(self, metadata: Metadata, address: int) -> bool:
        """Whether a whole iteration begins there."""
        try:
            attrs = Node(metadata, address, "").attributes()
        except _NOT_THERE:
            return False
        if address in self.whole or not (
            attrs.keys() >= _OF_EACH_ITERATION or address in self._listed
        ):
            return False
        time = attrs.get("time")
        self.times[address] = float(time) if isinstance(time, np.floating | np.integer) else np.nan
        trace, proof = Trace(), _Proof()
        try:
            group = Node(Metadata(self._file, trace), address, "")
            proof.collect(group)
        except _NOT_THERE:
            return False
        children = set(group.links().values())
        if children and children <= self._children:  # a copy of its header, within some array
            del self.times[address]
            return False
        self._children |= children
        blocks = [(at, at + len(data)) for at, data in trace.blocks.items()]
        for span in blocks + proof.values:
            heapq.heappush(self._claimed, span)
        self.whole[address] = self._describe(address, proof.cause, proof.values)
        return True

    def numbered_extent(self) -> tuple[int, int]:
        """It stays the same while nothing is found that a follower could be given."""
        # Those with numbers come first, and the last of them needs one more to follow it.
        return len(self.names), min(len(self.whole), len(self.names) + 1)

    def broken(self) -> set[int]:
        """The iterations that are not whole, as far as their headers or their neighbours show them.

        What lies beyond the last whole one may be the bytes of some array, and is no evidence.
        """
        reach = max((one.end for one in self.whole.values()), default=0)
        lists = [self.names, *(links for at, links in self._symbol_nodes.items() if at < reach)]
        listed = (at for one in lists if any(at in self.whole for at in one) for at in one)
        return {at for at in (*listed, *self.times) if at < reach} - self.whole.keys()

    def _describe(self, address: int, declined: str, values: list[Span]) -> Whole:
        large = [span for span in values if span[1] - span[0] >= _PACKED_BYTES]
        sample = None
        if values:
            start, end = values[len(values) // 2]
            at, size = middle(start, end - start)
            sample = at, size, zlib.crc32(self._file.read(at, size))
        return Whole(
            max(address, min(large or values or [(0, 0)])[0]),
            max(values)[1] if values else address,
            declined,
            (min(large)[0], max(large)[1]) if large else None,
            sample,
        )

    def _take_links(self, metadata: Metadata, at: int) -> None:
        """If a heap block of links lies there. Nothing but its checksum tells its size."""
        with suppress(*_NOT_THERE):
            head = metadata.read(at, 64)
            if not is_number(decode(messages.link(head, 21)[0])):
                return
            for size in _LINK_BLOCK_SIZES:
                with suppress(ValueError):
                    data = metadata.checked(at, size, DIRECT_BLOCK, 17)
                    break
            else:
                return
            self._link_blocks[word_at(data, 5)[0], int.from_bytes(data[13:17], "little")] = at, size
            offset = 21
            while True:  # until the zeros after the last
                name, address, offset = messages.link(data, offset)
                if address is not None and is_number(decode(name)):
                    self.names[address] = decode(name)
                offset += 8

    def _take_listing(self, metadata: Metadata, block: Superblock) -> None:
        """The list of iterations, or what is left of it, if a flush has written the root."""
        with suppress(*_NOT_THERE):
            assert block.root is not None
            group = Node(metadata, block.root, "")
            for name in base_of(group.attributes()).split("/")[1:]:
                group = linked(group, name, group.links()[name])
            try:
                self._listed = {at: n for n, at in group.links().items() if at and is_number(n)}
                self.names |= self._listed
                self._listed_with = block.stored
                self.was_reopened = was_reopened(self._file, block, list(self._listed))
            except _NOT_THERE:
                names = group.names_heap()[1]
                for address in self.name_offsets.keys() & self.times.keys():
                    offset = self.name_offsets[address]
                    digits, end, _ = names[offset : offset + 41].partition(b"\0")
                    if end and is_number(decode(digits)):
                        self.names[address] = decode(digits)

    def _take_attributes(self, metadata: Metadata, name_at: int, stop: int) -> None:
        """The attribute with the name at that place, and those that follow it directly."""
        is_v1 = name_at >= 16 and metadata.read(name_at - 16, 2) == bytes([ATTRIBUTE, 0])
        at = name_at - (8 if is_v1 else 9)
        with suppress(*_NOT_THERE):
            while True:
                name, _, size = attribute_at(metadata, at)
                if name in _OF_EACH_ITERATION:
                    return
                self.attribute_places.setdefault(name, at)
                at += 8 + int.from_bytes(metadata.read(at - 6, 2), "little") if is_v1 else size
                if is_v1 and (at >= stop or metadata.read(at - 8, 2) != bytes([ATTRIBUTE, 0])):
                    return


def was_reopened(file: Source, block: Superblock, listed: Sequence[int]) -> bool:
    """Whether the tables of a file that is open for writing are those of an earlier, closed run.

    openpmd-api never flushes, so it can have written them only on closing.
    """
    for address in sorted(at for at in listed if at < block.end)[:1]:
        proof = _Proof()
        with suppress(*_NOT_THERE):
            proof.collect(Node(Metadata(file), address, ""))
        return block.writer_active and proof.is_by_api
    return False


def attribute_at(metadata: Metadata, at: int) -> tuple[str, Value, int]:
    """Its name, its value and the size of its message."""
    rest = metadata.file.size(at + _LONGEST_ATTRIBUTE_BYTES) - at
    try:
        message = metadata.read(at, min(_USUAL_ATTRIBUTE_BYTES, rest))
        head = messages.attribute_head(message)
    except BAD_BYTES:
        message = metadata.read(at, min(_LONGEST_ATTRIBUTE_BYTES, rest))
        head = messages.attribute_head(message)
    return decode(head.name), attribute_value(metadata, head, message, {}), head.end


def base_of(root_attributes: dict[str, Value]) -> str:
    """The group that holds the iterations."""
    stated = root_attributes.get("basePath")
    base = stated.partition("%T")[0].strip("/") if isinstance(stated, str) else "data"
    return "/" + base if base else ""


def _places(data: bytes, signature: bytes, start: int, end: int) -> Iterator[int]:
    """Where in the file it begins before `end`. `data` lie at `start`."""
    at = data.find(signature)
    while 0 <= at < end - start:
        yield start + at
        at = data.find(signature, at + 1)
