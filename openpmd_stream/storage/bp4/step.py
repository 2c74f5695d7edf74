"""One step of md.0: an index of process groups, one of variables and one of attributes."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...sources.source import Window
from .. import limits
from ..base import Census, decode
from ..bp.folder import BpFolder
from ..bp.layout import BpFields
from ..bp.step import CROWDED, BpStep, Decoded, Table, decoding, runs
from .entries import add_fields, read_attribute, read_variable

INDEX_HEAD = struct.Struct("<IQ")
GROUPS_HEAD = struct.Struct("<QQ")
# An entry's length, and those of its group name (always empty) and its name.
_ENTRY = struct.Struct("<I4xHH")
_U16, _U32 = struct.Struct("<H").unpack_from, struct.Struct("<I").unpack_from
# What `first_group` reads after the name: order, rank, step and position.
_GROUP_TAIL_BYTES = 17
_SLAB_BYTES = 256 << 10
# Most entries end with two tagged offsets into the data: of their header, and of their values.
_ENTRY_END = struct.Struct("<BQBQ")
_ENTRY_END_TAGS = (3, 6)
_ZEROED_END = bytes(_ENTRY_END.size // 2)


class Row(NamedTuple):
    """A step's number, counted from 1, and its offsets in md.0."""

    number: int
    groups_at: int
    variables_at: int
    attributes_at: int
    end: int


class ProcessGroup(NamedTuple):
    column_major: bool
    rank: int
    step: int
    position: int


def first_group(window: Window) -> ProcessGroup | None:
    """The first entry of the process-group index at the start of `window`."""
    if not GROUPS_HEAD.unpack(window.read(0, GROUPS_HEAD.size))[0]:
        return None
    (size,) = struct.unpack("<H", window.read(GROUPS_HEAD.size, 2))
    entry = window.read(GROUPS_HEAD.size + 2, size)
    order, rank = struct.unpack_from("<cI", entry, 2 + struct.unpack_from("<H", entry)[0])
    return ProcessGroup(order == b"y", rank, *struct.unpack("<IQ", entry[-12:]))


class Bp4Step(BpStep):
    def __init__(self, folder: BpFolder, row: Row, data: bytes = b"") -> None:
        """`data` are its bytes, if they have been read already."""
        super().__init__(f"{folder.metadata.path}, step {row.number - 1},")
        self._folder, self._row = folder, row
        self._memo["data"] = data

    def _window(self) -> Window:
        if "window" not in self._memo:
            start, size = self._row.groups_at, self._row.end - self._row.groups_at
            self._folder.metadata.require(start, size)
            window = self._memo["window"] = Window(
                self._folder.metadata, start, size, data=self._memo.get("data", b"")
            )
            if size <= _SLAB_BYTES:
                window.read(0, size)
        known: Window = self._memo["window"]
        return known

    def _open_tables(self, arrays: bool) -> list[Table]:
        _, start, variables_at, attributes_at, end = self._row
        bounds = (variables_at, attributes_at) if arrays else (attributes_at, end)
        return [
            IndexTable(self._folder, self._window(), bounds[0] - start, bounds[1] - start, arrays)
        ]

    @decoding
    def require_whole_end(self) -> None:
        window, row = self._window(), self._row
        has_attributes = row.end - row.attributes_at > INDEX_HEAD.size
        has_variables = row.attributes_at - row.variables_at > INDEX_HEAD.size
        if not (has_attributes or has_variables):
            return
        end = (row.end if has_attributes else row.attributes_at) - row.groups_at
        ending = window.read(end - _ENTRY_END.size, _ENTRY_END.size)
        header_tag, header_at, values_tag, values_at = _ENTRY_END.unpack(ending)
        if (header_tag, values_tag) == _ENTRY_END_TAGS:
            # An attribute's value is in md.0, so nothing depends on its offsets.
            if not has_attributes and values_at <= header_at:
                raise ValueError("its last variable ends in zeros")
        elif has_attributes and ending.endswith(_ZEROED_END):
            raise ValueError("its last attribute ends in zeros")
        else:
            self._read_all(arrays=True)

    @decoding
    def census(self) -> Census | None:
        window = self._window()
        if window.size > 64 * _SLAB_BYTES:
            return None
        return census_of(self._row, window.read(0, window.size))


def census_of(row: Row, data: bytes) -> Census | None:
    """`data` is the whole step."""
    text = data[row.variables_at - row.groups_at :]
    names = INDEX_HEAD.unpack_from(text)[0]
    names += INDEX_HEAD.unpack_from(text, row.attributes_at - row.variables_at)[0]
    return Census(text, names) if names <= CROWDED else None


class SortedStep(NamedTuple):
    """A step in a form that a layout can match, since BP4 shuffles the entries of each."""

    # The heads of the indexes. The process groups have a name that differs from file to file.
    head: bytes
    # Each without its length and its id.
    variables: list[bytes]
    attributes: list[bytes]

    @staticmethod
    def of(row: Row, data: bytes, with_attributes: bool) -> "SortedStep":
        """`data` begins with the step. Raises as BAD_BYTES."""
        variables_at = row.variables_at - row.groups_at
        attributes_at = row.attributes_at - row.groups_at
        order_at = GROUPS_HEAD.size + 4 + _U16(data, GROUPS_HEAD.size + 2)[0]
        group_end = GROUPS_HEAD.size + 2 + _U16(data, GROUPS_HEAD.size)[0]
        if not order_at + _GROUP_TAIL_BYTES <= group_end <= variables_at:
            raise ValueError("its process group is out of place")
        if data[order_at] != ord("n"):
            raise ValueError("its arrays are column-major")
        head = data[variables_at : variables_at + INDEX_HEAD.size]
        variables = _sorted_entries(data, variables_at, attributes_at)
        if not with_attributes:
            return SortedStep(head, variables, [])
        head += data[attributes_at : attributes_at + INDEX_HEAD.size]
        attributes = _sorted_entries(data, attributes_at, row.end - row.groups_at)
        return SortedStep(head, variables, attributes)

    def joined(self) -> bytes:
        return b"".join([self.head, *self.variables, *self.attributes])

    def add_fields(self, fields: BpFields, data: bytes, at: int) -> None:
        """`data` has the `joined` bytes at `at`."""
        at += len(self.head)
        for k, entry in enumerate(self.variables + self.attributes):
            add_fields(fields, data, at, at + len(entry), is_array=k < len(self.variables))
            at += len(entry)


def _sorted_entries(data: bytes, at: int, end: int) -> list[bytes]:
    count, entries, length_at = _U32(data, at)[0], [], _U32
    if count > CROWDED:
        raise ValueError("it is crowded")
    at += INDEX_HEAD.size
    for _ in range(count):
        entries.append(data[at + 8 : (at := at + 4 + length_at(data, at)[0])])
    if at != end:
        raise ValueError("an index does not end with its last entry")
    entries.sort()
    return entries


class IndexTable(Table):
    """A token is an entry's offset in the index."""

    def __init__(
        self, folder: BpFolder, window: Window, start: int, end: int, arrays: bool
    ) -> None:
        self._folder, self._window, self._arrays = folder, window, arrays
        self.count = INDEX_HEAD.unpack(window.read(start, INDEX_HEAD.size))[0]
        self._start, self._size = start + INDEX_HEAD.size, end - start - INDEX_HEAD.size
        limits.check(folder.metadata.path, "bytes in one step's index", self._size, 2**32 - 1)
        if self._size and not self.count:
            raise ValueError("an index begins with zeros")

    def _slab(self, at: int, wanted: int) -> bytes:
        """About `wanted` bytes from `at`, and at least the whole entry there."""
        data = self._window.read(self._start + at, min(wanted, self._size - at), ahead=1)
        size = 4 + _ENTRY.unpack_from(data)[0]
        if at + size > self._size:
            raise ValueError("an entry runs past its index")
        return data if size <= len(data) else self._window.read(self._start + at, size)

    def _walk(self) -> Iterator[tuple[int, bytes, list[tuple[int, int, int]]]]:
        """Slabs, with the start, the name's end and the end of each whole entry in them."""
        base, seen, longest = 0, 0, limits.NAME_BYTES
        while base < self._size:
            data, at, entries = self._slab(base, _SLAB_BYTES), 0, []
            unpack, head, size = _ENTRY.unpack_from, _ENTRY.size, len(data)
            while at + head <= size:
                length, group, name = unpack(data, at)
                end = at + 4 + length
                if end > size:
                    break
                if group or name + 19 > length or name > longest:
                    raise ValueError("an entry's name does not fit")
                name_end = at + head + name
                if not data[name_end - 1]:  # an empty name follows the zeros of its length
                    raise ValueError("an entry's name is zeros")
                entries.append((at, name_end, end))
                at = end
            yield base, data, entries
            base, seen = base + at, seen + len(entries)
        if seen != self.count:
            raise ValueError(f"an index lists {seen} of its {self.count} entries")

    def batches(self) -> Iterator[tuple[list[bytes], Sequence[int]]]:
        for base, data, entries in self._walk():
            names = [data[at + _ENTRY.size : name_end] for at, name_end, _ in entries]
            yield names, [base + entry[0] for entry in entries]

    def _fetch(self, tokens: Sequence[int]) -> Iterator[tuple[bytes, list[tuple[int, int, int]]]]:
        for run in runs(tokens, 1024, _SLAB_BYTES):
            data = self._slab(run[0], run[-1] - run[0] + 256)
            entries = []
            for at in (token - run[0] for token in run):
                length, _, name = _ENTRY.unpack_from(data, at)
                entries.append((at, at + _ENTRY.size + name, at + 4 + length))
            if entries[-1][2] > len(data):
                data = self._slab(run[0], entries[-1][2])
            yield data, entries

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        slabs = (slab[1:] for slab in self._walk()) if tokens is None else self._fetch(tokens)
        group = first_group(self._window) if self._arrays else None
        order = -1 if group and group.column_major else 1
        path = self._window.file.path
        for data, entries in slabs:
            # By name, since their order in the file changes from step to step.
            named = [(data[at + _ENTRY.size : stop], at, stop, end) for at, stop, end in entries]
            for stored_name, at, name_end, end in sorted(named):
                name = decode(stored_name)
                if self._arrays:
                    array = read_variable(self._folder, name, data, name_end, end, order)
                    found.arrays.setdefault(name, []).append(array)
                elif data.endswith(_ZEROED_END, at, end):
                    raise ValueError("an attribute ends in zeros")
                else:
                    node, _, key = name.rpartition("/")
                    found.attrs.setdefault(node, {})[key] = read_attribute(
                        path, data, name_end, end
                    )
