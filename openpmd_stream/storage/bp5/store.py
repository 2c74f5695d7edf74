"""md.idx: which steps exist, and where each lies."""

import struct
from array import array
from collections.abc import Iterator

from ...errors import UNREADABLE, DamagedError
from ...sources.ranges import Window
from .. import limits
from ..bp import header as index_header
from ..bp.folder import BpFolder
from ..bp.header import Header
from ..bp.store import BpStore
from .formats import Formats
from .positions import Positions
from .step import Bp5Step, Record

_KIND_AND_SIZE = struct.Struct("<cQ")
_WORD = struct.Struct("<Q")
_THREE_WORDS = struct.Struct("<3Q")
_FIELDS = len(Record._fields)


class Bp5Store(BpStore):
    format = "bp5"

    def __init__(self, folder: BpFolder, header: Header | None) -> None:
        self._records = array("Q")
        self._indexed = 0
        self._next_record = index_header.SIZE
        self._writers = self._subfiles_at = 0
        self._column_major = False
        self._index_fault: str | None = None
        # Steps whose records may end in zeros. Each is checked when it is first needed.
        self._doubtful: set[int] = set()
        self._last_data_position, self._was_rising = 0, False
        self._has_bad_record = self._has_unindexed_steps = False
        super().__init__(folder, header)
        self._formats = Formats(self.folder.source("mmd.0"))

    def __len__(self) -> int:
        return len(self._records) // _FIELDS

    def _record(self, position: int) -> Record:
        return Record._make(self._records[_FIELDS * position : _FIELDS * (position + 1)])

    def _unchecked_step(self, position: int) -> Bp5Step:
        record = self._record(position)
        return Bp5Step(self.folder, self._formats, position, record, self._column_major, self.step)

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
            f"{self.folder.index.path} is damaged: a record ends in zeros, or places its step's "
            "data where other data lies. Restore it from a backup."
        )

    def _cut_short(self) -> str:
        return (
            f"{self.folder.index.path} is cut short or damaged after {self._indexed} steps, and "
            "no longer says where the later data lies. Restore it from a backup."
        )

    def _read_index(self, header: Header | None) -> None:
        if header is None or self._has_unindexed_steps:
            return
        self._column_major = header.column_major
        window = Window(self.folder.index, 0, self.folder.index.size(), ahead=256 << 10)
        intact = True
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
        if len(self):
            self._doubtful.add(len(self) - 1)
        self._indexed, self._has_bad_record = len(self), not intact
        self._index_fault = None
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
        self._last_data_position, self._was_rising = data_position, rises or len(self) == 0
        self._records.extend((start, step_size, self._writers, flushes, at + 24, self._subfiles_at))
        return True

    def _add_unindexed_steps(self, index_has_rest: bool) -> None:
        """md.0 still tells which iterations a shortened index has lost."""
        metadata = self.folder.metadata
        at, end = sum(self._record(len(self) - 1)[:2]) if len(self) else 0, metadata.size()
        if index_has_rest or at < end:
            # A writer that has just begun to append also leaves md.0 longer.
            now = index_header.read_header(self.folder.index)
            if self.writer_closed and now is not None and now.writer_active:
                self.writer_closed = False
                return
            self._index_fault = self._cut_short()
        try:
            while at < end and self._writers:
                size = 8 + struct.unpack("<Q", metadata.read(at, 8))[0]
                if not 8 + 16 * self._writers <= size <= end - at:
                    return
                self._records.extend((at, size, self._writers, 0, 0, 0))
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
        record = self._record(position)
        return record.start, record.size
