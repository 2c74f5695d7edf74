"""Object headers, and the links and attributes of the groups and datasets that they describe."""

import struct
from collections.abc import Iterator

import numpy as np

from ..base import Value, decode
from . import messages
from .btrees import GROUP_TREE, v1_leaves, v2_records
from .heaps import FractalHeap, global_heap, local_heap
from .messages import HEAP_TEXT, AttributeHead
from .metadata import UNDEFINED, Declined, Metadata, two_words_at, word_at

V2_HEADER, SYMBOL_NODE = b"OHDR\2", b"SNOD\1"
DATASPACE, DATATYPE, FILL, STORAGE, FILTERS, ATTRIBUTE = 0x01, 0x03, 0x05, 0x08, 0x0B, 0x0C
_LINK_INFO, _LINK, _CONTINUATION, _SYMBOL_TABLE, _ATTRIBUTE_INFO = 0x02, 0x06, 0x10, 0x11, 0x15
_USED = {
    DATASPACE, DATATYPE, FILL, STORAGE, FILTERS, ATTRIBUTE,
    _LINK_INFO, _LINK, _SYMBOL_TABLE, _ATTRIBUTE_INFO,
}  # fmt: skip
# Padding, the old fill value, hints for a group, a comment, two kinds of time, a count of links.
_IGNORED = {0x00, 0x04, 0x0A, 0x0D, 0x0E, 0x12, 0x16}
_LAST_KIND = 0x18
_IS_SHARED = 2
_LINKS_BY_NAME, _ATTRIBUTES_BY_NAME = 5, 8
_V1_MESSAGE, _V2_MESSAGE = struct.Struct("<HHB").unpack_from, struct.Struct("<BHB").unpack_from
_SYMBOL = struct.Struct("<QQI20x")
_SOFT_SYMBOL = 2

# The place of a message's body in the file, and that body.
Message = tuple[int, bytes]


class Node:
    """A group or a dataset. `path` is the one by which it was reached."""

    def __init__(self, metadata: Metadata, address: int, path: str) -> None:
        self.metadata, self.address, self.path = metadata, address, path
        self.messages: dict[int, list[Message]] = {}
        self._links: dict[str, int | None] | None = None
        self._read_header()
        self.is_dataset = STORAGE in self.messages
        if not (self.is_dataset or _SYMBOL_TABLE in self.messages or _LINK_INFO in self.messages):
            if DATATYPE in self.messages and DATASPACE not in self.messages:
                raise Declined("a named datatype")
            raise ValueError(f"the object at byte {address} is neither group nor dataset")

    def _read_header(self) -> None:
        metadata, at, trace = self.metadata, self.address, self.metadata.trace
        head = metadata.read(at, 40)
        if is_v2 := head.startswith(V2_HEADER):
            flags = head[5]
            size_at = 6 + (16 if flags & 0x20 else 0) + (4 if flags & 0x10 else 0)
            start = size_at + (1 << (flags & 3))
            size = start + int.from_bytes(head[size_at:start], "little") + 4
            data = metadata.checked(at, size, V2_HEADER)
            unpack, head_bytes, stated = _V2_MESSAGE, 6 if flags & 4 else 4, None
            if trace and flags & 0x20:
                trace.free.append((at + 6, at + 22))
        elif head.startswith(b"\1\0"):
            stated, size = struct.unpack_from("<2xH4xI", head)
            data, start = metadata.block(at, 16 + size), 16
            unpack, head_bytes = _V1_MESSAGE, 8
        else:
            raise ValueError(f"there is no object header at byte {at}")
        found, count, seen, waiting = self.messages, 0, {at}, []
        declined = None
        while True:
            end = len(data) - 4 * is_v2
            while start + head_bytes <= end:
                kind, size, flags = unpack(data, start)
                body_at = start + head_bytes
                start, count = body_at + size, count + 1
                if start > end or (size % 8 and not is_v2):
                    raise ValueError(f"a message does not fit the header at byte {at}")
                if kind in _USED and not flags & _IS_SHARED:
                    found.setdefault(kind, []).append((at + body_at, data[body_at:start]))
                elif kind == _CONTINUATION:
                    waiting.append(two_words_at(data[body_at:start]))
                    metadata.note_pointers(at + body_at)
                elif kind in _IGNORED:
                    if trace:
                        trace.free.append((at + body_at, at + start))
                elif kind > _LAST_KIND:
                    raise ValueError(f"the header at byte {at} has an unknown message")
                else:
                    declined = "a shared or unusual message"
            if not waiting:
                break
            at, size = waiting.pop()
            if at in seen or size < 8:
                raise ValueError(f"the header at byte {self.address} continues in a wrong place")
            seen.add(at)
            data = metadata.checked(at, size, b"OCHK") if is_v2 else metadata.block(at, size)
            start = 4 * is_v2
        # Zeros read as empty messages, and so would take attributes away in silence.
        if stated is not None and count != stated:
            raise ValueError(f"the header at byte {self.address} has {count} of {stated} messages")
        if declined:
            raise Declined(declined)

    def links(self) -> dict[str, int | None]:
        """The address of each child by its name, in order. None for a soft or external link."""
        if self._links is None:
            found = sorted(self._read_links(), key=lambda link: link[0])
            links = {decode(name): address for name, address, _ in found}
            if len(links) < len(found) or any(not name or "/" in name for name in links):
                raise ValueError(f"the group at byte {self.address} has impossible names")
            if trace := self.metadata.trace:
                trace.names |= {f"{self.path}/{decode(name)}": at for name, _, at in found}
            self._links = links
        return self._links

    def _read_links(self) -> Iterator[tuple[bytes, int | None, int]]:
        """With the place of each name."""
        metadata = self.metadata
        if self.is_dataset:
            return
        if _SYMBOL_TABLE in self.messages:
            yield from self._read_symbols()
            return
        at, info = self.messages[_LINK_INFO][0]
        dense = self._dense(at, info, 10 if info[1] & 1 else 2, _LINKS_BY_NAME, slice(4, None))
        for at, message in [*self.messages.get(_LINK, ()), *dense]:
            name, address, end = messages.link(message)
            if address is not None:
                metadata.note_pointers(at + end)
            yield name, address, at + end - len(name)

    def names_heap(self) -> tuple[int, bytes]:
        """Of a group with a symbol table: the place of its children's names, and their bytes."""
        return local_heap(self.metadata, word_at(self.messages[_SYMBOL_TABLE][0][1], 8)[0])

    def _read_symbols(self) -> Iterator[tuple[bytes, int | None, int]]:
        metadata, (at, table) = self.metadata, self.messages[_SYMBOL_TABLE][0]
        metadata.note_pointers(at, at + 8)
        (names_at, names), previous = self.names_heap(), b""
        for _, entries in v1_leaves(metadata, word_at(table)[0], GROUP_TREE, 8):
            for _, node in struct.iter_unpack("<QQ", entries):
                for offset, address in symbols(metadata, node):
                    name = names[offset : names.index(b"\0", offset)]
                    if name <= previous:
                        raise ValueError(f"the group at byte {self.address} has names out of order")
                    previous = name
                    yield name, address, names_at + offset

    def _dense(self, at: int, info: bytes, heap_at: int, kind: int, ids: slice) -> list[Message]:
        """The messages that lie in a heap, since they are many. `info` says where."""
        heap, index = two_words_at(info, heap_at)
        self.metadata.note_pointers(*range(at + heap_at, at + heap_at + 16 + (info[1] & 2) * 4, 8))
        if info[0]:
            raise ValueError(f"the header at byte {self.address} has an unknown message")
        if heap == UNDEFINED:
            return []
        records = v2_records(self.metadata, index, kind)
        if kind == _ATTRIBUTES_BY_NAME and any(record[8] & _IS_SHARED for _, record in records):
            raise Declined("shared attributes")
        wanted = [(place + ids.start, record[ids]) for place, record in records]
        return list(FractalHeap(self.metadata, heap).objects(wanted))

    def attribute_spans(self) -> list[tuple[int, int]]:
        """The bytes of its header that concern attributes alone."""
        own = [*self.messages.get(ATTRIBUTE, ()), *self.messages.get(_ATTRIBUTE_INFO, ())]
        return [(at, at + len(body)) for at, body in own]

    def attributes(self) -> dict[str, Value]:
        """In the order of their names."""
        stored = self.messages.get(ATTRIBUTE, [])
        for at, info in self.messages.get(_ATTRIBUTE_INFO, ()):
            heap_at = 4 if info[1] & 1 else 2
            stored = stored + self._dense(at, info, heap_at, _ATTRIBUTES_BY_NAME, slice(0, 8))
        found, trace = {}, self.metadata.trace
        heaps: dict[int, dict[int, bytes]] = {}
        for at, message in stored:
            head = messages.attribute_head(message)
            found[head.name] = attribute_value(self.metadata, head, message, heaps)
            dtype, shape = head.type.dtype, head.shape
            if trace and dtype.kind in "iufc" and shape is not None and len(shape) <= 1:
                place = at + head.start, head.end - head.start, dtype, bool(shape)
                trace.values[f"{self.path}/{decode(head.name)}"] = place
        if len(found) < len(stored):
            raise ValueError(f"the object at byte {self.address} has two attributes of one name")
        return {decode(name): found[name] for name in sorted(found)}


def symbols(metadata: Metadata, at: int) -> list[tuple[int, int | None]]:
    """For each link in a node of a symbol table: its name's offset in the heap, and its target."""
    (count,) = struct.unpack("<6xH", metadata.read(at, 8))
    entries = metadata.block(at, 8 + count * _SYMBOL.size, SYMBOL_NODE)[8:]
    if not count:
        raise ValueError(f"the symbol node at byte {at} is empty")
    if trace := metadata.trace:
        for entry in range(at + 8, at + 8 + len(entries), _SYMBOL.size):
            trace.pointers.append(entry + 8)
            trace.free.append((entry + 24, entry + 40))  # a copy of what its header says
    return [
        (offset, None if kind == _SOFT_SYMBOL else address)
        for offset, address, kind in _SYMBOL.iter_unpack(entries)
    ]


def attribute_value(
    metadata: Metadata, head: AttributeHead, message: bytes, heaps: dict[int, dict[int, bytes]]
) -> Value:
    """`heaps` keeps the global heaps that have been read."""
    _, kind, shape, start, end = head
    dtype, stored = kind.dtype, message[start:end]
    if dtype.kind not in "SV":
        if not stored:
            return np.empty(0, dtype)
        values = np.frombuffer(stored, dtype)
        return values.reshape(shape) if shape else values[0]
    if dtype is HEAP_TEXT:
        items = []
        for size, heap, index in np.frombuffer(stored, dtype).tolist():
            if size and heap not in heaps:
                heaps[heap] = global_heap(metadata, heap)
            items.append(heaps[heap][index] if size else b"")
            if len(items[-1]) != size:
                raise ValueError("a text does not have its stated length")
    else:
        items = [stored[at : at + dtype.itemsize] for at in range(0, len(stored), dtype.itemsize)]
    texts = list(map(kind.text, items))
    if texts and shape and len(shape) > 1:
        return np.array(texts).reshape(shape)
    return texts[0] if shape == () else texts
