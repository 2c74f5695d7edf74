"""HDF5's two kinds of B-tree. They are read whole, and never searched."""

import struct
from collections.abc import Iterator

from .. import limits
from .metadata import Metadata, bytes_for, word_at

GROUP_TREE, CHUNK_TREE = b"TREE\0", b"TREE\1"
V1_HEAD_BYTES = 24
_V2_HEADER = struct.Struct("<6xIHH2xQHQ")
# A version 2 node's signature, version, type and checksum.
_V2_OVERHEAD = 10


def v1_leaves(
    metadata: Metadata, root: int, kind: bytes, key_bytes: int
) -> Iterator[tuple[int, bytes]]:
    """In order: the place of each leaf's entries, and their bytes. An entry is key, then child."""
    waiting: list[tuple[int, int | None]] = [(root, None)]
    seen, width = set(), key_bytes + 8
    while waiting:
        at, expected_level = waiting.pop()
        level, count = struct.unpack("<5xBH", metadata.read(at, 8))
        data = metadata.block(at, V1_HEAD_BYTES + count * width, kind)
        if at in seen or expected_level not in (None, level) or not (count or at == root):
            raise ValueError(f"the B-tree node at byte {at} is out of place")
        seen.add(at)
        children = range(V1_HEAD_BYTES + key_bytes, len(data), width)
        if metadata.trace:
            metadata.note_pointers(at + 8, at + 16, *(at + child for child in children))
        if level:
            waiting += [(word_at(data, child)[0], level - 1) for child in reversed(children)]
        else:
            yield at + V1_HEAD_BYTES, data[V1_HEAD_BYTES:]


def v2_records(metadata: Metadata, at: int, kind: int) -> list[tuple[int, bytes]]:
    """Each with its place, in no order."""
    suffix = bytes([0, kind])
    header = metadata.checked(at, _V2_HEADER.size + 4, b"BTHD" + suffix)
    node_bytes, size, depth, root, count, total = _V2_HEADER.unpack_from(header)
    metadata.note_pointers(at + 16)
    if not 0 < size < node_bytes - _V2_OVERHEAD or depth > limits.NESTING:
        raise ValueError(f"the B-tree at byte {at} has impossible sizes")
    # A pointer has an address, its child's records and, above the lowest level, all below those.
    most = (node_bytes - _V2_OVERHEAD) // size
    count_bytes = bytes_for(most)
    pointer_bytes = [0]
    for level in range(depth):
        pointer_bytes.append(8 + count_bytes + (bytes_for(most) if level else 0))
        own = (node_bytes - _V2_OVERHEAD - pointer_bytes[-1]) // (size + pointer_bytes[-1])
        most = (own + 1) * most + own
    records: list[tuple[int, bytes]] = []
    waiting, seen = [(root, count, depth)] if total else [], set()
    while waiting:
        node, count, level = waiting.pop()
        end, width = 6 + count * size, pointer_bytes[level]
        used = end + (count + 1) * width + 4
        if used > node_bytes or node in seen:
            raise ValueError(f"the B-tree node at byte {node} is out of place")
        seen.add(node)
        data = metadata.checked(node, used, (b"BTIN" if level else b"BTLF") + suffix)
        records += [(node + k, data[k : k + size]) for k in range(6, end, size)]
        for k in range(end, used - 4, width) if level else ():
            below = int.from_bytes(data[k + 8 : k + 8 + count_bytes], "little")
            waiting.append((word_at(data, k)[0], below, level - 1))
            metadata.note_pointers(node + k)
    if len(records) != total:
        raise ValueError(f"the B-tree at byte {at} has {len(records)} of its {total} records")
    return records
