"""One step of md.0: a variable block and an attribute block for each writer."""

import functools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...errors import UNREADABLE, DamagedError, UnsupportedError
from ...sources.source import Source, Span, Window
from ..base import Census, Value
from ..bp.blocks import FAR
from ..bp.folder import BpFolder
from ..bp.layout import BpFields, Place
from ..bp.step import CROWDED, BpStep, Table, decoding
from ..layout import WORD, Stream, Streams
from . import ranks, zeros
from .attributes import AttributeTable, DecodedTable, read_old_attributes
from .formats import BLOCK_HEAD, ID_BYTES, MOSTLY_SKIPPED_BYTES, VARIABLES_HEAD, FfsFormats
from .records import StepRecord
from .variables import VariableTable

BLOCK_HEADER = BLOCK_HEAD.size
# Up to this size one request for the whole step beats three for its live parts.
SMALL_BYTES = 12 << 10
_ATTRIBUTES_AHEAD = 64 << 10
_HEADS_AHEAD = 1 << 20
_NEIGHBOURS = 32
_MOST_PADDING = 64


class Bp5Step(BpStep):
    def __init__(
        self,
        folder: BpFolder,
        formats: FfsFormats,
        position: int,
        record: StepRecord,
        column_major: bool,
        earlier: Callable[[int], Any],
        data: bytes = b"",
    ) -> None:
        """`data` are its bytes, if they have been read already."""
        super().__init__(f"{folder.metadata.path}, step {position},")
        self._folder, self._formats, self._record = folder, formats, record
        self._position, self._column_major = position, column_major
        self._earlier: Callable[[int], Bp5Step] | None = earlier
        self._changed: dict[bytes, Value] | None = None
        self._memo["data"] = data

    def _blocks(self) -> tuple[Window, list[tuple[int, int]]]:
        """The start and size of each writer's variable block, then of each attribute block."""
        if "blocks" not in self._memo:
            start, size, writers = self._record[:3]
            self._folder.metadata.require(start, size)
            if size > MOSTLY_SKIPPED_BYTES * writers:
                self._folder.metadata.expect_scattered_reads()
            window = Window(self._folder.metadata, start, size, 256, self._memo.get("data", b""))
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
        if arrays:
            return self._open_variables()
        window, blocks = self._blocks()
        tables: list[Table] = []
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

    def _open_variables(self) -> list[Table]:
        window, blocks = self._blocks()
        blocks, writers = blocks[: self._record.writers], Writers(self._folder, self._record)
        end = sum(blocks[-1]) if blocks else 0
        is_crowd = len(blocks) > ranks.FEW_WRITERS and end <= ranks.MOST_BYTES
        if is_crowd:  # in a window of its own, which nothing else moves
            window = Window(window.file, window.start, end, data=window.read(0, end))
        formats, column_major = self._formats, self._column_major

        def table_of(writer: int) -> VariableTable:
            (at, size), stream = blocks[writer], functools.partial(writers.__getitem__, writer)
            body = at + BLOCK_HEADER, size - BLOCK_HEADER
            return VariableTable(window, *body, formats, stream, column_major)

        if is_crowd and self._record.positions_at:
            data = window.read(0, end)
            table = ranks.RanksTable(data, blocks, table_of, writers.locate, column_major)
            if table.has_only_arrays:
                return [table]
        return [table_of(writer) for writer, (_, size) in enumerate(blocks) if size]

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
    def data_bytes(self) -> list[int]:
        """How much each writer put into its data file in this step."""
        (window, blocks), writers = self._blocks(), self._record.writers
        # Where many heads lie close together, one request takes several.
        is_dense = writers > ranks.FEW_WRITERS and window.size < writers * SMALL_BYTES
        ahead, head = _HEADS_AHEAD if is_dense else 0, VARIABLES_HEAD
        return [
            head.unpack(window.read(at + BLOCK_HEADER, head.size, ahead))[2] if size else 0
            for at, size in blocks[:writers]
        ]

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

    def _variable_tables(self) -> Iterator[tuple[int, int, VariableTable]]:
        """Each with its writer, and the offset of its block."""
        if self._record.writers > ranks.FEW_WRITERS:
            raise ValueError("it has too many writers")
        blocks = self._blocks()[1][: self._record.writers]
        places = [(writer, at) for writer, (at, size) in enumerate(blocks) if size]
        for (writer, at), table in zip(places, self.tables(True), strict=True):
            assert isinstance(table, VariableTable)
            yield writer, at, table

    def add_fields(
        self, fields: BpFields, place: Place, pointer_bases: Mapping[int, int] = {}
    ) -> None:
        """For a layout, once the whole step has been decoded."""
        for writer, _, variables in self._variable_tables():
            variables.add_fields(fields, place, writer, pointer_bases.get(writer))
        for table in self.tables(False):
            if not isinstance(table, AttributeTable):
                raise ValueError("its attributes are in the older layout")
            table.add_fields(fields, place)

    def add_member_fields(self, fields: BpFields, formats_at: int, step_at: int) -> dict[int, int]:
        """For bytes that hold all of mmd.0 too. Gives the place of each writer's `data_bytes`."""
        self.add_fields(fields, lambda offset, _: step_at + offset)
        last = self.tables(False)[-1]
        if not (isinstance(last, AttributeTable) and last.ends_in_text):
            raise ValueError("whether its end is whole depends on a value")
        # The last eight bytes of an id are a hash of the names. The first four tell ids apart.
        keys = self.format_ids()
        if len({key[:4] for key in keys}) < len(set(keys)):
            raise ValueError("two of its formats have the same size")
        starts = [at for at, size in self._blocks()[1] if size]
        for at, key in zip(starts, keys, strict=True):
            fields.links.append((step_at + at + 4, formats_at + self._formats.id_place(key) + 4))
        places = {}
        for writer, at, table in self._variable_tables():
            names: list[Span] = table.name_places()
            fields.names += [(formats_at + start, formats_at + end) for start, end in names]
            places[writer] = step_at + at + BLOCK_HEADER + VARIABLES_HEAD.size - 8
        return places

    @decoding
    def metadata_cost(self) -> tuple[int, int]:
        """This step's bytes in md.0 and mmd.0, and how many more a next with new names has."""
        size, growth, layouts = self._record.size, 0, set()
        kinds: list[tuple[Table, int]] = []
        for one in self.tables(True):
            if isinstance(one, ranks.RanksTable):
                kinds += [(kind.model, len(kind.writers)) for kind in one.kinds]
            else:
                kinds.append((one, 1))
        for table, writers in kinds:
            if isinstance(table, VariableTable) and table.count:
                slots, described = table.growth()
                growth += writers * slots
                key = table.format.size, described
                if key not in layouts:  # ranks share formats
                    layouts.add(key)
                    size += table.format.size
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


class Writers(Streams):
    """Where the writers of one step have put their data, as md.idx says."""

    def __init__(self, folder: BpFolder, record: StepRecord) -> None:
        self._folder, self._record = folder, record
        self._words: tuple[int, ...] = ()

    def __missing__(self, writer: int) -> Stream:
        folder, (_, _, writers, flushes, positions_at, subfiles_at) = self._folder, self._record
        if not positions_at:
            raise DamagedError(
                f"{folder.index.path} is cut short, and no longer says where this step's data "
                "lies. Restore a backup into another folder."
            )
        count = 2 * flushes + 1
        if not self._words:
            stored = folder.index_bytes(positions_at, 8 * count * writers)
            self._words = struct.unpack(f"<{count * writers}Q", stored)
        file = folder.data_named_at(subfiles_at + 8 * writer)
        stream = self[writer] = Stream(file, self._words[count * writer : count * (writer + 1)])
        return stream

    def locate(
        self, writers: np.ndarray, locations: np.ndarray
    ) -> tuple[list[Source], np.ndarray, np.ndarray]:
        """For locations up to `FAR`: the files, which of them each is in, and its position."""
        index, (_, _, count, flushes, positions_at, subfiles_at) = self._folder.index, self._record
        stored = np.frombuffer(index.read(positions_at, 8 * (2 * flushes + 1) * count), WORD)
        words = np.minimum(stored, np.uint64(FAR)).astype(np.int64).reshape(count, -1).T
        positions = np.full(len(writers), -1)
        for start, size in zip(words[:-1:2], words[1::2], strict=True):
            is_here = (positions < 0) & (locations < size[writers])
            positions = np.where(is_here, start[writers] + locations, positions)
            locations = np.maximum(locations - size[writers], 0)
        positions = np.where(positions < 0, words[-1][writers] + locations, positions)
        subfiles = np.frombuffer(index.read(subfiles_at, 8 * count), WORD)
        numbers = sorted(set(subfiles.tolist()))
        files = np.array(numbers, np.uint64).searchsorted(subfiles)[writers]
        return list(map(self._folder.data, numbers)), files, np.minimum(positions, FAR)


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
