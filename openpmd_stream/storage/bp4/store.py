"""md.idx: which steps exist, and where each lies."""

import struct
import zlib
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...errors import UNREADABLE, DamagedError
from ...sources.source import Window
from ..base import BAD_BYTES, Census, Step, Tree, encode
from ..bp.array import BlockArray, SingleText
from ..bp.folder import HEADER_BYTES, BpFolder, Header, read_header
from ..bp.layout import BpFields, BpLayout
from ..bp.store import STEPS_AHEAD, BpStore
from ..layout import Layout, Stream, Streams
from ..matcher import Matches, for_each_step
from ..memory import MemoryStep
from . import unindexed
from .entries import LONGEST_TEXT
from .step import GROUPS_HEAD, INDEX_HEAD, Bp4Step, Row, SortedStep, census_of, first_group

ROW = struct.Struct("<Q8x4Q16x")
# After its offsets a row has the time of writing, unless zeros have overwritten that.
_NO_TIME = bytes(16)
_FIELDS = len(Row._fields)
# In place of a row's end: the step has no arrays, and `groups_at` is its place, if known,
# in the data file whose number is `variables_at`.
_UNINDEXED = 0


class _DataFiles(Streams):
    def __init__(self, folder: BpFolder) -> None:
        self._folder = folder

    def __missing__(self, number: int) -> Stream:
        stream = self[number] = Stream(self._folder.data(number))
        return stream


class Bp4Store(BpStore):
    format = "bp4"

    def __init__(self, folder: BpFolder, header: Header | None) -> None:
        self._rows = array("Q")
        self._last: Row | None = None
        self._next_row = HEADER_BYTES
        self._unindexed_since_last = 0
        self._index_fault: str | None = None
        # How many steps are known to have no string variable that is too long.
        self._steps_with_short_texts = 0
        super().__init__(folder, header)

    def __len__(self) -> int:
        return len(self._rows) // _FIELDS

    def _row(self, position: int) -> Row:
        return Row._make(self._rows[_FIELDS * position : _FIELDS * (position + 1)])

    def _make_step(self, position: int) -> Step:
        row = self._row(position)
        if row.end != _UNINDEXED:
            return Bp4Step(self.folder, row, self._missed.get(position, b""))
        fault = (
            f"{self.path}: BP4 does not index outputs without arrays, such as those after the "
            "whole beam is lost. Write BP5 or HDF5 to keep them."
        )
        if not row.groups_at:
            raise DamagedError(fault)
        tree, _ = unindexed.read_attribute_set(self.folder.data(row.variables_at), row.groups_at)
        return MemoryStep(tree, fault)

    def _require_right_places(self, position: int) -> None:
        """The data file gets only a part of a long one, and all later offsets count the whole."""
        for at in range(self._steps_with_short_texts, position + 1):
            row = self._row(at)
            if row.end != _UNINDEXED and row.attributes_at - row.variables_at > LONGEST_TEXT:
                arrays = self.stored_step(at).read([""]).arrays.values()
                texts = (array.text for array in arrays if isinstance(array, SingleText))
                if any(len(encode(text)) > LONGEST_TEXT for text in texts):
                    raise DamagedError(
                        f"{self.path} has a string of over {LONGEST_TEXT} bytes in step {at}. In "
                        "this schema, BP4 then misplaces all data from there on. Repeat the run "
                        "with BP5, or with a newer openpmd-api."
                    )
            self._steps_with_short_texts = at + 1

    def _read_index(self, header: Header | None) -> None:
        window = Window(self.folder.index, 0, self.folder.index.size(), ahead=256 << 10)
        while header and self._next_row + ROW.size <= window.size:
            stored = window.read(self._next_row, ROW.size)
            row = Row._make(ROW.unpack(stored))
            if not 0 < row.groups_at < row.variables_at < row.attributes_at < row.end:
                break
            if stored.endswith(_NO_TIME) and self._has_lost_high_bytes(row):
                break
            self._add(row)
            self._next_row += ROW.size
        self._index_fault = None
        if self.writer_closed or header is None or self._next_row + ROW.size <= window.size:
            self._add_rows_from_metadata(index_has_rest=self._next_row < window.size)
        if self.writer_closed and not self._index_fault:
            self._add_unindexed(None)

    def _has_lost_high_bytes(self, row: Row) -> bool:
        """Whether md.0 says that the step ends later than its row does."""
        try:
            return self._row_at(row.groups_at, self.folder.metadata.size()).end > row.end
        except (*UNREADABLE, *BAD_BYTES):
            return False  # the step will then fail when it is read

    def _add(self, row: Row) -> None:
        if self._last is not None and row.end <= self._last.end:
            return  # already taken from md.0
        if self._last is not None and row.number > self._last.number + 1:
            self._add_unindexed(row.number - self._last.number - 1)
        self._rows.extend(row)
        self._last, self._unindexed_since_last = row, 0

    def _add_rows_from_metadata(self, index_has_rest: bool) -> None:
        """md.0 describes itself, so it can stand in for an index that was cut short."""
        metadata = self.folder.metadata
        at, end = self._last.end if self._last else HEADER_BYTES, metadata.size()
        if at >= end and not index_has_rest:
            return
        now = read_header(self.folder.index)
        if self.writer_closed and now is not None and now.writer_active:
            self.writer_closed = False  # a writer has just begun to append
            return
        known = len(self)
        with suppress(*UNREADABLE, *BAD_BYTES):
            while at < end:
                row = self._row_at(at, end)
                self._add(row)
                at = row.end
        if not (self.writer_closed or index_has_rest):
            return  # the writer is between its first step and its first row
        has_helped = len(self) > known or self.repair is not None
        rows_in_index = (self.folder.index.size() - HEADER_BYTES) // ROW.size
        if at == end and has_helped and len(self) >= rows_in_index:
            self.repair = (
                f"{self.folder.index.path} is cut short, damaged or missing; its steps were found "
                "in md.0."
            )
        else:
            self._index_fault = (
                f"{self.folder.index.path} is cut short or damaged, and md.0 cannot stand in for "
                f"it after {len(self)} steps. Restore a backup into another folder."
            )

    def _row_at(self, start: int, end: int) -> Row:
        window = Window(self.folder.metadata, start, end - start)
        group = first_group(window)
        offsets = [GROUPS_HEAD.size + GROUPS_HEAD.unpack(window.read(0, GROUPS_HEAD.size))[1]]
        for _ in "variables", "attributes":
            size = INDEX_HEAD.unpack(window.read(offsets[-1], INDEX_HEAD.size))[1]
            offsets.append(offsets[-1] + INDEX_HEAD.size + size)
        if start + offsets[-1] > end:
            raise ValueError("the step is cut short")
        # Zeros read as empty indexes. A real one is followed by the next step's count of groups.
        following = window.read(offsets[-1], min(8, window.size - offsets[-1]))
        if size == 0 and following and not any(following):
            raise ValueError("the step ends in zeros")
        number = group.step if group else self._last.number + 1 if self._last else 1
        return Row(number, start, *(start + offset for offset in offsets))

    def _add_unindexed(self, expected: int | None) -> None:
        """Add the steps without arrays after the last row: `expected` of them, or all there are."""
        if self._last is None:
            return
        places: list[tuple[int, int]] = []
        intact = False
        with suppress(*UNREADABLE, *BAD_BYTES):
            places, intact = self._unindexed_places(self._last), True
        if expected is not None:
            whole = intact and len(places) >= expected
            places = places[:expected] if whole else [(0, 0)]
        for place in places[self._unindexed_since_last :]:
            self._rows.extend((0, *place, 0, _UNINDEXED))
            self._unindexed_since_last += 1

    def _unindexed_places(self, row: Row) -> list[tuple[int, int]]:
        group = first_group(Window(self.folder.metadata, row.groups_at, row.end - row.groups_at))
        start, subfile = group.position if group else HEADER_BYTES, 0
        if group is not None and group.rank:  # then the index has a wrong position for it
            arrays = Bp4Step(self.folder, row).read([""]).arrays.values()
            ends = (end for one in arrays if isinstance(one, BlockArray) for end in one.ends())
            file, start = max((source.path, end) for source, end in ends)
            subfile = int(file.rpartition(".")[2])
        places, before = [], None
        step = group.step if group else row.number
        for place, tree in unindexed.attribute_sets(self.folder.data(subfile), start, step):
            # Ranks without arrays write such sets too, repeating their step's attributes.
            before = before or Bp4Step(self.folder, row).read([""], arrays=False)
            if not _repeats(tree, before):
                places.append((place, subfile))
                before = tree
        return places

    def _read_rows(
        self, positions: Sequence[int]
    ) -> tuple[list[Row], bytes | bytearray, np.ndarray]:
        """The first few of these steps: their rows, their bytes joined, and the size of each."""
        count = min(STEPS_AHEAD, self.batch_steps(positions[0]) + 1)
        rows = list(map(self._row, positions[:count]))
        places = [(row.groups_at, row.end and row.end - row.groups_at) for row in rows]
        data, sizes = self._read_steps(*np.array(places, np.uint64).T)
        return rows[: len(sizes)], data, sizes

    def _take_censuses(self, positions: range) -> list[Census | None]:
        try:
            rows, data, sizes = self._read_rows(positions)
        except UNREADABLE:  # the step concerned will say so
            return [None] * len(positions)
        return for_each_step(lambda step: census_of(*step), _split(rows, data, sizes))

    def streams(self, position: int) -> Streams:
        return _DataFiles(self.folder)

    def _match(self, positions: Sequence[int], numbered: bool, attributes: bool) -> Matches:
        rows, data, sizes = self._read_rows(positions)
        found = for_each_step(
            lambda step: SortedStep.of(*step, attributes), _split(rows, data, sizes)
        )
        joined = [one.joined() if one else b"" for one in found]
        context = self.format, numbered, attributes

        def learn(k: int) -> Layout:
            end, entries, fields = int(sizes[: k + 1].sum()), found[k], BpFields()
            step = Bp4Step(self.folder, rows[k], bytes(data[end - sizes[k] : end]))
            tree = step.read_whole()
            assert entries is not None
            entries.add_fields(fields, joined[k], 0)
            fields.names = fields.names if numbered else []
            tree = tree if attributes else Tree({}, tree.arrays)
            return BpLayout(context, joined[k], fields, tree, attributes)

        matches = self.matcher.match(context, b"".join(joined), list(map(len, joined)), learn)
        self._keep_misses(positions, data, sizes, matches.kinds)
        return matches

    def faults(self) -> Iterator[str]:
        if self._index_fault:
            yield self._index_fault

    def _index_checksum(self, steps: int) -> int:
        return zlib.crc32(self._rows[: _FIELDS * steps])

    def _metadata_range(self, position: int) -> tuple[int, int]:
        row = self._row(position)
        return row.groups_at, 0 if row.end == _UNINDEXED else row.end - row.groups_at


def _split(
    rows: Sequence[Row], data: bytes | bytearray, sizes: np.ndarray
) -> Iterator[tuple[Row, bytes] | None]:
    """Each step with its bytes. None for one that was not read."""
    at, view = 0, memoryview(data)
    for row, size in zip(rows, sizes.tolist(), strict=True):
        yield (row, view[at : (at := at + size)].tobytes()) if size else None


def _repeats(tree: Tree, before: Tree) -> bool:
    return all(
        repr(value) == repr(before.attrs.get(node, {}).get(name))
        for node, attrs in tree.attrs.items()
        for name, value in attrs.items()
    )
