"""md.idx: which steps exist, and where each lies."""

import bisect
import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...errors import UNREADABLE, DamagedError
from ...sources.latency import LatencyMonitor
from ...sources.source import Window
from .. import limits
from ..base import BAD_BYTES, Bookmark, Census
from ..bp.folder import HEADER_BYTES, BpFolder, Header, read_header
from ..bp.layout import BpFields, BpLayout
from ..bp.step import ZEROED_SECTOR
from ..bp.store import STEPS_AHEAD, BpStore
from ..layout import Layout, Streams
from ..matcher import Matches, no_matches
from .formats import FfsFormats
from .live import LiveParts
from .positions import Positions
from .ranks import FEW_WRITERS
from .records import StepRecord, StepRecords, rows_like
from .step import Bp5Step, Writers

_KIND_AND_SIZE = struct.Struct("<cQ")
_WORD = struct.Struct("<Q")
_THREE_WORDS = struct.Struct("<3Q")
# After so many records of one size in a row, the next are decoded in bulk.
_REGULAR_RECORDS = 16
_BULK_BYTES = 4 << 20
# What listing a step takes from md.0 and mmd.0 for each writer, if the step is larger than this.
_LIVE_BYTES = 24 << 10
_FEW_FORMATS_BYTES = 256 << 10
_LIVE_PARTS = "live parts of BP5"


class Bp5Store(BpStore):
    format = "bp5"

    def __init__(self, folder: BpFolder, header: Header | None) -> None:
        self._records = StepRecords()
        self._indexed = 0
        self._next_record = HEADER_BYTES
        self._writers = self._subfiles_at = 0
        self._column_major = False
        self._index_fault: str | None = None
        # Steps whose records may have turned to zeros. Each is checked when it is first needed.
        self._doubtful: set[int] = set()
        self._last_data_position, self._was_rising = 0, False
        self._has_bad_record = self._has_unindexed_steps = self._had_zeros = False
        super().__init__(folder, header)
        self._formats = FfsFormats(self.folder.formats)
        self._live = LiveParts(self.folder.metadata, self._formats)
        # What the layout of a variable-based step depends on, and the number of steps at that time.
        self._context: tuple[int, Hashable] = -1, None

    def __len__(self) -> int:
        return len(self._records)

    def _record(self, position: int) -> StepRecord:
        return self._records[position]

    def _unchecked_step(self, position: int) -> Bp5Step:
        return self._step_from(position, self._missed.get(position, b""))

    def _step_from(self, position: int, data: bytes) -> Bp5Step:
        record, order = self._record(position), self._column_major
        return Bp5Step(self.folder, self._formats, position, record, order, self.stored_step, data)

    def _make_step(self, position: int) -> Bp5Step:
        step = self._unchecked_step(position)
        if position >= self._indexed:
            step.fault = self._cut_short()
        elif position in self._doubtful:
            step.fault = self._position_fault(position, step)
        return step

    def _position_fault(self, position: int, step: Bp5Step) -> str | None:
        positions = Positions(self.folder, self._record, self._unchecked_step)
        # The data file of a running or killed writer may hold more than the index knows of.
        is_last_write = position + 1 == len(self) and self.writer_closed
        zeros_follow = position + 1 == self._indexed and self._has_bad_record
        try:
            is_possible = positions.are_possible(position, step, is_last_write or zeros_follow)
        except UNREADABLE:
            return None  # the step will say so itself when it is read
        if is_possible:
            self._doubtful.discard(position)
            return None
        return (
            f"{self.folder.index.path} is damaged: a record has zeros, or places its step's "
            "data where other data lies. Restore a backup into another folder."
        )

    def _cut_short(self) -> str:
        return (
            f"{self.folder.index.path} is cut short or damaged after {self._indexed} steps, and "
            "no longer says where the later data lies. Restore a backup into another folder."
        )

    def _read_index(self, header: Header | None) -> None:
        if header is None or self._has_unindexed_steps:
            return
        self._column_major = header.column_major
        window = Window(self.folder.index, 0, self.folder.index.size(), ahead=256 << 10)
        intact, last_size, alike = True, 0, 0
        while intact:
            at = self._next_record + _KIND_AND_SIZE.size
            if at > window.size:
                break
            kind, size = _KIND_AND_SIZE.unpack(window.read(self._next_record, _KIND_AND_SIZE.size))
            if at + size > window.size:  # still being written, or cut short
                break
            is_plausible = _THREE_WORDS.size <= size <= limits.METADATA_READ_BYTES
            intact = is_plausible and self._add(kind, window, at, size)
            if intact:
                self._next_record = at + size
                alike, last_size = alike + 1 if kind == b"s" and size == last_size else 0, size
                if alike >= _REGULAR_RECORDS:
                    self._add_alike(window, _KIND_AND_SIZE.size + size)
                    alike = 0
        if len(self):
            self._doubtful.add(len(self) - 1)
        self._indexed, self._has_bad_record = len(self), not intact
        self._index_fault, self.folder.listed_index_bytes = None, self._next_record
        if self.writer_closed or not intact:
            self._add_unindexed_steps(self._next_record < window.size)

    def _add(self, kind: bytes, window: Window, at: int, size: int) -> bool:
        body = window.read(at, size)
        words = _THREE_WORDS.unpack_from(body)
        if kind == b"w" and 0 < words[0] <= limits.WRITERS and size >= 24 + 8 * words[0]:
            self._writers, self._subfiles_at = words[0], at + 24
            return True
        start, step_size, flushes = words
        if kind != b"s" or not self._writers or size != 24 + 8 * self._writers * (2 * flushes + 1):
            return False
        if step_size < 8 + 16 * self._writers:
            return False
        (data_position,) = _WORD.unpack_from(body, size - 8)
        rises = data_position > self._last_data_position
        # A run may have appended to an index that ended in zeros, so they can lie anywhere. A
        # position that stays for many steps is that of a writer without data.
        if not rises and (self._was_rising or data_position < self._last_data_position):
            self._doubtful.add(len(self))
        # Writers without data have such zeros in step after step, and others in the first.
        has_zeros = ZEROED_SECTOR in body
        if has_zeros and not self._had_zeros:
            self._doubtful.add(len(self))
        self._had_zeros = has_zeros and len(self) > 0
        self._last_data_position, self._was_rising = data_position, rises or len(self) == 0
        record = StepRecord(start, step_size, self._writers, flushes, at + 24, self._subfiles_at)
        self._records.append(record)
        return True

    def _add_alike(self, window: Window, record_bytes: int) -> None:
        """What `_add` does, for all the next records that are laid out like the last."""
        last, wanted = self._record(len(self) - 1), 64 * record_bytes
        while True:
            data = window.read(self._next_record, min(wanted, window.size - self._next_record))
            if record_bytes > len(ZEROED_SECTOR) and not self._had_zeros:
                data = data.partition(ZEROED_SECTOR)[0]
            rows = rows_like(last, data)
            if not len(rows):
                return
            positions = rows["data_position"]
            before = np.append(np.uint64(self._last_data_position), positions[:-1])
            rises = positions > before
            was_rising = np.append(self._was_rising, rises[:-1])
            doubtful = np.flatnonzero(~rises & (was_rising | (positions < before)))
            self._doubtful.update((doubtful + len(self)).tolist())
            self._last_data_position, self._was_rising = int(positions[-1]), bool(rises[-1])
            self._records.extend_run(rows["start"], rows["size"])
            self._next_record += len(rows) * record_bytes
            wanted = max(min(8 * wanted, _BULK_BYTES), record_bytes)

    def _add_unindexed_steps(self, index_has_rest: bool) -> None:
        """md.0 still tells which iterations a shortened index has lost."""
        metadata = self.folder.metadata
        at, end = sum(self._record(len(self) - 1)[:2]) if len(self) else 0, metadata.size()
        if index_has_rest or at < end:
            # A writer that has just begun to append also leaves md.0 longer.
            now = read_header(self.folder.index)
            if self.writer_closed and now is not None and now.writer_active:
                self.writer_closed = False
                return
            self._index_fault = self._cut_short()
        try:
            while at < end and self._writers:
                size = 8 + struct.unpack("<Q", metadata.read(at, 8))[0]
                if not 8 + 16 * self._writers <= size <= end - at:
                    return
                self._records.append(StepRecord(at, size, self._writers, 0, 0, 0))
                self._has_unindexed_steps = True
                at += size
        except DamagedError:
            return
        if self._indexed < len(self):
            self._index_fault = None  # the steps now speak for themselves

    def faults(self) -> Iterator[str]:
        if self._index_fault:
            yield self._index_fault

    def _metadata_range(self, position: int) -> tuple[int, int]:
        return self._records.starts[position], self._records.sizes[position]

    def _index_checksum(self, steps: int) -> int:
        return zlib.crc32(self._records.sizes[:steps], zlib.crc32(self._records.starts[:steps]))

    def doubtful_steps(self, positions: range) -> Iterable[int]:
        unindexed = range(max(self._indexed, positions.start), positions.stop)
        return [*(at for at in list(self._doubtful) if at in positions), *unindexed]

    def _take_censuses(self, positions: range) -> list[Census | None]:
        return self._live.censuses(self._first_records(positions))

    def _first_records(self, positions: Sequence[int]) -> list[StepRecord]:
        """As many as one batch of group-based steps may have."""
        records: list[StepRecord] = []
        total, most = 0, self._batch_bytes()
        for record in map(self._records.__getitem__, positions[:STEPS_AHEAD]):
            total += _live_bytes(record)
            if records and total > most:
                break
            records.append(record)
        return records

    def _step_bytes(self, position: int) -> int:
        record = self._records[position]
        return _live_bytes(record) if self.is_numbered else record.size

    def streams(self, position: int) -> Streams:
        return Writers(self.folder, self._records[position])

    def _match(self, positions: Sequence[int], numbered: bool, attributes: bool) -> Matches:
        if self._column_major or self._records[positions[0]].writers > FEW_WRITERS:
            return no_matches(len(positions))
        return self._match_live_parts(positions) if numbered else self._match_whole(positions)

    def _is_certain(self, position: int) -> bool:
        return position < self._indexed and position not in self._doubtful

    def _match_whole(self, positions: Sequence[int]) -> Matches:
        """Variable-based steps share their formats, so their bytes are compared as they are."""
        writers = self._records[positions[0]].writers
        end = self._records.with_same_writers(positions[0])
        positions = positions[: bisect.bisect_left(positions, end)]
        chosen = (
            np.arange(positions.start, positions.stop)
            if isinstance(positions, range)
            else np.array(positions)
        )
        starts, sizes = self._records.ranges(chosen)
        if positions[-1] >= self._indexed:
            sizes *= chosen < self._indexed
        for position in list(self._doubtful):
            sizes *= chosen != position
        data, sizes = self._read_steps(starts, sizes)
        context = self._formats_context(), writers

        def learn(k: int) -> Layout:
            end = int(sizes[: k + 1].sum())
            own, fields = bytes(data[end - sizes[k] : end]), BpFields()
            step = self._step_from(positions[k], own)
            tree = step.read_whole()
            step.add_fields(fields, lambda offset, _: offset)
            fields.names = []  # they hold no number
            return BpLayout(context, own, fields, tree, has_attributes=True)

        matches = self.matcher.match(context, data, sizes, learn)
        self._keep_misses(positions, data, sizes, matches.kinds)
        return matches

    def _formats_context(self) -> Hashable:
        if self._context[0] != len(self):
            file = self._formats.file
            size = file.size()
            context = file.read(0, size) if size <= _FEW_FORMATS_BYTES else self.identity.token
            self._context = len(self), context
        return self._context[1]

    def _match_live_parts(self, positions: Sequence[int]) -> Matches:
        records = self._first_records(positions)
        pairs = zip(records, positions, strict=False)
        found = self._live.gathered([one if self._is_certain(at) else None for one, at in pairs])
        joined = [b"".join(one.pieces) if one else b"" for one in found]

        def learn(k: int) -> Layout:
            step, gathered = self._unchecked_step(positions[k]), found[k]
            assert gathered is not None
            tree = step.read_whole()
            return BpLayout(
                _LIVE_PARTS, joined[k], gathered.fields(step), tree, has_attributes=True
            )

        return self.matcher.match(_LIVE_PARTS, b"".join(joined), list(map(len, joined)), learn)

    def member_fields(
        self, index_at: int, formats_at: int, step_at: int
    ) -> tuple[BpFields, StepRecord, dict[int, int]]:
        """For a layout of md.idx, mmd.0 and md.0, joined. See `Bp5Step.add_member_fields`."""
        fields, record = BpFields(), self._records[0]
        places = self._unchecked_step(0).add_member_fields(
            fields, formats_at, step_at + record.start
        )
        size = 8 * (2 * record.flushes + 1)
        if size > len(ZEROED_SECTOR):
            raise ValueError("zeros would pass for some of its many flushes")
        positions_at = index_at + record.positions_at
        fields.free.append((positions_at, positions_at + size * record.writers))
        return fields, record, places

    def remember_ends(self) -> None:
        if len(self) > STEPS_AHEAD and not self._samples:
            with suppress(*UNREADABLE, *BAD_BYTES):
                self._find_last_formats()
        super().remember_ends()

    def _find_last_formats(self) -> None:
        """The look at a series' end comes first, and a hop to each format would be a request."""
        latency_monitor, last = LatencyMonitor(), self._unchecked_step(len(self) - 1)
        keys = last.format_ids()
        if keys[:1] == self._unchecked_step(len(self) - 2).format_ids()[:1]:
            return  # the steps share their formats
        if self._formats.find_at_end(keys) or not latency_monitor.has_waited():
            return
        position = 0
        while position < len(self):
            position += len(self._take_censuses(range(position, len(self))))

    def bookmark(self, steps: int) -> Bookmark | None:
        bookmark = super().bookmark(steps)
        stat = self.folder.stat("mmd.0")
        if bookmark is None or stat is None:
            return None
        bookmark.facts["formats"] = stat.size, stat.changed
        bookmark.arrays["formats"] = self._formats.places()
        return bookmark

    def accept(self, bookmark: Bookmark) -> bool:
        (size, changed), now = bookmark.facts["formats"], self.folder.stat("mmd.0")
        if now is None or not (now.size > size or (now.size, now.changed) == (size, changed)):
            return False
        if not super().accept(bookmark):
            return False
        self._formats.restore(bookmark.arrays["formats"])
        return True


def _live_bytes(record: StepRecord) -> int:
    return min(record.size, _LIVE_BYTES * record.writers)
