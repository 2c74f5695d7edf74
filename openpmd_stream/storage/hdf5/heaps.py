"""HDF5's three kinds of heap: for names, for many links or attributes, and for texts."""

import struct
from collections.abc import Iterator

from .btrees import v2_records
from .metadata import UNDEFINED, Declined, Metadata, bytes_for, word_at

DIRECT_BLOCK = b"FHDB\0"
_FRACTAL_HEADER = struct.Struct("<5xHHBI8xQ80xHQQH2xQH")
_HUGE_OBJECTS = 1
_MANAGED, _HUGE, _TINY = 0x00, 0x10, 0x20


def local_heap(metadata: Metadata, at: int) -> tuple[int, bytes]:
    """The place of its names, and their bytes."""
    size, _, start = struct.unpack("<8x3Q", metadata.block(at, 32, b"HEAP\0"))
    metadata.note_pointers(at + 24)
    return start, metadata.block(start, size)


def global_heap(metadata: Metadata, at: int) -> dict[int, bytes]:
    """Its objects by their indices."""
    data = metadata.block(at, word_at(metadata.read(at, 16), 8)[0], b"GCOL\1")
    objects, offset = {}, 16
    while offset + 16 <= len(data):
        index, size = struct.unpack_from("<H6xQ", data, offset)
        if not index:  # the free space
            break
        if offset + 16 + size > len(data):
            raise ValueError(f"the heap at byte {at} has an object that runs past its end")
        objects[index] = data[offset + 16 : offset + 16 + size]
        offset += 16 + size + -size % 8
    return objects


class FractalHeap:
    def __init__(self, metadata: Metadata, at: int) -> None:
        if metadata.read(at, 9)[7:] != b"\0\0" and metadata.read(at, 4) == b"FRHP":
            raise Declined("a compressed heap")
        header = metadata.checked(at, _FRACTAL_HEADER.size + 4, b"FRHP\0")
        (
            _, _, flags, largest_object, self._huge_index, self._width, self._first_size,
            largest_block, offset_bits, self._root, self._root_rows,
        ) = _FRACTAL_HEADER.unpack_from(header)  # fmt: skip
        metadata.note_pointers(at + 22, at + 38, at + 132)
        if not flags & 2:
            raise Declined("a heap without checksums")
        sizes = self._width, self._first_size, largest_block
        if any(size.bit_count() != 1 for size in sizes) or largest_block < self._first_size:
            raise ValueError(f"the heap at byte {at} has impossible sizes")
        self._metadata, self._at = metadata, at
        self._offset_bytes = (offset_bits + 7) // 8
        self._length_bytes = min(bytes_for(largest_block - 1), bytes_for(largest_object))
        self._direct_rows = (largest_block // self._first_size).bit_length() + 1
        self._indirect_blocks: dict[int, bytes] = {}

    def objects(self, ids: list[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """The place and the bytes of each, in no order. `ids` come with their own places."""
        managed, huge, end = [], [], 1 + self._offset_bytes
        for place, one in ids:
            if one[0] == _MANAGED:
                size = int.from_bytes(one[end : end + self._length_bytes], "little")
                managed.append((int.from_bytes(one[1:end], "little"), size))
            elif one[0] == _HUGE:
                huge.append(int.from_bytes(one[1:], "little"))
            elif one[0] & 0xF0 == _TINY:
                yield place + 1, one[1 : 2 + (one[0] & 15)]
            else:
                raise ValueError(f"the heap at byte {self._at} has no object of that kind")
        at, start, data = 0, 0, b""
        for offset, size in sorted(managed):
            if offset >= start + len(data):
                at, start, data = self._direct_block(offset)
            if offset + size > start + len(data):
                raise ValueError(f"an object runs past the heap block at byte {at}")
            yield at + offset - start, data[offset - start : offset - start + size]
        if huge:
            yield from self._huge_objects(huge)

    def _huge_objects(self, wanted: list[int]) -> Iterator[tuple[int, bytes]]:
        places = {}
        for place, record in v2_records(self._metadata, self._huge_index, _HUGE_OBJECTS):
            at, size, key = struct.unpack("<3Q", record)
            places[key] = at, size
            self._metadata.note_pointers(place)
        for at, size in map(places.__getitem__, wanted):
            yield at, self._metadata.block(at, size)

    def _direct_block(self, offset: int) -> tuple[int, int, bytes]:
        """The one that holds `offset`: its place in the file and in the heap, and its bytes."""
        at, rows, start, size = self._root, self._root_rows, 0, self._first_size
        head_bytes, first_row = 13 + self._offset_bytes, self._width * self._first_size
        while rows:
            # After the first two rows, each has blocks of twice the size.
            row = ((offset - start) // first_row).bit_length()
            if row >= rows:
                raise ValueError(f"the heap at byte {self._at} has no offset {offset}")
            if at not in self._indirect_blocks:
                end = head_bytes + 8 * rows * self._width
                self._indirect_blocks[at] = self._own_block(at, end + 4, b"FHIB\0", start)
                self._metadata.note_pointers(*range(at + head_bytes, at + end, 8))
            size = self._first_size << max(row - 1, 0)
            start += self._width * size if row else 0
            column = (offset - start) // size
            start += column * size
            (at,) = word_at(
                self._indirect_blocks[at], head_bytes + 8 * (row * self._width + column)
            )
            rows = 0 if row < self._direct_rows else (size // first_row).bit_length()
        if at == UNDEFINED or offset >= start + size:
            raise ValueError(f"the heap at byte {self._at} has no offset {offset}")
        return at, start, self._own_block(at, size, DIRECT_BLOCK, start, head_bytes)

    def _own_block(
        self, at: int, size: int, signature: bytes, start: int, checksum_at: int = 0
    ) -> bytes:
        data = self._metadata.checked(at, size, signature, checksum_at)
        stated = int.from_bytes(data[13 : 13 + self._offset_bytes], "little")
        if (word_at(data, 5)[0], stated) != (self._at, start):
            raise ValueError(f"the heap block at byte {at} is out of place")
        self._metadata.note_pointers(at + 5)
        return data
