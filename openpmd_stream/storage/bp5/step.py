"""One step of md.0: a variable block and an attribute block for each writer."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...errors import DamagedError, UnsupportedError
from ..base import Census, Value
from ..bp.step import CROWDED, BpStep, Table, decoding
from ..bp.store import Folder
from ..files import File, Window
from .attributes import AttributeTable, DecodedTable, read_old_attributes
from .formats import ID_BYTES, Formats
from .variables import VariableTable

_BLOCK_HEADER = 24
# Up to this size one request for the whole step beats three for its live parts.
_SMALL_BYTES = 12 << 10
_MOSTLY_SKIPPED_BYTES = 256 << 10
_ATTRIBUTES_AHEAD = 64 << 10


class Record(NamedTuple):
    """Where a step lies in md.0, and where md.idx says more about it."""

    start: int
    size: int
    writers: int
    flushes: int
    positions_at: int
    subfiles_at: int


class Bp5Step(BpStep):
    def __init__(
        self,
        folder: Folder,
        formats: Formats,
        position: int,
        record: Record,
        column_major: bool,
        earlier: Callable[[int], Any],
    ) -> None:
        super().__init__(f"{folder.metadata.path}, step {position},")
        self._folder, self._formats, self._record = folder, formats, record
        self._position, self._column_major = position, column_major
        self._earlier: Callable[[int], Bp5Step] | None = earlier
        self._changed: dict[bytes, Value] | None = None

    def _blocks(self) -> tuple[Window, list[tuple[int, int]]]:
        """The start and size of each writer's variable block, then of each attribute block."""
        if "blocks" not in self._memo:
            start, size, writers = self._record[:3]
            self._folder.metadata.require(start, size)
            if size > _MOSTLY_SKIPPED_BYTES * writers:
                self._folder.metadata.expect_scattered_reads()
            window = Window(self._folder.metadata, start, size, ahead=256)
            at = 8 + 16 * writers
            head = window.read(0, at, ahead=size if size <= _SMALL_BYTES else at + 64)
            blocks = []
            for block_size in struct.unpack_from(f"<{2 * writers}Q", head, 8):
                blocks.append((at, block_size))
                at += block_size
            if at > size or struct.unpack_from("<Q", head)[0] != size - 8:
                raise ValueError("its size differs from the index's")
            self._memo["blocks"] = window, blocks
        known: tuple[Window, list[tuple[int, int]]] = self._memo["blocks"]
        return known

    def _open_tables(self, arrays: bool) -> list[Table]:
        window, blocks = self._blocks()
        tables: list[Table] = []
        if arrays:
            for writer, (at, size) in enumerate(blocks[: self._record.writers]):
                if size:
                    layout = functools.partial(self._formats.__getitem__, window.read(at, ID_BYTES))
                    locate = functools.partial(_locate, self._folder, self._record, writer, [])
                    body = at + _BLOCK_HEADER, size - _BLOCK_HEADER
                    tables.append(VariableTable(window, *body, layout, locate, self._column_major))
            return tables
        old = False
        for at, size in blocks[self._record.writers :]:
            if not size:
                continue
            name = self._formats[window.read(at, ID_BYTES, min(size, _ATTRIBUTES_AHEAD))].name
            if name == b"GenericAttributes":
                tables.append(AttributeTable(window, at + _BLOCK_HEADER, size - _BLOCK_HEADER))
            elif name == b"Attributes":
                old = True
            else:
                raise UnsupportedError(
                    f"{self.label} stores attributes in the unknown layout {name[:40]!r}. "
                    "Try a newer openpmd_stream."
                )
        return [*tables, DecodedTable(self._changed_old_attributes())] if old else tables

    def _old_attributes(self) -> dict[bytes, Value]:
        window, blocks = self._blocks()
        values: dict[bytes, Value] = {}
        for at, size in blocks[self._record.writers :]:
            if size and (layout := self._formats[window.read(at, ID_BYTES)]).name == b"Attributes":
                body = window.read(at + _BLOCK_HEADER, size - _BLOCK_HEADER)
                values |= read_old_attributes(body, layout)
        return values

    def _changed_old_attributes(self) -> dict[bytes, Value]:
        """Old blocks repeat everything; reduce them to what changed, as new ones are."""
        if self._changed is None:
            assert self._earlier is not None
            now = self._old_attributes()
            steps = map(self._earlier, reversed(range(self._position)))
            before = next(filter(None, (step._old_attributes() for step in steps)), {})
            if before.keys() <= now.keys():  # otherwise a new run starts here
                now = {k: v for k, v in now.items() if k not in before or _differ(v, before[k])}
            self._changed = now
        return self._changed

    @decoding
    def census(self) -> Census | None:
        texts, names = [], 0
        for table in self._tables(True) + self._tables(False):
            if table.count > CROWDED or not isinstance(table, AttributeTable | VariableTable):
                return None
            if table.count:
                texts.append(table.text())
                names += table.count
        return Census(b"\0".join(texts), names)

    @decoding
    def metadata_cost(self) -> tuple[int, int]:
        """This step's bytes in md.0 and mmd.0, and how many more a next with new names has."""
        size, growth, layouts = self._record.size, 0, set()
        for table in self._tables(True):
            if isinstance(table, VariableTable) and table.count:
                slots, described = table.growth()
                growth += slots
                if (key := (table.layout.size, described)) not in layouts:  # ranks share formats
                    layouts.add(key)
                    size, growth = size + table.layout.size, growth + described
        return size, growth

    @decoding
    def portable(self, paths: Sequence[str]) -> Self:
        window, blocks = self._blocks()
        keys = [window.read(at, ID_BYTES) for at, size in blocks if size]
        if any(self._formats[key].name == b"Attributes" for key in set(keys[-1:])):
            self._changed_old_attributes()
        light = super().portable(paths)
        light._formats, light._earlier = self._formats.only(keys), None
        return light


def _locate(
    folder: Folder, record: Record, writer: int, known: list[Any], location: int
) -> tuple[File, int]:
    """A location counts through the writer's flushes as if they were contiguous."""
    if not known:
        if not record.positions_at:
            raise DamagedError(
                f"{folder.index.path} is cut short, and no longer says where this step's data "
                "lies. Restore it from a backup."
            )
        words = 2 * record.flushes + 1
        positions = folder.index.read(record.positions_at + 8 * words * writer, 8 * words)
        (subfile,) = struct.unpack("<Q", folder.index.read(record.subfiles_at + 8 * writer, 8))
        known[:] = folder.data(subfile), struct.unpack(f"<{words}Q", positions)
    file, flushes = known
    for k in range(0, len(flushes) - 1, 2):
        if location < flushes[k + 1]:
            return file, flushes[k] + location
        location -= flushes[k + 1]
    return file, flushes[-1] + location


def _differ(one: Value, other: Value) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    return bool(one.dtype != other.dtype or one.tobytes() != other.tobytes())
