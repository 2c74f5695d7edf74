"""One step of md.0: a variable block and an attribute block for each writer."""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ...errors import UNREADABLE, DamagedError, UnsupportedError
from ...sources.source import Source, Window
from ..base import Census, Value, encode
from ..bp.folder import BpFolder
from ..bp.step import CROWDED, BpStep, Table, decoding
from . import zeros
from .attributes import AttributeTable, DecodedTable, read_old_attributes
from .formats import BLOCK_HEAD, ID_BYTES, VARIABLES_HEAD, FfsFormats
from .records import StepRecord
from .stencil import Stencil
from .variables import VariableTable

BLOCK_HEADER = BLOCK_HEAD.size
# Up to this size one request for the whole step beats three for its live parts.
SMALL_BYTES = 12 << 10
MOSTLY_SKIPPED_BYTES = 256 << 10
_ATTRIBUTES_AHEAD = 64 << 10
_NEIGHBOURS = 32
_MOST_PADDING = 64
_LARGEST_STENCIL_BYTES = 64 << 10


class Bp5Step(BpStep):
    def __init__(
        self,
        folder: BpFolder,
        formats: FfsFormats,
        position: int,
        record: StepRecord,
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
            if size > MOSTLY_SKIPPED_BYTES * writers:
                self._folder.metadata.expect_scattered_reads()
            window = Window(self._folder.metadata, start, size, ahead=256)
            at = 8 + 16 * writers
            head = window.read(0, at, ahead=size if size <= SMALL_BYTES else at + 64)
            blocks = []
            for block_size in block_sizes(self._record, head):
                blocks.append((at, block_size))
                at += block_size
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
                    locate = _Locator(self._folder, self._record, writer)
                    body = at + BLOCK_HEADER, size - BLOCK_HEADER
                    tables.append(VariableTable(window, *body, layout, locate, self._column_major))
            return tables
        has_old_layout = False
        for at, size in blocks[self._record.writers :]:
            if not size:
                continue
            name = self._formats[window.read(at, ID_BYTES, min(size, _ATTRIBUTES_AHEAD))].name
            if name == b"GenericAttributes":
                tables.append(AttributeTable(window, at + BLOCK_HEADER, size - BLOCK_HEADER))
            elif name == b"Attributes":
                has_old_layout = True
            else:
                raise UnsupportedError(
                    f"{self.label} stores attributes in the unknown layout {name[:40]!r}. "
                    "Try a newer openpmd_stream."
                )
        if has_old_layout:
            tables.append(DecodedTable(self._changed_old_attributes()))
        return tables

    def old_attributes(self) -> dict[bytes, Value]:
        """Those in the older layout, in which each block repeats all attributes so far."""
        window, blocks = self._blocks()
        values: dict[bytes, Value] = {}
        for at, size in blocks[self._record.writers :]:
            if not size:
                continue
            layout = self._formats[window.read(at, ID_BYTES)]
            if layout.name == b"Attributes":
                length = BLOCK_HEAD.unpack(window.read(at, BLOCK_HEADER))[1]
                body = window.read(at + BLOCK_HEADER, size - BLOCK_HEADER)
                # Zeros would pass for changed values, and so for the start of a new run.
                block = zeros.MetadataBlock(window, at + BLOCK_HEADER, length)
                zeros.require_whole_old_attributes(block, layout)
                values |= read_old_attributes(window.file.path, body, layout)
        return values

    def _changed_old_attributes(self) -> dict[bytes, Value]:
        """Old blocks repeat everything; reduce them to what changed, as new ones are."""
        if self._changed is None:
            assert self._earlier is not None
            now = self.old_attributes()
            steps = map(self._earlier, reversed(range(self._position)))
            before = next(filter(None, (step.old_attributes() for step in steps)), {})
            if before.keys() <= now.keys():  # otherwise a new run starts here
                now = {k: v for k, v in now.items() if k not in before or _differ(v, before[k])}
            self._changed = now
        return self._changed

    @decoding
    def require_whole_end(self) -> None:
        if "whole end" not in self._memo:
            self._look_at_end()
            self._memo["whole end"] = True

    def _look_at_end(self) -> None:
        window, blocks = self._blocks()
        at, size = next(block for block in reversed(blocks) if block[1])
        key, length = BLOCK_HEAD.unpack(window.read(at, BLOCK_HEADER, min(size, _ATTRIBUTES_AHEAD)))
        padding = size - BLOCK_HEADER - length
        if not length or not 0 <= padding < _MOST_PADDING:
            raise ValueError("its last block is zeros")
        block = zeros.MetadataBlock(window, at + BLOCK_HEADER, length)
        layout = self._formats[key]
        if (at, size) in blocks[: self._record.writers]:
            zeros.require_whole_variables(block, self._decoded("arrays").values())
        elif layout.name == b"GenericAttributes":
            zeros.require_whole_attributes(block, self._names_going_back())
        else:
            self.tables(arrays=False)  # old blocks are checked whenever they are read

    def _names_going_back(self) -> Iterator[Sequence[bytes]]:
        """The attributes' names in this step, and then in each of the last few before it."""
        assert self._earlier is not None
        yield self.attribute_names()
        for position in reversed(range(self._position)[-_NEIGHBOURS:]):
            try:
                yield self._earlier(position).attribute_names()
            except UNREADABLE:
                return

    @decoding
    def data_bytes(self, writer: int) -> int:
        """How much a writer put into its data file in this step."""
        window, blocks = self._blocks()
        at, size = blocks[writer]
        if not size:
            return 0
        head = window.read(at + BLOCK_HEADER, VARIABLES_HEAD.size)
        _, _, data_size = VARIABLES_HEAD.unpack(head)
        return int(data_size)

    @decoding
    def census(self) -> Census | None:
        texts, names = [], 0
        for table in self.tables(True) + self.tables(False):
            if table.count > CROWDED or not isinstance(table, AttributeTable | VariableTable):
                return None
            if table.count:
                texts.append(table.text())
                names += table.count
        return Census(b"\0".join(texts), names)

    def format_ids(self) -> list[bytes]:
        window, blocks = self._blocks()
        return [window.read(at, ID_BYTES) for at, size in blocks if size]

    @decoding
    def stencil(self, path: str) -> Stencil | None:
        """None unless the step is small, and has one unsigned 64-bit number at `path`."""
        window, _ = self._blocks()
        if window.size > _LARGEST_STENCIL_BYTES:
            return None
        mask, value_at = bytearray(window.size), None
        head_bytes = 8 + 16 * self._record.writers
        mask[:head_bytes] = b"\xff" * head_bytes
        for table in self.tables(True) + self.tables(False):
            if not isinstance(table, AttributeTable | VariableTable):
                return None
            start, own = table.name_mask()
            mask[start - BLOCK_HEADER : start + len(own)] = b"\xff" * BLOCK_HEADER + own
            if isinstance(table, AttributeTable) and table.has(encode(path)):
                value_at = table.place_of_number(encode(path))
        if value_at is None:
            return None
        return Stencil(window.read(0, window.size), bytes(mask), value_at)

    @decoding
    def metadata_cost(self) -> tuple[int, int]:
        """This step's bytes in md.0 and mmd.0, and how many more a next with new names has."""
        size, growth, layouts = self._record.size, 0, set()
        for table in self.tables(True):
            if isinstance(table, VariableTable) and table.count:
                slots, described = table.growth()
                growth += slots
                key = table.layout.size, described
                if key not in layouts:  # ranks share formats
                    layouts.add(key)
                    size += table.layout.size
                    growth += described
        return size, growth

    @decoding
    def portable(self, paths: Sequence[str]) -> Self:
        keys = self.format_ids()
        if keys and self._formats[keys[-1]].name == b"Attributes":
            self._changed_old_attributes()  # now, while the earlier steps are at hand
        light = super().portable(paths)
        light.detach(keys)
        return light

    def detach(self, keys: Sequence[bytes]) -> None:
        """Let go of the store, and of all formats but those with these ids."""
        self._formats = self._formats.only(keys)
        self._earlier = None


class _Locator:
    """Finds one writer's blocks. A location counts through its flushes as if they had no gaps."""

    def __init__(self, folder: BpFolder, record: StepRecord, writer: int) -> None:
        self._folder, self._record, self._writer = folder, record, writer
        self._place: tuple[Source, tuple[int, ...]] | None = None

    def __call__(self, location: int) -> tuple[Source, int]:
        self._place = self._place or self._read_place()
        file, flushes = self._place
        for k in range(0, len(flushes) - 1, 2):
            if location < flushes[k + 1]:
                return file, flushes[k] + location
            location -= flushes[k + 1]
        return file, flushes[-1] + location

    def _read_place(self) -> tuple[Source, tuple[int, ...]]:
        """The data file, with the start and size of each flush there. The last has no size."""
        folder, record, writer = self._folder, self._record, self._writer
        if not record.positions_at:
            raise DamagedError(
                f"{folder.index.path} is cut short, and no longer says where this step's data "
                "lies. Restore a backup into another folder."
            )
        words = 2 * record.flushes + 1
        positions = folder.index.read(record.positions_at + 8 * words * writer, 8 * words)
        file = folder.data_named_at(record.subfiles_at + 8 * writer)
        return file, struct.unpack(f"<{words}Q", positions)


def block_sizes(record: StepRecord, head: bytes) -> Sequence[int]:
    """Of each writer's variable block, then of each attribute block. `head` starts the step."""
    stated_size, *sizes = struct.unpack_from(f"<{1 + 2 * record.writers}Q", head)
    used = sum(sizes)
    spare = record.size - (8 + 16 * record.writers + used)
    if stated_size != record.size - 8 or spare < 0:
        raise ValueError("its size differs from that in md.idx")
    if not used or spare >= BLOCK_HEADER:
        raise ValueError("the sizes of its blocks are zeros")
    return sizes


def _differ(one: Value, other: Value) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    return bool(one.dtype != other.dtype or one.tobytes() != other.tobytes())
